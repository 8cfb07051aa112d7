"""What has become of the user's values in a copy that was inlined, simplified and propagated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import NamedTuple

from meshir.dialects.func import Func
from meshir.dialects.sdy import IdentityOp, ShardingConstraint
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.inspect.names import ValueNames, holder_of
from meshir.passes.origins import calls_to, origin_of
from meshir.passes.sharding.data_flow import definer
from meshir.passes.sharding.importing.function_copies import original_name
from meshir.passes.sharding.listener import FunctionResult


class Instance(NamedTuple):
    """`value` of the copy stands for one of the user's, as `calls` reach it, outermost first."""

    value: Value
    calls: tuple[Operation, ...] = ()


class Instances:
    """A value has one for each call and each use of a constant; and duplicates share theirs."""

    def __init__(
        self, names: ValueNames, live: Collection[Value], replaced: dict[Value, Value]
    ) -> None:
        self._names = names
        self._functions = {function.sym_name: function for function in names.results}
        self._of: dict[Value, list[Instance]] = defaultdict(list)
        self._originals: dict[Value, Value] = {}
        self._followed: set[Value] = set()
        clones = defaultdict(list)  # propagation gives each use of a constant its own
        for value in live:
            if original := self._copied_from(value):
                self._originals[value] = original
                self._of[original].append(Instance(value, _calls_around(value)))
            clones[_kin(value)].append(value)
        ends: dict[Value, Value] = {}
        for old, new in reversed(replaced.items()):
            ends[old] = new if new in live else ends.get(new, new)
        for old in replaced:
            if old not in live and (original := self._copied_from(old)):
                end = ends[old]
                is_new = end in live and not self._copied_from(end)
                for heir in [end] if is_new else clones[_kin(end)]:
                    self._originals.setdefault(heir, original)
                    self._of[original].append(Instance(heir, _calls_around(old)))

    def of(self, value: Value) -> list[Instance]:
        if value.op is None and value not in self._followed:
            self._followed.add(value)
            self._of[value] += self._passed_for(value)
        return self._of.get(value, [])

    def _passed_for(self, argument: Value) -> list[Instance]:
        """An argument of a function that was inlined is what each call passes."""
        function = holder_of(argument)
        if not isinstance(function, Func) or isinstance(argument, FunctionResult):
            return []
        constrained = {instance.calls for instance in self._of[argument]}
        return [
            Instance(passed, (*outer, call))
            for call in self._names.stacks.calls_of(function)
            if call.runs() and argument.index < len(call.operands)
            for passed, outer in self.of(call.operands[argument.index])
            if (*outer, call) not in constrained
        ]

    def original(self, instance: Value) -> Value | None:
        """None for what a pass added: an edge op, or a step in the expansion of an op."""
        return self._originals.get(instance) or self._copied_from(instance)

    def _copied_from(self, value: Value) -> Value | None:
        if isinstance(value, FunctionResult):
            return self._names.results[self._functions[original_name(value.function)]][value.index]
        op, origin = value.op, origin_of(value)
        if isinstance(origin, Value):  # inlining makes a constraint of an argument's sharding
            is_passed = isinstance(op, ShardingConstraint) and bool(calls_to(op))
            return origin if op is None or is_passed else None
        if not (op and origin and op.result_types == origin.result_types):
            return None
        is_same = type(op) is type(origin) or not (op.operands or origin.operands)
        return origin.results[value.index] if is_same else None

    def is_pass_through(self, instance: Value) -> bool:
        """Whether it is the result of an edge op or a constraint that a pass added."""
        return isinstance(instance.op, IdentityOp) and self.original(instance) is None


def _calls_around(value: Value) -> tuple[Operation, ...]:
    return () if isinstance(value, FunctionResult) else calls_to(definer(value))


def _kin(value: Value) -> Hashable:
    """Equal for the copies of one op. A constant changes its class when it is copied."""
    if (op := value.op) is None:
        return value
    return op.location, op.name if op.operands else None, value.index, value.type
