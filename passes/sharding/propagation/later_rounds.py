"""The rounds after the first, each in time proportional to what it changes.

A node whose tensors stayed the same for a whole round did nothing in any of its sweeps, and will
do nothing until one of them changes. Leaving it out keeps the order of all other visits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import heappop, heappush

from meshir.ir.sharding import TensorSharding
from meshir.ir.values import Value
from meshir.passes.sharding.propagation.engine import Engine
from meshir.passes.sharding.propagation.graph import STALE, Junction


class _Agenda:
    """Gives, in their order, the nodes added in this round or the last, even as more are added."""

    def __init__(self, nodes: Iterable[Junction], is_due: Callable[[Junction], bool]) -> None:
        self._nodes = list(nodes)
        self.positions = {node: position for position, node in enumerate(self._nodes)}
        self._recent = {position for node, position in self.positions.items() if is_due(node)}
        self._due = set(self._recent)
        self._ahead: list[int] = []
        self._reached = -1

    def __iter__(self) -> Iterator[Junction]:
        self._ahead = sorted(self._due)
        while self._ahead:
            self._reached = heappop(self._ahead)
            yield self._nodes[self._reached]
        self._reached = -1

    def add(self, node: Junction) -> bool:
        """True if the iteration under way has skipped the node."""
        self._recent.add(position := self.positions[node])
        if position in self._due:
            return False
        self._due.add(position)
        if position > self._reached:
            heappush(self._ahead, position)
        return position < self._reached

    def end_round(self) -> None:
        self._due, self._recent = self._recent, set()


class LaterRounds(Engine):
    """Takes over from an engine that has run one round, which erased all dead ops."""

    def __init__(self, first: Engine) -> None:
        super().__init__(graph := first.graph, first.sweeps, first.groups, first.narrator)
        self._sweep_number = first._sweep_number
        self._due_ops = _Agenda(graph.nodes.values(), self._has_work)
        self._due_ties = _Agenda(graph.ties, self._has_work)
        self._readers: dict[Value, list[Junction]] = defaultdict(list)
        for node in (*graph.nodes.values(), *graph.ties):
            node.settled = STALE
            for value in node.tensors:
                self._readers[value].append(node)

    def _has_work(self, node: Junction) -> bool:
        shardings, tried = tuple(map(self.graph.shardings.get, node.tensors)), None
        for step in node.steps:
            if step is not tried and step is not None and step[shardings]:
                return True
            tried = step
        return False

    def run_round(self, priority: int = 0) -> None:
        super().run_round(priority)
        self._due_ops.end_round()
        self._due_ties.end_round()

    def assign(self, value: Value, sharding: TensorSharding) -> None:
        self._wake(self._readers[value])
        super().assign(value, sharding)

    def _share_with_group(self, value: Value, sharding: TensorSharding) -> None:
        for member in self.groups[value]:
            self._wake(self._readers[self.graph.holders.get(member, member)])
        super()._share_with_group(value, sharding)

    def _push(self, nodes: Sequence[Junction]) -> None:
        self._wake(nodes)
        super()._push(nodes)

    def _wake(self, nodes: Sequence[Junction]) -> None:
        for node in nodes:
            node.settled = STALE
            if node in self._due_ties.positions:
                self._due_ties.add(node)
            elif self._due_ops.add(node):
                node.visited = self._sweep_number

    def _ties(self) -> Iterable[Junction]:
        return self._due_ties

    def _sweep(self, index: int) -> None:
        for node in self._due_ops:
            if node.steps[index] is node.settled:
                node.visited = self._sweep_number
            else:
                self._work_off([node], index)
