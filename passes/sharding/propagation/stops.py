"""Finding the axes that did not get across an op, and the reasons, once nothing moves any more."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.dialects.func import Call
from meshir.dialects.sdy import Collective, PropagationBarrier, Reshard
from meshir.ir.axes import after_prefix, clip, common_prefix, is_prefix, is_strict_prefix
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, TensorSharding, sharded_rank
from meshir.ir.sharding_rule import ShardingRule, identity_rule
from meshir.passes.sharding.data_flow import EDGE_OPS, definer, has_edges, shown_as
from meshir.passes.sharding.listener import Obstacle, Place, Stop
from meshir.passes.sharding.propagation.graph import Graph, Junction
from meshir.passes.sharding.propagation.phases import BACKWARD, BOTH, FORWARD, NONE
from meshir.passes.sharding.propagation.step import Exchange, Meshes, Shardings, StepKind


def place_of(node: Junction, rule: ShardingRule, position: int, factor: int) -> Place:
    """The dimension of one of the node's tensors that has the factor."""
    count = len(rule.operands)
    mapping = rule.operands[position] if position < count else rule.results[position - count]
    dim = next(dim for dim, factors in enumerate(mapping) if factor in factors)
    return Place(shown_as(node.tensors[position]), dim)


def crossed_op(node: Junction) -> Operation:
    return definer(node.op.operands[0]) if isinstance(node.op, EDGE_OPS) else node.op


def stops_at(node: Junction, graph: Graph, meshes: Meshes) -> Iterator[Stop]:
    shardings = tuple(map(graph.shardings.get, node.tensors))
    if not any(sharding and any(sharding.dim_axes) for sharding in shardings):
        return
    if (step := node.steps[-1]) is not None:
        kind, shardings = step.kind, step.seen(shardings)
    elif rule := _idle_rule(node):
        kind = StepKind(rule, (NONE,) * len(rule.sizes), is_aggressive=True)
    else:
        op = node.op
        if not (has_edges(type(op)) or isinstance(op, (*EDGE_OPS, Call))):
            yield from _stops_of_all(node, shardings, Obstacle.NO_RULE)
        return
    if mesh := meshes.common(shardings):
        yield from _Inquiry(node, Exchange(kind, shardings, meshes.resolve(mesh))).stops()
    else:
        yield from _stops_of_all(node, shardings, Obstacle.DIFFERENT_MESHES)


def _idle_rule(node: Junction) -> ShardingRule | None:
    """The rule of an op that lets nothing pass. Ops that set a sharding act as barriers."""
    if isinstance(node.op, PropagationBarrier | Reshard | Collective):
        return identity_rule(node.op.result.shape)
    return node.plan.rule


def _stops_of_all(node: Junction, shardings: Shardings, obstacle: Obstacle) -> Iterator[Stop]:
    """Nothing relates the dimensions, so each axis is reported once to each tensor without it."""
    sources: dict[Axes, tuple[Place, bool]] = {}
    first_result = len(node.tensors) - len(node.op.results)
    for position, sharding in enumerate(shardings):
        for dim, axes in enumerate(sharding.dim_axes if sharding else ()):
            place = Place(shown_as(node.tensors[position]), dim)
            sources.setdefault(axes, (place, position >= first_result))
    for position, (value, sharding) in enumerate(zip(node.tensors, shardings)):
        for axes, (source, is_result) in sources.items() if sharded_rank(value.type) else ():
            crosses = obstacle is not Obstacle.NO_RULE or is_result != (position >= first_result)
            if axes and crosses and not (sharding and axes in sharding.dim_axes):
                yield Stop(Place(shown_as(value), None), axes, source, obstacle, crossed_op(node))


