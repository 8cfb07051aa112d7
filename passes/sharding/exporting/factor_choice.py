"""Choosing the axes on which an op runs: one list for each factor of its rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import chain, combinations, dropwhile, pairwise, product, takewhile
from typing import NamedTuple

from meshir.ir.axes import clip_all, common_prefix, is_prefix, is_strict_prefix, split
from meshir.ir.sharding import Axes, AxisRef, Mesh
from meshir.ir.sharding_rule import FactorKind, ShardingRule, TensorMapping
from meshir.ir.versions import shardy
from meshir.passes.sharding.projection import Factors

_KINDS_BY_PREFERENCE = (
    FactorKind.NEED_REPLICATION,
    FactorKind.PERMUTATION,
    FactorKind.REDUCTION,
    FactorKind.PLAIN,
)


class Situation(NamedTuple):
    """An op as it stands. `tensors` and `element_counts` list the operands, then the results."""

    rule: ShardingRule
    mesh: Mesh
    tensors: Sequence[Factors]
    element_counts: Sequence[int]
    is_reshape: bool = False

    @property
    def mappings(self) -> tuple[TensorMapping, ...]:
        return self.rule.operands + self.rule.results

    @property
    def has_overflow(self) -> bool:
        return any(part.overflow for tensor in self.tensors for part in tensor.values())

    def device_count(self, tensor: int) -> int:
        return math.prod(self.mesh.size_of(part.axes) for part in self.tensors[tensor].values())


# No axis may be on two factors, and factors that need replication must have none.
FactorChoice = Callable[[Situation], Sequence[Axes]]


def choose_as_shardy(situation: Situation) -> Sequence[Axes]:
    if situation.is_reshape and situation.has_overflow:
        return _redealt(situation)
    if (agreed := agreed_axes(situation)) is not None:
        return agreed
    mappings = situation.mappings
    ranked = [index for index, mapping in enumerate(mappings) if mapping]
    is_simple = all(len(factors) == 1 for mapping in mappings for factors in mapping)
    rule = situation.rule
    if len(ranked) == 2 and is_simple and all(rule.sizes[f] == 1 for f in rule.need_replication):
        chosen = _dictated(situation, *ranked)
        return [() if f in rule.need_replication else axes for f, axes in enumerate(chosen)]
    return _with_replication(situation, _Vote(situation).outcome())


def agreed_axes(situation: Situation) -> list[Axes] | None:
    """The axes of each factor, if the op can run on its tensors as they are."""
    found: dict[int, Axes] = {}
    for tensor in situation.tensors:
        for factor, part in tensor.items():
            if found.setdefault(factor, part.axes) != part.axes:
                return None
    used = [axis for axes in found.values() for axis in axes]
    if any(a.overlaps(b) for a, b in combinations(used, 2)):
        return None
    if any(found.get(factor) for factor in situation.rule.need_replication):
        return None
    return [found.get(factor, ()) for factor in range(len(situation.rule.sizes))]


def _dictated(situation: Situation, first: int, second: int) -> list[Axes]:
    """One of two tensors stays as it is, so that a single reshard does."""

    def claim(index: int) -> tuple[bool, int, int]:
        tensor = situation.tensors[index]
        special = situation.rule.permutation + situation.rule.need_replication
        is_local = not any(tensor[f].axes for f in special if f in tensor)
        return is_local, situation.element_counts[index], situation.device_count(index)

    if claim(second) > claim(first):
        first, second = second, first
    leader, follower = situation.tensors[first], situation.tensors[second]
    taken = tuple(axis for part in leader.values() for axis in part.axes)
    chosen: list[Axes] = [()] * len(situation.rule.sizes)
    for factor, part in follower.items():
        chosen[factor] = clip_all(part.axes, taken)
    for factor, part in leader.items():
        chosen[factor] = part.axes
    return chosen


class _Bid(NamedTuple):
    """`score` counts the elements that need not move if `factor` gets `axes`."""

    factor: int
    axes: Axes
    score: int
    device_count: int


class _Vote:
    def __init__(self, situation: Situation) -> None:
        self._rule, self._mesh = situation.rule, situation.mesh
        self._granted: list[Axes] = [()] * len(self._rule.sizes)
        self._bids = self._first_bids(situation)
        self._awaited: list[set[int]] = [set() for _ in self._rule.sizes]
        for mapping in situation.mappings:
            for factors in mapping:
                for major, minor in pairwise(factors):
                    self._awaited[minor].add(major)

    def _first_bids(self, situation: Situation) -> list[_Bid]:
        lists = [
            (factor, part.axes, count)
            for tensor, count in zip(situation.tensors, situation.element_counts)
            for factor, part in tensor.items()
        ]
        starts = {(f, axes[: end + 1]) for f, axes, _ in lists for end in range(len(axes))}
        if shardy().major_factors_divide:
            majors = {f for mapping in situation.mappings for dim in mapping for f in dim[:-1]}
            sizes, size_of = self._rule.sizes, self._mesh.size_of
            starts = {(f, s) for f, s in starts if f not in majors or sizes[f] % size_of(s) == 0}
        return [
            _Bid(
                factor,
                start,
                sum(count for f, axes, count in lists if f == factor and is_prefix(start, axes)),
                self._mesh.size_of(start),
            )
            for factor, start in starts
        ]

    def outcome(self) -> list[Axes]:
        while ready := [bid for bid in self._bids if not self._awaited[bid.factor]]:
            best = max(ready, key=self._rank)
            self._granted[best.factor] = best.axes
            if self._mesh.size_of(best.axes) == self._rule.sizes[best.factor]:
                for awaited in self._awaited:
                    awaited.discard(best.factor)
            self._bids = [left for bid in self._bids if (left := self._after(best, bid))]
        return self._granted

    def _rank(self, bid: _Bid) -> tuple[object, ...]:
        kind = _KINDS_BY_PREFERENCE.index(self._rule.kind(bid.factor))
        names = [(axis.name, axis.span(self._mesh)) for axis in bid.axes]
        return bid.score, kind, bid.device_count, bid.factor, len(bid.axes), names

    def _after(self, best: _Bid, bid: _Bid) -> _Bid | None:
        """What is left of `bid` once `best` is granted."""
        size_of, granted = self._mesh.size_of, self._granted[bid.factor]
        axes = bid.axes if bid.factor == best.factor else clip_all(bid.axes, best.axes)
        if bid.factor != best.factor and axes == bid.axes:
            return bid._replace(device_count=size_of(axes))
        if not is_strict_prefix(granted, axes):
            return None
        return bid._replace(axes=axes, device_count=size_of(axes) // size_of(granted))


def _with_replication(situation: Situation, chosen: list[Axes]) -> list[Axes]:
    """Empty the factors that need replication; their axes go to batch factors that have room."""
    rule, mesh = situation.rule, situation.mesh
    ranked = [
        {f for factors in mapping for f in factors} for mapping in situation.mappings if mapping
    ]
    everywhere = set.intersection(*ranked)
    hosts = [factor for factor in sorted(everywhere) if rule.kind(factor) is FactorKind.PLAIN]
    displaced = [chosen[f] for f in rule.need_replication if f in everywhere and chosen[f]]
    for factor in rule.need_replication:
        chosen[factor] = ()
    if shardy().spreads_displaced_axes:
        return _spread(displaced, hosts, chosen, situation)
    for spare in displaced:
        for host in hosts:
            while spare and rule.sizes[host] % mesh.size_of(chosen[host] + spare[:1]) == 0:
                chosen[host], spare = mesh.merged(chosen[host] + spare[:1]), spare[1:]
    return chosen


def _spread(
    displaced: Sequence[Axes], hosts: list[int], chosen: list[Axes], situation: Situation
) -> list[Axes]:
    """Hosts take axes off the end of each list, whole ones first. List `n` starts at host `n`."""
    sizes, mesh = situation.rule.sizes, situation.mesh
    parts = {host: divmod(sizes[host], mesh.size_of(chosen[host])) for host in hosts}
    room = {host: size for host, (size, rest) in parts.items() if size > 1 and not rest}
    hosts = list(room)
    left = [list(axes) for axes in displaced]
    gained: dict[int, list[Axes]] = {host: [()] * len(left) for host in hosts}
    for may_cut, (turn, spare), step in product((False, True), enumerate(left), range(len(hosts))):
        host = hosts[(turn + step) % len(hosts)]
        while spare and room[host] > 1:
            size = spare[-1].size_in(mesh)
            if may_cut and size > room[host] and size % room[host] == 0:
                spare[-1:] = filter(None, split(spare[-1], size // room[host], mesh))
            elif room[host] % size:
                break
            room[host] //= spare[-1].size_in(mesh)
            gained[host][turn] = (spare.pop(), *gained[host][turn])
    for host in hosts:
        chosen[host] = mesh.merged(chain(chosen[host], *gained[host]))
    return chosen


def _redealt(situation: Situation) -> list[Axes]:
    """For a reshape whose axes do not fit its factors: what both sides make of the same axes."""
    rule, mesh = situation.rule, situation.mesh
    sides = [
        tuple(
            axis
            for factors in mapping
            for factor in factors
            if factor in tensor
            for axis in tensor[factor].axes + tensor[factor].overflow
        )
        for tensor, mapping in zip(situation.tensors, situation.mappings)
    ]
    axes = mesh.merged(max(sides, key=mesh.size_of))
    operand, result = (_dealt(axes, mapping, rule, mesh) for mapping in situation.mappings)
    return [
        common_prefix(operand.get(f, result.get(f, ())), result.get(f, operand.get(f, ())))
        for f in range(len(rule.sizes))
    ]


def _dealt(axes: Axes, mapping: TensorMapping, rule: ShardingRule, mesh: Mesh) -> dict[int, Axes]:
    """The axes of one side's factors, if each piece goes to the first factor that it divides.

    Only the plain factors that lead a dimension take part. If there are others, the first piece
    that is left over ends the deal.
    """
    dealt: dict[int, Axes] = {factor: () for factors in mapping for factor in factors}
    leading = (takewhile(lambda f: rule.kind(f) is FactorKind.PLAIN, dim) for dim in mapping)
    room = {factor: rule.sizes[factor] for factor in chain(*leading)}
    for axis in axes:
        rest: AxisRef | None = axis
        for factor in room:
            if rest is not None and (shared := math.gcd(room[factor], rest.size_in(mesh))) > 1:
                piece, rest = split(rest, shared, mesh)
                dealt[factor] = mesh.merged((*dealt[factor], piece))
                room[factor] //= shared
        if rest is not None and len(room) < len(dealt):
            break
    for factors in mapping:
        for minor in list(dropwhile(lambda factor: room.get(factor) == 1, factors))[1:]:
            dealt[minor] = ()
    return dealt
