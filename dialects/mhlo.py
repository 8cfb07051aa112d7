"""The ops of MHLO that XLA's dumps hold because StableHLO lacks them. All others stay unknown."""

# ruff: noqa: E701, E702
from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from meshir.dialects import chlo
from meshir.dialects.stablehlo import Convert
from meshir.dialects.stablehlo.base import TENSOR
from meshir.ir.builder import Builder
from meshir.ir.dialect import Dialect
from meshir.ir.effects import PURE
from meshir.ir.fields import attribute, operand
from meshir.ir.kinds import BOOL, I64_ATTR
from meshir.ir.operation import Operation
from meshir.ir.types import Type
from meshir.ir.values import Value

MHLO = Dialect("mhlo", is_partial=True)


class MhloOp(Operation, dialect=MHLO, abstract=True):
    """Another spelling of a standard op, which `import-shardings` puts in its place."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    syntax = "$x attr-dict `:` type($x)"
    effects = PURE
    standard: ClassVar[type[Operation]]

    def standard_form(self) -> Operation:
        rest = self.attributes.without(("largest",))
        return self.standard.create(self.operands, self.result_types, rest, (), self.location)

    def verify(self) -> None:
        self.standard_form().verify()

    def infer(self) -> Type | Sequence[Type] | None:
        return self.x.type

    def evaluate(self, x: Any) -> Any:
        return self.standard_form().evaluate(x)

    def decompose(self, emit: Builder) -> Sequence[Value]:
        return emit.insert(self.standard_form()).results


class TopK(MhloOp, mnemonic="topk"):
    __slots__ = ()
    k: int = attribute(I64_ATTR)
    largest: bool | None = attribute(BOOL, default=None)
    syntax = """
        `(` $x `,` `k` `=` $k (`,` `largest` `=` $largest^)? `)` attr-dict
        `:` type($x) `->` `(` type(results) `)`
    """
    standard = chlo.TopK

    def verify(self) -> None:
        if self.largest is False:
            raise self.error("is supported only for the largest elements")

    def infer(self) -> Type | Sequence[Type] | None:
        return self.standard_form().infer()

    def suggested_result_names(self) -> Sequence[str]:
        return "values", "indices"


# fmt: off
class Acos (MhloOp): __slots__ = (); standard = chlo.Acos
class Acosh(MhloOp): __slots__ = (); standard = chlo.Acosh
class Asin (MhloOp): __slots__ = (); standard = chlo.Asin
class Asinh(MhloOp): __slots__ = (); standard = chlo.Asinh
class Atanh(MhloOp): __slots__ = (); standard = chlo.Atanh
class Copy (MhloOp): __slots__ = (); standard = Convert
class Cosh (MhloOp): __slots__ = (); standard = chlo.Cosh
class Erf  (MhloOp): __slots__ = (); standard = chlo.Erf
class Sinh (MhloOp): __slots__ = (); standard = chlo.Sinh
# fmt: on
