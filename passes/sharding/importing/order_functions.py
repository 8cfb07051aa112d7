"""The order of functions is the order in which propagation first visits their ops."""

from meshir.dialects.builtin import Module
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph


class OrderFunctions(Pass[Module], name="sdy-pre-order-funcs", preserves=(SymbolTable,)):
    """Reorders functions so that callers come before their callees."""

    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for function in reversed(self.graph.bottom_up):
            root.body.block.append(function)
