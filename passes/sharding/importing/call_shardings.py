"""What a function promises about its results holds at each call."""

from collections.abc import Sequence

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import resolve_mesh
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING, ShardingPerValue, TensorSharding, sharded_rank
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type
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
    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for call, callee in plain_calls(self.graph, self.graph.calls):
            if SHARDING not in call.attributes:
                outputs = complete_shardings(
                    callee.output_shardings(), call.result_types, self.symbols
                )
                call.set_attribute(SHARDING, outputs)


def complete_shardings(
    shardings: Sequence[TensorSharding | None], types: Sequence[Type], symbols: SymbolTable
) -> ShardingPerValue | None:
    """Like `fill_open`, but nothing is open on a maximal mesh: with no other, it gives None."""
    usable = (s.mesh for s in shardings if s and not resolve_mesh(s, symbols).is_maximal)
    if (mesh := next(usable, None)) is None:
        return None
    filled = (s or TensorSharding.open(mesh, sharded_rank(t)) for s, t in zip(shardings, types))
    return ShardingPerValue(tuple(filled))
