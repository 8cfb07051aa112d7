"""Writing each callee in place of its call, where shardings can flow in and out of it."""

from __future__ import annotations

from collections import Counter

from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func, entry_function
from meshir.ir.attributes import Dictionary, StringAttr
from meshir.ir.blocks import Region
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, option, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.importing.add_edges import add_edges
from meshir.passes.sharding.importing.call_shardings import complete_shardings
from meshir.passes.sharding.importing.function_copies import (
    check_flattenable,
    original_name,
    plain_calls,
)


class CallsToComputations(Pass[Module], name="sdy-import-func-calls"):
    """Replaces each call with an sdy.named_computation that holds the body of the callee."""

    add_data_flow_edges_on_named_computations: bool = option(
        default=True, help="give the new ops their sdy.data_flow_edge ops"
    )
    graph: CallGraph = requires(CallGraph)
    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        graph = self.graph
        check_flattenable(graph)
        calls_left = Counter(callee for calls in graph.calls.values() for _, callee in calls)
        calls_left.update(filter(None, [entry_function(root)]))  # it is called from outside
        for call, callee in plain_calls(graph, graph.bottom_up):
            if callee.sole_exit():
                calls_left[callee] -= 1
                computation = _computation_for(call, callee, not calls_left[callee], self.symbols)
                replace_keeping_names(call, computation)
        if self.add_data_flow_edges_on_named_computations:
            for op in [op for op in root.walk() if type(op) is sdy.NamedComputation]:
                add_edges(op)


def _computation_for(
    call: Call, callee: Func, is_spent: bool, symbols: SymbolTable
) -> sdy.NamedComputation:
    """A callee that nothing else needs gives up its body, and is erased."""
    inputs = complete_shardings(callee.input_shardings(), call.operand_types, symbols)
    body: Region = callee.body.take() if is_spent else callee.body.clone()
    if is_spent:
        symbols.erase(callee)
    end = body.block.terminator
    replace_keeping_names(end, sdy.Return.create(end.operands))
    attributes = {**call.attributes.without(("callee", SHARDING)).entries}
    attributes["name"] = StringAttr(original_name(callee))
    computation = sdy.NamedComputation.create(
        call.operands, call.result_types, Dictionary.of(attributes), [body]
    )
    computation.set_attribute("in_shardings", inputs)
    computation.set_result_shardings([result.sharding for result in call.results])
    return computation


def replace_keeping_names(old: Operation, new: Operation) -> None:
    """Unlike `Rewriter.replace`, it keeps numbers too: listeners find values by them."""
    assert old.block is not None
    new.location = old.location
    old.block.insert(new, old)
    for result, replacement in zip(old.results, new.results, strict=True):
        replacement.name = result.name
        result.replace_uses(replacement)
    old.erase()
