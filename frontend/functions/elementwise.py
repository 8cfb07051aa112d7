"""Functions that work element by element, but are not ufuncs."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from meshir.dialects import stablehlo as hlo
from meshir.frontend.dispatch import FUNCTIONS, implements, stored
from meshir.frontend.emit import emit, lift, operand, replaced, reshape, strong
from meshir.frontend.functions.ufuncs import (
    Casting,
    cast,
    elementwise,
    is_integral,
    isfinite,
    isnan,
    make_complex,
    maximum,
    minimum,
    promoted,
    result_type,
    rint,
    where,
)
from meshir.frontend.places import fault
from meshir.frontend.tracer import Operand, Tracer, tensor_type


@implements(np.select)
def select(
    condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0
) -> Tracer:
    if len(condlist) != len(choicelist):
        raise fault(f"there are {len(condlist)} conditions, but {len(choicelist)} choices")
    *choices, result = promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(cast(condition, bool), choice, result)
    return result


@implements(np.clip)
def clip(
    a: Operand,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Tracer:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise fault("numpy.clip takes each limit once")
    low, high = a_min if min is None else min, a_max if max is None else max
    a = strong(a)
    if a.dtype.kind in "iu":  # a Python int beyond the dtype limits nothing
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    a = lift(a, result_type(a, *(operand(x) for x in (low, high) if x is not None)))
    a = a if low is None else maximum(a, low)
    return a if high is None else minimum(a, high)


@implements(np.astype)
def astype(
    x: Operand, dtype: DTypeLike, *, copy: bool = True, casting: Casting = "unsafe"
) -> Tracer:
    return cast(x, np.dtype(dtype), casting)


@implements(np.ndarray.view)
def view(x: Tracer, dtype: DTypeLike) -> Tracer:
    dtype = np.dtype(dtype)
    if dtype == x.dtype:
        return x
    if {dtype.kind, x.dtype.kind} & {"b", "c"}:
        raise fault(f"StableHLO cannot view {x.dtype} as {dtype}; convert it with astype")
    if dtype.itemsize == x.itemsize:
        return emit(x.shape, hlo.BitcastConvert, x, tensor_type(x.shape, dtype))
    if not x.shape or (x.shape[-1] * x.itemsize) % dtype.itemsize:
        raise fault(f"the last axis of a {x.describe()} is no whole number of {dtype} elements")
    shape = replaced(x.shape, x.ndim - 1, x.shape[-1] * x.itemsize // dtype.itemsize)
    if dtype.itemsize > x.itemsize:
        grouped = reshape(x, (*shape, dtype.itemsize // x.itemsize))
        return emit(shape, hlo.BitcastConvert, grouped, tensor_type(shape, dtype))
    parts = (*x.shape, x.itemsize // dtype.itemsize)
    return reshape(emit(parts, hlo.BitcastConvert, x, tensor_type(parts, dtype)), shape)


@implements(np.real)
def real(val: Tracer) -> Tracer:
    return emit(val.shape, hlo.Real, val) if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: Tracer) -> Tracer:
    return (
        emit(val.shape, hlo.Imag, val) if val.dtype.kind == "c" else lift(0, val.dtype, val.shape)
    )


@implements(np.angle)
def angle(z: Tracer, deg: bool = False) -> Tracer:
    radians = elementwise(np.arctan2)(z.imag if z.dtype.kind == "c" else 0, strong(z).real)
    return radians * (180 / math.pi) if deg else radians


@implements(np.round, np.around)
def round_to(a: Tracer, decimals: int = 0) -> Tracer:
    if a.dtype.kind == "c":
        return make_complex(round_to(a.real, decimals), round_to(a.imag, decimals))
    if a.dtype.kind == "b" and decimals:
        raise fault("NumPy does not round truth values to decimals")
    scale = 10.0 ** abs(operator.index(decimals))
    if decimals < 0:
        rounded = rint(a / scale) * scale
        return lift(lift(rounded, int) if is_integral(a) and a.itemsize < 8 else rounded, a.dtype)
    if a.dtype.kind in "iu":
        return a
    return rint(a * scale) / scale if decimals else rint(a)


@implements(np.nan_to_num)
def nan_to_num(
    x: Tracer,
    copy: bool = True,
    nan: Operand = 0.0,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
) -> Tracer:
    def cleaned(part: Tracer) -> Tracer:
        top = np.nextafter(part.dtype.type(math.inf), part.dtype.type(0))
        stand_ins = nan, top if posinf is None else posinf, -top if neginf is None else neginf
        tests = [isnan(part), part == math.inf, part == -math.inf]
        return select(tests, [lift(value, part.dtype) for value in stand_ins], part)

    if x.dtype.kind == "c":
        result = make_complex(cleaned(x.real), cleaned(x.imag))
    else:
        result = strong(x) if is_integral(x) else cleaned(x)
    return result.detached() if copy or not x.shape else stored(result, x)


@implements(np.isclose)
def isclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Tracer:
    a, b = lift(a), lift(b)
    b = b * 1.0 if is_integral(b) else b
    close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(
    a: Operand, b: Operand, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Tracer:
    return isclose(a, b, rtol, atol, equal_nan).all()


@implements(np.array_equal)
def array_equal(a1: Operand, a2: Operand) -> Tracer | bool:
    a1, a2 = strong(a1), strong(a2)
    return a1.shape == a2.shape and (a1 == a2).all()


@implements(np.isin)
def isin(element: Operand, test_elements: Operand, *, invert: bool = False) -> Tracer:
    found = (lift(element)[..., None] == lift(test_elements).ravel()).any(-1)
    return ~found if invert else found


@implements(np.sinc)
def sinc(x: Tracer) -> Tracer:
    radians = math.pi * where(x == 0, 1, x)
    return where(x == 0, 1, elementwise(np.sin)(radians) / radians)


@implements(np.polyval)
def polyval(p: Operand, x: Operand) -> Tracer:
    x = strong(x)
    total = lift(0, x.dtype, x.shape)
    for coefficient in lift(p):
        total = total * x + coefficient
    return total


FUNCTIONS[np.isposinf] = lambda x: cast(x, float) == math.inf
FUNCTIONS[np.isneginf] = lambda x: cast(x, float) == -math.inf
FUNCTIONS[np.iscomplexobj] = lambda x: x.dtype.kind == "c"
FUNCTIONS[np.isrealobj] = lambda x: x.dtype.kind != "c"
