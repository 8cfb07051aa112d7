"""What a function promises about its results holds at each call."""

from meshir.dialects.builtin import Module
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.importing.function_copies import plain_calls


class ShardCalls(
    Pass[Module],
    name="sdy-propagate-sharding-from-func-to-call",
    preserves=(SymbolTable, CallGraph),
):
    """Gives each call that has no shardings those of its callee's results."""

    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for call, callee in plain_calls(self.graph, self.graph.calls):
            if SHARDING not in call.attributes:
                call.set_result_shardings(callee.output_shardings())
