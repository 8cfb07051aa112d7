"""Orders of a block that tend to need little memory. None wins always, so `schedule` tries all."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain

from meshir.passes.planning.scheduling.graph import BlockGraph

Strategy = Callable[[BlockGraph], list[int]]


def as_written(graph: BlockGraph) -> list[int]:
    """The input order, but ops that only add memory wait until they are needed."""
    return _Order(graph).complete(graph.nodes)


def consumers_first(graph: BlockGraph) -> list[int]:
    """Every op follows the last of its producers at once."""
    return _Order(graph, follows_all=True).complete(graph.nodes)


def output_by_output(graph: BlockGraph) -> list[int]:
    """Finishes the outputs with the shortest histories first: an update follows its gradient."""
    seen = [False] * len(graph.ops)
    histories = (_history(graph, output, seen) for output in graph.outputs)
    return _Order(graph).complete(chain.from_iterable(histories))


def deepest_first(graph: BlockGraph) -> list[int]:
    """Only what the next output needs, starting on the operand with the longest history."""
    return _Order(graph).complete([])


def _history(graph: BlockGraph, target: int, seen: list[bool]) -> list[int]:
    """`target` and all that it depends on, in input order, without those seen. It marks them."""
    found, seen[target] = [target], True
    for node in found:
        for need in graph.before[node]:
            if not seen[need]:
                seen[need] = True
                found.append(need)
    return sorted(found)


class _Order:
    """Grows on demand, and follows each op with those that free at least as much as they take.

    No op waits for a generated value, such as a broadcast constant: that is made on the spot.
    """

    def __init__(self, graph: BlockGraph, follows_all: bool = False) -> None:
        self._graph = graph
        self._follows_all = follows_all
        self._nodes: list[int] = []
        self._is_placed = [False] * len(graph.ops)
        self._offers: list[int] = []
        self._waiting = [sum([not graph.is_generated[n] for n in ns]) for ns in graph.before]
        self._gain = [-size for size in graph.taken]
        self._readers = [0] * len(graph.sizes)
        self._reader_sum = [0] * len(graph.sizes)  # which is the reader, once only one is left
        for node, tensors in enumerate(graph.reads):
            for tensor in tensors:
                self._readers[tensor] += 1
                self._reader_sum[tensor] += node
        for tensor, size in enumerate(graph.sizes):
            if self._readers[tensor] == 1:
                self._gain[self._reader_sum[tensor]] += size

    def complete(self, suggested: Iterable[int]) -> list[int]:
        """Take the suggested nodes, but for those that only add memory, and then the outputs."""
        graph = self._graph
        for node in chain((n for n in suggested if not graph.only_grows[n]), graph.outputs):
            self._demand(node)
        return self._nodes

    def _demand(self, target: int) -> None:
        is_placed, before = self._is_placed, self._graph.before
        path = [] if is_placed[target] else [(target, iter(before[target]))]
        while path:
            node, needs = path[-1]
            for need in needs:
                if not is_placed[need]:
                    path.append((need, iter(before[need])))
                    break
            else:
                path.pop()
                if not is_placed[node]:
                    self._place(node)
                    self._take_offers()

    def _take_offers(self) -> None:
        graph, is_placed = self._graph, self._is_placed
        while self._offers:
            node = self._offers.pop()
            if is_placed[node] or graph.is_generated[node]:
                continue
            to_generate = [graph.taken[need] for need in graph.before[node] if not is_placed[need]]
            if self._follows_all or self._gain[node] >= sum(to_generate):
                for lacking in _history(graph, node, is_placed) if to_generate else (node,):
                    self._place(lacking)

    def _place(self, node: int) -> None:
        graph, waiting, readers = self._graph, self._waiting, self._readers
        self._is_placed[node] = True
        self._nodes.append(node)
        for tensor in graph.reads[node]:
            readers[tensor] -= 1
            last = self._reader_sum[tensor] = self._reader_sum[tensor] - node
            if readers[tensor] == 1:
                self._gain[last] += graph.sizes[tensor]
                if not waiting[last] and self._gain[last] >= 0:
                    self._offers.append(last)
        if not graph.is_generated[node]:
            for user in reversed(graph.after[node]):
                waiting[user] -= 1
                if not waiting[user]:
                    self._offers.append(user)
