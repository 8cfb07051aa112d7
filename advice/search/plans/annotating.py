"""From a layout for every tensor to the few annotations with which XLA arrives at them.

The signature comes first. Where propagation then departs from the plan at a cost, the first tensor
that went astray gets a constraint; and where an op would move its operands in another way than
planned, they get one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from meshir.advice.predict.execution import execution_of
from meshir.advice.search.edits import After, Argument, Before, Edit, Result, Slot
from meshir.advice.search.plans.sites import Port
from meshir.advice.search.plans.space import Space
from meshir.advice.search.plans.terms import Price, Prices, local_bytes
from meshir.advice.search.trials import Workbench
from meshir.dialects import sdy
from meshir.ir.diagnostics import collect_diagnostics
from meshir.ir.flow import passed_through
from meshir.ir.layout import Layout
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Use, Value
from meshir.passes.manager import PassManager
from meshir.passes.origins import origin_of
from meshir.passes.sharding.preparation import OpenLoopCaptures
from meshir.passes.sharding.propagation.pipeline import PropagationPipeline

Annotations = dict[Slot, TensorSharding | None]
_MOST_ROUNDS = 8
_NOTICEABLE_TIME = 2e-4  # of a step, for all ops that are alike
_NOTICEABLE_MEMORY = 0.01  # of the peak


class Annotator:
    def __init__(
        self, bench: Workbench, space: Space, prices: Prices, layout: Callable[[Port], Layout]
    ) -> None:
        self._bench, self._space, self._prices, self._layout = bench, space, prices, layout
        self._homes = {value: layout(port) for value, port in space.ports.items()}
        self._inputs = {use: layout(port) for use, port in space.inputs.items()}
        self._sharers = Counter((op.operands[at], x) for (op, at), x in self._inputs.items())
        self._annotations = dict(self._signature())
        self._actual: dict[Value, Layout] = {}
        self._taken: dict[Operation, list[Layout]] = {}

    def edits(self, seconds: float, peak: float) -> Iterator[Edit]:
        """Ever closer to the plan, whose step and peak are about these."""
        for _ in range(_MOST_ROUNDS):
            yield (edit := Edit(dict(self._annotations)))
            self._propagate(edit)
            count = len(self._annotations)
            self._mend(seconds * _NOTICEABLE_TIME, peak * _NOTICEABLE_MEMORY)
            if len(self._annotations) == count:
                return
        yield Edit(self._annotations)

    def _signature(self) -> Iterator[tuple[Slot, TensorSharding | None]]:
        entry, scope = self._space.entry, self._space.scope
        ports = (*map(self._space.ports.get, entry.arguments), *self._space.results)
        slots = (
            *map(Argument, range(len(entry.arguments))),
            *map(Result, range(len(self._space.results))),
        )
        stated = (*entry.input_shardings(), *entry.output_shardings())
        types = (*entry.function_type.inputs, *entry.function_type.results)
        for slot, port, sharding, type in zip(slots, ports, stated, types):
            layout = self._layout(port) if port else scope.replicated(type)
            if sharding is None:
                yield slot, layout.dividing(type).sharding
            elif port and not sharding.is_fully_closed and layout.dims != sharding.dim_axes:
                dims = map(lambda dim, axes: dim.with_axes(axes), sharding.dims, layout.dims)
                yield slot, sharding.replace(dims=tuple(dims))

    def _propagate(self, edit: Edit) -> None:
        bench, scope = self._bench, self._space.scope
        module = edit.applied(bench.prepared, bench.entry.sym_name, bench.copies)
        bench.work += len(bench.ops)
        with collect_diagnostics():
            PassManager().run(module, [OpenLoopCaptures(), PropagationPipeline()], verify=False)
        symbols, known = SymbolTable(module), dict[TensorSharding, Layout]()

        def layout(value: Value) -> Layout:
            if (sharding := value.sharding) is None or sharding.is_fully_replicated:
                return scope.replicated(value.type)
            if sharding not in known:
                known[sharding] = scope.nearest(sharding, sdy.resolve_mesh(sharding, symbols))
            return known[sharding].reduced

        self._actual, self._taken = {}, {}
        for twin in module.walk():
            for op in bench.prepared_at(twin.location):
                if type(op) is type(twin) and op.result_types == twin.result_types:
                    self._taken[op] = list(map(layout, twin.operands))
                    self._actual.update(zip(op.results, map(layout, twin.results)))
                    for _, (owner, *others) in passed_through(op):
                        if owner in self._actual:
                            self._actual.update(dict.fromkeys(others, self._actual[owner]))

    def _is_astray(self, value: Value) -> bool:
        home = self._homes.get(value)
        return home is not None and self._actual.get(value, home) is not home

    def _mend(self, least_seconds: float, least_bytes: float) -> None:
        causes = self._causes()
        excess = {op: self._excess(op) for op in self._space.runs if op in self._taken}
        alike = Counter[object]()
        for op, price in excess.items():
            alike[op.signature()] += price.seconds
        for op, (seconds, size, _) in excess.items():
            if size > least_bytes or (seconds > 0 and alike[op.signature()] > least_seconds):
                astray = [causes[x] for x in (*op.operands, *op.results) if x in causes]
                self._annotations.update(astray[:1] or self._operand_constraints(op))
        for value, weight, target in self._handovers():
            source = self._actual.get(value) or self._homes.get(value)
            moved = self._prices.move(value.type, source, self._actual[target]) if source else None
            if moved and moved.seconds * weight > least_seconds:
                self._annotations.update([causes[x] for x in (value, target) if x in causes][:1])

    def _handovers(self) -> Iterator[tuple[Value, int, Value]]:
        for op in self._taken:
            for sources, (target, *_) in passed_through(op):
                for value in (user.operands[at] for user, at in sources if target in self._actual):
                    yield value, self._space.weights.get(value, 0), target
        for value in self._space.entry.body.returned:
            if value in self._actual and self._is_astray(value):
                stand_in = Value(value.type, None, 0)
                self._actual[stand_in] = self._homes[value]
                yield value, 1, stand_in

    def _causes(self) -> dict[Value, tuple[Slot, TensorSharding]]:
        """For each tensor that is astray, the earliest new constraint that could bring it back."""
        causes: dict[Value, tuple[Slot, TensorSharding]] = {}
        for op in self._bench.ops:
            if edges := passed_through(op):
                for (first, *_), targets in edges:
                    source = first[0].operands[first[1]]
                    cause = causes.get(source) or self._before(first)
                    if cause and self._is_astray(targets[0]):
                        causes.update(dict.fromkeys(targets, cause))
                continue
            for result in filter(self._is_astray, op.results):
                earlier = (causes[value] for value in op.operands if value in causes)
                if cause := next(earlier, None) or self._after(result):
                    causes[result] = cause
        return causes

    def _excess(self, op: Operation) -> Price:
        """What an op costs beyond the plan, with its operands' moves and its results' bytes."""
        types, ports = (*op.operand_types, *op.result_types), self._space.runs[op]
        actual = [*self._taken[op], *(self._actual[result] for result in op.results)]
        planned = [self._layout(port) if port else x for port, x in zip(ports, actual)]
        if planned == actual and not any(map(self._is_astray, op.operands)):
            return Price(0.0, 0)
        seconds, size = 0.0, 0
        for sign, layouts in ((1, actual), (-1, planned)):
            price, made = self._prices.run(op, layouts), slice(len(op.operands), None)
            seconds += sign * price.seconds
            size += sign * (price.bytes + sum(map(local_bytes, types[made], layouts[made])))
            for value, taken in zip(op.operands, layouts):
                if home := self._homes.get(value):
                    source = self._actual.get(value, home) if sign > 0 else home
                    price = self._prices.move(value.type, source, taken)
                    seconds += sign * price.seconds / max(self._sharers[value, taken], 1)
                    size += sign * price.bytes
        return Price(seconds * max(map(self._weight, (*op.operands, *op.results))), size)

    def _weight(self, value: Value) -> int:
        return self._space.weights.get(value, 0)

    def _operand_constraints(self, op: Operation) -> list[tuple[Slot, TensorSharding]]:
        """For the operands that the op would take otherwise than planned, or else for all."""
        ports = self._space.runs[op]
        actual = [*self._taken[op], *(self._actual[result] for result in op.results)]
        planned = [self._layout(port) if port else x for port, x in zip(ports, actual)]
        taken, wanted = (execution_of(op, layouts).taken for layouts in (actual, planned))
        if list(taken) == list(wanted) and self._prices.run(op, actual).seconds <= self._alone(
            op, actual, planned
        ):
            return []
        moved = (at for at in range(len(op.operands)) if actual[at] is not planned[at])
        found = (self._new(Before, op, at, planned[at], self._input) for at in moved)
        return list(filter(None, found))

    def _alone(self, op: Operation, actual: Sequence[Layout], planned: Sequence[Layout]) -> float:
        moves = map(self._prices.move, op.operand_types, actual, planned)
        return 1.001 * (self._prices.run(op, planned).seconds + sum(move.seconds for move in moves))

    def _input(self, op: Operation, index: int) -> Layout | None:
        port = self._space.runs[op][index] if op in self._space.runs else None
        return self._layout(port) if port else self._inputs.get((op, index))

    def _before(self, use: Use) -> tuple[Slot, TensorSharding] | None:
        layout = self._inputs.get(use)
        return layout and self._new(Before, *use, layout, self._input)

    def _after(self, value: Value) -> tuple[Slot, TensorSharding] | None:
        if value.op is None or value.sharding:
            return None
        layout = self._homes[value]
        return self._new(
            After, value.op, value.index, layout, lambda op, at: self._homes.get(op.results[at])
        )

    def _new(
        self,
        kind: type[After | Before],
        made: Operation,
        index: int,
        layout: Layout,
        planned: Callable[[Operation, int], Layout | None],
    ) -> tuple[Slot, TensorSharding] | None:
        """A constraint in the user's module, if it suits every call of its function."""
        op = origin_of(made)
        if not isinstance(op, Operation) or made not in (copies := self._bench.copies(op)):
            return None
        slot = kind(op, index)
        if slot in self._annotations or any(planned(copy, index) is not layout for copy in copies):
            return None
        return slot, layout.sharding
