"""What a choice of strategies costs: the data that moves, and the work that is repeated."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeVar

from meshir.ir.axes import without
from meshir.ir.layout import Layout, Scope
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes
from meshir.ir.types import Type, tensor_shape
from meshir.ir.values import Use, Value
from meshir.passes.partition.forms import Strategy
from meshir.passes.partition.prices import ONE_BYTE, reshard_seconds
from meshir.passes.partition.strategies import Strategies

T = TypeVar("T")

# These only break ties: in favour of less work, and of fewer reshards even if they send nothing.
_ANY_WORK = 1e-4
_ANY_RESHARD = ONE_BYTE / 100


@dataclass(eq=False, repr=False, slots=True)
class Chooser:
    """An op, a data-flow edge or a boundary. Without `strategies` it has no choice.

    `stated_work` is what each device would do if the op were spread over all axes stated around
    it: only work beyond that is paid for. It runs `weight` times.
    """

    op: Operation
    choice: Strategy
    strategies: Strategies | None = None
    stated_work: float = 0.0
    weight: float = 1.0
    uses: Sequence[Use] = ()
    operands: list[Tensor] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)

    def switch(self, strategy: Strategy) -> None:
        for tensor, old, new in zip(self.operands, self.choice.operands, strategy.operands):
            if old is not new:
                tensor.want(new)
                tensor.want(old, -1)
        for tensor, layout in zip(self.results, strategy.results):
            tensor.layout = layout
        self.choice = strategy


@dataclass(eq=False, repr=False, slots=True)
class Tensor:
    """A value, made in `layout`, and how often it is `wanted` in each layout.

    One that `is_free`, such as a splat, can be made in every layout at no cost.
    """

    value: Value
    maker: Chooser
    index: int
    layout: Layout
    weight: float
    users: list[tuple[Chooser, int]] = field(default_factory=list)
    wanted: dict[Layout, int] = field(default_factory=dict)
    constraints: list[tuple[Layout, Location]] = field(default_factory=list)
    is_free: bool = False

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
        sources[target] = min((source, *sources), key=lambda at: reshard_seconds(type, at, target))
        cost += reshard_seconds(type, sources[target], target) + _ANY_RESHARD
    return Delivery(sources, cost)


def running_cost(strategy: Strategy, stated_work: float) -> float:
    work = strategy.work
    return strategy.exchange + max(work - stated_work, 0) + _ANY_WORK * work


def first_choice(
    strategies: Strategies, stated: Sequence[Layout | None], arrivals: Sequence[Layout | None]
) -> tuple[Strategy, float]:
    """The cheapest strategy between the operands as they arrive and the results as stated.

    Once an operand has left its stated layout, the op follows it and not the results. The search
    then starts with a reshard where one is needed, and not with one that only leads back.
    The stated work is given too.
    """
    count, types = len(arrivals), strategies.form.types
    expected = [arrival and (layout or arrival) for arrival, layout in zip(arrivals, stated)]
    targets = stated[count:]
    options = strategies.suiting([*expected, *targets])
    stated_work = _stated_work(strategies, options, stated)
    if expected != list(arrivals):
        targets = [None] * len(targets)
        options = strategies.suiting(arrivals) + options

    def cost(strategy: Strategy, limit: float) -> float:
        total = running_cost(strategy, stated_work)
        moves = (*zip(arrivals, strategy.operands), *zip(strategy.results, targets))
        for type, (source, target) in zip(types, moves):
            if source is not None and source is not target and total < limit:
                total += delivery(type, source, frozenset((target or source.reduced,))).cost
        return total

    options.sort(key=lambda strategy: running_cost(strategy, stated_work))
    return least(options, cost), stated_work


def least(options: Sequence[T], cost: Callable[[T, float], float]) -> T:
    """The first of the cheapest. Routes are slow to find, so `cost` may stop at the best so far."""
    best, limit = options[0], math.inf
    for option in options if len(options) > 1 else ():
        if (found := cost(option, limit)) < limit:
            best, limit = option, found
    return best


def _stated_work(
    strategies: Strategies, options: Sequence[Strategy], stated: Sequence[Layout | None]
) -> float:
    """Uneven shardings state padded blocks: a batch of 12 on 8 devices shares out sixfold."""
    mesh = strategies.scope.mesh
    axes: Axes = ()
    padding = 1.0
    for type, layout in zip(strategies.form.types, stated):
        if layout is not None:
            axes += without(layout.axes, axes, mesh)
            if size := math.prod(shape := tensor_shape(type)):
                padding = max(padding, math.prod(layout.padded_shape(shape)) / size)
    shared_out = strategies.replicated.work * padding / mesh.size_of(axes)
    return max(shared_out, min(option.work for option in options))
