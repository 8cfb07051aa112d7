"""Arithmetic, logic and math on each element. `pointwise.py` explains the columns."""

# ruff: noqa: E701
from __future__ import annotations

import math
from collections.abc import Sequence

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo import identities as ids
from meshir.dialects.stablehlo import kernels
from meshir.dialects.stablehlo.base import (
    BOOLEANS,
    COMPLEX_PARTS,
    COMPLEXES,
    ELEMENTS,
    FLOATS,
    FUNCTION_TYPE_SYNTAX,
    INTEGERS,
    QUANTIZED,
    STABLEHLO,
    TENSOR,
    is_complex,
    is_integer,
)
from meshir.dialects.stablehlo.numerics import widen
from meshir.dialects.stablehlo.pointwise import (
    Approximated,
    Binary,
    Elementwise,
    Extreme,
    Folded,
    Involution,
    Lattice,
    Monoid,
    Rounding,
    Unary,
    flat,
    with_elements,
)
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.arrays import Array
from meshir.ir.builder import Builder
from meshir.ir.constraints import Constraint
from meshir.ir.dense import Scalar
from meshir.ir.derivatives import Derivatives, Derived
from meshir.ir.diagnostics import Error
from meshir.ir.fields import operand
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import (
    I1,
    ComplexType,
    FunctionType,
    Type,
    element_type_of,
    spell_function_type,
)
from meshir.ir.values import Value

# fmt: off
__all__ = [
    "Abs", "Add", "And", "Atan2", "Binary", "Cbrt", "Ceil", "Complex", "Cosine",
    "CountLeadingZeros", "Divide", "Exp2", "Exponential", "ExponentialMinusOne", "Floor", "Fma",
    "Imag", "IsFinite", "Log", "Log2", "LogPlusOne", "Logistic", "Maximum", "Minimum", "Monoid",
    "Multiply", "Negate", "Not", "Or", "Popcnt", "Power", "Real", "Remainder", "RoundNearestAfz",
    "RoundNearestEven", "Rsqrt", "ShiftLeft", "ShiftRightArithmetic", "ShiftRightLogical", "Sign",
    "Sine", "Sqrt", "Subtract", "Tan", "Tanh", "Unary", "Xor",
]
# fmt: on

REAL = Constraint("floats", (FLOATS | QUANTIZED).accepts)
INEXACT = REAL | COMPLEXES
NUMBER = Constraint("integers, floats or complex numbers", (INEXACT | INTEGERS).accepts)
SIGNED = Constraint(
    "signed integers, floats or complex numbers",
    lambda element: NUMBER.accepts(element) and not getattr(element, "is_unsigned", False),
)
BITS = BOOLEANS | INTEGERS
PARTS = Constraint("f16, bf16, f32 or f64", lambda element: element in COMPLEX_PARTS)


def part_of(element: Type) -> Type:
    return element.part if isinstance(element, ComplexType) else element


def boolean(element: Type) -> Type:
    return I1


def _share(t: Term, own: Term, other: Term, out: Term) -> Term:
    """Operands that tie get half each."""
    return t * t.like(0.5).where(other.equals(out), 1).where(own.equals(out))


def _by_base(t: Term, x: Term, y: Term, out: Term) -> Term:
    return t * (y * Power.at(x, y.nonzero() - 1))


def _by_exponent(t: Term, x: Term, y: Term, out: Term) -> Term:
    return t * (Log.at(x.nonzero()) * out)


def _by_divisor(t: Term, x: Term, y: Term, out: Term) -> Term:
    return t * RoundNearestEven.at((out - x) / y)


# fmt: off
class Negate             (Involution,   on=NUMBER,   ufunc="negative",
                          dx=lambda t, x, out: -t):                                  __slots__ = ()
class Not                (Involution,   on=BITS,     ufunc="invert"):                __slots__ = ()
class Sign               (Unary,        on=SIGNED,   kernel=kernels.sign,
                          dx=flat):                                                  __slots__ = ()
class CountLeadingZeros  (Unary,        on=INTEGERS, kernel=kernels.leading_zeros):  __slots__ = ()
class Ceil               (Rounding,     on=REAL,     ufunc="ceil"):                  __slots__ = ()
class Floor              (Rounding,     on=REAL,     ufunc="floor"):                 __slots__ = ()
class RoundNearestEven   (Rounding,     on=REAL,     ufunc="rint"):                  __slots__ = ()
class RoundNearestAfz    (Rounding,     on=REAL,     kernel=kernels.round_away):     __slots__ = ()
class Sqrt               (Approximated, on=INEXACT,  ufunc="sqrt",
                          dx=lambda t, x, out: t / (out * 2)):                       __slots__ = ()
class Rsqrt              (Approximated, on=INEXACT,  kernel=kernels.rsqrt,
                          dx=lambda t, x, out: t * (out / x * -0.5)):                __slots__ = ()
class Cbrt               (Approximated, on=INEXACT,  kernel=kernels.cbrt,
                          dx=lambda t, x, out: t / (out * out * 3)):                 __slots__ = ()
