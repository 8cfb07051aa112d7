"""Carrying the reason why a dimension is whole to the dimensions that are tied to it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

from meshir.dialects.sdy import PropagationBarrier, ShardingGroup
from meshir.ir.operation import Operation
from meshir.ir.sharding import sharded_rank
from meshir.ir.values import Value
from meshir.passes.inspect.replay import Replay
from meshir.passes.sharding.data_flow import EDGE_OPS, has_edges, shown_as
from meshir.passes.sharding.listener import FunctionResult
from meshir.passes.sharding.rules import ShardingRules

Dim = tuple[Value, int]
Nearest = dict[Dim, tuple[Dim, int]]  # the start that a dimension is nearest to, and how near


class Ties:
    """The sets of dimensions that propagation would shard alike, a set per factor of each op."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._shardings = replay.trace.shardings
        self._sets: dict[Dim, list[list[Dim]]] = defaultdict(list)
        rules = ShardingRules()
        groups = defaultdict(list)
        for op in replay.copy.walk():
            if isinstance(op, ShardingGroup):
                groups[op.group_id].append(op.input)
            elif not isinstance(op, EDGE_OPS):
                self._tie_across(op, rules)
        for members in groups.values():
            self._tie_alike(members)
        for result in [v for v in self._shardings if isinstance(v, FunctionResult)]:
            for end in result.function.exits():
                self._tie_alike([end.operands[result.index], result])

    def nearest(self, starts: Iterable[Dim]) -> Nearest:
        """Search from all starts at once, through the dimensions that are open and unsharded."""
        found = {start: (start, 0) for start in starts}
        pending = deque(found)
        searched: set[int] = set()
        while pending:
            start, distance = found[current := pending.popleft()]
            for tied in self._sets.get(current, ()):
                if id(tied) not in searched:
                    searched.add(id(tied))
                    for other in tied:
                        if other not in found and self._is_free(other):
                            found[other] = start, distance + 1
                            pending.append(other)
        return found

    def _is_free(self, place: Dim) -> bool:
        sharding = self._shardings.get(place[0])
        if sharding is None:
            return True
        return bool(sharding.dims) and not ((dim := sharding.dims[place[1]]).axes or dim.is_closed)

    def _tie_across(self, op: Operation, rules: ShardingRules) -> None:
        if has_edges(type(op)):
            for edge in op.data_flow_edges():
                self._tie_alike([edge.targets[0], *(u.operands[i] for u, i in edge.sources)])
        elif isinstance(op, PropagationBarrier):
            if op.allowed_direction != "NONE":
                self._tie_alike([op.input, op.result])
        elif op.operands and (rule := rules.of(op)):
            by_factor = defaultdict(list)
            tensors = self._owners((*op.operands, *op.results))
            for value, mapping in zip(tensors, (*rule.operands, *rule.results)):
                for dim, factors in enumerate(mapping):
                    for factor in factors:
                        by_factor[factor].append((value, dim))
            for factor, tied in by_factor.items():
                if factor not in rule.blocked:
                    self._tie(tied)

    def _tie_alike(self, values: Sequence[Value]) -> None:
        owners = list(self._owners(values))
        for dim in range(min(sharded_rank(value.type) for value in values)):
            self._tie([(owner, dim) for owner in owners])

    def _owners(self, values: Iterable[Value]) -> Iterator[Value]:
        return (shown_as(v) if v.op else self._replay.owner(v) for v in values)

    def _tie(self, tied: list[Dim]) -> None:
        for place in tied:
            self._sets[place].append(tied)
