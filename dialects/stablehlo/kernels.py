"""The elementwise ops on which NumPy's ufuncs and StableHLO disagree."""

from __future__ import annotations

import math

from meshir.dialects.stablehlo.numerics import (
    convert,
    element_of,
    from_bits,
    signed_bits,
    total_order_key,
    unsigned_bits,
    widen,
    widened,
    width_of,
)
from meshir.ir.arrays import Array, LazyModule, np
from meshir.ir.diagnostics import Error
from meshir.ir.types import ComplexType, FloatType

special = LazyModule("scipy.special")

COMPARISONS = {
    "EQ": "equal",
    "NE": "not_equal",
    "GE": "greater_equal",
    "GT": "greater",
    "LE": "less_equal",
    "LT": "less",
}


def compare(x: Array, y: Array, direction: str, compare_type: str | None) -> Array:
    key = total_order_key if compare_type == "TOTALORDER" else widen
    return np.asarray(getattr(np, COMPARISONS[direction])(key(x), key(y)))


@widened
def sign(x: Array) -> Array:
    if x.dtype.kind == "c":
        size = np.abs(x)
        return np.where(size == 0, 0, make_complex(x.real / size, x.imag / size))
    return np.copysign(np.sign(x), x) if x.dtype.kind == "f" else np.sign(x)


@widened
def round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.asarray(whole + np.copysign(np.abs(x - whole) >= 0.5, x))


@widened
def cbrt(x: Array) -> Array:
    if x.dtype.kind == "c":
        return np.asarray(np.cbrt(np.abs(x)) * np.exp(1j * (np.angle(x) / 3)))
    return np.cbrt(x)


@widened
def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


@widened
def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@widened
def log_plus_one(x: Array) -> Array:
    # NumPy's complex log1p adds the one first, which loses small arguments.
    return special.log1p(x) if x.dtype.kind == "c" else np.log1p(x)


def popcnt(x: Array) -> Array:
    return from_bits(np.bitwise_count(unsigned_bits(x)), x.dtype)


def leading_zeros(x: Array) -> Array:
    bits, width = unsigned_bits(x), width_of(x)
    for step in range(width.bit_length() - 1):
        bits = bits | bits >> (1 << step)
    return from_bits(width - np.bitwise_count(bits), x.dtype)


def make_complex(real: Array, imaginary: Array) -> Array:
    """Part by part: `real + 1j * imaginary` would turn infinities into NaN."""
    shape = np.broadcast_shapes(real.shape, imaginary.shape)
    result = np.empty(shape, np.result_type(real.dtype, np.complex64))
    result.real, result.imag = real, imaginary
    return convert(result, ComplexType(element_of(real.dtype)))


@widened
def divide(x: Array, y: Array) -> Array:
    """Integers round toward zero. Dividing one by zero sets all bits."""
    if x.dtype.kind in "fc":
        return x / y
    return np.where(y == 0, ~y, (x - np.fmod(x, y)) // y)


@widened
def remainder(x: Array, y: Array) -> Array:
    """It has the sign of `x`, and for integers is `x` where `y` is zero."""
    if x.dtype.kind == "c":
        raise Error.at(None, "StableHLO does not define the remainder of complex numbers")
    return np.fmod(x, y) if x.dtype.kind == "f" else np.where(y == 0, x, np.fmod(x, y))


@widened
def power(x: Array, y: Array) -> Array:
    if x.dtype.kind != "i":
        return np.power(x, y)
    # A negative power truncates to zero, unless the base is 1 or -1.
    powers = np.power(x, np.where(y < 0, y & 1, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, powers)


@widened
def atan2(y: Array, x: Array) -> Array:
    if y.dtype.kind == "c":
        return np.asarray(-1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)))
    return np.arctan2(y, x)


@widened
def maximum(x: Array, y: Array) -> Array:
    return _order_zeros(np.maximum(x, y), x, y, np.bitwise_and)


@widened
def minimum(x: Array, y: Array) -> Array:
    return _order_zeros(np.minimum(x, y), x, y, np.bitwise_or)


