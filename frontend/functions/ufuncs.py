"""Universal functions. NumPy itself is asked which dtypes each one works in."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np

from meshir.dialects import chlo
from meshir.dialects import stablehlo as hlo
from meshir.frontend.dispatch import implements, ufunc_method
from meshir.frontend.emit import (
    broadcast_shapes,
    checked,
    compare,
    convert,
    emit,
    lift,
    operand,
    pointwise,
)
from meshir.frontend.places import fault
from meshir.frontend.scope import current_scope
from meshir.frontend.symbolic import Shape, same
from meshir.frontend.tracer import DTypeOption, Operand, Tracer, tensor_type
from meshir.ir import Operation
from meshir.ir.arrays import Array, DType

Kernel = Callable[..., Tracer]
_PYTHON_TYPES = {"i": int, "f": float, "c": complex}
Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
_SIMPLE_POWERS = {0.5, *range(-16, 17)}


def is_integral(x: Tracer) -> bool:
    return x.dtype.name.startswith(("int", "uint", "bool"))


def inexact(x: Operand) -> Tracer:
    x = lift(x)
    return lift(x, float) if is_integral(x) else x


def shape_of(x: object) -> Shape:
    return getattr(x, "shape", ())


def common_shape(operands: Sequence[object]) -> Shape:
    shapes = [shape for x in operands if (shape := shape_of(x))]
    if not shapes or (same(shapes[0], shapes[-1]) and len(shapes) <= 2):
        return shapes[0] if shapes else ()
    return broadcast_shapes(shapes)


def promotion_key(x: Tracer | Array | complex) -> DType | type:
    """The dtype of an operand; for a Python number, its class."""
    if isinstance(x, Tracer):
        return _PYTHON_TYPES.get(x.dtype.kind, x.dtype) if x.weak else x.dtype
    return x.dtype if isinstance(x, np.ndarray) else np.dtype(bool) if type(x) is bool else type(x)


@implements(np.result_type)
def result_type(*operands: Tracer | Array | complex | DType) -> DType:
    keys = (promotion_key(x) if isinstance(x, Tracer) else x for x in operands)
    try:
        return np.result_type(*(x() if isinstance(x, type) and is_python(x) else x for x in keys))
    except TypeError as problem:
        raise fault(f"these operands have no common dtype: {problem}") from None


def is_python(cls: type) -> bool:
    return cls in _PYTHON_TYPES.values()


def promoted(*operands: object, broadcast: bool = False) -> list[Tracer]:
    """The operands in their common dtype."""
    found = [operand(x) for x in operands]
    dtype, shape = result_type(*found), common_shape(found) if broadcast else None
    return [lift(x, dtype, shape) for x in found]


# `typed`, because a dtype equals the Python class that it corresponds to.
@lru_cache(maxsize=4096, typed=True)
def loop_dtypes(ufunc: np.ufunc, dtype: DType | None, *keys: DType | type) -> tuple[DType, ...]:
    """The dtypes that NumPy converts the inputs to, and then those of the outputs."""
    forced: dict[str, Any] = (
        {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    )
    if all(isinstance(key, type) for key in keys):
        keys = tuple(map(np.dtype, keys))
    try:
        dtypes: tuple[DType, ...] = ufunc.resolve_dtypes((*keys, *[None] * ufunc.nout), **forced)
    except TypeError:
        names = " and ".join(np.dtype(key).name for key in keys)
        raise fault(f"NumPy does not define {ufunc.__name__} for {names}") from None
    return dtypes


@ufunc_method("__call__")
def apply(ufunc: np.ufunc, *inputs: Operand, dtype: DTypeOption = None) -> Any:
    name = ufunc.__name__
    if name not in KERNELS:
        raise fault(f"the ufunc {name} cannot be traced; write it as a meshir.primitive")
    current_scope(*[x for x in inputs if isinstance(x, Tracer)])
    operands = [operand(x) for x in inputs]
    if name in _COMPARISONS:
        operands = [_comparable(*operands), _comparable(*operands[::-1])]
    dtypes = loop_dtypes(ufunc, optional_dtype(dtype), *map(promotion_key, operands))
    if name == "power" and isinstance(y := operands[1], int | float) and y in _SIMPLE_POWERS:
        return _constant_power(lift(operands[0], dtypes[0]), y)
    shape = common_shape(operands)
    result = KERNELS[name](*[narrowed(x, wanted, shape) for x, wanted in zip(operands, dtypes)])
    return convert(result, dtypes[-1]) if isinstance(result, Tracer) else result


def elementwise(ufunc: np.ufunc) -> Kernel:
    """The ufunc as a function on tracers. NumPy's own annotations promise arrays."""
    return partial(apply, ufunc)


