"""The one op of MLIR's `arith` dialect that programs imported from PyTorch hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.ir.attributes import FloatAttr, IntegerAttr
from meshir.ir.dialect import Dialect
from meshir.ir.effects import PURE
from meshir.ir.fields import attribute
from meshir.ir.kinds import ANY_ATTRIBUTE
from meshir.ir.operation import Operation
from meshir.ir.types import I1, INDEX, IntegerType, Type, element_type_of

ARITH = Dialect("arith")


def _signless(op: Operation, type: Type) -> Type:
    if isinstance(element := element_type_of(type), IntegerType) and element.signedness:
        raise op.error(f"must have signless integers, such as i{element.width}, not {element}")
    return type


class Constant(ConstantLike, dialect=ARITH):
    """A tensor whose elements are written in the program."""

    __slots__ = ()

    @classmethod
    def create(cls, *parts: Any, **named: Any) -> Any:
        op = super().create(*parts, **named)
        is_scalar = isinstance(op.attributes.get("value"), IntegerAttr | FloatAttr)
        return ScalarConstant.create(*parts, **named) if is_scalar else op

    def verify(self) -> None:
        _signless(self, self.value.type)

    def suggested_result_names(self) -> Sequence[str]:
        return ("cst",)


class ScalarConstant(Operation, dialect=ARITH, abstract=True):
    """The same op on a bare number. That is no tensor, so it is only carried along."""

    __slots__ = ()
    value: IntegerAttr | FloatAttr = attribute(ANY_ATTRIBUTE)
    name, syntax, effects = Constant.name, Constant.syntax, PURE

    def infer(self) -> Type:
        return _signless(self, self.value.type)

    def suggested_result_names(self) -> Sequence[str]:
        number = self.value
        if isinstance(number, FloatAttr):
            return ("cst",)
        if number.type is I1:
            return (str(number),)
        return (f"c{number.value}" + f"_{number.type}" * (number.type is not INDEX),)
