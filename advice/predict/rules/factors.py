"""Running an op in the layout of one of its tensors, as far as its sharding rule allows."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from meshir.advice.predict.group import Group, Tensor
from meshir.advice.predict.tiles import Tiles, changed, until, used, whole
from meshir.dialects.sdy import Reshard, ShardingConstraint
from meshir.ir.operation import Operation
from meshir.ir.sharding_rule import ShardingRule, TensorMapping
from meshir.passes.planning.atoms import Atoms, ways
from meshir.passes.sharding.preparation import rule_of_expansion
from meshir.passes.sharding.rules import sharding_rule_of

Factors = dict[int, Atoms]


def follow_result(op: Operation, group: Group) -> None:
    """Dimensions that the op needs whole are gathered. Without a rule, all of them are."""
    rule = _rule_of(op)
    if rule is None or not op.results:
        group.replicate()
        return
    factors = factors_of(group.results[0].tiles, rule.results[0], rule)
    unsplit = rule.need_replication + rule.permutation
    follow(group, rule, {f: atoms for f, atoms in factors.items() if f not in unsplit})


def is_constrained(op: Operation) -> bool:
    users = (user for result in op.results for user, _ in result.uses)
    return any(isinstance(user, Reshard | ShardingConstraint) for user in users)


def widen_results(op: Operation, group: Group) -> None:
    """Results are made with the splits of the operands too, where those fit, and then gathered."""
    if (rule := _rule_of(op)) is None or not op.results:
        return
    pairs = sorted(zip(group.operands, rule.operands), key=lambda pair: -pair[0].group_bytes)
    offers = [factors_of(tensor.tiles, mapping, rule) for tensor, mapping in pairs]
    for result, mapping in zip(group.results, rule.results):
        own = factors_of(result.tiles, mapping, rule)
        if tiles_of(own, mapping, rule) != result.tiles:
            continue
        for factor in (factor for offer in offers for factor in offer if factor in own):
            splits = [each[factor] for each in (own, *offers) if factor in each]
            longest = max(splits, key=len)
            is_agreed = all(longest[: len(split)] == split for split in splits)
            if is_agreed and factor not in rule.need_replication:
                own[factor] += until(longest[len(own[factor]) :], used(own.values()))
        wider = zip(tiles_of(own, mapping, rule), result.tiles, result.shape)
        group.move(result, tuple(new if ways(new) <= size else old for new, old, size in wider))


def _rule_of(op: Operation) -> ShardingRule | None:
    """CHLO's ops have lost the rule of their expansion by now."""
    return sharding_rule_of(op) or rule_of_expansion(op)


def follow(group: Group, rule: ShardingRule, factors: Factors) -> None:
    """Split every tensor as these factors are."""
    for tensor, mapping in zip(group.tensors, rule.operands + rule.results):
        group.move(tensor, tiles_of(factors, mapping, rule))


def factors_of(tiles: Tiles, mapping: TensorMapping, rule: ShardingRule) -> Factors:
    """Deal each dimension's atoms out to its factors. Those that fit none are left out."""
    factors: Factors = {}
    for atoms, (*majors, last) in zip(tiles, mapping):
        for factor in majors:
            factors[factor] = dividing(atoms, rule.sizes[factor])
            is_used_up = ways(factors[factor]) == rule.sizes[factor]
            atoms = atoms[len(factors[factor]) :] if is_used_up else ()
        factors[last] = atoms
    return factors


def tiles_of(factors: Factors, mapping: TensorMapping, rule: ShardingRule) -> Tiles:
    """A factor's atoms count only if the factors before it in its dimension are used up."""
    tiles = []
    for dim in mapping:
        atoms: Atoms = ()
        for factor in dim:
            atoms += factors.get(factor, ())
            if ways(factors.get(factor, ())) != rule.sizes[factor]:
                break
        tiles.append(atoms)
    return tuple(tiles)


def dividing(atoms: Atoms, size: int) -> Atoms:
    """The longest start of `atoms` that leaves no remainder."""
    while size % ways(atoms):
        atoms = atoms[:-1]
    return atoms


def moved_aside(tensor: Tensor, dims: Collection[int]) -> Tiles:
    """With `dims` whole. Their atoms split the first other dimension that has room, if one has."""
    tiles = whole(tensor.tiles, dims)
    for atoms in (tensor.tiles[dim] for dim in dims):
        rooms = (
            dim
            for dim, size in enumerate(tensor.shape)
            if dim not in dims and size % ways(tiles[dim] + atoms) == 0
        )
        if (room := next(rooms, None)) is not None:
            tiles = changed(tiles, {room: tiles[room] + atoms})
    return tiles


def run_in(group: Group, tiles: Tiles, tensors: Sequence[Tensor] | None = None) -> None:
    """All tensors, but for scalars, have the same dimensions."""
    for tensor in group.tensors if tensors is None else tensors:
        if tensor.tiles:
            group.move(tensor, tiles)
