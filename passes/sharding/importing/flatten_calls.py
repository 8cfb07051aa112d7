"""Turning the call graph into a tree, so that calls cannot influence each other."""

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.ir.rewriter import Rewriter
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.importing.function_copies import (
    FunctionCopier,
    check_flattenable,
    plain_calls,
)


class FlattenCalls(Pass[Module], name="sdy-flatten-call-graph"):
    """Copies functions until each is called from one place only."""

    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        check_flattenable(self.graph)
        copier = FunctionCopier(root, self.graph)
        taken: set[Func] = set()
        for call, callee in plain_calls(self.graph, self.graph.bottom_up):
            if callee in taken:
                copier.give_own_callee(call)
            taken.add(callee)