sqrt, exp, log, log1p = map(elementwise, (np.sqrt, np.exp, np.log, np.log1p))
floor, ceil, trunc, rint = map(elementwise, (np.floor, np.ceil, np.trunc, np.rint))
isnan, isinf, isfinite = map(elementwise, (np.isnan, np.isinf, np.isfinite))
maximum, minimum = elementwise(np.maximum), elementwise(np.minimum)


@implements(np.where)
def where(condition: Operand, *choices: Operand) -> Tracer:
    if len(choices) != 2:
        raise fault("numpy.where can be traced only with two choices, so that its shape is known")
    condition, x, y = map(operand, (condition, *choices))
    dtype, shape = result_type(x, y), common_shape([condition, x, y])
    chosen = lift(x, dtype, shape), lift(y, dtype, shape)
    return pointwise(hlo.Select, lift(condition, bool, shape), *chosen)


def optional_dtype(dtype: DTypeOption) -> DType | None:
    return None if dtype is None else np.dtype(dtype)


def narrowed(x: object, dtype: DType, shape: Shape | None = None) -> Tracer:
    """Like `lift`, but a Python int must fit, even if it is traced."""
    x = operand(x)
    if (
        isinstance(x, Tracer)
        and x.weak
        and x.dtype.kind == "i"
        and dtype.kind in "iu"
        and dtype != x.dtype
    ):
        converted = convert(x, dtype)
        x = checked(converted == x, converted, 0, f"a Python integer does not fit in {dtype}")
    return lift(x, dtype, shape)


def cast(x: object, dtype: DTypeOption, casting: Casting = "same_kind") -> Tracer:
    """Like `lift`, if NumPy's rule allows the conversion."""
    source = lift(x)
    if dtype is not None and not np.can_cast(source.dtype, dtype, casting):
        raise fault(f"the rule '{casting}' does not cast {source.dtype} to {np.dtype(dtype)}")
    return lift(source, dtype)


@ufunc_method("outer")
def outer(ufunc: np.ufunc, a: Operand, b: Operand, dtype: DTypeOption = None) -> Tracer:
    a, b = lift(a), lift(b)
    return elementwise(ufunc)(a.reshape((*a.shape, *[1] * b.ndim)), b, dtype=dtype)


def _comparable(x: Tracer | Array | complex, other: object) -> Tracer | Array | complex:
    """NumPy compares integers with a Python int beyond their range by its true value."""
    if isinstance(other, Tracer | np.ndarray) and other.dtype.kind in "iu":
        limits = np.iinfo(other.dtype)
        if type(x) is int and not limits.min <= x <= limits.max:
            return np.array(math.copysign(math.inf, x))
        if isinstance(x, Tracer) and x.dtype.kind == "i":
            return x.weakened(False)
    return x


