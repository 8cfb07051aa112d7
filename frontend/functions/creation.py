"""Making arrays. Functions that take no array reach a trace through `like=`."""

from __future__ import annotations

from typing import Any

import numpy as np

from meshir.frontend.dispatch import implements
from meshir.frontend.emit import broadcast_in_dim, iota, lift, operand, reshape
from meshir.frontend.functions.ufuncs import promoted, result_type
from meshir.frontend.places import fault
from meshir.frontend.symbolic import as_shape, as_size, greatest, is_size
from meshir.frontend.tracer import Tracer


@implements(np.asarray, np.asanyarray, np.array, np.ascontiguousarray, np.copy)
def asarray(a: Any, dtype: Any = None, order: Any = None) -> Tracer:
    return lift(a, dtype).weakened(False)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = None) -> Tracer:
    shape = as_shape(shape)
    if any(size < 0 for size in shape if isinstance(size, int)):
        raise fault(f"sizes cannot be negative, but the shape is {shape}")
    return lift(fill_value, dtype or result_type(operand(fill_value)), shape)


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, order: Any = None) -> Tracer:
    return full(shape, 0.0, dtype)


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: Any = None) -> Tracer:
    return full(shape, 1.0, dtype)


@implements(np.full_like)
def full_like(a: Tracer, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    return full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Tracer, dtype: Any = None, *, shape: Any = None) -> Tracer:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Tracer, dtype: Any = None, *, shape: Any = None) -> Tracer:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if not all(map(is_size, (start, stop, step))):
        return lift(np.arange(start, stop, step, dtype=dtype))
    counts: Any = iota((greatest(-((start - stop) // step), 0),), 0, np.dtype(dtype or int))
    counts = counts if step == 1 else counts * step
    return counts if isinstance(start, int) and start == 0 else counts + start


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None) -> Any:
    first, last = (x * 1.0 for x in promoted(start, stop, broadcast=True))
    counts = iota((as_size(num), *first.shape), 0, first.real.dtype)
    share = counts / greatest(num - endpoint, 1)
    return lift(first * (1 - share) + last * share, dtype)


def diagonal_offsets(rows: Any, columns: Any) -> Any:
    """For each element of a matrix, which diagonal it is on."""
    shape = as_shape((rows, rows if columns is None else columns))
    return iota(shape, 1) - iota(shape, 0)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = float, order: Any = None) -> Tracer:
    return lift(diagonal_offsets(N, M) == k, dtype)


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Tracer:
    return eye(n, dtype=dtype or float)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = float) -> Tracer:
    return lift(diagonal_offsets(N, M) <= k, dtype)


def _matrix_offsets(m: Tracer) -> Any:
    if not m.shape:
        raise fault(f"a {m.describe()} has no triangles")
    return diagonal_offsets(m.shape[-min(m.ndim, 2)], m.shape[-1])


@implements(np.tril)
def tril(m: Tracer, k: int = 0) -> Any:
    return np.where(_matrix_offsets(m) <= k, m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Tracer, k: int = 0) -> Any:
    return np.where(_matrix_offsets(m) >= k, m, m.dtype.type(0))


@implements(np.diag)
def diag(v: Tracer, k: int = 0) -> Any:
    if v.ndim == 2:
        return v.diagonal(k)
    if v.ndim != 1:
        raise fault(f"numpy.diag takes a vector or a matrix, not a {v.describe()}")
    row: Any = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(diagonal_offsets(row.shape[0], None) == k, row, v.dtype.type(0))


@implements(np.meshgrid)
def meshgrid(*xi: Any, sparse: bool = False, indexing: str = "xy") -> tuple[Tracer, ...]:
    vectors, dims = [lift(x).ravel() for x in xi], list(range(len(xi)))
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    shape = tuple(vectors[dim].size for dim in dims)
    if sparse:
        shapes = (tuple(n if at == dim else 1 for at, n in enumerate(shape)) for dim in dims)
        return tuple(map(reshape, vectors, shapes))
    return tuple(broadcast_in_dim(x, [dim], shape) for x, dim in zip(vectors, dims))