class _Inquiry:
    def __init__(self, node: Junction, exchange: Exchange) -> None:
        self.node = node
        self.exchange = exchange
        self.tensors = exchange.tensors
        self.rule = exchange.rule

    def stops(self) -> Iterator[Stop]:
        for factor in range(len(self.rule.sizes)):
            holders = [p for p, tensor in enumerate(self.tensors) if factor in tensor]
            offers: dict[Axes, int] = {}
            for position in holders:
                part = self.tensors[position][factor]
                offers.setdefault(part.axes, position)
                if part.overflow:
                    yield from self._overflow_stops(factor, position, holders)
            for target in holders:
                for axes, source in offers.items():
                    if not is_prefix(axes, self.tensors[target][factor].axes):
                        yield self._stop(factor, source, target, offers)

    def _place(self, position: int, factor: int) -> Place:
        return place_of(self.node, self.rule, position, factor)

    def _overflow_stops(self, factor: int, source: int, holders: list[int]) -> Iterator[Stop]:
        axes, place = self.tensors[source][factor].overflow, self._place(source, factor)
        for target in holders:
            if target != source and self.tensors[target][factor].overflow != axes:
                target_place = self._place(target, factor)
                yield Stop(target_place, axes, place, Obstacle.INDIVISIBLE, self.node.op, factor)

    def _stop(self, factor: int, source: int, target: int, offers: dict[Axes, int]) -> Stop:
        offered, had = self.tensors[source][factor].axes, self.tensors[target][factor].axes
        missing = after_prefix(offered, common_prefix(offered, had), self.exchange.mesh)
        rival = None
        obstacle = self._direction_obstacle(factor, source)
        if obstacle is None:
            obstacle, rival = self._obstacle(factor, offered, missing, target, offers)
        places = self._place(target, factor), self._place(source, factor)
        return Stop(places[0], missing, places[1], obstacle, crossed_op(self.node), factor, rival)

    def _direction_obstacle(self, factor: int, source: int) -> Obstacle | None:
        needed = FORWARD if source < self.exchange.operand_count else BACKWARD
        if self.exchange.kind.directions[factor] in (BOTH, needed):
            return None
        return Obstacle.BLOCKED_FACTOR if factor in self.rule.blocked else Obstacle.BARRIER

    def _obstacle(
        self, factor: int, offered: Axes, missing: Axes, target: int, offers: dict[Axes, int]
    ) -> tuple[Obstacle, Place | None]:
        tensor = self.tensors[target]
        had = tensor[factor].axes
        if not is_prefix(had, offered):
            return Obstacle.CONFLICT, self._place(target, factor)
        sharding, place = self.exchange.shardings[target], self._place(target, factor)
        if sharding and place.dim is not None and sharding.dims[place.dim].is_closed:
            return Obstacle.CLOSED, None
        for axes, rival in offers.items():
            if not is_prefix(axes, offered) and is_prefix(common_prefix(axes, offered), had):
                return Obstacle.CONFLICT, self._place(rival, factor)
        if sharding and (occupied := _occupied(sharding, missing, place)):
            return occupied
        return self._limit(factor, offered, missing, target), None

    def _limit(self, factor: int, offered: Axes, missing: Axes, target: int) -> Obstacle:
        exchange, had = self.exchange, self.tensors[target][factor].axes
        if not is_strict_prefix(had, fitting := exchange.fit_factor(offered, factor, target)):
            return Obstacle.INDIVISIBLE
        if exchange.kind.is_conservative and (
            missing[0].sub or fitting[len(had) :][:1] != missing[:1]
        ):
            return Obstacle.SUB_AXIS
        if exchange.limit_to_result(fitting, factor, target) != fitting:
            return (
                Obstacle.RESULT_LACKS_IT if exchange.kind.is_aggressive else Obstacle.OTHER_TENSOR
            )
        return Obstacle.INDIVISIBLE if exchange.kind.is_aggressive else Obstacle.OTHER_TENSOR


def _occupied(
    sharding: TensorSharding, missing: Axes, target: Place
) -> tuple[Obstacle, Place | None] | None:
    """Where in the target's own sharding the first missing axis already is."""
    for dim, axes in enumerate(sharding.dim_axes):
        if clip(missing[0], axes) is None:
            return Obstacle.USED_ELSEWHERE, Place(target.value, dim)
    if clip(missing[0], sharding.replicated) is None:
        return Obstacle.REPLICATED, None
    return (Obstacle.UNREDUCED, None) if clip(missing[0], sharding.unreduced) is None else None
