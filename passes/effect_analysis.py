"""The effects of an op, counting those in its regions and in the functions that it calls."""

from __future__ import annotations

from meshir.dialects.func import Func
from meshir.ir.effects import ANNOTATES, PURE, UNKNOWN_EFFECTS, Effects
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.passes.analysis import Analysis
from meshir.passes.call_graph import CallGraph


class EffectAnalysis(Analysis):
    """A function without a body, or one that may recurse for ever, could do anything."""

    depends_on = (SymbolTable, CallGraph)

    def __init__(self, module: Operation, symbols: SymbolTable, graph: CallGraph) -> None:
        self._of_function: dict[str, Effects] = {}
        for function in graph.bottom_up:
            is_opaque = function.is_declaration or function in graph.recursive
            found = UNKNOWN_EFFECTS if is_opaque else self._of_all(function.body.walk())
            self._of_function[function.sym_name] = found

    def of(self, op: Operation) -> Effects:
        if isinstance(op, Func):
            return self._of_function.get(op.sym_name, UNKNOWN_EFFECTS)
        return self._of_all(op.walk()) if op.regions or op.callees() else op.own_effects()

    def is_pure(self, op: Operation) -> bool:
        return not self.of(op)

    def is_dead(self, op: Operation) -> bool:
        """Whether erasing `op` changes nothing."""
        return op.is_unused and not op.is_terminator and self.is_pure(op)

    def only_annotates(self, op: Operation) -> bool:
        """Whether `op` does nothing at run time besides computing its results."""
        return self.of(op) <= ANNOTATES

    def _of_all(self, ops: list[Operation]) -> Effects:
        parts = {op.own_effects() for op in ops}
        parts.update(
            self._of_function.get(name, UNKNOWN_EFFECTS) for op in ops for name in op.callees()
        )
        return PURE.union(*parts)
