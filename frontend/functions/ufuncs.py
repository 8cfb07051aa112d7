"""Universal functions. NumPy itself is asked which dtypes each one works in."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from meshir.dialects import chlo
from meshir.dialects import stablehlo as hlo
from meshir.frontend.dispatch import implements, ufunc_method
from meshir.frontend.emit import broadcast_shapes, compare, convert, emit, lift, operand, pointwise
from meshir.frontend.places import fault
from meshir.frontend.scope import current_scope
from meshir.frontend.symbolic import Shape, same
from meshir.frontend.tracer import Tracer, is_weak, tensor_type
from meshir.ir import Operation
from meshir.ir.arrays import DType

Kernel = Callable[..., Any]
_PYTHON_TYPES = {"i": int, "f": float, "c": complex}
_SIMPLE_POWERS = {0.5, *range(-16, 17)}


def is_integral(x: Tracer) -> bool:
    return x.dtype.name.startswith(("int", "uint", "bool"))


def shape_of(x: Any) -> Shape:
    return getattr(x, "shape", ())


def common_shape(operands: list[Any]) -> Shape:
    shapes = [shape for x in operands if (shape := shape_of(x))]
    if not shapes or (same(shapes[0], shapes[-1]) and len(shapes) <= 2):
        return shapes[0] if shapes else ()
    return broadcast_shapes(shapes)


def promotion_key(x: Any) -> Any:
    """The dtype of an operand; for a Python number, its class."""
    if isinstance(x, Tracer):
        return _PYTHON_TYPES.get(x.dtype.kind, x.dtype) if x.weak else x.dtype
    return np.dtype(bool) if type(x) is bool else type(x) if is_weak(x) else x.dtype


@implements(np.result_type)
def result_type(*operands: Any) -> DType:
    keys = (promotion_key(x) if isinstance(x, Tracer) else x for x in operands)
    try:
        return np.result_type(*(x() if isinstance(x, type) and is_python(x) else x for x in keys))
    except TypeError as problem:
        raise fault(f"these operands have no common dtype: {problem}") from None


def is_python(cls: type) -> bool:
    return cls in _PYTHON_TYPES.values()


def promoted(*operands: Any, broadcast: bool = False) -> list[Tracer]:
    """The operands in their common dtype."""
    found = [operand(x) for x in operands]
    dtype, shape = result_type(*found), common_shape(found) if broadcast else None
    return [lift(x, dtype, shape) for x in found]


# `typed`, because a dtype equals the Python class that it corresponds to.
@lru_cache(maxsize=4096, typed=True)
def loop_dtypes(ufunc: Any, dtype: DType | None, *keys: Any) -> tuple[DType, ...]:
    """The dtypes that NumPy converts the inputs to, and then those of the outputs."""
    forced = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    if all(isinstance(key, type) for key in keys):
        keys = tuple(map(np.dtype, keys))
    try:
        dtypes: tuple[DType, ...] = ufunc.resolve_dtypes((*keys, *[None] * ufunc.nout), **forced)
    except TypeError:
        names = " and ".join(np.dtype(key).name for key in keys)
        raise fault(f"NumPy does not define {ufunc.__name__} for {names}") from None
    return dtypes


@ufunc_method("__call__")
def apply(ufunc: Any, *inputs: Any, dtype: Any = None) -> Any:
    name = ufunc.__name__
    if name not in KERNELS:
        raise fault(f"the ufunc {name} cannot be traced; write it as a meshir.primitive")
    current_scope(*[x for x in inputs if isinstance(x, Tracer)])
    operands = [operand(x) for x in inputs]
    if name in _COMPARISONS:
        operands = [_comparable(*operands), _comparable(*operands[::-1])]
    dtypes = loop_dtypes(ufunc, dtype and np.dtype(dtype), *map(promotion_key, operands))
    if name == "power" and type(operands[1]) in (int, float) and operands[1] in _SIMPLE_POWERS:
        return _constant_power(lift(operands[0], dtypes[0]), operands[1])
    shape = common_shape(operands)
    result = KERNELS[name](*[lift(x, wanted, shape) for x, wanted in zip(operands, dtypes)])
    return result if ufunc.nout > 1 else convert(result, dtypes[-1])


@ufunc_method("outer")
def outer(ufunc: Any, a: Any, b: Any, dtype: Any = None) -> Any:
    a, b = lift(a), lift(b)
    return apply(ufunc, a.reshape((*a.shape, *[1] * b.ndim)), b, dtype=dtype)


def _comparable(x: Any, other: Any) -> Any:
    """NumPy compares integers with a Python int beyond their range by its true value."""
    if type(x) is int and isinstance(other, Tracer) and other.dtype.kind in "iu":
        limits = np.iinfo(other.dtype)
        if not limits.min <= x <= limits.max:
            return np.float64(math.copysign(math.inf, x))
    return x


def _constant_power(x: Tracer, exponent: Any) -> Any:
    """Products are cheaper than `power`, and have a derivative at zero and below."""
    if exponent == 0.5:
        return np.sqrt(x)
    count = int(exponent)
    if count < 0 and is_integral(x):
        raise fault(f"an integer cannot be raised to the negative power {count}")
    if count <= 0:
        return np.reciprocal(_constant_power(x, -count)) if count else _like(x, 1)
    if count == 1:
        return x
    half = _constant_power(x, count // 2)
    return half * half * x if count % 2 else half * half


def _like(x: Tracer, value: Any) -> Tracer:
    return lift(value, x.dtype, x.shape)


def _op(cls: type[Operation], **by_kind: Kernel) -> Kernel:
    """An op, with other kernels for some kinds of dtype: b, i, u, f or c."""
    general = partial(pointwise, cls)
    special = {kind: kernel for kinds, kernel in by_kind.items() for kind in kinds}
    return (lambda *xs: special.get(xs[0].dtype.kind, general)(*xs)) if special else general


def _retyping(cls: type[Operation]) -> Kernel:
    return lambda x: emit(x.shape, cls, x)


def _same(x: Tracer) -> Tracer:
    return x


def _comparison(direction: str) -> Kernel:
    def kernel(x: Tracer, y: Tracer) -> Any:
        if x.dtype != y.dtype:  # int64 with uint64, which no dtype holds both of
            by_sign = kernel(*(convert(z < 0, np.dtype(np.int8)) for z in (y, x)))
            by_bits = kernel(*(convert(z, np.dtype(np.uint64)) for z in (x, y)))
            return np.where((x < 0) | (y < 0), by_sign, by_bits)
        if x.dtype.kind == "c" and direction not in ("EQ", "NE"):
            return np.where(x.real == y.real, kernel(x.imag, y.imag), kernel(x.real, y.real))
        return compare(x, direction, y)

    return kernel


def _logical(cls: type[Operation]) -> Kernel:
    return lambda *xs: pointwise(cls, *(convert(x, np.dtype(bool)) for x in xs))


def _fmod(x: Tracer, y: Tracer) -> Any:
    rest = pointwise(hlo.Remainder, x, y)
    return _unless_zero(y, rest) if is_integral(x) else rest


def _unless_zero(divisor: Tracer, result: Tracer) -> Any:
    """NumPy's integer division by zero gives zero."""
    known = divisor.value.constant
    return result if known and known.splat_value else np.where(divisor == 0, 0, result)


