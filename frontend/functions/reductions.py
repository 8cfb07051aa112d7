"""Reductions, running totals and statistics."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, TypedDict, Unpack

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import identities
from meshir.frontend import emit
from meshir.frontend.dispatch import FUNCTIONS, implements, ufunc_method
from meshir.frontend.emit import axes_in, axis_in, checked, lift, replaced, slice_along, static
from meshir.frontend.functions import ufuncs
from meshir.frontend.functions.elementwise import nan_to_num
from meshir.frontend.functions.shapes import along, at_least, concatenate, expand_dims
from meshir.frontend.functions.ufuncs import (
    Kernel,
    cast,
    elementwise,
    exp,
    is_integral,
    isnan,
    log,
    maximum,
    optional_dtype,
    sqrt,
)
from meshir.frontend.places import fault
from meshir.frontend.symbolic import Shape, Size, greatest, product, same
from meshir.frontend.tracer import Axes, DTypeOption, Operand, Tracer
from meshir.ir import Operation
from meshir.ir.arrays import Array, DType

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
def _accumulator(ufunc: np.ufunc, source: DType, dtype: DType | None) -> DType:
    try:
        found: DType = ufunc.reduce(np.ones(1, source), dtype=dtype, keepdims=True).dtype
    except TypeError:
        raise fault(f"NumPy cannot reduce {source} with {ufunc.__name__}") from None
    return found


def _accumulated(ufunc: np.ufunc, array: Operand, dtype: Any) -> Tracer:
    """The array in the dtype that NumPy accumulates it in."""
    if ufunc.__name__ not in _ASSOCIATIVE:
        raise fault(f"{ufunc.__name__} cannot be traced along an axis; write a meshir.scan")
    array = lift(array)
    return lift(array, _accumulator(ufunc, array.dtype, optional_dtype(dtype)))


def _neutral(ufunc: np.ufunc, x: Tracer) -> Array:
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
    ufunc: np.ufunc,
    array: Operand,
    axis: Axes = 0,
    dtype: DTypeOption = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Tracer:
    x = _accumulated(ufunc, array, dtype)
    dims = tuple(sorted(axes_in(axis, x.ndim))) if x.shape or axis not in (0, -1) else ()
    if ufunc.identity is None and initial is None and any(same(x.shape[d], 0) for d in dims):
        raise fault(f"the {ufunc.__name__} along an empty axis of a {x.describe()} needs initial=")
    if where is not True:
        if ufunc.identity is None and initial is None:
            raise fault(f"the {ufunc.__name__} with where= needs initial=")
        x = lift(ufuncs.where(cast(where, bool), x, _neutral(ufunc, x)), None, x.shape)
    result = _reduce(ufunc, x, dims) if dims else abs(x) if ufunc is np.hypot else x
    result = result if initial is None else elementwise(ufunc)(result, lift(initial, x.dtype))
    return expand_dims(result, dims) if keepdims else result


def _reduce(ufunc: np.ufunc, x: Tracer, dims: tuple[int, ...]) -> Tracer:
    if ufunc is np.logaddexp:
        peak = nan_to_num(_reduce(np.maximum, x, dims), posinf=0, neginf=0)
        return peak + log(_reduce(np.add, exp(x - expand_dims(peak, dims)), dims))
    if ufunc is np.add and x.dtype == np.float16:  # NumPy keeps the running sum in float32 too
        return lift(_reduce(ufunc, lift(x, np.float32), dims), x.dtype)
    start, shape = lift(_neutral(ufunc, x)), _without(x.shape, dims)
    if x.dtype.kind != "b" and (cls := _MONOIDS.get(ufunc.__name__)):
        return emit.emit(shape, hlo.Reduce.of, cls, x, start, dims)
    return emit.emit(shape, hlo.Reduce, [x], [start], dims, emit.region(ufunc, [x.dtype] * 2))


@ufunc_method("accumulate")
def accumulate(ufunc: np.ufunc, array: Operand, axis: int = 0, dtype: DTypeOption = None) -> Tracer:
    x = _accumulated(ufunc, array, dtype)
    dim = axis_in(axis, x.ndim)
    size = static(x.shape[dim], "a running total")
    if ufunc is np.add and size > 1 and x.dtype.kind != "b":
        window, padding = replaced([1] * x.ndim, dim, size), [(0, 0)] * x.ndim
        padding[dim] = (size - 1, 0)
        zero = lift(0, x.dtype)
        return emit.emit(x.shape, hlo.ReduceWindow.of, hlo.Add, x, zero, window, padding=padding)
    # Each round doubles how far back an element reaches. Unlike a window, this has a derivative.
    for reach in (1 << step for step in range(max(size - 1, 0).bit_length())):
        earlier, later = (slice_along(x, dim, start, size - reach) for start in (0, reach))
        x = emit.concatenate([slice_along(x, dim, 0, reach), ufunc(earlier, later)], dim)
    return x


def _total(ufunc: np.ufunc) -> Kernel:
    return lambda a, axis=None, dtype=None, **options: reduce(ufunc, a, axis, dtype, **options)


def _extreme(ufunc: np.ufunc) -> Kernel:
    return lambda a, axis=None, **options: reduce(ufunc, a, axis, **options)


def _running(ufunc: np.ufunc) -> Kernel:
    return lambda a, axis=None, dtype=None: accumulate(ufunc, *along(a, axis), dtype)


def _nan_as(value: float, function: Kernel) -> Kernel:
    return lambda a, *rest, **options: function(
        a if is_integral(a) else ufuncs.where(isnan(a), value, a), *rest, **options
    )


def _arg_extreme(ufunc: np.ufunc) -> Kernel:
    def first_position(a: Tracer, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
        x, dim = along(a, axis)
        hits = x == reduce(ufunc, x, dim, keepdims=True)
        hits = hits if is_integral(x) else hits | isnan(x)
        positions = ufuncs.where(hits, emit.iota(x.shape, dim), np.iinfo(emit.SIZE).max)
        found = lift(reduce(np.minimum, positions, dim), np.intp)
        return expand_dims(found, axes_in(axis, a.ndim)) if keepdims else found

    return first_position


def _nan_arg_extreme(ufunc: np.ufunc, worst: float) -> Kernel:
    def first_position(a: Tracer, axis: int | None = None, *, keepdims: bool = False) -> Tracer:
        found = _nan_as(worst, _arg_extreme(ufunc))(a, axis, keepdims=keepdims)
        has_number = (a == a).any(axis, keepdims=keepdims)
        return checked(has_number, found, 0, "all of the elements along the axis are NaN")

    return first_position


_BY_UFUNC: dict[object, Kernel] = {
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
    np.nanargmax: _nan_arg_extreme(np.maximum, -np.inf),
    np.nanargmin: _nan_arg_extreme(np.minimum, np.inf),
    np.nancumsum: _nan_as(0, _running(np.add)),
    np.nancumprod: _nan_as(1, _running(np.multiply)),
    np.cumsum: _running(np.add),
    np.cumprod: _running(np.multiply),
}
FUNCTIONS.update(_BY_UFUNC)


@implements(np.ptp)
def ptp(a: Tracer, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Tracer, axis: Axes = None, *, keepdims: bool = False) -> Tracer:
    return lift(a, bool).sum(axis, keepdims=keepdims)


def _count(a: Tracer, axis: Axes, keepdims: bool, where: Operand) -> Tracer | Size:
    if where is True:
        return product(a.shape[dim] for dim in axes_in(axis, a.ndim))
    return lift(where, bool, a.shape).sum(axis, keepdims=keepdims)


def _divided(total: Tracer, count: Operand, dtype: DType) -> Tracer:
    """A count may be too large for a narrow float."""
    total = total if total.itemsize >= 4 or is_integral(total) else lift(total, np.float32)
    return lift(total / (count if is_integral(total) else lift(count, total.dtype)), dtype)


@implements(np.mean)
def mean(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeOption = None,
    *,
    keepdims: bool = False,
    where: Operand = True,
) -> Tracer:
    a = lift(a)
    dtype = np.dtype(dtype or (float if is_integral(a) else a.dtype))
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    total = a.sum(axis, working, keepdims=keepdims, where=where)
    return _divided(total, _count(a, axis, keepdims, where), dtype)


@implements(np.nanmean)
def nanmean(
    a: Tracer, axis: Axes = None, dtype: DTypeOption = None, *, keepdims: bool = False
) -> Tracer:
    return mean(a, axis, dtype, keepdims=keepdims, where=~isnan(a))


def squared_size(x: Tracer) -> Tracer:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@implements(np.var)
def var(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeOption = None,
    *,
    ddof: int = 0,
    keepdims: bool = False,
    where: Operand = True,
    correction: int | None = None,
) -> Tracer:
    if ddof and correction is not None:
        raise fault("ddof and correction mean the same, so only one can be given")
    offsets = lift(a) - mean(a, axis, dtype, keepdims=True, where=where)
    offsets = offsets if where is True else ufuncs.where(where, offsets, 0)
    squares = squared_size(offsets)
    total = squares.sum(axis, dtype, keepdims=keepdims, where=where)
    freedom = _count(squares, axis, keepdims, where) - (correction or ddof)
    freedom = max(freedom, 0) if isinstance(freedom, int | float) else maximum(freedom, 0)
    return _divided(total, freedom, total.dtype)


class _Spread(TypedDict, total=False):
    ddof: int
    keepdims: bool
    where: Operand
    correction: int | None


@implements(np.std)
def std(
    a: Operand, axis: Axes = None, dtype: DTypeOption = None, **options: Unpack[_Spread]
) -> Tracer:
    return sqrt(var(a, axis, dtype, **options))


@implements(np.nanvar)
def nanvar(
    a: Tracer, axis: Axes = None, dtype: DTypeOption = None, **options: Unpack[_Spread]
) -> Tracer:
    options["where"] = counted = ~isnan(a) & options.get("where", True)
    spread = var(a, axis, dtype, **options)
    count = _count(a, axis, options.get("keepdims", False), counted)
    is_defined = count > (options.get("correction") or options.get("ddof", 0))
    return spread if is_integral(a) else ufuncs.where(is_defined, spread, np.nan)


@implements(np.nanstd)
def nanstd(
    a: Tracer, axis: Axes = None, dtype: DTypeOption = None, **options: Unpack[_Spread]
) -> Tracer:
    return sqrt(nanvar(a, axis, dtype, **options))


@implements(np.cov)
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
) -> Tracer:
    parts = [lift(x) for x in (m, y) if x is not None]
    rows = concatenate([at_least(2, part if rowvar else part.T) for part in parts])
    if rows.ndim > 2:
        raise fault("numpy.cov takes vectors and matrices")
    rows = lift(rows, np.result_type(rows.dtype, float))
    offsets = rows - rows.mean(1, keepdims=True)
    freedom = greatest(rows.shape[1] - (not bias if ddof is None else ddof), 0)
    return (offsets @ offsets.T.conj() / freedom).squeeze()


@implements(np.average)
def average(
    a: Operand, axis: Axes = None, weights: Operand | None = None, *, keepdims: bool = False
) -> Tracer:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = lift(a), lift(weights)
    if not same(weights.shape, a.shape):
        dims = axes_in(axis, a.ndim)
        if not same(weights.shape, tuple(a.shape[dim] for dim in dims)):
            raise fault(f"weights of shape {weights.shape} do not fit axes {dims} of {a.shape}")
        weights = emit.broadcast_in_dim(weights, dims, a.shape)
    dtype = np.result_type(a.dtype, weights.dtype, *[float] * is_integral(a))
    total = (lift(a, dtype) * lift(weights, dtype)).sum(axis, keepdims=keepdims)
    scale = lift(weights, dtype, a.shape).sum(axis, keepdims=keepdims)
    return checked(scale != 0, total / scale, np.nan, "the weights sum to zero")
