"""The way back from the ops of a partitioned copy to those that the user wrote."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

from meshir.advice.report.data import Subject
from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.stablehlo.collectives import Collective
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import is_static_tensor
from meshir.ir.values import Value
from meshir.passes.inspect.names import ValueNames, jax_name, location_of, python_name, values_in
from meshir.passes.inspect.wording import op_label
from meshir.passes.kernels import is_kernel
from meshir.passes.origins import Original, origin_of, tracked_copy
from meshir.passes.sharding.data_flow import definer


class Subjects:
    """`copy` may go through any passes. Its ops and values are then described as the module's.

    A fused kernel goes by its last op.
    """

    def __init__(self, module: Module) -> None:
        self.copy = tracked_copy(module)
        self._names = ValueNames(module)
        self._aliases: dict[Hashable, str] = {}
        self._described: dict[tuple[Location, int | None, bool], Subject] = {}

    def learn_names(self) -> None:
        """Note which values hold the data of an argument, before kernels hide that."""
        for value in values_in(self.copy):
            if name := python_name(value):
                self._aliases[self._identity(value)] = name

    def of(self, made: Operation | Value) -> Subject:
        is_move = isinstance(made.op if isinstance(made, Value) else made, sdy.Collective)
        if (key := (made.location, _result_index(made), is_move)) not in self._described:
            constraint = _constraint_on(origin_of(made)) if is_move else None
            self._described[key] = (
                self._describe(constraint, constraint.location, None)
                if constraint
                else self._describe(origin_of(made), *key[:2])
            )
        alias = isinstance(made, Value) and self._aliases.get(self._identity(made))
        return self._described[key]._replace(alias=alias) if alias else self._described[key]

    def op_name(self, made: Operation | Value) -> str | None:
        """That of the device's op."""
        op = made.op if isinstance(made, Value) else made
        if op and is_kernel(op):
            op = self._symbols.get(op.callees()[0], Func).body.returned[-1].op or op
        return op.name if op else None

    def _identity(self, value: Value) -> Hashable:
        """The same before and after fusion."""
        return origin_of(value), self.op_name(value), value.type, _result_index(value)

    @cached_property
    def _symbols(self) -> SymbolTable:
        return SymbolTable(self.copy)

    def likeness(self, made: Operation | Value) -> Hashable:
        """Equal for what is done again in another layer: the same op, types and Python line."""
        original = origin_of(made)
        if not isinstance(original, Operation):
            return original and original.type
        return original.name, original.operand_types, original.result_types, self.of(made).python

    def moved_by(self, collective: Operation, kind: str) -> Subject:
        """Whose data it moves: that of an operand of its cause, or the cause's partial result."""
        cause, op = origin_of(collective), collective
        if "reduce" in kind and not isinstance(op, Collective | sdy.Collective):
            return self.of(op)
        while op.operands:
            value = max(op.operands, key=_size)  # the others are masks and offsets
            original = origin_of(value)
            is_written = isinstance(original, Operation) and original.name == self.op_name(value)
            passes_on = original is cause or isinstance(value.op, Collective | sdy.Collective)
            if value.op is None or is_written or not passes_on:
                return self.of(value)
            op = value.op
        return self.of(op)

    def _describe(
        self, original: Original | None, location: Location, result: int | None
    ) -> Subject:
        python = self._names.stacks.of(location).position
        if original is None:
            return Subject()
        if isinstance(original, Value):
            position = location_of(original).position()
            return Subject(None, self._names.label(original), jax_name(original), position, python)
        value = None
        if original.results:
            value = self._names.label(original.results[result or 0])
            value = value.partition("#")[0] if result is None else value
        return Subject(op_label(original), value, None, original.location.position(), python)


def _constraint_on(original: Original | None) -> Operation | None:
    """An elementwise op needs no move of its own: it takes the sharding of its constraint."""
    if not (isinstance(original, Operation) and original.is_elementwise and original.results):
        return None
    users = () if isinstance(original, sdy.SdyOp) else original.results[0].users
    return next((user for user in users if isinstance(user, sdy.ShardingConstraint)), None)


def _result_index(made: Operation | Value) -> int | None:
    """Which it is among the results of the user's op, of which passes may have dropped some."""
    op = made.op if isinstance(made, Value) else None
    if not isinstance(made, Value) or op is None or len(op.results) + len(op.regions) < 2:
        return None
    original = origin_of(op)
    if not isinstance(original, Operation) or original.name != op.name:
        return None
    if op.shares_argument_names:  # a loop, whose arguments know where they come from
        carried = origin_of(op.regions[-1].arguments[made.index])
        return (
            carried.index if isinstance(carried, Value) and definer(carried) is original else None
        )
    return made.index if len(op.results) == len(original.results) else None


def _size(value: Value) -> int:
    return value.type.byte_size if is_static_tensor(value.type) else 0
