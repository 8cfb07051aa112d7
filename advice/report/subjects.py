"""The way back from the ops of a partitioned copy to those that the user wrote."""

from __future__ import annotations

from collections.abc import Hashable

from meshir.advice.report.data import Subject
from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo.collectives import Collective
from meshir.ir.operation import Operation
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.inspect.names import ValueNames, jax_name, location_of
from meshir.passes.inspect.wording import op_label
from meshir.passes.origins import Original, origin_of, python_position, tracked_copy


class Subjects:
    """`copy` may go through any passes. Its ops and values are then described as the module's."""

    def __init__(self, module: Module) -> None:
        self.copy = tracked_copy(module)
        self._names = ValueNames(module)
        self._described: dict[Original | None, Subject] = {None: Subject()}

    def of(self, made: Operation | Value) -> Subject:
        original = origin_of(made)
        if original not in self._described:
            assert original is not None
            self._described[original] = self._describe(original)
        return self._described[original]

    def _describe(self, original: Original) -> Subject:
        op = value = alias = None
        if isinstance(original, Value):
            location = location_of(original)
            value, alias = self._names.label(original), jax_name(original)
        else:
            location, op = original.location, op_label(original)
            if original.results:
                value = self._names.label(original.results[0]).partition("#")[0]
        return Subject(op, value, alias, location.position(), python_position(location))

    def likeness(self, made: Operation | Value) -> Hashable:
        """Equal for what is done again in another layer: the same op, types and Python line."""
        original = origin_of(made)
        if not isinstance(original, Operation):
            return original and original.type
        return original.name, original.operand_types, original.result_types, self.of(made).python

    def moved_by(self, collective: Operation) -> Subject:
        """Whose data it moves: that of an operand of its cause, or the cause's partial result."""
        cause, op = origin_of(collective), collective
        while op.operands:
            value = max(op.operands, key=_size)  # the others are masks and offsets
            if value.op is None:
                return self.of(value)
            op, original = value.op, origin_of(value)
            is_written = isinstance(original, Operation) and original.name == op.name
            if is_written or (original is not cause and not isinstance(op, Collective)):
                break
        return self.of(op)


def _size(value: Value) -> int:
    type = value.type
    return type.byte_size if isinstance(type, TensorType) and type.is_static else 0