class Exponential        (Approximated, on=INEXACT,  ufunc="exp",
                          dx=lambda t, x, out: t * out):                             __slots__ = ()
class ExponentialMinusOne(Approximated, on=INEXACT,  ufunc="expm1",
                          dx=lambda t, x, out: t * (out + 1)):                       __slots__ = ()
class Log                (Approximated, on=INEXACT,  ufunc="log",
                          dx=lambda t, x, out: t / x):                               __slots__ = ()
class Exp2               (Approximated, on=INEXACT,  ufunc="exp2",
                          dx=lambda t, x, out: t * (out * math.log(2))):             __slots__ = ()
class Log2               (Approximated, on=INEXACT,  ufunc="log2",
                          dx=lambda t, x, out: t / (x * math.log(2))):               __slots__ = ()
class LogPlusOne         (Approximated, on=INEXACT,  kernel=kernels.log_plus_one,
                          dx=lambda t, x, out: t / (x + 1)):                         __slots__ = ()
class Logistic           (Approximated, on=INEXACT,  kernel=kernels.logistic,
                          dx=lambda t, x, out: t * (out * (1 - out))):               __slots__ = ()
class Sine               (Approximated, on=INEXACT,  ufunc="sin",
                          dx=lambda t, x, out: t * Cosine.at(x)):                    __slots__ = ()
class Cosine             (Approximated, on=INEXACT,  ufunc="cos",
                          dx=lambda t, x, out: -(t * Sine.at(x))):                   __slots__ = ()
class Tan                (Approximated, on=INEXACT,  ufunc="tan",
                          dx=lambda t, x, out: t * (out * out + 1)):                 __slots__ = ()
class Tanh               (Approximated, on=INEXACT,  ufunc="tanh",
                          dx=lambda t, x, out: t * ((out + 1) * (1 - out))):         __slots__ = ()

class Add      (Monoid,  on=ELEMENTS, ufunc="add",         neutral=ids.minus_zero,
                dx=lambda t, x, y, out: t,
                dy=lambda t, x, y, out: t):                                          __slots__ = ()
class And      (Lattice, on=BITS,     ufunc="bitwise_and", neutral=ids.all_bits,
                                                           absorbing=ids.zero):      __slots__ = ()
class Or       (Lattice, on=BITS,     ufunc="bitwise_or",  neutral=ids.zero,
                                                           absorbing=ids.all_bits):  __slots__ = ()
class Maximum  (Extreme, on=ELEMENTS, ufunc="maximum",     kernel=kernels.maximum,
                         neutral=ids.least,    absorbing=ids.greatest_integer,
                dx=lambda t, x, y, out: _share(t, x, y, out),
                dy=lambda t, x, y, out: _share(t, y, x, out)):                       __slots__ = ()
class Minimum  (Extreme, on=ELEMENTS, ufunc="minimum",     kernel=kernels.minimum,
                         neutral=ids.greatest, absorbing=ids.least_integer,
                dx=lambda t, x, y, out: _share(t, x, y, out),
                dy=lambda t, x, y, out: _share(t, y, x, out)):                       __slots__ = ()
class Divide   (Binary,  on=NUMBER,   kernel=kernels.divide, neutral=ids.one,
                dx=lambda t, x, y, out: t / y,
                dy=lambda t, x, y, out: -(t * (out / y))):                           __slots__ = ()
class Remainder(Binary,  on=NUMBER,   kernel=kernels.remainder,
                dx=lambda t, x, y, out: t, dy=_by_divisor):                          __slots__ = ()
class Atan2    (Binary,  on=INEXACT,  kernel=kernels.atan2,
                dx=lambda t, x, y, out: t * (y / (x * x + y * y)),
                dy=lambda t, x, y, out: -(t * (x / (x * x + y * y)))):               __slots__ = ()

class _Shift(Binary, on=INTEGERS, neutral=ids.zero, abstract=True):                  __slots__ = ()
class ShiftLeft           (_Shift, kernel=kernels.shift_left):                       __slots__ = ()
class ShiftRightLogical   (_Shift, kernel=kernels.shift_right_logical):              __slots__ = ()
class ShiftRightArithmetic(_Shift, kernel=kernels.shift_right_arithmetic):           __slots__ = ()
# fmt: on


class Multiply(
    Monoid,
    on=ELEMENTS,
    ufunc="multiply",
    neutral=ids.one,
    absorbing=ids.integer_zero,
    dx=lambda t, x, y, out: t * y,
    dy=lambda t, x, y, out: x * t,
):
    """`lhs * rhs`, which for booleans is `and`."""

    __slots__ = ()

    @classmethod
    def identity(cls, element: Type) -> Scalar | None:
        return 1 if is_complex(element) else super().identity(element)