def _rounds_up(rest: Any, y: Tracer) -> Any:
    """Where division that truncates differs from division that floors."""
    return (rest != 0) & ((rest < 0) != (y < 0))


def _remainder(x: Tracer, y: Tracer) -> Any:
    rest = _fmod(x, y)
    return rest if x.dtype.kind == "u" else np.where(_rounds_up(rest, y), rest + y, rest)


def _floor_divide(x: Tracer, y: Tracer) -> Any:
    rest = _fmod(x, y)
    if is_integral(x):
        return _unless_zero(y, pointwise(hlo.Divide, x, y) - _rounds_up(rest, y))
    return np.where(y == 0, x / y, np.rint((x - rest) / y - _rounds_up(rest, y)))


def _descending(x: Tracer, y: Tracer) -> tuple[Any, Any]:
    """At a tie, `maximum` and `minimum` would blend the two, and spoil higher derivatives."""
    is_ordered = x > y
    return np.where(is_ordered, x, y), np.where(is_ordered, y, x)


def _log_add_exp(x: Tracer, y: Tracer) -> Any:
    larger, smaller = _descending(x, y)
    gap = smaller - larger  # NaN also for the same infinity twice
    return np.where(np.isnan(gap), x + y, larger + np.log1p(np.exp(gap)))


def _hypot(x: Tracer, y: Tracer) -> Any:
    larger, smaller = _descending(abs(x), abs(y))
    ratio = smaller / np.where(larger == 0, 1, larger)
    return np.where(np.isinf(x) | np.isinf(y), math.inf, larger * np.sqrt(1 + ratio * ratio))


def _sign_bit(x: Tracer) -> Any:
    bits = tensor_type(x.shape, np.dtype(f"i{x.itemsize}"))
    return emit(x.shape, hlo.BitcastConvert, x, bits) < 0


def _test(real: Kernel, of_integers: bool, join: np.ufunc) -> Kernel:
    """A test of floats, which for a complex number joins those of its parts."""

    def kernel(x: Tracer) -> Any:
        if is_integral(x):
            return lift(of_integers, bool, x.shape)
        return join(real(x.real), real(x.imag)) if x.dtype.kind == "c" else real(x)

    return kernel


def _ignoring_nan(choose: np.ufunc) -> Kernel:
    return lambda x, y: np.where(np.isnan(x), y, np.where(np.isnan(y), x, choose(x, y)))


def _times_unless_zero(function: np.ufunc) -> Kernel:
    return lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * function(y))


_COMPARISONS = {
    "equal": "EQ",
    "not_equal": "NE",
    "less": "LT",
    "less_equal": "LE",
    "greater": "GT",
    "greater_equal": "GE",
}
_LN_2, _SQRT_2 = math.log(2), math.sqrt(2)

