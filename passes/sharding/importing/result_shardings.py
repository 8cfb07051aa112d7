"""The results of a called function are sharded as the values that it returns."""

from meshir.dialects.builtin import Module
from meshir.dialects.func import entry_functions, functions
from meshir.dialects.sdy import resolve_mesh
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.versions import shardy
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.data_flow import DataFlow


class ShardFunctionResults(
    Pass[Module], name="sdy-propagate-to-func-results", preserves=(SymbolTable, CallGraph)
):
    """Gives results the shardings of the returned values. Those of the entry keep their own."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        entries, flow = set(entry_functions(root)), DataFlow()
        for function in functions(root):
            if (end := function.sole_exit()) is None:
                continue
            returned = map(flow.sharding, end.operands)
            if function not in entries:
                function.set_output_shardings(list(returned))
            elif shardy().fills_entry_results:
                pairs = zip(function.output_shardings(), returned)
                function.set_output_shardings([own or self._if_spread(new) for own, new in pairs])

    def _if_spread(self, sharding: TensorSharding | None) -> TensorSharding | None:
        return None if sharding and resolve_mesh(sharding, self.symbols).is_maximal else sharding
