"""The results of a called function are sharded as the values that it returns."""

from meshir.dialects.builtin import Module
from meshir.dialects.func import entry_functions, functions
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.data_flow import DataFlow


class ShardFunctionResults(
    Pass[Module], name="sdy-propagate-to-func-results", preserves=(SymbolTable, CallGraph)
):
    """Gives the results of all functions but the entry the shardings of the returned values."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        entries, flow = set(entry_functions(root)), DataFlow()
        for function in functions(root):
            if function not in entries and len(function.body.blocks) == 1:
                function.set_output_shardings(list(map(flow.sharding, function.body.returned)))
