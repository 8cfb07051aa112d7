"""What a partitioned program would send, from the search alone."""

from __future__ import annotations

from bisect import bisect_left
from itertools import accumulate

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

_TRIED_FIRST = 3 / 4  # of the cost of all reshards


def added_traffic(module: Module, most: float) -> int | None:
    """The bytes that a device sends in the collectives that `partition` adds, if at `most` so many.

    None too if a call stays, as the search does not count calls. The module is used up.
    """
    PassManager().run(module, propagating(), verify=False)
    program, catalog, sent = MeshedModule(module, SymbolTable(module)), Catalog(), 0.0
    for function, scope in program.functions():
        graph = Graph(program, catalog, function, scope)
        costly, others = _split([tensor for node in graph.nodes for tensor in node.results])
        improve(costly)
        if sum(map(_delivering, costly)) > most * ONE_BYTE:  # the others cannot make up for that
            return None
        improve(others)
        seconds = sum(map(_delivering, costly + others))
        seconds += sum(node.weight * node.choice.exchange for node in graph.nodes)
        if seconds and function not in program.entries:
            return None
        sent += seconds / ONE_BYTE
    return round(sent) if sent <= most else None


def _split(tensors: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    tensors.sort(key=Tensor.cost, reverse=True)
    sums = list(accumulate(map(Tensor.cost, tensors), initial=0.0))
    count = bisect_left(sums, _TRIED_FIRST * sums[-1])
    return tensors[:count], tensors[count:]


def _delivering(tensor: Tensor) -> float:
    """Unlike `Tensor.cost`, nothing for the layout of a constraint that no user takes."""
    used = frozenset(user.choice.operands[slot] for user, slot in tensor.users)
    if tensor.is_free or used <= {tensor.layout}:
        return 0.0
    return tensor.weight * delivery(tensor.value.type, tensor.layout, used).cost
