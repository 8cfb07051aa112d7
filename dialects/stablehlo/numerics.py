"""Element types as NumPy sees them: their ranges, their bits, and conversions between them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, wraps

from meshir.ir.arrays import Array, DType, dtype_of, element_type_for, np
from meshir.ir.types import F32, I1, ComplexType, FloatType, IntegerType, Type

Kernel = Callable[..., Array]


@cache
def element_of(dtype: DType) -> Type:
    return element_type_for(dtype)


def value_range(element: Type) -> tuple[float, float] | None:
    """The least and the greatest value, infinities included. Complex numbers have none."""
    if isinstance(element, IntegerType):
        least = 0 if element.is_unsigned or element is I1 else -(1 << (element.width - 1))
        return least, least + (1 << element.width) - 1
    if not isinstance(element, FloatType):
        return None
    format = element.format
    if format.specials == "ieee":
        return -math.inf, math.inf
    all_ones = (1 << (format.exponent_bits + format.fraction_bits)) - 1
    greatest = format.decode(all_ones - (format.specials == "nan is all ones"))
    return -greatest if format.signed else format.decode(0), greatest


@cache
def wide_dtype(dtype: DType) -> DType:
    """The dtype to compute in: one that holds every value and that all of NumPy supports."""
    element = element_of(dtype)
    if isinstance(element, FloatType) and element.bit_width < 32:
        return dtype_of(F32)
    if isinstance(element, ComplexType) and element.bit_width < 64:
        return dtype_of(ComplexType(F32))
    if isinstance(element, IntegerType) and 1 < element.width < 8:
        return dtype_of(element.replace(width=8))
    return dtype


def widen(x: Array) -> Array:
    wide = wide_dtype(x.dtype)
    if wide == x.dtype:
        return x
    if x.size > 1 and not any(x.strides):
        return np.broadcast_to(x.flat[:1].astype(wide), x.shape)
    return x.astype(wide)


def widened(kernel: Kernel) -> Kernel:
    """Decorate a kernel to compute on wide types, and round or wrap its result once."""

    @wraps(kernel)
    def run(*operands: Array) -> Array:
        dtype = operands[0].dtype
        if wide_dtype(dtype) == dtype:
            return kernel(*operands)
        result = np.asarray(kernel(*map(widen, operands)))
        if isinstance(element := element_of(dtype), ComplexType) and result.dtype.kind == "f":
            dtype = dtype_of(element.part)
        return result if result.dtype == bool else result.astype(dtype)

    return run


def has_subnormals(x: Array) -> bool:
    """Whether some element is too near zero for a normal f32 or f64, which XLA flushes to zero."""
    x = widen(x if any(x.strides) else x.flat[:1])
    if x.dtype.kind == "c":
        return has_subnormals(x.real) or has_subnormals(x.imag)
    return x.dtype.kind == "f" and bool(((x != 0) & (np.abs(x) < np.finfo(x.dtype).tiny)).any())


def width_of(x: Array) -> int:
    return element_of(x.dtype).bit_width


def unsigned_bits(x: Array) -> Array:
    """The bits of each element, as an unsigned integer of the same size in bytes."""
    bits, width = x.view(f"u{x.itemsize}"), width_of(x)
    return bits if width >= 8 else np.asarray(bits & ((1 << width) - 1))


def signed_bits(x: Array) -> Array:
    """The bits of each element, with the highest taken as the sign."""
    bits, spare = x.view(f"i{x.itemsize}"), 8 * x.itemsize - width_of(x)
    return np.asarray(bits << spare >> spare) if spare else bits


def from_bits(bits: Array, dtype: DType) -> Array:
    """The elements of `dtype` that have the low bits of these integers."""
    width = element_of(dtype).bit_width
    stored = np.asarray(bits).astype(f"u{dtype.itemsize}", copy=False)
    return (stored if width >= 8 else np.asarray(stored & ((1 << width) - 1))).view(dtype)


def total_order_key(x: Array) -> Array:
    """Integers that order floats as -NaN < -inf < -0 < +0 < +inf < +NaN. Others stand as is."""
    element = element_of(x.dtype)
    if not isinstance(element, FloatType):
        return widen(x)
    if not element.format.signed:
        return unsigned_bits(x)
    bits, magnitude = signed_bits(x), (1 << (element.bit_width - 1)) - 1
    key = np.where(bits < 0, bits ^ magnitude, bits)
    if element.format.specials == "nan is minus zero":
        return np.where(key == -1, ~magnitude, key + (key < -1))
    return key


def convert(x: Array, element: Type) -> Array:
    """Integers wrap, floats round to even, and floats become integers by saturating."""
    dtype = dtype_of(element)
    if x.dtype == dtype:
        return x
    x = widen(x)
    if isinstance(element, ComplexType):
        return x.astype(wide_dtype(dtype)).astype(dtype, copy=False)
    x = x.real
    if element is I1:
        return np.asarray(x != 0)
    if isinstance(element, IntegerType):
        return from_bits(_saturated(x, element) if x.dtype.kind == "f" else x, dtype)
    if wide_dtype(dtype) != dtype and x.dtype != np.float32:
        x = _round_to_odd(x.astype(np.float64, copy=False))
    return x.astype(dtype, copy=False)


def _saturated(x: Array, element: IntegerType) -> Array:
    least, greatest = value_range(element) or (0, 0)
    too_large = x >= float(greatest + 1)  # a power of two, so it is exact
    in_range = np.where(too_large | np.isnan(x), 0, np.maximum(x, float(least)))
    return np.where(too_large, greatest, in_range.astype(wide_dtype(dtype_of(element))))


def _round_to_odd(x: Array) -> Array:
    """To f32, such that rounding once more to a narrower float gives the nearest value."""
    nearest = x.astype(np.float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(x))
    return np.asarray(toward_zero | (nearest != x)).view(np.float32)


def bitcast(x: Array, element: Type) -> Array:
    """Splits elements along a new last dimension, or joins them along it, lowest bits first."""
    dtype, old, new = dtype_of(element), width_of(x), element.bit_width
    if old == new:
        return x.view(dtype)
    shape = (*x.shape, old // new) if old > new else x.shape[:-1]
    if min(old, new) >= 8:
        return x.ravel().view(dtype).reshape(shape)
    bits = unsigned_bits(x).astype(np.uint64)
    offsets = np.arange(0, max(old, new), min(old, new), dtype=np.uint64)
    pieces = bits[..., None] >> offsets if old > new else (bits << offsets).sum(axis=-1)
    return from_bits(pieces, dtype)


def ranking(x: Array, count: int, dim: int, largest: bool) -> Array:
    """The positions of the `count` most extreme elements; of equal ones, the earlier first."""
    key = total_order_key(x)
    if largest:
        key = -key if key.dtype.kind == "c" else ~key
    return np.argsort(key, dim, kind="stable").take(np.arange(count), dim)