# By name, so that SciPy's are here without importing it. Operands have one shape.
KERNELS: dict[str, Kernel] = {
    **{name: _comparison(direction) for name, direction in _COMPARISONS.items()},
    "add": _op(hlo.Add, b=_op(hlo.Or)),
    "subtract": _op(hlo.Subtract),
    "multiply": _op(hlo.Multiply, b=_op(hlo.And)),
    "divide": _op(hlo.Divide),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "divmod": lambda x, y: (_floor_divide(x, y), _remainder(x, y)),
    "modf": lambda x: (np.where(np.isinf(x), 0, x - np.trunc(x)), np.trunc(x)),
    "power": _op(hlo.Power),
    "float_power": _op(hlo.Power),
    "negative": _op(hlo.Negate),
    "positive": _same,
    "absolute": _op(hlo.Abs, bu=_same, c=_retyping(hlo.Abs)),
    "fabs": _op(hlo.Abs),
    "sign": _op(hlo.Sign, u=lambda x: x != 0),
    "signbit": _sign_bit,
    "copysign": lambda x, y: np.where(_sign_bit(y), -abs(x), abs(x)),
    "heaviside": lambda x, y: np.where(x == 0, y, np.maximum(np.sign(x), 0)),
    "conjugate": lambda x: make_complex(x.real, -x.imag) if x.dtype.kind == "c" else x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: pointwise(hlo.Divide, _like(x, 1), x),
    "sqrt": _op(hlo.Sqrt),
    "cbrt": _op(hlo.Cbrt),
    "hypot": _hypot,
    "exp": _op(hlo.Exponential),
    "exp2": lambda x: pointwise(hlo.Power, _like(x, 2), x),
    "expm1": _op(hlo.ExponentialMinusOne),
    "log": _op(hlo.Log),
    "log2": lambda x: np.log(x) / _LN_2,
    "log10": lambda x: np.log(x) / math.log(10),
    "log1p": _op(hlo.LogPlusOne),
    "logaddexp": _log_add_exp,
    "logaddexp2": lambda x, y: _log_add_exp(x * _LN_2, y * _LN_2) / _LN_2,
    "sin": _op(hlo.Sine),
    "cos": _op(hlo.Cosine),
    "tan": _op(hlo.Tan),
    "tanh": _op(hlo.Tanh),
    "sinh": _op(chlo.Sinh),
    "cosh": _op(chlo.Cosh),
    "arcsin": _op(chlo.Asin),
    "arccos": _op(chlo.Acos),
    "arctan": _op(chlo.Atan),
    "arctan2": _op(hlo.Atan2),
    "arcsinh": _op(chlo.Asinh),
    "arccosh": _op(chlo.Acosh),
    "arctanh": _op(chlo.Atanh),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "floor": _op(hlo.Floor, biu=_same),
    "ceil": _op(hlo.Ceil, biu=_same),
    "trunc": lambda x: x if is_integral(x) else np.where(x < 0, np.ceil(x), np.floor(x)),
    "rint": _op(hlo.RoundNearestEven, c=lambda x: make_complex(np.rint(x.real), np.rint(x.imag))),
    "nextafter": _op(chlo.NextAfter),
    "maximum": _op(hlo.Maximum),
    "minimum": _op(hlo.Minimum),
    "fmax": _ignoring_nan(np.maximum),
    "fmin": _ignoring_nan(np.minimum),
    "isnan": lambda x: compare(x, "NE", x),
    "isinf": _test(lambda x: abs(x) == math.inf, False, np.logical_or),
    "isfinite": _test(_retyping(hlo.IsFinite), True, np.logical_and),
    "logical_and": _logical(hlo.And),
    "logical_or": _logical(hlo.Or),
    "logical_xor": _logical(hlo.Xor),
    "logical_not": _logical(hlo.Not),
    "bitwise_and": _op(hlo.And),
    "bitwise_or": _op(hlo.Or),
    "bitwise_xor": _op(hlo.Xor),
    "bitwise_count": lambda x: pointwise(hlo.Popcnt, abs(x)),
    "invert": _op(hlo.Not),
    "left_shift": _op(hlo.ShiftLeft),
    "right_shift": _op(hlo.ShiftRightArithmetic, u=_op(hlo.ShiftRightLogical)),
    # scipy.special
    "erf": _op(chlo.Erf),
    "erfc": _op(chlo.Erfc),
    "erfinv": _op(chlo.ErfInv),
    "ndtr": lambda x: pointwise(chlo.Erfc, x / -_SQRT_2) / 2,
    "gammaln": _op(chlo.Lgamma),
    "psi": _op(chlo.Digamma),
    "i1e": _op(chlo.BesselI1e),
    "expit": _op(hlo.Logistic),
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "logit": lambda x: np.log(x / (1 - x)),
    "xlogy": _times_unless_zero(np.log),
    "xlog1py": _times_unless_zero(np.log1p),
}


def make_complex(real: Any, imaginary: Any) -> Tracer:
    return emit(real.shape, hlo.Complex, real, imaginary)
