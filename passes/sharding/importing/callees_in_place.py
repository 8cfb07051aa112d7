"""Giving a propagated module one form, whether propagation kept its calls or wrote them out."""

from __future__ import annotations

from collections import Counter

from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func, entry_functions
from meshir.ir.attributes import NO_ATTRIBUTES, StringAttr
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.data_flow import edge_op_on
from meshir.passes.sharding.importing.calls_to_computations import replace_keeping_names
from meshir.passes.sharding.importing.function_copies import original_name, plain_calls


def write_callees_in_place(module: Module) -> dict[Operation, Operation]:
    """Turn each function's only call into a named computation, and give that for each function.

    Ops change their class instead of being replaced, as a trace refers to them and their values.
    """
    graph = CallGraph(module, SymbolTable(module))
    users = Counter(callee for calls in graph.calls.values() for _, callee in calls)
    users.update(entry_functions(module))
    written: dict[Operation, Operation] = {}
    for call, callee in plain_calls(graph, graph.bottom_up):
        if users[callee] == 1 and (end := callee.sole_exit()):
            replace_keeping_names(end, sdy.Return.create(end.operands))
            _absorb(call, callee)
            written[callee] = call
    return written


def _absorb(call: Call, callee: Func) -> None:
    for edge in filter(None, map(edge_op_on, (*callee.arguments, *call.results))):
        sharding = edge.result.sharding
        edge.__class__, edge.attributes = sdy.DataFlowEdgeOp, NO_ATTRIBUTES
        edge.set_result_shardings([sharding])
    op: Operation = call
    op.__class__, op.regions = sdy.NamedComputation, [callee.body.take()]
    op.regions[0].op = op
    op.attributes = NO_ATTRIBUTES.with_entry("name", StringAttr(original_name(callee)))
    callee.erase()
