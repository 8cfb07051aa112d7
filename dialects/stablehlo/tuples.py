"""Building tuples and taking them apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from meshir.dialects.stablehlo.base import (
    ANY_VALUE,
    BUFFER,
    FUNCTION_TYPE_SYNTAX,
    STABLEHLO,
    TUPLE,
    StableHloOp,
)
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Batch, Derived
from meshir.ir.diagnostics import Error
from meshir.ir.fields import attribute, operand, operands
from meshir.ir.kinds import I32_ATTR
from meshir.ir.operation import Access, Operation
from meshir.ir.spelling import counted
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import TupleType, Type
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["GetTupleElement", "Tuple"]


class _TupleOp(StableHloOp, abstract=True):
    __slots__ = ()

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        return inferred is written

    def flops(self) -> int:
        return 0

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt()


class Tuple(_TupleOp):
    """Packs values into one."""

    __slots__ = ()
    members: Sequence[Value] = operands(ANY_VALUE | BUFFER)
    access = Access.NONE
    syntax = "$members attr-dict `:` custom<TupleSignature>"

    def infer(self) -> TupleType:
        return TupleType(self.operand_types)

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return (tuple(operands),)


class GetTupleElement(_TupleOp):
    """Takes one member out of a tuple."""

    __slots__ = ()
    source: Value = operand(TUPLE)
    index: int = attribute(I32_ATTR)
    access = Access.NONE
    syntax = "$source `[` $index `]`" + FUNCTION_TYPE_SYNTAX

    def infer(self) -> Type:
        type = self.source.type
        assert isinstance(type, TupleType)
        if not 0 <= self.index < len(type.members):
            members = counted(len(type.members), "member")
            raise self.error(f"index {self.index} is out of range: {type} has {members}")
        return type.members[self.index]

    def fold(self) -> Value | None:
        packed = self.source.op
        return packed.operands[self.index] if isinstance(packed, Tuple) else None

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return (operands[0][self.index],)


@STABLEHLO.directive
class TupleSignature(Directive):
    """The type of the result, which gives those of the operands."""

    is_types = True

    def read(self, draft: Draft, parsed: list[Type]) -> None:
        (type,) = parsed
        if not isinstance(type, TupleType):
            raise Error.at(None, f"the type of a tuple is written tuple<...>, not {type}")
        draft.operand_types, draft.result_types = type.members, [type]

    def write(self, op: Operation, printer: OpPrinter) -> str:
        return str(op.result.type)
