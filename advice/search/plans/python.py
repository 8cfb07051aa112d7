"""A plan as Python to paste into a JAX program."""

from __future__ import annotations

import glob
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from meshir.advice.search.specs import spell_spec
from meshir.ir.diagnostics import printable
from meshir.ir.locations import FileLocation
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.spelling import comma_separated

_SPECS = '''
def specs(name, tree):
    """For the argument of that name, or for "result". What no pattern matches is replicated."""

    def spec(keys, _):
        path = f"/{name}/{jax.tree_util.keystr(keys, simple=True, separator='/')}".rstrip("/")
        return next((p for pattern, p in SPECS.items() if fnmatchcase(path, pattern)), P())

    return jax.tree.map_with_path(spec, tree)
'''


class PlacedConstraint(NamedTuple):
    """`sharding` is asked of the tensor that `subject` describes, at `position` in the source.

    With `is_backward` it is a gradient, which no line of the forward pass names.
    """

    position: FileLocation | None
    source: str
    subject: str
    sharding: TensorSharding
    is_backward: bool


def as_python(
    mesh: Mesh, shardings: Mapping[str, TensorSharding], constraints: Sequence[PlacedConstraint]
) -> str:
    """`shardings` are those of the arguments and results, by their names in Python."""
    sizes, names = tuple(mesh.sizes.values()), comma_separated(map(_string, mesh.sizes))
    axes = f"{sizes}, ({names}{',' * (len(sizes) == 1)}), (AxisType.Auto,) * {len(sizes)}"
    order = f", devices=[jax.devices()[i] for i in {mesh.device_ids}]" if mesh.device_ids else ""
    specs = {_path(name): spell_spec(sharding) for name, sharding in shardings.items()}
    lines = [
        "from fnmatch import fnmatchcase\n",
        "import jax",
        "from jax.sharding import AxisType, PartitionSpec as P\n",
        f"mesh = jax.make_mesh({axes}{order})\n",
        "SPECS = {",
        *(f"    {_string(pattern)}: {spec}," for pattern, spec in _patterns(specs).items()),
        "}\n",
        _SPECS,
        *(f"# {printable(line)}" for line in _constraints(constraints)),
    ]
    return "\n".join(lines).rstrip() + "\n"


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _path(name: str) -> tuple[str, ...]:
    """`state.params['up']` as its keys."""
    keys = re.findall(r"""\['(.*?)'\]|\["(.*?)"\]|\[(?:<flat index )?(.*?)>?\]|([^.\[]+)""", name)
    return tuple(map("".join, keys))


def _patterns(specs: Mapping[tuple[str, ...], str]) -> dict[str, str]:
    """For each split tensor, the widest end of its path on which all that have it agree."""
    agreed: defaultdict[str, set[str]] = defaultdict(set)
    options = {path: list(_wider_first(path)) for path in specs}
    for path, spec in specs.items():
        for pattern in options[path]:
            agreed[pattern].add(spec)
    return {
        next((p for p in options[path] if len(agreed[p]) == 1), options[path][-1]): spec
        for path, spec in specs.items()
        if spec != "P()"
    }


def _wider_first(path: tuple[str, ...]) -> Iterator[str]:
    exact = list(map(glob.escape, path))
    # Each digit has a class of its own, since a `*` would also match what is not a number.
    numbered = [re.sub(r"\d", "[0-9]", key) for key in exact]
    for keys in (numbered, exact):
        first = max(at for at, key in enumerate(path) if not key.isdigit() or not at)
        yield from ("*/" + "/".join(keys[start:]) for start in range(first, 0, -1))
        yield "/" + "/".join(keys)


def _constraints(constraints: Sequence[PlacedConstraint]) -> Iterator[str]:
    if constraints:
        yield "Apply jax.lax.with_sharding_constraint to these:"
    last = None
    for position, source, subject, sharding, is_backward in constraints:
        place = f"{position.filename}:{position.line}" if position else "at an unknown line"
        if place != last:
            yield f"  {place}" + (f": {source}" if source else "")
        yield f"      {spell_spec(sharding)} on {subject}{', in the backward pass' * is_backward}"
        last = place
