"""Sorting and searching. Every sort is stable, and puts NaN last."""

from __future__ import annotations

from typing import Any

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend import emit
from meshir.frontend.dispatch import implements
from meshir.frontend.emit import axes_in, lift, operand, static
from meshir.frontend.functions.shapes import along, expand_dims, moveaxis
from meshir.frontend.functions.ufuncs import is_integral, promoted, result_type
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


@implements(np.quantile)
def quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a, dims = lift(a), axes_in(axis, np.ndim(a))
    count = static(product(a.shape[dim] for dim in dims), "a quantile")
    if not count or not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise fault(f"cannot take the quantile {q} of {count} elements")
    moved = moveaxis(lift(a, float) if is_integral(a) else a, dims, range(len(dims)))
    ordered = sort(emit.reshape(moved, (count, *moved.shape[len(dims) :])), 0)
    place = np.asarray(q) * (count - 1)
    low, high = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
    share = (place % 1).reshape(place.shape + (1,) * (ordered.ndim - 1))
    share = share.astype(result_type(ordered, operand(q)))
    between = np.where(low == high, low, low * (1 - share) + high * share)
    result = np.where(np.isnan(ordered[-1]), np.nan, between)
    return expand_dims(result, [place.ndim + dim for dim in dims]) if keepdims else result


@implements(np.percentile)
def percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return quantile(a, operand(q) / 100, axis, keepdims=keepdims)


@implements(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return quantile(a, 0.5, axis, keepdims=keepdims)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    if side not in ("left", "right"):
        raise fault(f"side must be 'left' or 'right', not {side!r}")
    table, keys = promoted(a, lift(v).weakened(False))
    if table.ndim != 1:
        raise fault(f"numpy.searchsorted searches a vector, not a {table.describe()}")
    keys = keys[..., None]
    return (_precedes(table, keys) if side == "left" else ~_precedes(keys, table)).sum(-1)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = lift(bins), "left" if right else "right"
    from_top = bins.size - searchsorted(bins[::-1], x, side)
    return np.where(bins[-1] < bins[0], from_top, searchsorted(bins, x, side))
