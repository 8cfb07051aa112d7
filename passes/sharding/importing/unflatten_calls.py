"""Merging the copies of a function that propagation has sharded alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, functions
from meshir.ir.rewriter import Rewriter
from meshir.passes.base import Pass, option, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.importing.function_copies import (
    ORIGINAL_NAME,
    original_name,
    plain_calls,
)

_MANUAL_AXES = "sdy.func_manual_axes"  # those of the computations from which a copy is called


class UnflattenCalls(Pass[Module], name="sdy-unflatten-call-graph"):
    """Points the calls of equally sharded copies of a function at the first of them."""

    dedup_functions_fully: bool = option(
        default=False, help="keep one copy of each function, whatever the shardings"
    )
    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        calls = list(plain_calls(self.graph, functions(root)))
        callees = [callee for _, callee in calls]
        survivors = _most_common(callees) if self.dedup_functions_fully else _first_alike(callees)
        for call, callee in calls:
            call.update(callee=survivors[callee].sym_name)
        for function in self.graph.calls:
            function.set_attributes(function.attributes.without((ORIGINAL_NAME, _MANUAL_AXES)))


def _origin(function: Func) -> Hashable:
    return original_name(function), function.function_type, function.attributes.get(_MANUAL_AXES)


def _variant(function: Func) -> Hashable:
    return _origin(function), *function.input_shardings(), *function.output_shardings()


def _first_alike(callees: Sequence[Func]) -> dict[Func, Func]:
    firsts: dict[Hashable, Func] = {}
    return {callee: firsts.setdefault(_variant(callee), callee) for callee in callees}


def _most_common(callees: Sequence[Func]) -> dict[Func, Func]:
    """Of the copies of a function, one with the shardings that most calls have."""
    counts: Counter[Hashable] = Counter()
    best: dict[Hashable, Func] = {}
    for callee in callees:
        counts[_variant(callee)] += 1
        if counts[_variant(callee)] > counts[_variant(best.setdefault(_origin(callee), callee))]:
            best[_origin(callee)] = callee
    return {callee: best[_origin(callee)] for callee in callees}