def _order_zeros(extreme: Array, x: Array, y: Array, merge_signs: np.ufunc) -> Array:
    """NumPy picks either of -0 and +0, whereas StableHLO puts -0 first."""
    if x.dtype.kind != "f" or not (tie := x == y).any():
        return extreme
    return np.where(tie, from_bits(merge_signs(*map(unsigned_bits, (x, y))), x.dtype), extreme)


def fma(a: Array, b: Array, c: Array) -> Array:
    x, y, z = np.broadcast_arrays(*(np.atleast_1d(v).astype(np.float64) for v in (a, b, c)))
    if a.itemsize < 8:  # the product is exact
        result = convert(_sum_rounded_to_odd(x * y, z), element_of(a.dtype))
    else:
        result = _fma_of_doubles(x, y, z)
    return result.reshape(np.broadcast_shapes(a.shape, b.shape, c.shape))


def _exact_sum(x: Array, y: Array) -> tuple[Array, Array]:
    """The rounded sum, and what rounding took from it."""
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def _sum_rounded_to_odd(x: Array, y: Array) -> Array:
    """An inexact sum gets its last bit set, so that a second rounding sees no false tie."""
    total, lost = _exact_sum(x, y)
    moves = np.isfinite(total) & (lost != 0) & (total.view(np.uint64) & 1 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, lost)), total)


def _fma_of_doubles(x: Array, y: Array, z: Array) -> Array:
    """Boldo and Melquiond's emulation, and fractions where its steps leave the range of f64."""
    from fractions import Fraction  # slow to import

    product = x * y
    x_high, y_high = (v * (2**27 + 1) - (v * (2**27 + 1) - v) for v in (x, y))
    x_low, y_low = x - x_high, y - y_high
    product_lost = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    total, sum_lost = _exact_sum(product, z)
    result = total + _sum_rounded_to_odd(sum_lost, product_lost)
    is_rounded = np.isfinite(x) & np.isfinite(y) & (x != 0) & (y != 0)
    result = np.where(is_rounded, np.where(np.isfinite(z), result, z), total)
    out_of_range = ~np.isfinite(result) | (np.abs(product) < 2.0**-900)
    for at in map(tuple, np.argwhere(is_rounded & np.isfinite(z) & out_of_range)):
        exact = Fraction(x[at]) * Fraction(y[at]) + Fraction(z[at])
        overflows = abs(exact) >= 2**1024 - 2**970
        result[at] = (math.inf if exact > 0 else -math.inf) if overflows else float(exact)
    return result


# The amount counts as unsigned, and NumPy shifts everything out once it reaches the width.


def shift_left(x: Array, amount: Array) -> Array:
    return from_bits(unsigned_bits(x) << unsigned_bits(amount), x.dtype)


def shift_right_logical(x: Array, amount: Array) -> Array:
    return from_bits(unsigned_bits(x) >> unsigned_bits(amount), x.dtype)


def shift_right_arithmetic(x: Array, amount: Array) -> Array:
    bits = signed_bits(x)
    capped = np.minimum(unsigned_bits(amount), width_of(x) - 1)
    return from_bits(bits >> capped.astype(bits.dtype), x.dtype)


def reduce_precision(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    element = element_of(x.dtype)
    assert isinstance(element, FloatType)
    format = element.format
    if format.specials != "ieee":
        exponent_bits = exponent_bits if exponent_bits < format.exponent_bits else 8
        return reduce_precision(widen(x), exponent_bits, mantissa_bits).astype(x.dtype)
    sign_bit = 1 << (format.width - 1)
    signs, bits = unsigned_bits(x) & sign_bit, unsigned_bits(x) & (sign_bit - 1)
    infinity = format.encode(math.inf)
    is_nan = bits > infinity
    if (dropped := format.fraction_bits - mantissa_bits) > 0:
        to_even = (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)
        bits = (bits + to_even) >> dropped << dropped
    if exponent_bits < format.exponent_bits:
        exponent, reach = bits >> format.fraction_bits, (1 << (exponent_bits - 1)) - 1
        bits = np.where(exponent > format.bias + reach, infinity, bits)
        bits = np.where(exponent <= format.bias - reach, 0, bits)
    # A format with no mantissa has no NaN.
    nan = unsigned_bits(x) if mantissa_bits else infinity
    return from_bits(np.where(is_nan, nan, signs | bits), x.dtype)
