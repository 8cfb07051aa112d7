"""Reductions, running totals and statistics."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import identities
from meshir.frontend import emit
from meshir.frontend.dispatch import FUNCTIONS, implements, ufunc_method
from meshir.frontend.emit import axes_in, axis_in, lift, replaced, slice_along, static
from meshir.frontend.functions.shapes import along, expand_dims
from meshir.frontend.functions.ufuncs import is_integral
from meshir.frontend.places import fault
from meshir.frontend.symbolic import Shape, product, same
from meshir.frontend.tracer import Tracer
from meshir.ir import Operation
from meshir.ir.arrays import DType

_MONOIDS: dict[str, type[Operation]] = {
    "add": hlo.Add,
    "multiply": hlo.Multiply,
    "maximum": hlo.Maximum,
    "minimum": hlo.Minimum,
    **dict.fromkeys(("logical_and", "bitwise_and"), hlo.And),
    **dict.fromkeys(("logical_or", "bitwise_or"), hlo.Or),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), hlo.Xor),
}
_ASSOCIATIVE = {*_MONOIDS, "logaddexp", "logaddexp2", "fmax", "fmin", "hypot"}


@lru_cache(maxsize=1024)
def _accumulator(ufunc: Any, source: DType, dtype: DType | None) -> DType:
    try:
        found: DType = ufunc.reduce(np.ones(1, source), dtype=dtype, keepdims=True).dtype
    except TypeError:
        raise fault(f"NumPy cannot reduce {source} with {ufunc.__name__}") from None
    return found


def _accumulated(ufunc: Any, array: Any, dtype: Any) -> Tracer:
    """The array in the dtype that NumPy accumulates it in."""
    if ufunc.__name__ not in _ASSOCIATIVE:
        raise fault(f"{ufunc.__name__} cannot be traced along an axis; write a meshir.scan")
    array = lift(array)
    return lift(array, _accumulator(ufunc, array.dtype, dtype and np.dtype(dtype)))


def _neutral(ufunc: Any, x: Tracer) -> Any:
    if ufunc.identity is not None:
        return np.asarray(ufunc.identity).astype(x.dtype)
    if ufunc in (np.fmax, np.fmin) and not is_integral(x):
        return np.asarray(np.nan, x.dtype)
    if x.dtype.kind == "c":
        return np.asarray(complex(*[-np.inf if ufunc is np.maximum else np.inf] * 2), x.dtype)
    extreme = identities.least if ufunc in (np.maximum, np.fmax) else identities.greatest
    return np.asarray(extreme(x.value.element_type), x.dtype)


def _without(shape: Shape, dims: tuple[int, ...]) -> Shape:
    return tuple(size for dim, size in enumerate(shape) if dim not in dims)


@ufunc_method("reduce")
def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = _accumulated(ufunc, array, dtype)
    dims = tuple(sorted(axes_in(axis, x.ndim))) if x.shape or axis not in (0, -1) else ()
    if ufunc.identity is None and initial is None and any(same(x.shape[d], 0) for d in dims):
        raise fault(f"the {ufunc.__name__} along an empty axis of a {x.describe()} needs initial=")
    if where is not True:
        x = lift(np.where(where, x, _neutral(ufunc, x)), None, x.shape)
    result = _reduce(ufunc, x, dims) if dims else x
    result = result if initial is None else ufunc(result, lift(initial, x.dtype))
    return expand_dims(result, dims) if keepdims else result


def _reduce(ufunc: Any, x: Tracer, dims: tuple[int, ...]) -> Any:
    if ufunc is np.logaddexp:
        peak = np.nan_to_num(_reduce(np.maximum, x, dims), posinf=0, neginf=0)
        return peak + np.log(_reduce(np.add, np.exp(x - expand_dims(peak, dims)), dims))
    if ufunc is np.add and x.dtype == np.float16:  # NumPy keeps the running sum in float32 too
        return lift(_reduce(ufunc, lift(x, np.float32), dims), x.dtype)
    start, shape = lift(_neutral(ufunc, x)), _without(x.shape, dims)
    if x.dtype.kind != "b" and (cls := _MONOIDS.get(ufunc.__name__)):
        return emit.emit(shape, hlo.Reduce.of, cls, x, start, dims)
    return emit.emit(shape, hlo.Reduce, [x], [start], dims, emit.region(ufunc, [x.dtype] * 2))


@ufunc_method("accumulate")
def accumulate(ufunc: Any, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    x = _accumulated(ufunc, array, dtype)
    dim = axis_in(axis, x.ndim)
    size, none = static(x.shape[dim], "a running total"), (0,) * x.ndim
    if ufunc is np.add and size > 1 and x.dtype.kind != "b":
        window, padding = replaced([1] * x.ndim, dim, size), [(0, 0)] * x.ndim
        padding[dim] = (size - 1, 0)
        zero = lift(0, x.dtype)
        return emit.emit(x.shape, hlo.ReduceWindow.of, hlo.Add, x, zero, window, padding=padding)
    # Each round doubles how far back an element reaches. Unlike a window, this has a derivative.
    for reach in (1 << step for step in range(max(size - 1, 0).bit_length())):
        earlier = slice_along(x, dim, 0, size - reach)
        x = ufunc(emit.pad(earlier, _neutral(ufunc, x), replaced(none, dim, reach), none), x)
    return x


def _total(ufunc: Any) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None, **options: reduce(ufunc, a, axis, dtype, **options)


def _extreme(ufunc: Any) -> Callable[..., Any]:
    return lambda a, axis=None, **options: reduce(ufunc, a, axis, **options)


def _running(ufunc: Any) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None: accumulate(ufunc, *along(a, axis), dtype)


def _nan_as(value: int, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *rest, **options: function(
        a if is_integral(a) else np.where(np.isnan(a), value, a), *rest, **options
    )


def _arg_extreme(ufunc: Any) -> Callable[..., Any]:
    def first_position(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
        x, dim = along(a, axis)
        hits = x == reduce(ufunc, x, dim, keepdims=True)
        hits = hits if is_integral(x) else hits | np.isnan(x)
        positions = np.where(hits, emit.iota(x.shape, dim), np.iinfo(emit.SIZE).max)
        found = lift(reduce(np.minimum, positions, dim), np.intp)
        return expand_dims(found, axes_in(axis, a.ndim)) if keepdims else found

    return first_position


_BY_UFUNC: dict[object, Callable[..., Any]] = {
    np.sum: _total(np.add),
    np.prod: _total(np.multiply),
    np.nansum: _nan_as(0, _total(np.add)),
    np.nanprod: _nan_as(1, _total(np.multiply)),
    **dict.fromkeys((np.max, np.amax), _extreme(np.maximum)),
    **dict.fromkeys((np.min, np.amin), _extreme(np.minimum)),
    np.nanmax: _extreme(np.fmax),
    np.nanmin: _extreme(np.fmin),
    np.all: _extreme(np.logical_and),
    np.any: _extreme(np.logical_or),
    np.argmax: _arg_extreme(np.maximum),
    np.argmin: _arg_extreme(np.minimum),
    np.cumsum: _running(np.add),
    np.cumprod: _running(np.multiply),
}
FUNCTIONS.update(_BY_UFUNC)


@implements(np.ptp)
def ptp(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
    return lift(a, bool).sum(axis, keepdims=keepdims)


def _count(a: Tracer, axis: Any, keepdims: bool, where: Any, dtype: DType) -> Any:
    if where is True:
        return product(a.shape[dim] for dim in axes_in(axis, a.ndim))
    return lift(where, dtype, a.shape).sum(axis, keepdims=keepdims)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Tracer:
    a = lift(a)
    dtype = np.dtype(dtype or (float if is_integral(a) else a.dtype))
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    total = a.sum(axis, working, keepdims=keepdims, where=where)
    return lift(total / _count(a, axis, keepdims, where, working), dtype)


@implements(np.nanmean)
def nanmean(a: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tracer:
    return mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Tracer:
    offsets: Any = lift(a) - mean(a, axis, dtype, keepdims=True, where=where)
    offsets = offsets if where is True else np.where(where, offsets, 0)
    squares = (offsets * offsets.conj()).real
    total = squares.sum(axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(squares, axis, keepdims, where, total.dtype) - (correction or ddof)
    freedom = max(freedom, 0) if isinstance(freedom, int | float) else np.maximum(freedom, 0)
    return lift(total / freedom, total.dtype)


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.sqrt(var(a, axis, dtype, **options))


@implements(np.nanvar)
def nanvar(a: Tracer, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return var(a, axis, dtype, where=~np.isnan(a), **options)


@implements(np.nanstd)
def nanstd(a: Tracer, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.sqrt(nanvar(a, axis, dtype, **options))


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    parts = [lift(x) * np.float64(1) for x in (m, y) if x is not None]
    rows = np.vstack([part if rowvar else part.T for part in parts])
    offsets = rows - rows.mean(1, keepdims=True)
    freedom = rows.shape[1] - (not bias if ddof is None else ddof)
    return (offsets @ offsets.T.conj() / freedom).squeeze()


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = lift(a), lift(weights)
    if weights.ndim != a.ndim:
        dims = axes_in(axis, a.ndim)
        if not same(weights.shape, tuple(a.shape[dim] for dim in dims)):
            raise fault(f"weights of shape {weights.shape} do not fit axes {dims} of {a.shape}")
        weights = emit.broadcast_in_dim(weights, dims, a.shape)
    dtype = np.result_type(a.dtype, weights.dtype, *[float] * is_integral(a))
    total = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims)
    return total / lift(weights, dtype, a.shape).sum(axis, keepdims=keepdims)
