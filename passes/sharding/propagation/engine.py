"""The worklist that visits ops until no sharding changes. Its order is Shardy's, and observable."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding, sharded_rank
from meshir.ir.values import Value
from meshir.passes.sharding.editing import is_dead
from meshir.passes.sharding.propagation.graph import STALE, Graph, Junction
from meshir.passes.sharding.propagation.plans import Sweep
from meshir.passes.sharding.propagation.step import Changes

if TYPE_CHECKING:
    from meshir.passes.sharding.propagation.narrator import Narrator


class Engine:
    """`groups` gives each member of a sharding group the list of all its members."""

    def __init__(
        self,
        graph: Graph,
        sweeps: Sequence[Sweep],
        groups: Mapping[Value, Sequence[Value]],
        narrator: Narrator | None,
    ) -> None:
        self.graph = graph
        self.sweeps = sweeps
        self.groups = groups
        self.narrator = narrator
        self._worklist: list[Junction] = []
        self._sweep_number = 1  # of the sweep that is running, or else of the next

    def run_round(self, priority: int = 0) -> None:
        for index, sweep in enumerate(self.sweeps):
            if self.narrator:
                self.narrator.priority, self.narrator.phase = priority, sweep.phase
            self._tie_results(index)
            self._sweep(index)
            self._sweep_number += 1
            self._tie_results(index)

    def assign(self, value: Value, sharding: TensorSharding) -> None:
        """Give the holder `value` a sharding, and have all that see it visited again."""
        shardings = self.graph.shardings
        if value.op is not None and len(value.op.results) > 1 and value not in shardings:
            for sibling in value.op.results:
                if sibling not in shardings:
                    shardings[sibling] = TensorSharding.open(
                        sharding.mesh, sharded_rank(sibling.type)
                    )
        shardings[value] = sharding
        self._push(self.graph.watchers(value))

    def _push(self, nodes: Sequence[Junction]) -> None:
        """A node that is still waiting keeps its place, and the one being visited is left out."""
        for node in nodes:
            node.settled = STALE
            if node.visited == self._sweep_number:
                node.visited = 0
                self._worklist.append(node)

    def _ties(self) -> Iterable[Junction]:
        return self.graph.ties

    def _tie_results(self, index: int) -> None:
        sharding_of = self.graph.shardings.get
        for tie in self._ties():
            step = tie.steps[index]
            assert step is not None
            if changes := step[tuple(map(sharding_of, tie.tensors))]:
                self._apply(tie, index, changes)

    def _sweep(self, index: int) -> None:
        for node in self.graph.unwatched:
            node.settled = STALE
        self._work_off(list(reversed(self.graph.nodes.values())), index)

    def _work_off(self, worklist: list[Junction], index: int) -> None:
        self._worklist, is_first_phase = worklist, self.sweeps[index].phase == 0
        sharding_of, number = self.graph.shardings.get, self._sweep_number
        while worklist:
            node = worklist.pop()
            step = node.steps[index]
            if step is not node.settled:
                op = node.op
                if not (op.results and op.results[0].uses) and is_dead(op):
                    self._erase(op)
                elif step is None:
                    node.settled = None
                elif is_first_phase and _shares_an_operand(node):
                    pass
                elif changes := step[tuple(map(sharding_of, node.tensors))]:
                    self._apply(node, index, changes)
                else:
                    node.settled = step
            node.visited = number

    def _apply(self, node: Junction, index: int, changes: Changes) -> None:
        if self.narrator:
            self.narrator.stepped(node, index, changes)
        for position, sharding in changes:
            value = node.tensors[position]
            if value.op is None and value in self.graph.unshardable:
                continue
            self.assign(value, sharding)
            if value in self.groups:
                self._share_with_group(value, sharding)

    def _share_with_group(self, value: Value, sharding: TensorSharding) -> None:
        """As in Shardy, a loop's argument never gives, and on receiving wakes only its users."""
        graph = self.graph
        for member in (member for member in self.groups[value] if member is not value):
            holder = graph.holders.get(member, member)
            if self.narrator:
                self.narrator.shared(value, holder, sharding)
            if holder is member:
                self.assign(member, sharding)
                continue
            graph.shardings[holder] = sharding
            for node in graph.watchers(holder):
                node.settled = STALE
            self._push(graph.watchers(member))

    def _erase(self, dead: Operation) -> None:
        """Remove an op, and look again at each producer that has at most one user left."""
        nodes = self.graph.nodes
        for op in reversed(dead.walk()):
            op.detach()
            node = nodes.pop(op)
            node.steps, node.settled = (None,) * len(self.sweeps), None  # it may still be waiting
            self._push([nodes[v.op] for v in op.operands if v.op and _has_one_user_at_most(v)])


def _shares_an_operand(node: Junction) -> bool:
    operands = node.op.operands
    for index in node.plan.guarded:  # noqa: SIM110  (a generator would take twice as long)
        if len(operands[index].uses) > 1:
            return True
    return False


def _has_one_user_at_most(value: Value) -> bool:
    users = (user for user, _ in value.uses)
    first = next(users, None)
    return all(user is first for user in users)
