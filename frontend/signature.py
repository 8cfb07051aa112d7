"""The arguments of a traced function: their names, and the symbolic sizes that they supply."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend import emit
from meshir.frontend.places import fault
from meshir.frontend.scope import current_scope
from meshir.frontend.symbolic import Dim, symbol_named
from meshir.frontend.tracer import Tracer
from meshir.frontend.trees import Function, Path, Structure
from meshir.ir import StringAttr


def parameter_names(function: Function, count: int) -> list[str]:
    """A name for each of so many positional arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "input")
    return names[:count] + [f"{rest}_{index}" for index in range(count - len(names))]


def argument_paths(function: Function, arguments: Sequence[object]) -> list[Path]:
    """For each leaf of the arguments, the name of its parameter and then its keys."""
    named = zip(parameter_names(function, len(arguments)), arguments)
    return [(name, *path) for name, tree in named for path in Structure(tree).paths()]


def value_name(path: Path) -> str:
    """`params_layers_0_w`. The printer tells equal names apart."""
    return re.sub(r"[^A-Za-z0-9_]", "_", "_".join(map(str, path)))


def bind_sizes(arguments: Sequence[Tracer], *, check: bool) -> None:
    """Find the value of each symbolic dimension. With `check`, the program tests that they fit."""
    known = current_scope().root.sizes
    sizes = [(x, dim, size) for x in arguments for dim, size in enumerate(x.shape)]
    pending = [(x, dim, size) for x, dim, size in sizes if isinstance(size, Dim)]
    while pending:
        remaining = [entry for entry in pending if not _bind(*entry, known, check)]
        if len(remaining) == len(pending):
            if not check:
                return
            raise fault(
                f"cannot tell the symbolic dimensions from the size {pending[0][2]}; "
                "give each of them alone, or as in 2*n + 1, in some argument"
            )
        pending = remaining


def _bind(x: Tracer, dim: int, size: Dim, known: dict[str, Tracer], check: bool) -> bool:
    """Use one size of an argument, unless it takes more symbols than are known so far."""
    unknown = sorted(size.symbols - known.keys())
    linear = size.linear_in(unknown[0]) if len(unknown) == 1 else None
    if unknown and not linear:
        return False
    if not linear and not check:
        return True
    actual = emit.emit((), hlo.GetDimensionSize, x, dim)
    rule = f"dimension {dim} of '{x.value.name}' must be {size}"
    if linear:
        scale, rest = linear
        value = actual - emit.size_value(rest) if isinstance(rest, Dim) or rest else actual
        known[unknown[0]] = value if scale == 1 else value // scale
        if check:
            _assert(known[unknown[0]] >= 1, f"{rule} with {unknown[0]} >= 1, but is {{0}}", actual)
    if check and size.terms != symbol_named(min(unknown, default="")).terms:
        expected = emit.size_value(size, np.dtype(np.int64))
        _assert(actual == expected, f"{rule}, which is {{1}}, but is {{0}}", actual, expected)
    return True


def _assert(holds: Tracer, message: str, *sizes: Tracer) -> None:
    op = emit.build(hlo.CustomCall, "shape_assertion", [holds, *sizes], (), has_side_effect=True)
    op.set_attribute("error_message", StringAttr(message))
