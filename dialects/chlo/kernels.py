"""Special functions, and the other CHLO ops that are not one NumPy ufunc."""

from __future__ import annotations

from functools import wraps

from meshir.dialects.stablehlo.kernels import make_complex, special
from meshir.dialects.stablehlo.numerics import (
    Kernel,
    convert,
    element_of,
    from_bits,
    unsigned_bits,
    widen,
    widened,
    width_of,
)
from meshir.ir.arrays import Array, np
from meshir.ir.diagnostics import Error


def in_double(kernel: Kernel) -> Kernel:
    """Decorate a real function to compute in f64, and round its result once."""

    @wraps(kernel)
    def run(*operands: Array) -> Array:
        if operands[0].dtype.kind == "c":
            raise Error.at(None, "this function is defined on real numbers only")
        result = kernel(*(x.astype(np.float64, copy=False) for x in operands))
        return convert(np.asarray(result), element_of(operands[0].dtype))

    return run


def odd(name: str) -> Kernel:
    """A function of `scipy.special` that has the sign of its argument. SciPy loses that of -0."""
    return in_double(lambda x: np.copysign(getattr(special, name)(x), x))


@in_double
def erfc(x: Array) -> Array:
    return np.asarray(special.erfc(x))


@widened
def square(x: Array) -> Array:
    if x.dtype.kind != "c":
        return x * x
    # Factored, the real part neither cancels nor overflows too early.
    a, b = np.abs(x.real), np.abs(x.imag)
    real = np.where((a == b) & np.isfinite(a), 0, (a - b) * (a + b))
    return make_complex(real, x.real * x.imag * 2)


@in_double
def lgamma(x: Array) -> Array:
    return np.where(np.isinf(x), np.inf, special.gammaln(x))


@in_double
def digamma(x: Array) -> Array:
    """Either zero gives -inf, and the other poles NaN."""
    return np.where(x == 0, -np.inf, special.digamma(x))


@in_double
def polygamma(n: Array, x: Array) -> Array:
    sign = np.where(n % 2 == 1, 1, -1)
    higher = sign * special.gamma(n + 1) * zeta(n + 1, x)
    return np.where((n < 0) | (n != np.floor(n)), np.nan, np.where(n == 0, digamma(x), higher))


@in_double
def zeta(x: Array, q: Array) -> Array:
    """Hurwitz's. At a pole in `q`, the limits from both sides agree only if `x` is even."""
    is_pole = (q <= 0) & (q == np.floor(q)) & (x != 1)
    return np.where(is_pole & (x % 2 != 0), np.nan, special.zeta(x, q))


@widened
def asin_acos_kernel(z: Array) -> Array:
    """`a + b * i` such that `atan2(z.real, a)` and `b` are the parts of `asin(z)`, b unsigned."""
    height = np.abs(np.arcsin(z).imag)
    return make_complex(np.sin(np.arccos(z).real) * np.cosh(height), height)


def next_after(x: Array, toward: Array) -> Array:
    """One step in the bits. Of equal operands it gives `toward`, which matters for zeros."""
    start, goal, bits = widen(x), widen(toward), unsigned_bits(x)
    sign_bit = 1 << (width_of(x) - 1)
    stepped = np.where((start < goal) == (start > 0), bits + 1, bits - 1)
    stepped = np.where(start == 0, unsigned_bits(toward) & sign_bit | 1, stepped)
    if np.isnan(widen(from_bits(np.array(sign_bit), x.dtype))):  # it takes the place of -0
        stepped = np.where(stepped == sign_bit, 0, stepped)
    result = np.where((start == goal) | np.isnan(goal), toward, from_bits(stepped, x.dtype))
    return np.where(np.isnan(start), x, result)


def mulhi(x: Array, y: Array) -> Array:
    """The high half of the full product."""
    dtype, width, x, y = x.dtype, width_of(x), widen(x), widen(y)
    if width < 64:
        return from_bits(x.astype(f"{x.dtype.kind}8") * y >> width, dtype)
    # Long multiplication in base 2**32. The high digits keep the sign.
    low = (1 << 32) - 1
    lowest = unsigned_bits(np.asarray(x & low)) * unsigned_bits(np.asarray(y & low))
    middle = (x >> 32) * (y & low) + (lowest >> 32).astype(dtype)
    crossed = (x & low) * (y >> 32) + (middle & low)
    return np.asarray((x >> 32) * (y >> 32) + (middle >> 32) + (crossed >> 32))