def _constant_power(x: Tracer, exponent: float) -> Tracer:
    """Products are cheaper than `power`, and have a derivative at zero and below."""
    if exponent == 0.5:
        return sqrt(x)
    count = int(exponent)
    if count < 0 and is_integral(x):
        raise fault(f"an integer cannot be raised to the negative power {count}")
    if count <= 0:
        return 1 / _constant_power(x, -count) if count else _like(x, 1)
    if count == 1:
        return x
    half = _constant_power(x, count // 2)
    return half * half * x if count % 2 else half * half


def _like(x: Tracer, value: Operand) -> Tracer:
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
    def kernel(x: Tracer, y: Tracer) -> Tracer:
        if x.dtype != y.dtype:  # int64 with uint64, which no dtype holds both of
            by_sign = kernel(*(convert(z < 0, np.dtype(np.int8)) for z in (y, x)))
            by_bits = kernel(*(convert(z, np.dtype(np.uint64)) for z in (x, y)))
            return where((x < 0) | (y < 0), by_sign, by_bits)
        if x.dtype.kind == "c" and direction not in ("EQ", "NE"):
            return where(x.real == y.real, kernel(x.imag, y.imag), kernel(x.real, y.real))
        return compare(x, direction, y)

    return kernel


def _logical(cls: type[Operation]) -> Kernel:
    return lambda *xs: pointwise(cls, *(convert(x, np.dtype(bool)) for x in xs))


def _fmod(x: Tracer, y: Tracer) -> Tracer:
    rest = pointwise(hlo.Remainder, x, y)
    return _unless_zero(y, rest) if is_integral(x) else rest


def _unless_zero(divisor: Tracer, result: Tracer) -> Tracer:
    """NumPy's integer division by zero gives zero."""
    known = divisor.value.constant
    return result if known and known.splat_value else where(divisor == 0, 0, result)


def _rounds_up(rest: Tracer, y: Tracer) -> Tracer:
    """Where division that truncates differs from division that floors."""
    return (rest != 0) & ((rest < 0) != (y < 0))


def _signed_zero(x: Tracer, model: Tracer) -> Tracer:
    """`x`, whose zeros take the sign of `model` and keep their derivative."""
    return where(x == 0, where(_sign_bit(model), -(0 - x), 0 - (0 - x)), x)


def _remainder(x: Tracer, y: Tracer) -> Tracer:
    rest = _fmod(x, y)
    floored = rest if x.dtype.kind == "u" else where(_rounds_up(rest, y), rest + y, rest)
    return floored if is_integral(x) else _signed_zero(floored, y)


def _floor_divide(x: Tracer, y: Tracer) -> Tracer:
    rest = _fmod(x, y)
    if is_integral(x):
        return _unless_zero(y, pointwise(hlo.Divide, x, y) - _rounds_up(rest, y))
    if x.itemsize < 4:
        return lift(_floor_divide(lift(x, np.float32), lift(y, np.float32)), x.dtype)
    nearly = (x - rest) / y - _rounds_up(rest, y)
    whole = floor(nearly) + (nearly - floor(nearly) > 0.5)
    return where(y == 0, x / y, _signed_zero(whole, x / y))


def _descending(x: Tracer, y: Tracer) -> tuple[Tracer, Tracer]:
    """At a tie, `maximum` and `minimum` would blend the two, and spoil higher derivatives."""
    is_ordered = x > y
    return where(is_ordered, x, y), where(is_ordered, y, x)


def _log_add_exp(excess: Kernel, x: Tracer, y: Tracer) -> Tracer:
    larger, smaller = _descending(x, y)
    gap = smaller - larger  # NaN also for the same infinity twice
    return where(isnan(gap), x + y, larger + excess(gap))


def _logarithm(base: int, x: Tracer) -> Tracer:
    """The nearest power of the base is divided out first, so that its logarithm is exact."""
    if x.dtype.kind == "c":
        return log(x) / math.log(base)
    x = x if x.itemsize >= 4 else lift(x, np.float32)
    limit = int(-math.log(np.finfo(x.dtype).tiny, base))
    nearest = rint(log(x) / math.log(base)).clip(-limit, limit)
    whole = lift(lift(nearest, np.int32), x.dtype)  # an integer has no derivative
    return whole + log(x / base**whole) / math.log(base)


def _integer_power(x: Tracer, y: Tracer) -> Tracer:
    problem = "an integer cannot be raised to a negative power"
    return checked(y >= 0, pointwise(hlo.Power, x, y), 0, problem)


def _hypot(x: Tracer, y: Tracer) -> Tracer:
    larger, smaller = _descending(abs(x), abs(y))
    ratio = smaller / where(larger == 0, 1, larger)
    return where(isinf(x) | isinf(y), math.inf, larger * sqrt(1 + ratio * ratio))


def _sign_bit(x: Tracer) -> Tracer:
    bits = tensor_type(x.shape, np.dtype(f"i{x.itemsize}"))
    return emit(x.shape, hlo.BitcastConvert, x, bits) < 0


def _test(real: Kernel, of_integers: bool, join: Kernel) -> Kernel:
    """A test of floats, which for a complex number joins those of its parts."""

    def kernel(x: Tracer) -> Tracer:
        if is_integral(x):
            return lift(of_integers, bool, x.shape)
        return join(real(x.real), real(x.imag)) if x.dtype.kind == "c" else real(x)

    return kernel


def _ignoring_nan(choose: Kernel) -> Kernel:
    return lambda x, y: where(isnan(x), y, where(isnan(y), x, choose(x, y)))


def _times_unless_zero(function: Kernel) -> Kernel:
    return lambda x, y: where((x == 0) & ~isnan(y), 0, x * function(y))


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
KERNELS: dict[str, Callable[..., Tracer | tuple[Tracer, Tracer]]] = {
    **{name: _comparison(direction) for name, direction in _COMPARISONS.items()},
    "add": _op(hlo.Add, b=_op(hlo.Or)),
    "subtract": _op(hlo.Subtract),
    "multiply": _op(hlo.Multiply, b=_op(hlo.And)),
    "divide": _op(hlo.Divide),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "divmod": lambda x, y: (_floor_divide(x, y), _remainder(x, y)),
    "modf": lambda x: (_signed_zero(where(isinf(x), 0, x - trunc(x)), x), trunc(x)),
    "power": _op(hlo.Power, i=_integer_power),
    "float_power": _op(hlo.Power),
    "negative": _op(hlo.Negate),
    "positive": _same,
    "absolute": _op(hlo.Abs, bu=_same, c=_retyping(hlo.Abs)),
    "fabs": _op(hlo.Abs),
    "sign": _op(hlo.Sign, u=lambda x: x != 0, f=lambda x: where(x == 0, 0, pointwise(hlo.Sign, x))),
    "signbit": _sign_bit,
    "copysign": lambda x, y: where(_sign_bit(y), -abs(x), abs(x)),
    "heaviside": lambda x, y: where(x == 0, y, maximum(pointwise(hlo.Sign, x), 0)),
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
    "log2": partial(_logarithm, 2),
    "log10": partial(_logarithm, 10),
    "log1p": _op(hlo.LogPlusOne),
    "logaddexp": partial(_log_add_exp, lambda gap: log1p(exp(gap))),
    "logaddexp2": partial(_log_add_exp, lambda gap: log1p(2**gap) / _LN_2),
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
    "trunc": lambda x: x if is_integral(x) else where(x < 0, ceil(x), floor(x)),
    "rint": _op(hlo.RoundNearestEven, c=lambda x: make_complex(rint(x.real), rint(x.imag))),
    "nextafter": _op(chlo.NextAfter),
    "maximum": _op(hlo.Maximum),
    "minimum": _op(hlo.Minimum),
    "fmax": _ignoring_nan(maximum),
    "fmin": _ignoring_nan(minimum),
    "isnan": lambda x: compare(x, "NE", x),
    "isinf": _test(lambda x: abs(x) == math.inf, False, operator.or_),
    "isfinite": _test(_retyping(hlo.IsFinite), True, operator.and_),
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
    "gammaln": lambda x: where(x == -math.inf, x, pointwise(chlo.Lgamma, x)),
    "psi": lambda x: where(x == 0, -1 / where(x == 0, x, 1), pointwise(chlo.Digamma, x)),
    "i1e": _op(chlo.BesselI1e),
    "expit": _op(hlo.Logistic),
    "log_expit": lambda x: -elementwise(np.logaddexp)(0, -x),
    "logit": lambda x: log(x / (1 - x)),
    "xlogy": _times_unless_zero(log),
    "xlog1py": _times_unless_zero(log1p),
}


def make_complex(real: Tracer, imaginary: Tracer) -> Tracer:
    return emit(real.shape, hlo.Complex, real, imaginary)
