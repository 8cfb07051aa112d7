"""Functions of each element that StableHLO lacks. `stablehlo/pointwise.py` explains the columns."""

# ruff: noqa: E701
from __future__ import annotations

import math
from collections.abc import Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.chlo import kernels
from meshir.dialects.chlo.base import ANY_RANK, ChloOp
from meshir.dialects.stablehlo.base import COMPLEXES, FLOATS, INTEGERS, TENSOR
from meshir.dialects.stablehlo.elementwise import boolean
from meshir.dialects.stablehlo.pointwise import Pointwise, flat
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.arrays import Array
from meshir.ir.fields import operand
from meshir.ir.values import Value

# fmt: off
__all__ = [
    "Acos", "Acosh", "Asin", "AsinAcosKernel", "Asinh", "Atan", "Atanh", "BesselI1e", "Conj",
    "Cosh", "Digamma", "Erf", "ErfInv", "Erfc", "IsInf", "IsNegInf", "IsPosInf", "Lgamma", "Mulhi",
    "NextAfter", "Polygamma", "Sinh", "Square", "Tan", "Zeta",
]
# fmt: on

INEXACT = FLOATS | COMPLEXES


class Unary(Pointwise, ChloOp, abstract=True):
    __slots__ = ()
    x: Value = operand(ANY_RANK)
    syntax = "$x attr-dict `:` type($x) `->` type(results)"


class Binary(Pointwise, ChloOp, abstract=True):
    __slots__ = ()
    lhs: Value = operand(ANY_RANK)
    rhs: Value = operand(ANY_RANK)
    syntax = "$lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs) `->` type(results)"


def _bell(x: Term) -> Term:
    """The derivative of `erf`."""
    return hlo.Exponential.at(-(x * x)) * (2 / math.sqrt(math.pi))


def _root(x: Term) -> Term:
    return hlo.Sqrt.at(x)


class _Psi(ChloOp, abstract=True):
    """XLA's versions disagree on its value at zero."""

    __slots__ = ()

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        return not operands or not operands[-1].astype(bool).all()


# fmt: off
class Acos     (Unary,  on=INEXACT, ufunc="arccos",
                dx=lambda t, x, out: -t / _root(1 - x * x)):                   __slots__ = ()
class Acosh    (Unary,  on=INEXACT, ufunc="arccosh",
                dx=lambda t, x, out: t / (_root(x - 1) * _root(x + 1))):       __slots__ = ()
class Asin     (Unary,  on=INEXACT, ufunc="arcsin",
                dx=lambda t, x, out: t / _root(1 - x * x)):                    __slots__ = ()
class Asinh    (Unary,  on=INEXACT, ufunc="arcsinh",
                dx=lambda t, x, out: t / _root(x * x + 1)):                    __slots__ = ()
class Atan     (Unary,  on=INEXACT, ufunc="arctan",
                dx=lambda t, x, out: t / (x * x + 1)):                         __slots__ = ()
class Atanh    (Unary,  on=INEXACT, ufunc="arctanh",
                dx=lambda t, x, out: t / ((x + 1) * (1 - x))):                 __slots__ = ()
class Conj     (Unary,  on=INEXACT, ufunc="conjugate",
                dx=lambda t, x, out: Conj.at(t)):                              __slots__ = ()
class Cosh     (Unary,  on=INEXACT, ufunc="cosh",
                dx=lambda t, x, out: t * Sinh.at(x)):                          __slots__ = ()
class Sinh     (Unary,  on=INEXACT, ufunc="sinh",
                dx=lambda t, x, out: t * Cosh.at(x)):                          __slots__ = ()
class Square   (Unary,  on=INEXACT, kernel=kernels.square,
                dx=lambda t, x, out: t * (x * 2)):                             __slots__ = ()
class Tan      (Unary,  on=INEXACT, ufunc="tan",
                dx=lambda t, x, out: t * (out * out + 1)):                     __slots__ = ()
class BesselI1e(Unary,  on=INEXACT, kernel=kernels.odd("i1e")):                __slots__ = ()
class Erf      (Unary,  on=FLOATS,  kernel=kernels.odd("erf"),
                dx=lambda t, x, out: t * _bell(x)):                            __slots__ = ()
class Erfc     (Unary,  on=FLOATS,  kernel=kernels.erfc,
                dx=lambda t, x, out: -t * _bell(x)):                           __slots__ = ()
class ErfInv   (Unary,  on=FLOATS,  kernel=kernels.odd("erfinv"),
                dx=lambda t, x, out: t / _bell(out)):                          __slots__ = ()
class Lgamma   (Unary,  on=FLOATS,  kernel=kernels.lgamma,
                dx=lambda t, x, out: t * Digamma.at(x)):                       __slots__ = ()
class Digamma  (Unary,  _Psi, on=FLOATS, kernel=kernels.digamma,
                dx=lambda t, x, out: t * Polygamma.at(x.like(1), x)):          __slots__ = ()
class IsInf    (Unary,  on=FLOATS,  ufunc="isinf",    to=boolean):             __slots__ = ()
class IsNegInf (Unary,  on=FLOATS,  ufunc="isneginf", to=boolean):             __slots__ = ()
class IsPosInf (Unary,  on=FLOATS,  ufunc="isposinf", to=boolean):             __slots__ = ()
class NextAfter(Binary, on=FLOATS,  kernel=kernels.next_after):                __slots__ = ()
class Polygamma(Binary, _Psi, on=FLOATS, kernel=kernels.polygamma,
                dx=flat,
                dy=lambda t, n, x, out: t * Polygamma.at(n + 1, x)):           __slots__ = ()
class Zeta     (Binary, on=FLOATS,  kernel=kernels.zeta,
                dy=lambda t, s, q, out: -t * s * Zeta.at(s + 1, q)):           __slots__ = ()
# fmt: on


class AsinAcosKernel(
    Unary, on=COMPLEXES, kernel=kernels.asin_acos_kernel, mnemonic="_asin_acos_kernel"
):
    """The step that the lowerings of complex `asin`, `acos` and their kin share."""

    __slots__ = ()


class Mulhi(Binary, on=INTEGERS, kernel=kernels.mulhi):
    """The high half of the full product of two integers."""

    __slots__ = ()

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        return self.result.element_type.bit_width < 8

    lhs: Value = operand(TENSOR)
    rhs: Value = operand(TENSOR)
    is_commutative = True
