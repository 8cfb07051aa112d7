"""Changing a traced array in place, which gives its tracer a new value.

Every name for the array sees that, as they share the tracer. A view is another tracer. A write to
a slice is carried over to the array that it was cut from, and any other tracer whose elements NumPy
might have changed refuses to be read.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from meshir.frontend.places import fault, here
from meshir.frontend.scope import current_scope
from meshir.ir.locations import Location

if TYPE_CHECKING:
    from meshir.frontend.tracer import Tracer

# Functions that may give a view of their argument.
VIEWING = {
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, np.broadcast_arrays),
    *(np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose, np.linalg.matrix_transpose),
    *(np.flip, np.flipud, np.fliplr, np.rot90, np.diag, np.diagonal, np.linalg.diagonal),
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.real, np.imag, np.ndarray.view),
    np.lib.stride_tricks.sliding_window_view,
}
# These say themselves what their results share: most of them by indexing.
SELF_ALIASING = {
    *(operator.getitem, np.nan_to_num),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit),
}
_CONVERTING = {np.asarray, np.asanyarray, np.ascontiguousarray}


class Slice(NamedTuple):
    """Part of an array: the positions along each axis, where known, and how to replace it."""

    key: object  # the index that chose it
    positions: Callable[[], list[range | None]]
    replaced: Callable[[Tracer, Tracer], Tracer]

    def misses(self, other: Slice) -> bool:
        pairs = zip(self.positions(), other.positions())
        return any(a is not None and b is not None and set(a).isdisjoint(b) for a, b in pairs)


class Alias:
    """A tracer's place among those that share memory: which `part` of which `base` it shows."""

    __slots__ = ("base", "part", "writes", "seen")

    def __init__(self, base: Tracer | None = None, part: Slice | None = None) -> None:
        self.base, self.part = base, part
        self.writes: list[tuple[Alias, Location]] = (
            _alias_of(base).writes if base is not None else []
        )
        self.seen = len(self.writes)  # how many of the writes the tracer's value accounts for

    def lineage(self) -> Iterator[tuple[Alias, Slice | None]]:
        """This alias and its bases, each with the part of it that leads here. None is all of it."""
        alias, part = self, None
        while True:
            yield alias, part
            if alias.base is None:
                return
            alias, part = _alias_of(alias.base), alias.part

    def overlaps(self, other: Alias) -> bool:
        parts = dict(self.lineage())
        ours, theirs = next((parts[base], part) for base, part in other.lineage() if base in parts)
        return ours is None or theirs is None or not ours.misses(theirs)

    def missed_write(self) -> Location | None:
        for writer, location in self.writes[self.seen :]:
            if self.overlaps(writer):
                return location
            self.seen += 1
        return None

    def check(self, x: Tracer) -> None:
        if (location := self.missed_write()) is not None:
            error = fault(
                f"this {x.describe()} may share memory with an array that has since changed in "
                "place, which a trace cannot follow; change a .copy(), or take the view afterwards"
            )
            raise error.note(location, "the other array is changed here")


def _alias_of(x: Tracer) -> Alias:
    if x.alias is None:
        x.alias = Alias()
    return x.alias


def view(x: Tracer, base: Tracer, part: Slice | None = None) -> Tracer:
    """A tracer for the value of `x` that shares memory with `base`. A scalar shares none."""
    result = x.detached()
    if x.shape and base.shape:
        result.alias = Alias(base, part)
    return result


def is_current_slice(x: object, base: Tracer, key: object) -> bool:
    """Whether `x` is `base[key]` already, as at the end of `base[key] += y`."""
    alias = getattr(x, "alias", None)
    if alias is None or alias.base is not base or alias.part is None:
        return False
    if alias.part.key is not key and not _is_same_slice(alias.part.key, key):
        return False
    return alias.missed_write() is None and _alias_of(base).missed_write() is None


def _is_same_slice(a: object, b: object) -> bool:
    """Since Python 3.12, `x[i:j] += y` makes its slice twice."""
    if not isinstance(a, slice) or not isinstance(b, slice):
        return False
    return a.start is b.start and a.stop is b.stop and a.step is b.step


def may_view(
    function: object, arguments: Sequence[object], options: Mapping[str, object], result: Tracer
) -> bool:
    if function is np.einsum:
        return sum(hasattr(x, "shape") for x in arguments) == 1
    if function in VIEWING:
        return not options.get("copy")
    source = arguments[0] if arguments else options.get("a")
    is_copy = options.get("copy", function not in _CONVERTING)
    return not is_copy and getattr(source, "dtype", None) == result.dtype


def overwrite(x: Tracer, value: Tracer, part: Slice | None = None) -> None:
    """Make `value`, of the same type, the contents of `x`. They differ only within `part`."""
    scope, alias = current_scope(x), _alias_of(x)
    if not x.shape:
        raise fault(f"a traced {x.describe()} is a number, and cannot be changed in place")
    owner = x
    while (base := _alias_of(owner).base) is not None:
        owner = base
    if owner.scope is not scope:
        scope.use(x)  # refuses one that is out of reach
        raise x.error(
            f"{scope.what} changes a {owner.describe()} in place that comes from outside it; "
            "change a .copy(), and return that"
        )
    changed = [(x, value)]
    while alias.base is not None and alias.part is not None:
        base, whole = alias.base, alias.part.replaced
        if (alias := _alias_of(base)).missed_write() is not None:
            break
        changed.append((base, whole(base, changed[-1][1])))
    values = [scope.use(new) for _, new in changed]
    alias.writes.append((_alias_of(x) if part is None else Alias(x, part), here()))
    for (target, _), new in zip(changed, values):
        target.scope, target.value, _alias_of(target).seen = scope, new, len(alias.writes)
