"""Functions that work element by element, but are not ufuncs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend.dispatch import implements
from meshir.frontend.emit import emit, lift, operand, pointwise, replaced, reshape
from meshir.frontend.functions.ufuncs import common_shape, is_integral, make_complex, result_type
from meshir.frontend.places import fault
from meshir.frontend.tracer import Tracer, tensor_type


@implements(np.where)
def where(condition: Any, *choices: Any) -> Tracer:
    if len(choices) != 2:
        raise fault("numpy.where can be traced only with two choices, so that its shape is known")
    condition, x, y = map(operand, (condition, *choices))
    dtype, shape = result_type(x, y), common_shape([condition, x, y])
    chosen = lift(x, dtype, shape), lift(y, dtype, shape)
    return pointwise(hlo.Select, lift(condition, bool, shape), *chosen)


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise fault(f"there are {len(condlist)} conditions, but {len(choicelist)} choices")
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        default = where(condition, choice, default)
    return default


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = lift(a)
    if a.dtype.kind in "iu":  # a Python int beyond the dtype limits nothing
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@implements(np.astype)
def astype(x: Any, dtype: Any) -> Tracer:
    return lift(x, dtype)


@implements(np.ndarray.view)
def view(x: Tracer, dtype: Any) -> Tracer:
    dtype = np.dtype(dtype)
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
def angle(z: Tracer, deg: bool = False) -> Any:
    radians = np.arctan2(z.imag, z.real)
    return np.rad2deg(radians) if deg else radians


@implements(np.round, np.around)
def round_to(a: Tracer, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return lift(np.rint(a / scale) * scale, a.dtype)
    if a.dtype.kind in "iu":
        return a
    return np.rint(a * scale) / scale if decimals else np.rint(a)


@implements(np.nan_to_num)
def nan_to_num(
    x: Tracer, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if is_integral(x):
        return x
    if x.dtype.kind == "c":
        return make_complex(
            *(nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag))
        )
    largest = np.nextafter(x.dtype.type(math.inf), x.dtype.type(0))
    stand_ins = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    tests = [np.isnan(x), x == math.inf, x == -math.inf]
    return select(tests, [lift(value, x.dtype) for value in stand_ins], x)


@implements(np.isposinf)
def isposinf(x: Tracer) -> Any:
    return x == math.inf


@implements(np.isneginf)
def isneginf(x: Tracer) -> Any:
    return x == -math.inf


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = lift(a), lift(b) * 1.0
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return np.all(isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = lift(a1), lift(a2)
    return a1.shape == a2.shape and np.all(a1 == a2)


@implements(np.isin)
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    found = np.any(lift(element)[..., None] == lift(test_elements).ravel(), axis=-1)
    return ~found if invert else found


@implements(np.sinc)
def sinc(x: Tracer) -> Any:
    radians = math.pi * where(x == 0, 1, x)
    return where(x == 0, 1, np.sin(radians) / radians)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    total: Any = np.zeros_like(x := lift(x))
    for coefficient in lift(p):
        total = total * x + coefficient
    return total


@implements(np.iscomplexobj)
def iscomplexobj(x: Tracer) -> bool:
    return x.dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Tracer) -> bool:
    return x.dtype.kind != "c"