class Subtract(
    Binary,
    on=NUMBER,
    ufunc="subtract",
    neutral=ids.zero,
    dx=lambda t, x, y, out: t,
    dy=lambda t, x, y, out: -t,
):
    """`lhs - rhs`."""

    __slots__ = ()

    def fold(self) -> Folded:
        cancels = self.lhs is self.rhs and is_integer(self.lhs.element_type)
        return self.filled(0) if cancels else super().fold()


class Power(Binary, on=NUMBER, kernel=kernels.power, neutral=ids.one, dx=_by_base, dy=_by_exponent):
    """`lhs ** rhs`."""

    __slots__ = ()

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        is_whole = is_integer(self.lhs.element_type)
        return is_whole and (not operands or bool((widen(operands[1]) >= 64).any()))


class Popcnt(Unary, on=INTEGERS, kernel=kernels.popcnt):
    """The number of bits that are set."""

    __slots__ = ()

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        return self.x.element_type.bit_width < 8


class Fma(
    Elementwise,
    on=FLOATS,
    kernel=kernels.fma,
    dx=lambda t, x, y, z, out: t * y,
    dy=lambda t, x, y, z, out: x * t,
    dz=lambda t, x, y, z, out: t,
):
    """`a * b + c`, rounded once."""

    __slots__ = ()
    a: Value = operand(TENSOR)
    b: Value = operand(TENSOR)
    c: Value = operand(TENSOR)
    syntax = "$a `,` $b `,` $c attr-dict `:` custom<SameType>"

    def flops(self) -> int | None:
        elements = super().flops()
        return elements and 2 * elements


class Xor(Monoid, on=BITS, ufunc="bitwise_xor", neutral=ids.zero):
    """The bits in which the operands differ."""

    __slots__ = ()

    def fold(self) -> Folded:
        return self.filled(0) if self.lhs is self.rhs else super().fold()


class Abs(Unary, on=SIGNED, ufunc="absolute", to=part_of, dx=lambda t, x, out: t.where(x >= 0, -t)):
    """The magnitude, which for a complex number is real."""

    __slots__ = ()

    def fold(self) -> Folded:
        return self.unchanged(self.x) if isinstance(self.x.op, Abs) else None

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        if not is_complex(self.x.element_type):
            return super().jvp(emit, tangents)
        along = Real.at(Term(build.conjugate(self.x)) * Term(build.sole(tangents)))
        return (along / Term(self.result).nonzero()).value


class IsFinite(Unary, on=REAL, ufunc="isfinite", to=boolean):
    """Whether each element is neither infinite nor NaN."""

    __slots__ = ()
    syntax = "$x" + FUNCTION_TYPE_SYNTAX


class Complex(Binary, on=PARTS, kernel=kernels.make_complex, to=ComplexType):
    """`lhs + rhs * i`."""

    __slots__ = ()
    syntax = "$lhs `,` $rhs attr-dict `:` custom<ComplexOpType>"
    jvp = build.linear

    def fold(self) -> Folded:
        match self.lhs.op, self.rhs.op:
            case Real(whole), Imag(other) if whole is other:
                return self.unchanged(whole)
        return None

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        cotangent = Term(build.sole(cotangents))
        return Real.at(cotangent).value, (-Imag.at(cotangent)).value


class Real(Unary, on=FLOATS | COMPLEXES, ufunc="real", to=part_of):
    """The real part. A float is its own."""

    __slots__ = ()
    jvp = build.linear

    def fold(self) -> Folded:
        return self.unchanged(self.x.op.lhs if isinstance(self.x.op, Complex) else self.x)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return build.convert(build.sole(cotangents), self.x.element_type)


class Imag(Unary, on=FLOATS | COMPLEXES, ufunc="imag", to=part_of):
    """The imaginary part, which for a float is zero."""

    __slots__ = ()
    jvp = build.linear

    def fold(self) -> Folded:
        if isinstance(self.x.op, Complex):
            return self.unchanged(self.x.op.rhs)
        return None if is_complex(self.x.element_type) else self.filled(0)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        cotangent = Term(build.sole(cotangents))
        if not is_complex(self.x.element_type):
            return [None]
        return Complex.at(cotangent.like(0), -cotangent).value


@STABLEHLO.directive
class ComplexOpType(Directive):
    """The result's type alone if the operands are its parts, or else a function type."""

    is_types = True

    def read(self, draft: Draft, parsed: list[Type]) -> None:
        (type,) = parsed
        if isinstance(type, FunctionType):
            draft.operand_types, draft.result_types = type.inputs, type.results
        elif isinstance(element_type_of(type), ComplexType) and not isinstance(type, ComplexType):
            draft.operand_types, draft.result_types = [_parts_of(type)] * 2, [type]
        else:
            problem = f"'stablehlo.complex' gives a tensor of complex numbers, not {type}"
            raise Error.at(None, problem)

    def write(self, op: Complex, printer: OpPrinter) -> str:
        if op.lhs.type is op.rhs.type is _parts_of(op.result.type):
            return str(op.result.type)
        return spell_function_type(op.operand_types, op.result_types)


def _parts_of(type: Type) -> Type:
    return with_elements(type, part_of(element_type_of(type)))
