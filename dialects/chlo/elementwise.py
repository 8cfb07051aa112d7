"""Functions of each element that StableHLO lacks. `stablehlo/pointwise.py` explains the columns."""

# ruff: noqa: E701
from __future__ import annotations

from meshir.dialects.chlo import kernels
from meshir.dialects.chlo.base import ANY_RANK, ChloOp
from meshir.dialects.stablehlo.base import COMPLEXES, FLOATS, INTEGERS, TENSOR
from meshir.dialects.stablehlo.elementwise import boolean
from meshir.dialects.stablehlo.pointwise import Pointwise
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


# fmt: off
class Acos     (Unary,  on=INEXACT, ufunc="arccos"):                  __slots__ = ()
class Acosh    (Unary,  on=INEXACT, ufunc="arccosh"):                 __slots__ = ()
class Asin     (Unary,  on=INEXACT, ufunc="arcsin"):                  __slots__ = ()
class Asinh    (Unary,  on=INEXACT, ufunc="arcsinh"):                 __slots__ = ()
class Atan     (Unary,  on=INEXACT, ufunc="arctan"):                  __slots__ = ()
class Atanh    (Unary,  on=INEXACT, ufunc="arctanh"):                 __slots__ = ()
class Conj     (Unary,  on=INEXACT, ufunc="conjugate"):               __slots__ = ()
class Cosh     (Unary,  on=INEXACT, ufunc="cosh"):                    __slots__ = ()
class Sinh     (Unary,  on=INEXACT, ufunc="sinh"):                    __slots__ = ()
class Square   (Unary,  on=INEXACT, kernel=kernels.square):           __slots__ = ()
class Tan      (Unary,  on=INEXACT, ufunc="tan"):                     __slots__ = ()
class BesselI1e(Unary,  on=INEXACT, kernel=kernels.odd("i1e")):       __slots__ = ()
class Erf      (Unary,  on=FLOATS,  kernel=kernels.odd("erf")):       __slots__ = ()
class Erfc     (Unary,  on=FLOATS,  kernel=kernels.erfc):             __slots__ = ()
class ErfInv   (Unary,  on=FLOATS,  kernel=kernels.odd("erfinv")):    __slots__ = ()
class Lgamma   (Unary,  on=FLOATS,  kernel=kernels.lgamma):           __slots__ = ()
class Digamma  (Unary,  on=FLOATS,  kernel=kernels.digamma):          __slots__ = ()
class IsInf    (Unary,  on=FLOATS,  ufunc="isinf",    to=boolean):    __slots__ = ()
class IsNegInf (Unary,  on=FLOATS,  ufunc="isneginf", to=boolean):    __slots__ = ()
class IsPosInf (Unary,  on=FLOATS,  ufunc="isposinf", to=boolean):    __slots__ = ()
class NextAfter(Binary, on=FLOATS,  kernel=kernels.next_after):       __slots__ = ()
class Polygamma(Binary, on=FLOATS,  kernel=kernels.polygamma):        __slots__ = ()
class Zeta     (Binary, on=FLOATS,  kernel=kernels.zeta):             __slots__ = ()
# fmt: on


class AsinAcosKernel(
    Unary, on=COMPLEXES, kernel=kernels.asin_acos_kernel, mnemonic="_asin_acos_kernel"
):
    """The step that the lowerings of complex `asin`, `acos` and their kin share."""

    __slots__ = ()


class Mulhi(Binary, on=INTEGERS, kernel=kernels.mulhi):
    __slots__ = ()
    lhs: Value = operand(TENSOR)
    rhs: Value = operand(TENSOR)
    is_commutative = True
