"""The way back from the ops of a partitioned copy to those that the user wrote."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo.collectives import Collective
from meshir.ir.locations import FileLocation, Location
from meshir.ir.operation import Operation
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.inspect.names import ValueNames, jax_name, location_of, python_position
from meshir.passes.inspect.report_data import Subject
from meshir.passes.inspect.wording import op_label

Original = Operation | Value  # a value here is the argument of a block


class _Mark(Location):
    """Reads as the location of `original`. Passes keep locations, but ops may share one."""

    __slots__ = ("original",)

    def __init__(self, original: Original) -> None:
        self.original = original

    def children(self) -> tuple[Location, ...]:
        return (self.original.location,)

    def spell(self, child: Callable[[Location], str]) -> str:
        return self.original.location.spell(child)

    def position(self) -> FileLocation | None:
        return self.original.location.position()


class Subjects:
    """`copy` may go through any passes. Its ops and values are then described as the module's."""

    def __init__(self, module: Module) -> None:
        self.copy = module.clone()
        self._names = ValueNames(module)
        self._described: dict[Original | None, Subject] = {None: Subject()}
        for op, twin in zip(module.walk(), self.copy.walk()):
            twin.location = _Mark(op)
            for region, twin_region in zip(op.regions, twin.regions):
                for block, twin_block in zip(region.blocks, twin_region.blocks):
                    for argument, twin_argument in zip(block.arguments, twin_block.arguments):
                        twin_argument.relocate(_Mark(argument))

    def of(self, made: Operation | Value) -> Subject:
        original = _original(made)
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
        original = _original(made)
        if not isinstance(original, Operation):
            return original and original.type
        return original.name, original.operand_types, original.result_types, self.of(made).python

    def moved_by(self, collective: Operation) -> Subject:
        """Whose data it moves: that of an operand of its cause, or the cause's partial result."""
        cause, op = _original(collective), collective
        while op.operands:
            value = max(op.operands, key=_size)  # the others are masks and offsets
            if value.op is None:
                return self.of(value)
            op, original = value.op, _original(value)
            is_written = isinstance(original, Operation) and original.name == op.name
            if is_written or (original is not cause and not isinstance(op, Collective)):
                break
        return self.of(op)


def _original(made: Operation | Value) -> Original | None:
    location = made.location
    if isinstance(location, _Mark):
        return location.original
    return next((found.original for found in location.walk() if isinstance(found, _Mark)), None)


def _size(value: Value) -> int:
    type = value.type
    return type.byte_size if isinstance(type, TensorType) and type.is_static else 0
