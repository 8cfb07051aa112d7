"""Sorting and searching. Every sort is stable, and puts NaN last."""

from __future__ import annotations

from typing import Any

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend import emit
from meshir.frontend.dispatch import implements
from meshir.frontend.emit import axes_in, lift, slice_along, static
from meshir.frontend.functions.shapes import along, expand_dims, moveaxis
from meshir.frontend.functions.ufuncs import is_integral, promoted
from meshir.frontend.places import fault
from meshir.frontend.symbolic import product
from meshir.frontend.tracer import Tracer


def _precedes(x: Tracer, y: Tracer, *_: Tracer) -> Any:
    return x < y if is_integral(x) else (x < y) | (np.isnan(y) & ~np.isnan(x))


def _sorted_by_first(arrays: list[Tracer], dim: int) -> Tracer:
    """The last of the arrays, in the order that sorts the first."""
    comparator = emit.region(_precedes, [x.dtype for x in arrays for _ in range(2)])
    op = emit.build(hlo.Sort, arrays, comparator, dim, True)
    return emit.results(op.results, arrays)[-1]


@implements(np.sort)
def sort(a: Tracer, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    a, dim = along(a, axis)
    return _sorted_by_first([a], dim)


@implements(np.argsort)
def argsort(a: Tracer, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tracer:
    a, dim = along(a, axis)
    return _sorted_by_first([a, emit.iota(a.shape, dim, np.dtype(np.intp))], dim)


@implements(np.partition)
def partition(a: Tracer, kth: Any, axis: Any = -1) -> Tracer:
    return sort(a, axis)


@implements(np.argpartition)
def argpartition(a: Tracer, kth: Any, axis: Any = -1) -> Tracer:
    return argsort(a, axis)


@implements(np.median)
def median(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
    dims = axes_in(axis, a.ndim)
    count = static(product(a.shape[dim] for dim in dims), "numpy.median")
    if not count:
        raise fault(f"an empty axis of a {a.describe()} has no median")
    moved = moveaxis(a, dims, range(len(dims)))
    ordered = sort(emit.reshape(moved, (count, *moved.shape[len(dims) :])), 0)
    middle = slice_along(ordered, 0, (count - 1) // 2, 2 - count % 2).mean(0)
    middle = middle if is_integral(a) else np.where(np.isnan(ordered[-1]), np.nan, middle)
    return expand_dims(middle, dims) if keepdims else middle


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right"):
        raise fault(f"side must be 'left' or 'right', not {side!r}")
    table, keys = promoted(a, lift(v).weakened(False))
    if table.ndim != 1:
        raise fault(f"numpy.searchsorted searches a vector, not a {table.describe()}")
    keys = keys[..., None]
    return (_precedes(table, keys) if side == "left" else ~_precedes(keys, table)).sum(-1)
