"""Sorting and searching. Every sort is stable, and puts NaN last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend import emit
from meshir.frontend.dispatch import implements
from meshir.frontend.emit import axes_in, checked, lift, operand, static, strong
from meshir.frontend.functions.shapes import along, expand_dims, moveaxis
from meshir.frontend.functions.ufuncs import (
    inexact,
    is_integral,
    isnan,
    minimum,
    promoted,
    result_type,
    where,
)
from meshir.frontend.places import fault
from meshir.frontend.symbolic import as_shape, product
from meshir.frontend.tracer import Axes, Operand, Tracer, is_weak
from meshir.ir.arrays import Array

_Kind = Literal["quicksort", "mergesort", "heapsort", "stable"]


def _precedes(x: Tracer, y: Tracer, *_: Tracer) -> Tracer:
    return x < y if is_integral(x) else (x < y) | (isnan(y) & ~isnan(x))


def _sorted_by_first(arrays: list[Tracer], dim: int) -> Tracer:
    """The last of the arrays, in the order that sorts the first."""
    comparator = emit.region(_precedes, [x.dtype for x in arrays for _ in range(2)])
    op = emit.build(hlo.Sort, arrays, comparator, dim, True)
    return emit.results(op.results, arrays)[-1]


@implements(np.sort)
def sort(
    a: Tracer, axis: int | None = -1, kind: _Kind | None = None, *, stable: bool | None = None
) -> Tracer:
    np.sort([], kind=kind, stable=stable)  # every kind that NumPy takes allows a stable order
    a, dim = along(a, axis)
    return _sorted_by_first([a], dim)


@implements(np.argsort)
def argsort(
    a: Tracer, axis: int | None = -1, kind: _Kind | None = None, *, stable: bool | None = None
) -> Tracer:
    np.sort([], kind=kind, stable=stable)  # every kind that NumPy takes allows a stable order
    a, dim = along(a, axis)
    return _sorted_by_first([a, emit.iota(a.shape, dim, np.dtype(np.intp))], dim)


def _partitioned(a: Tracer, kth: int | Sequence[int], axis: int | None) -> tuple[Tracer, int]:
    """A sorted array is partitioned at every place that it has."""
    a, dim = along(a, axis)
    if not all(-a.shape[dim] <= place < a.shape[dim] for place in as_shape(kth)):
        raise fault(f"kth={kth} is out of range for an axis of size {a.shape[dim]}")
    return a, dim


@implements(np.partition)
def partition(a: Tracer, kth: int | Sequence[int], axis: int | None = -1) -> Tracer:
    return sort(*_partitioned(a, kth, axis))


@implements(np.argpartition)
def argpartition(a: Tracer, kth: int | Sequence[int], axis: int | None = -1) -> Tracer:
    return argsort(*_partitioned(a, kth, axis))


def _ranked(a: Operand, axis: Axes) -> tuple[Tracer, int, tuple[int, ...]]:
    """The array with these axes joined in front and sorted; their size; and which they are."""
    a = lift(a)
    dims = axes_in(axis, a.ndim)
    count = static(product(a.shape[dim] for dim in dims), "a quantile")
    if not count:
        raise fault(f"a {a.describe()} has no elements to take a quantile of")
    moved = moveaxis(a, dims, range(len(dims)))
    ordered = sort(emit.reshape(moved, (count, *moved.shape[len(dims) :])), 0)
    return (
        ordered if is_integral(a) else where(isnan(ordered[-1]), ordered[-1], ordered),
        count,
        dims,
    )


@implements(np.quantile)
def quantile(a: Operand, q: float | Array, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    ordered, count, dims = _ranked(a, axis)
    if ordered.dtype.kind in "bc" or not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise fault(f"cannot take the quantile {q} of {ordered.dtype} elements")
    place = np.asarray(q) * (count - 1)
    result = ordered[below := np.floor(place).astype(int)]
    if place.dtype.kind == "f":
        low, high = inexact(result), inexact(ordered[minimum(below + 1, count - 1)])
        share = (place % 1).reshape(place.shape + (1,) * (ordered.ndim - 1))
        share = share.astype(result_type(low, operand(q)))
        rise = high - low
        result = where(share < 0.5, low + rise * share, high - rise * (1 - share))
    return expand_dims(result, [place.ndim + dim for dim in dims]) if keepdims else result


@implements(np.percentile)
def percentile(
    a: Operand, q: float | Array, axis: Axes = None, *, keepdims: bool = False
) -> Tracer:
    return quantile(a, (q if is_weak(q) else np.asarray(q)) / 100, axis, keepdims=keepdims)


@implements(np.median)
def median(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    ordered, count, dims = _ranked(a, axis)
    result = ordered[(count - 1) // 2 : count // 2 + 1].mean(0)
    return expand_dims(result, dims) if keepdims else result


@implements(np.searchsorted)
def searchsorted(a: Operand, v: Operand, side: str = "left") -> Tracer:
    if side not in ("left", "right"):
        raise fault(f"side must be 'left' or 'right', not {side!r}")
    table, keys = promoted(a, strong(v))
    if table.ndim != 1:
        raise fault(f"numpy.searchsorted searches a vector, not a {table.describe()}")
    keys = keys[..., None]
    return (_precedes(table, keys) if side == "left" else ~_precedes(keys, table)).sum(-1)


@implements(np.digitize)
def digitize(x: Operand, bins: Operand, right: bool = False) -> Tracer:
    x = lift(x)
    if x.dtype.kind == "c":
        raise fault("complex numbers cannot be put in bins")
    bins, side = lift(bins), "left" if right else "right"
    rises, falls = (bins[1:] > bins[:-1]).any(), (bins[1:] < bins[:-1]).any()
    bins = checked(~rises | ~falls, bins, 0, "bins must only rise or only fall")
    from_top = bins.size - searchsorted(bins[::-1], x, side)
    return where(falls, from_top, searchsorted(bins, x, side))
