"""Putting new ops into the IR."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from meshir.ir.blocks import Block
from meshir.ir.locations import UNKNOWN_LOCATION, Location
from meshir.ir.operation import Operation
from meshir.ir.values import Value

OpT = TypeVar("OpT", bound=Operation)


class Builder:
    """Inserts ops before `anchor`, or at the end of `block`, and gives them `location`.

    Operands made by ops that are in no block yet bring those ops along, so expressions nest:
    `emit(Add(Negate(x).result, y))`.
    """

    def __init__(
        self,
        block: Block,
        anchor: Operation | None = None,
        location: Location = UNKNOWN_LOCATION,
        on_insert: Callable[[Operation], None] | None = None,
    ) -> None:
        self.block = block
        self.anchor = anchor
        self.location = location
        self.on_insert = on_insert

    @staticmethod
    def before(op: Operation) -> Builder:
        assert op.block is not None
        return Builder(op.block, op, op.location)

    @staticmethod
    def after(op: Operation) -> Builder:
        assert op.block is not None
        return Builder(op.block, op.next, op.location)

    @staticmethod
    def after_definition(value: Value) -> Builder:
        if value.op is not None:
            return Builder.after(value.op)
        assert value.block is not None
        return Builder(value.block, value.block.first, value.location)

    def __call__(self, op: Operation) -> Value:
        """Insert an op that has one result, and give that."""
        return self.insert(op).result

    def place(self, value: Value) -> Value:
        """Insert the ops that make `value`, if they are in no block yet, and give it back."""
        if value.op is not None and value.op.block is None:
            self.insert(value.op)
        return value

    def insert(self, op: OpT) -> OpT:
        pending: list[Operation] = [op]
        while pending:
            current = pending[-1]
            loose = [v.op for v in current.operands if v.op is not None and v.op.block is None]
            if loose:
                pending.extend(reversed(loose))
            elif pending.pop().block is None:
                self._place(current)
        return op

    def _place(self, op: Operation) -> None:
        for member in op.walk() if op.regions else (op,):
            if member.location is UNKNOWN_LOCATION:
                member.location = self.location
        self.block.insert(op, self.anchor)
        if self.on_insert is not None:
            self.on_insert(op)
