"""Which ops and values a module needs, followed through loops, branches and calls."""

from __future__ import annotations

from collections.abc import Iterable

from meshir.dialects.func import Call, Func, functions
from meshir.dialects.stablehlo.control_flow import Conditional, While
from meshir.ir.effects import ANNOTATES, PURE
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.analysis import Analyses
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.inlining import referenced_without_call


class Needed:
    """Everything is dead until an effect or a public result needs it, so dead cycles are found.

    `calls` has the functions whose signatures may shrink, each with all of its calls. Without
    `keeps_annotations`, constraints and groups keep nothing alive.
    """

    def __init__(self, module: Operation, analyses: Analyses, keeps_annotations: bool) -> None:
        self.members = module.walk()[1:]
        self.ops: set[Operation] = {module}
        self.values: set[Value] = set()
        self.calls = _private_calls(module, self.members)
        self._callees: dict[Operation, Func] = {
            call: callee for callee, calls in self.calls.items() for call in calls
        }
        self._pending: list[Value] = []
        self._mark_effects(analyses, PURE if keeps_annotations else ANNOTATES)
        if keeps_annotations:
            self._mark_sharded_signatures()
        self._propagate()

    def _mark_effects(self, analyses: Analyses, ignored: frozenset[object]) -> None:
        for op in self.members:
            if not op.own_effects() <= ignored or (
                op.callees() and not analyses.get(EffectAnalysis).of(op) <= ignored
            ):
                self._mark_op(op)

    def _mark_sharded_signatures(self) -> None:
        for function in self.calls:
            for values, shardings in (
                (function.arguments, function.input_shardings()),
                (function.body.returned, function.output_shardings()),
            ):
                self._pending += (value for value, found in zip(values, shardings) if found)

    def _propagate(self) -> None:
        pending, live = self._pending, self.values
        while pending:
            value = pending.pop()
            if value in live:
                continue
            live.add(value)
            op = value.op
            if op is None:
                pending += self._sources_of_argument(value)
                continue
            self._mark_op(op)
            if op.regions or op in self._callees:
                pending += self._sources_of_result(op, value.index)

    def _sources_of_argument(self, argument: Value) -> Iterable[Value]:
        assert argument.block is not None
        owner, index = argument.block.parent_op, argument.index
        if isinstance(owner, While):
            return (owner.results[index],)  # it stands for the carried value as a whole
        if isinstance(owner, Func):
            return (call.operands[index] for call in self.calls.get(owner, ()) if call in self.ops)
        return ()

    def _sources_of_result(self, op: Operation, index: int) -> Iterable[Value]:
        if isinstance(op, While):
            return op.operands[index], op.body.returned[index]
        if isinstance(op, Conditional):
            return (branch.returned[index] for branch in op.regions)
        return (self._callees[op].body.returned[index],) if op in self._callees else ()

    def _mark_op(self, op: Operation | None) -> None:
        while op is not None and op not in self.ops:
            self.ops.add(op)
            self._pending += self._inputs(op) if op.regions or op in self._callees else op.operands
            assert op.block is not None and op.block.region is not None
            op = op.block.region.op

    def _inputs(self, op: Operation) -> Iterable[Value]:
        """What an op needs whichever of its results are used."""
        if isinstance(op, While):
            return op.cond.returned
        if isinstance(op, Conditional):
            return op.operands
        if op in self._callees:
            pairs = zip(op.operands, self._callees[op].arguments)
            return [value for value, argument in pairs if argument in self.values]
        if op in self.calls:
            return ()
        ends = (block.last for block in op.inner_blocks())
        return [*op.operands, *(value for end in ends if end for value in end.operands)]


def _private_calls(module: Operation, ops: list[Operation]) -> dict[Func, list[Call]]:
    """The private functions that are only ever called, with their calls."""
    private = {
        function.sym_name: function
        for function in functions(module)
        if function.sym_visibility == "private" and function.sole_exit()
    }
    calls: dict[Func, list[Call]] = {}
    if private and not any(op.is_symbol_table for op in ops):
        escaped = referenced_without_call([module, *ops])
        for op in ops:
            if isinstance(op, Call) and op.callee in private and op.callee not in escaped:
                calls.setdefault(private[op.callee], []).append(op)
    return calls
