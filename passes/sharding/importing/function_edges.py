"""Edges on arguments and call results, by which all calls of a function share its shardings."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, entry_functions
from meshir.dialects.sdy import FuncDataFlowEdge
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.editing import set_shardings
from meshir.passes.sharding.importing.add_edges import put_edge_ops
from meshir.passes.sharding.importing.function_copies import plain_calls


class AddFunctionEdges(
    Pass[Module], name="sdy-add-func-data-flow-edges", preserves=(SymbolTable, CallGraph)
):
    """Puts an sdy.func_data_flow_edge on each call's results and each callee's arguments."""

    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        entries = set(entry_functions(root))
        for function in self.graph.calls:
            if function not in entries and not function.is_declaration:
                put_edge_ops(function.arguments, FuncDataFlowEdge)
            for call, _ in plain_calls(self.graph, [function]):
                put_edge_ops(call.results, FuncDataFlowEdge)


class SinkFunctionEdges(
    Pass[Func], name="sdy-sink-func-data-flow-edges", preserves=(SymbolTable, CallGraph)
):
    """Removes each sdy.func_data_flow_edge, and stores its sharding on the argument or call."""

    def run(self, root: Func, rewriter: Rewriter) -> None:
        edges = [op for op in root.walk() if type(op) is FuncDataFlowEdge]
        set_shardings({op.input: op.result.sharding or _opened(op.input.sharding) for op in edges})
        for edge in edges:
            edge.result.replace_uses(edge.input)
            rewriter.erase(edge)


def _opened(sharding: TensorSharding | None) -> TensorSharding | None:
    return sharding and TensorSharding.open(sharding.mesh, len(sharding.dims))
