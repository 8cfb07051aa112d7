"""Calls are opened up, so that layouts can be chosen across them."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.sdy import ManualComputation
from meshir.dialects.stablehlo.calls import Composite
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.optimize.inline import inline_call


class InlineForPartitioning(
    Pass[Module], name="sdy-inline-for-partitioning", preserves=(SymbolTable,)
):
    """Inlines calls, and composites of sharded values, without fixing shardings at their borders.

    Within a manual computation even `no_inline` is ignored, as the callee runs on other axes there.
    """

    symbols: SymbolTable = requires(SymbolTable)
    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        if not any(self.graph.calls.values()):
            return
        self.graph.check_expansion()
        self._bare: dict[Func, Func] = {}
        needed: set[str] = set()
        for function in reversed(self.graph.bottom_up):
            is_kept = function.is_public or function in self.graph.recursive
            if is_kept or function.sym_name in needed or function is self.graph.bottom_up[-1]:
                needed.update(self._inline_into(function))
            else:
                self.symbols.erase(function)
        for copy in self._bare.values():
            copy.erase()

    def _inline_into(self, function: Func) -> list[str]:
        """Give the names of the functions that are still needed."""
        pending = list(dict.fromkeys(op for op, _ in self.graph.calls[function]))
        needed: list[str] = []
        while pending:
            op = pending.pop()
            callee = self.symbols.lookup(op.callees()[0], Func)
            if callee is not None and self._opens(op, callee):
                op.set_result_shardings([None] * len(op.results))
                pending += (
                    new for new in inline_call(op, self._unsharded(callee)) if new.callees()
                )
                self.statistics["calls inlined"] += 1
            else:
                needed += op.callees()
        return needed

    def _opens(self, op: Operation, callee: Func) -> bool:
        if len(callee.body.blocks) != 1 or callee in self.graph.recursive:
            return False
        if isinstance(op, Composite):
            shardings = (value.sharding for value in (*op.operands, *op.results))
            return any(found and not found.is_fully_replicated for found in shardings)
        if not isinstance(op, Call):
            return False
        has_directives = any(name.startswith("mhlo.") for name in op.attributes.entries)
        stays = op.no_inline or callee.no_inline or has_directives
        return not stays or callee.is_public or op.enclosing(ManualComputation) is not None

    def _unsharded(self, callee: Func) -> Func:
        if callee not in self._bare:
            copy = self._bare[callee] = callee.clone()
            copy.update(arg_attrs=None, res_attrs=None)
        return self._bare[callee]
