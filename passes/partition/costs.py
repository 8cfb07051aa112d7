"""What a choice of strategies costs: the bytes that move, and a price on repeated arithmetic."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes
from meshir.ir.types import Type
from meshir.ir.values import Use, Value
from meshir.passes.partition.forms import Strategy
from meshir.passes.partition.layout import Layout, Scope
from meshir.passes.partition.routes import traffic
from meshir.passes.partition.strategies import Strategies
from meshir.passes.sharding.exporting.resharding import without

_REPEAT_PRICE = 0.625  # bytes worth sending to save a flop that the stated shardings share out
LOOP_WEIGHT = 1.5  # how much more a transfer counts inside a loop than outside
_WORK_PRICE = 1e-4  # of any flop, to break ties
_RESHARD_PRICE = 0.01  # of any reshard, even one that sends nothing, to break ties


class Node:
    """An op, a data-flow edge or a boundary. Without `strategies` it has no choice.

    `fair_work` is what each device would do if the op were spread over all axes stated around it.
    """

    __slots__ = ("op", "choice", "strategies", "fair_work", "weight", "uses", "operands", "results")

    def __init__(
        self,
        op: Operation,
        choice: Strategy,
        strategies: Strategies | None = None,
        fair_work: float = 0.0,
        weight: float = 1.0,
    ) -> None:
        self.op = op
        self.choice = choice
        self.strategies = strategies
        self.fair_work = fair_work
        self.weight = weight
        self.uses: Sequence[Use] = ()
        self.operands: list[Tensor] = []
        self.results: list[Tensor] = []

    def switch(self, strategy: Strategy) -> None:
        for tensor, old, new in zip(self.operands, self.choice.operands, strategy.operands):
            if old is not new:
                tensor.want(new)
                tensor.want(old, -1)
        for tensor, layout in zip(self.results, strategy.results):
            tensor.layout = layout
        self.choice = strategy


class Tensor:
    """A value, made in `layout`, and how often it is `wanted` in each layout.

    One that `is_free`, such as a splat, can be made in every layout at no cost.
    """

    __slots__ = (
        "value",
        "maker",
        "index",
        "layout",
        "weight",
        "users",
        "wanted",
        "constraints",
        "is_free",
    )

    def __init__(
        self, value: Value, maker: Node, index: int, layout: Layout, weight: float
    ) -> None:
        self.value = value
        self.maker = maker
        self.index = index
        self.layout = layout
        self.weight = weight
        self.users: list[tuple[Node, int]] = []
        self.wanted: dict[Layout, int] = {}
        self.constraints: list[tuple[Layout, Location]] = []
        self.is_free = False

    @property
    def scope(self) -> Scope:
        return self.layout.scope

    def want(self, layout: Layout, times: int = 1) -> None:
        if count := self.wanted.get(layout, 0) + times:
            self.wanted[layout] = count
        else:
            del self.wanted[layout]

    def cost(self) -> float:
        wanted = self.wanted
        if self.is_free or (len(wanted) == 1 and self.layout in wanted):
            return 0.0
        return self.weight * delivery(self.value.type, self.layout, frozenset(wanted)).cost


class Delivery(NamedTuple):
    """For each layout that a tensor is wanted in, the one to reshard it from."""

    sources: dict[Layout, Layout]
    cost: float


@lru_cache(maxsize=1 << 16)
def delivery(type: Type, source: Layout, wanted: frozenset[Layout]) -> Delivery:
    """Each layout comes from the nearest one that is there already. Which goes first matters."""
    targets = sorted(wanted - {source}, key=_by_shard_size)
    orders = [targets, targets[::-1]] if len(targets) > 1 else [targets]
    return min((_deliver(type, source, order) for order in orders), key=lambda found: found.cost)


def _by_shard_size(layout: Layout) -> tuple[int, str]:
    return math.prod(layout.counts), str(layout.sharding)


def _deliver(type: Type, source: Layout, targets: Collection[Layout]) -> Delivery:
    sources: dict[Layout, Layout] = {}
    cost = 0.0
    for target in targets:
        sources[target] = min((source, *sources), key=lambda at: traffic(type, at, target))
        cost += traffic(type, sources[target], target) + _RESHARD_PRICE
    return Delivery(sources, cost)


def running_cost(strategy: Strategy, fair_work: float) -> float:
    work = strategy.work
    return strategy.traffic + _REPEAT_PRICE * max(work - fair_work, 0) + _WORK_PRICE * work


def first_choice(
    strategies: Strategies, stated: Sequence[Layout | None], arrivals: Sequence[Layout | None]
) -> tuple[Strategy, float]:
    """The cheapest strategy if all neighbours keep their stated layouts, and the op's fair work."""
    count, types = len(arrivals), strategies.form.types
    layouts = [*arrivals, *stated[count:]]
    options = strategies.suiting(layouts)
    fair_work = _fair_work(strategies, options, stated)

    def cost(strategy: Strategy) -> float:
        moves = (*zip(arrivals, strategy.operands), *zip(strategy.results, stated[count:]))
        return running_cost(strategy, fair_work) + sum(
            delivery(type, source, frozenset((target or source.reduced,))).cost
            for type, (source, target) in zip(types, moves)
            if source is not None
        )

    return min(options, key=cost), fair_work


def _fair_work(
    strategies: Strategies, options: Sequence[Strategy], stated: Sequence[Layout | None]
) -> float:
    mesh = strategies.scope.mesh
    axes: Axes = ()
    for layout in filter(None, stated):
        axes += without(layout.axes, axes, mesh)
    return max(strategies.form.flops / mesh.size_of(axes), min(option.work for option in options))
