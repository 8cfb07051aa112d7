"""Making arrays. Functions that take no array reach a trace through `like=`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from meshir.frontend.dispatch import FUNCTIONS, implements
from meshir.frontend.emit import broadcast_in_dim, iota, lift, operand, reshape
from meshir.frontend.functions.shapes import at_least, pad, valid_shape
from meshir.frontend.functions.ufuncs import floor, inexact, promoted, result_type, where
from meshir.frontend.places import fault
from meshir.frontend.symbolic import ShapeLike, Size, as_shape, as_size, greatest, is_size, same
from meshir.frontend.tracer import DTypeOption, Operand, Tracer

Order = str | None


@implements(np.asarray, np.asanyarray, np.array)
def asarray(
    a: Operand, dtype: DTypeOption = None, order: Order = None, *, copy: bool | None = None
) -> Tracer:
    _check_order(order)
    if copy is False and dtype is not None and lift(a).dtype != dtype:
        raise fault(f"a {lift(a).describe()} cannot become {np.dtype(dtype)} without a copy")
    return lift(a, dtype).weakened(False)


def _check_order(order: Order) -> None:
    if order not in (None, "C", "K", "A"):
        raise fault(f"order={order!r} asks for a layout in memory, and a traced array has none")


FUNCTIONS[np.copy] = lambda a, order=None: asarray(a, None, order)
FUNCTIONS[np.ascontiguousarray] = lambda a, dtype=None: at_least(1, lift(a, dtype))


@implements(np.full)
def full(
    shape: ShapeLike, fill_value: Operand, dtype: DTypeOption = None, order: Order = None
) -> Tracer:
    _check_order(order)
    return lift(fill_value, dtype or result_type(operand(fill_value)), valid_shape(shape))


@implements(np.full_like)
def full_like(
    a: Tracer, fill_value: Operand, dtype: DTypeOption = None, *, shape: ShapeLike | None = None
) -> Tracer:
    return full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)


def _full_of(
    value: float, shape: ShapeLike, dtype: DTypeOption = None, order: Order = None
) -> Tracer:
    return full(shape, value, dtype, order)


def _like(value: int, a: Tracer, dtype: DTypeOption = None, **size: ShapeLike | None) -> Tracer:
    return full_like(a, value, dtype, **size)


FUNCTIONS[np.zeros] = FUNCTIONS[np.empty] = partial(_full_of, 0.0)
FUNCTIONS[np.zeros_like] = FUNCTIONS[np.empty_like] = partial(_like, 0)
FUNCTIONS[np.ones], FUNCTIONS[np.ones_like] = partial(_full_of, 1.0), partial(_like, 1)


@implements(np.arange)
def arange(
    start: Size | float,
    stop: Size | float | None = None,
    step: Size | float = 1,
    dtype: DTypeOption = None,
) -> Tracer:
    start, stop = (0, start) if stop is None else (start, stop)
    if not (is_size(start) and is_size(stop) and is_size(step)):
        return lift(np.arange(*np.array([start, stop, step], object), dtype=dtype))
    start, stop, step = as_shape((start, stop, step))
    counts = iota((greatest(-((start - stop) // step), 0),), 0, np.dtype(int))
    counts = counts if same(step, 1) else counts * step
    return lift(counts if same(start, 0) else counts + start, dtype)


@implements(np.linspace)
def linspace(
    start: Operand, stop: Operand, num: Size = 50, endpoint: bool = True, dtype: DTypeOption = None
) -> Tracer:
    """Step for step as NumPy rounds, since an integer dtype takes the floor of the result."""
    first, last = map(inexact, promoted(start, stop, broadcast=True))
    places = iota((*valid_shape(num), *first.shape), 0)
    counts, steps = lift(places, first.dtype), greatest(as_size(num) - endpoint, 1)
    span = last - first
    step = span / steps
    points = where((step == 0).any(), counts / steps * span, counts * step) + first
    points = where(places == steps, last, points) if endpoint else points
    return lift(floor(points) if np.dtype(dtype).kind in "iu" else points, dtype)


def diagonal_offsets(rows: Size, columns: Size | None) -> Tracer:
    """For each element of a matrix, which diagonal it is on."""
    shape = valid_shape((rows, rows if columns is None else columns))
    return iota(shape, 1) - iota(shape, 0)


@implements(np.eye)
def eye(
    N: Size, M: Size | None = None, k: int = 0, dtype: DTypeLike = float, order: Order = None
) -> Tracer:
    _check_order(order)
    return lift(diagonal_offsets(N, M) == k, dtype)


@implements(np.tri)
def tri(N: Size, M: Size | None = None, k: int = 0, dtype: DTypeLike = float) -> Tracer:
    return lift(diagonal_offsets(N, M) <= k, dtype)


def _triangle(keeps: Callable[[Tracer, int], Tracer], m: Tracer, k: int = 0) -> Tracer:
    if not m.shape:
        raise fault(f"a {m.describe()} has no triangles")
    offsets = diagonal_offsets(m.shape[-min(m.ndim, 2)], m.shape[-1])
    return where(keeps(offsets, k), m, m.dtype.type(0))


FUNCTIONS[np.tril] = tril = partial(_triangle, operator.le)
FUNCTIONS[np.triu] = partial(_triangle, operator.ge)
FUNCTIONS[np.identity] = lambda n, dtype=None: eye(n, dtype=dtype or float)


@implements(np.diag)
def diag(v: Tracer, k: int = 0) -> Tracer:
    if v.ndim == 2:
        return v.diagonal(k)
    if v.ndim != 1:
        raise fault(f"numpy.diag takes a vector or a matrix, not a {v.describe()}")
    row = pad(v, (max(k, 0), max(-k, 0)))
    return where(diagonal_offsets(row.shape[0], None) == k, row, v.dtype.type(0))


@implements(np.meshgrid)
def meshgrid(*xi: Operand, sparse: bool = False, indexing: str = "xy") -> tuple[Tracer, ...]:
    vectors, dims = [lift(x).ravel() for x in xi], list(range(len(xi)))
    if indexing not in ("xy", "ij"):
        raise fault(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    shape = tuple(vectors[dim].size for dim in dims)
    if sparse:
        shapes = (tuple(n if at == dim else 1 for at, n in enumerate(shape)) for dim in dims)
        return tuple(map(reshape, vectors, shapes))
    return tuple(broadcast_in_dim(x, [dim], shape) for x, dim in zip(vectors, dims))
