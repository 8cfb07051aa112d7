"""Quick predictions, for searches that try many annotations of one program."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from meshir.advice.predict.execution import execution_of, likeness
from meshir.advice.predict.pipeline import partitioning
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.ir.layout import Layout
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.passes.call_graph import CallGraph
from meshir.passes.manager import PassManager
from meshir.passes.planning.cost import CostModel, Expense
from meshir.passes.planning.hardware import Hardware
from meshir.passes.planning.op_cost import OpCost
from meshir.passes.planning.routes import cost_of_steps
from meshir.passes.planning.work import Cost
from meshir.runtime.interpreter import find_entry


class Prediction:
    """A program as XLA would partition it, before fusion. Its ops keep their locations."""

    def __init__(
        self, module: Module, function: Func, costs: CostModel, hardware: Hardware
    ) -> None:
        self.module, self.function, self.costs, self.hardware = module, function, costs, hardware

    @cached_property
    def cost(self) -> Cost:
        """Of one call, on one device."""
        return self.costs.of(self.function)

    def expenses(self) -> Iterator[Expense]:
        """Each op that computes or sends something. A move has the location of its cause."""
        return self.costs.runs(self.function)


class Predictor:
    """Predicts for modules that `PrepareAsXla` has run on. What ops cost is kept between calls."""

    def __init__(self, hardware: Hardware, entry: str = "main") -> None:
        self.hardware, self.entry = hardware, entry
        self._costs: dict[Hashable, Cost] = {}

    def predict(self, module: Module) -> Prediction:
        """It partitions `module` in place, so give it a clone."""
        PassManager().run(module, partitioning(), verify=False)
        symbols = SymbolTable(module)
        costs = CostModel(module, symbols, CallGraph(module, symbols))
        return Prediction(module, find_entry(module, self.entry), costs, self.hardware)

    def cost_of(self, op: Operation, layouts: Sequence[Layout], symbols: SymbolTable) -> Cost:
        """What `op` would compute and send, were its operands and results in these layouts."""
        key = likeness(op), op.flops() if op.regions else 0, *layouts
        if (cost := self._costs.get(key)) is None:
            before, taken, made, after, exchanges, _ = execution_of(op, layouts)
            running = [layout.sharding for layout in (*taken, *made)]
            parts = [OpCost(op, running, (), symbols).as_it_stands(exchanges)]
            parts += map(cost_of_steps, op.operand_types, layouts, before)
            parts += map(cost_of_steps, op.result_types, made, after)
            cost = self._costs[key] = Cost.total(parts)
        return cost
