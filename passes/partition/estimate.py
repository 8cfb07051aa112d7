"""What a partitioned program would send, from the search alone."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.ir.symbols import SymbolTable
from meshir.passes.manager import PassManager
from meshir.passes.partition.costs import Tensor, delivery
from meshir.passes.partition.graph import Graph
from meshir.passes.partition.pipeline import propagating
from meshir.passes.partition.prices import ONE_BYTE
from meshir.passes.partition.program import MeshedModule
from meshir.passes.partition.search import improve
from meshir.passes.partition.strategies import Catalog

_MOST_TRIALS = 2000  # the costliest reshards come first, so a longer search gains little


def added_traffic(module: Module) -> int | None:
    """About how many bytes a device sends in the collectives that `partition` adds.

    None if a call stays, as the search does not count calls. The module is used up.
    """
    PassManager().run(module, propagating(), verify=False)
    program, catalog, total = MeshedModule(module, SymbolTable(module)), Catalog(), 0.0
    for function, scope in program.functions():
        graph = Graph(program, catalog, function, scope)
        tensors = [tensor for node in graph.nodes for tensor in node.results]
        improve(tensors, _MOST_TRIALS)
        seconds = sum(map(_delivering, tensors))
        seconds += sum(node.weight * node.choice.exchange for node in graph.nodes)
        if seconds and function not in program.entries:
            return None
        total += seconds
    return round(total / ONE_BYTE)


def _delivering(tensor: Tensor) -> float:
    """Unlike `Tensor.cost`, nothing for the layout of a constraint that no user takes."""
    used = frozenset(user.choice.operands[slot] for user, slot in tensor.users)
    if tensor.is_free or used <= {tensor.layout}:
        return 0.0
    return tensor.weight * delivery(tensor.value.type, tensor.layout, used).cost
