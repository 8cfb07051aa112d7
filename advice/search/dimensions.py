"""Which values of a prepared program touch, and which of their dimensions run alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from meshir.ir.flow import passed_through
from meshir.ir.operation import Operation
from meshir.ir.sharding import sharded_rank
from meshir.ir.sharding_rule import ShardingRule
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.sharding.rules import ShardingRules

T = TypeVar("T", bound=Hashable)
_LONGEST_UPDATE = 200  # tensors between an argument and its next version


class Classes(Generic[T]):
    """Disjoint sets, each known by one of its members."""

    def __init__(self) -> None:
        self._members: dict[T, list[T]] = {}

    def of(self, member: T) -> T:
        return self.members(member)[0]

    def members(self, member: T) -> list[T]:
        return self._members.get(member) or [member]

    def join(self, first: T, other: T) -> None:
        small, large = sorted((self.members(other), self.members(first)), key=len)
        if small[0] != large[0]:
            large += small
            self._members.update(dict.fromkeys((large[0], *small), large))


Dimension = tuple[Value, int]


class Dimensions:
    """Dimensions that sharding rules tie form a class, such as the batch or the hidden units.

    `sources` are the tensors that a tensor is made from, and `takers` the reverse.
    """

    def __init__(self, ops: Iterable[Operation]) -> None:
        self.sources: defaultdict[Value, list[Value]] = defaultdict(list)
        self.takers: defaultdict[Value, list[Value]] = defaultdict(list)
        self._classes = Classes[Dimension]()
        rules = ShardingRules()
        for op in ops:
            if edges := passed_through(op):
                for uses, targets in edges:
                    sources = [user.operands[index] for user, index in uses]
                    self._connect(sources, targets)
                    self.tie([*sources, *targets])
            elif op.operands and op.results:
                self._connect(op.operands, op.results)
                if rule := rules.of(op):
                    self._tie_factors(op, rule)

    def classes(self, value: Value) -> tuple[Dimension, ...]:
        return tuple(self._classes.of((value, dim)) for dim in range(sharded_rank(value.type)))

    def makers(self, value: Value) -> list[Value]:
        """Its sources, where what enters a loop or a branch stands for the block's argument."""
        found = []
        for source in self.sources[value]:
            while source.op is None and self.sources[source]:
                source = self.sources[source][0]
            found.append(source)
        return found

    def earlier(self, value: Value) -> list[Value]:
        """What it is made from, nearest first. A product makes something new, as a gradient is."""
        found, seen = [value], {value}
        for reached in found:
            if len(found) < _LONGEST_UPDATE and not is_product(reached):
                found += (source for source in self.sources[reached] if source not in seen)
                seen.update(self.sources[reached])
        return found

    def tie(self, values: Sequence[Value]) -> None:
        """Say that these tensors of one rank mean the same by each dimension."""
        for dim in range(sharded_rank(values[0].type)):
            for value in values[1:]:
                self._classes.join((values[0], dim), (value, dim))

    def _connect(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        sources = [value for value in sources if sharded_rank(value.type)]
        for target in targets:
            if sharded_rank(target.type):
                self.sources[target] += sources
                for source in sources:
                    self.takers[source].append(target)

    def _tie_factors(self, op: Operation, rule: ShardingRule) -> None:
        """A dimension of several factors goes with its major one, which is the first to split."""
        firsts: dict[int, Dimension] = {}
        for value, mapping in zip((*op.operands, *op.results), (*rule.operands, *rule.results)):
            for dim, (factor, *_) in enumerate(mapping):
                if rule.sizes[factor] > 1 and factor not in rule.blocked:
                    self._classes.join(firsts.setdefault(factor, (value, dim)), (value, dim))


def is_product(value: Value) -> bool:
    """Whether it is the result of a matrix product or a convolution."""
    tensors = (*value.op.operands, *value.op.results) if value.op else ()
    if not (value.op and all(isinstance(tensor.type, TensorType) for tensor in tensors)):
        return False
    return value.op.product_shape([tensor.shape for tensor in tensors]) is not None
