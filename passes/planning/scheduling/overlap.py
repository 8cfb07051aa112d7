"""An order that starts collectives early, and finds other work for while they run."""

from __future__ import annotations

from heapq import heappop, heappush

from meshir.passes.planning.scheduling.graph import BlockGraph
from meshir.passes.planning.scheduling.timeline import Resources, Timer


def overlapped(graph: BlockGraph, timer: Timer, budget: float) -> list[int]:
    """Ops run ahead of their turn in the input order while their results fit in `budget` bytes."""
    return _Simulation(graph, timer, budget).run()


class _Simulation:
    def __init__(self, graph: BlockGraph, timer: Timer, budget: float) -> None:
        self._graph, self._budget = graph, budget
        self._durations = list(map(timer.of, graph.ops))
        self._resources = Resources()
        self._order: list[int] = []
        self._is_placed = [False] * len(graph.ops)
        self._waiting = list(map(len, graph.before))
        self._ready_at = [0.0] * len(graph.ops)
        self._borrowed = [0] * len(graph.ops)  # from the budget, until its turn or its last use
        self._readers = [0] * len(graph.sizes)
        for tensors in graph.reads:
            for tensor in tensors:
                self._readers[tensor] += 1
        self._urgency = self._first_collectives()
        # Heaps of the nodes whose operands have all been issued.
        self._collectives: list[tuple[float, int]] = []
        self._stalled: list[tuple[float, int]] = []
        self._runnable: list[tuple[float, int]] = []

    def run(self) -> list[int]:
        graph = self._graph
        if not any(duration.is_background for duration in self._durations):
            return list(graph.nodes)
        for node in graph.nodes:
            if not graph.before[node]:
                self._offer(node)
        for due in graph.nodes:
            while not self._is_placed[due]:
                self._place(self._choose(due))
            self._repay(due, self._borrowed[due])
        return self._order

    def _first_collectives(self) -> list[int]:
        """For each node, the first collective that depends on it."""
        graph = self._graph
        first = [len(graph.ops)] * len(graph.ops)
        for node in reversed(graph.nodes):
            if self._durations[node].is_background:
                first[node] = node
            for need in graph.before[node]:
                first[need] = min(first[need], first[node])
        return first

    def _offer(self, node: int) -> None:
        if self._durations[node].is_background:
            heappush(self._collectives, (node, node))
        elif not self._durations[node].total:
            heappush(self._runnable, (self._urgency[node], node))
        else:
            heappush(self._stalled, (self._ready_at[node], node))

    def _choose(self, due: int) -> int:
        while self._stalled and self._stalled[0][0] <= self._resources.compute:
            _, node = heappop(self._stalled)
            heappush(self._runnable, (self._urgency[node], node))
        for heap in (self._collectives, self._runnable):
            while heap and self._is_placed[heap[0][1]]:
                heappop(heap)
            if heap and (heap[0][1] == due or self._graph.taken[heap[0][1]] <= self._budget):
                return heap[0][1]
        return due

    def _place(self, node: int) -> None:
        graph, duration = self._graph, self._durations[node]
        self._order.append(node)
        self._is_placed[node] = True
        self._borrowed[node] = graph.taken[node]
        self._budget -= graph.taken[node]
        for tensor in graph.reads[node]:
            self._readers[tensor] -= 1
            if not self._readers[tensor] and (maker := graph.makers[tensor]) is not None:
                self._repay(maker, min(graph.sizes[tensor], self._borrowed[maker]))
        end = self._resources.issue(duration, self._ready_at[node]) + duration.total
        for user in graph.after[node]:
            self._ready_at[user] = max(self._ready_at[user], end)
            self._waiting[user] -= 1
            if not self._waiting[user]:
                self._offer(user)

    def _repay(self, node: int, size: int) -> None:
        self._borrowed[node] -= size
        self._budget += size
