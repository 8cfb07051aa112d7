"""Merging the copies of a function that propagation has sharded alike."""

from __future__ import annotations

from collections.abc import Hashable

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.ir.rewriter import Rewriter
from meshir.passes.base import Pass, option, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.importing.function_copies import (
    ORIGINAL_NAME,
    original_name,
    plain_calls,
)


class UnflattenCalls(Pass[Module], name="sdy-unflatten-call-graph"):
    """Points the calls of equally sharded copies of a function at the first of them."""

    dedup_functions_fully: bool = option(
        default=False, help="keep one copy of each function, whatever the shardings"
    )
    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        graph = self.graph
        survivors: dict[Hashable, Func] = {}
        for call, callee in plain_calls(graph, graph.calls):
            call.update(callee=survivors.setdefault(self._key(callee), callee).sym_name)
        for function in graph.calls:
            function.set_attribute(ORIGINAL_NAME, None)

    def _key(self, function: Func) -> Hashable:
        origin = original_name(function), function.function_type
        if self.dedup_functions_fully or function.is_declaration:
            return origin
        return origin, tuple(function.input_shardings()), tuple(function.output_shardings())
