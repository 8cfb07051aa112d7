"""The warnings that follow from propagation: annotations, ops and groups that do not work out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from meshir.advice.check.findings import Finding, first_of_each
from meshir.dialects.chlo.base import ChloOp
from meshir.dialects.sdy import SdyOp, ShardingGroup
from meshir.ir.operation import Operation
from meshir.ir.sharding import (
    SHARDING_RULE,
    Axes,
    TensorSharding,
    sharded_rank,
    spell_axes,
)
from meshir.ir.sharding_rule import ShardingRule, identity_rule
from meshir.ir.spelling import bracketed
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.explanation import Cut, Drop
from meshir.passes.inspect.names import holder_of, location_of
from meshir.passes.inspect.replay import Replay
from meshir.passes.inspect.wording import axes_label, op_label
from meshir.passes.sharding.data_flow import definer, has_edges, shown_as
from meshir.passes.sharding.rules import ShardingRules


def dropped_annotations(explainer: Explainer) -> Iterator[Finding]:
    replay, seen = explainer.replay, set()
    for instance, sharding in replay.trace.shardings.items():
        if sharding is None or not replay.is_at_boundary(instance):
            continue
        for dim in range(len(sharding.dims)):
            for drop in explainer.drops(instance, dim):
                annotation = drop.origin.route.annotation
                if not drop.origin.route.length and annotation not in seen:
                    seen.add(annotation)
                    yield _dropped(replay, instance, sharding, dim, drop)


def _dropped(
    replay: Replay, instance: Value, sharding: TensorSharding, dim: int, drop: Drop
) -> Finding:
    annotation, value = drop.origin.route.annotation, replay.shown(instance)
    written, exported = sharding.dim_axes[dim], replay.exported(instance)
    kept = exported.dim_axes[dim] if exported else ()
    change = f"drops {axes_label(written)} from"
    if kept:
        change = f"shortens {spell_axes(written)} to {spell_axes(kept)} in"
    reason = "an open dimension in the entry function's signature keeps no sub-axis"
    if drop.cut is Cut.INDIVISIBLE:
        parts = replay.mesh(sharding).size_of(written)
        reason = f"its size {instance.shape[dim]} is not divisible by {parts}"
    message = f"export {change} dimension {dim} of {annotation.what}: {reason}"
    return Finding("dropped-annotation", holder_of(value), message, annotation.location)


def missing_rules(explainer: Explainer) -> Iterator[Finding]:
    replay, rules = explainer.replay, ShardingRules()
    stops = (op for op in replay.copy.walk() if _needs_rule(op) and rules.of(op) is None)
    found = ((op, _missing_rule(replay, op)) for op in stops)
    return first_of_each(((op_label(op), op.operand_types), f) for op, f in found if f)


def _needs_rule(op: Operation) -> bool:
    """XLA expands CHLO, and sees inside whatever runs a body."""
    is_structure = op.is_terminator or op.runs() or has_edges(type(op))
    return bool(op.operands) and not (is_structure or isinstance(op, SdyOp | ChloOp))


def _missing_rule(replay: Replay, op: Operation) -> Finding | None:
    if loss := _loss(replay, op):
        message = f"{op_label(op)} has no sharding rule, so propagation stops here: {loss}"
        return Finding("missing-rule", replay.original_op(op), message, op.location).note(
            None, _rule_advice(op)
        )
    return None


def _loss(replay: Replay, op: Operation) -> str | None:
    def split(value: Value) -> str:
        return f"{replay.label(value)} is split along {axes_label(replay.splitting_axes(value))}"

    if operand := next(filter(replay.splitting_axes, op.operands), None):
        return f"{split(operand)}, and has to be gathered for it"
    shapes = {value.shape for value in op.operands if sharded_rank(value.type)}
    for result in filter(replay.splitting_axes, op.results):
        if result.shape in shapes:
            return f"{split(result)}, which does not reach its inputs"
    return None


def _rule_advice(op: Operation) -> str:
    types = (*op.operand_types, *op.result_types)
    shapes = [type.shape for type in types if isinstance(type, TensorType)]
    if len(shapes) < len(types) or not op.results:
        return f"say how its dimensions relate in a {SHARDING_RULE} attribute"
    if len(set(shapes)) == 1:
        mapping = identity_rule(shapes[0]).results
        rule = ShardingRule(shapes[0], mapping * len(op.operands), mapping * len(op.results))
        lead = "if it works element by element, add"
    else:
        rule, lead = _rule_by_sizes(shapes, len(op.operands)), "going by sizes alone, it might take"
    return f"{lead} {{{SHARDING_RULE} = {rule.replace(is_custom=True)}}}"


def _rule_by_sizes(shapes: list[tuple[int, ...]], operand_count: int) -> ShardingRule:
    """A guess: the n-th dimension of one size is the same factor in every tensor."""
    factors: dict[tuple[int, int], int] = {}
    mappings = tuple(
        tuple(
            (factors.setdefault((size, shape[:dim].count(size)), len(factors)),)
            for dim, size in enumerate(shape)
        )
        for shape in shapes
    )
    sizes = tuple(size for size, _ in factors)
    return ShardingRule(sizes, mappings[:operand_count], mappings[operand_count:])


def group_conflicts(explainer: Explainer) -> Iterator[Finding]:
    replay = explainer.replay
    groups: dict[int, dict[tuple[Axes, ...], Value]] = defaultdict(dict)
    for op in replay.copy.walk():
        if isinstance(op, ShardingGroup):
            member = op.input
            while replay.instances.is_pass_through(member):  # for a member that disagreed
                member = definer(member).operands[0]
            sharding = replay.trace.shardings.get(shown_as(member))
            is_split = sharding and sharding.splitting_axes
            dim_axes = sharding.dim_axes if sharding and is_split else ((),) * member.rank
            groups[op.group_id].setdefault(dim_axes, member)
    conflicts = (_conflict(replay, members) for members in groups.values() if len(members) > 1)
    return first_of_each(conflicts)


def _conflict(replay: Replay, members: dict[tuple[Axes, ...], Value]) -> tuple[Hashable, Finding]:
    values = [replay.shown(member) for member in members.values()][:2]
    states = [
        f"{replay.names.title(value)} is sharded {bracketed(map(spell_axes, dim_axes))}"
        for value, dim_axes in zip(values, members)
    ]
    joins = [user for user in values[1].users if isinstance(user, ShardingGroup)]
    group = f"sharding group {joins[0].group_id}" if joins else "a sharding group"
    message = f"the members of {group} conflict: {states[0]}, but {states[1]}"
    finding = Finding("group-conflict", joins[0] if joins else definer(values[1]), message)
    for value in values:
        finding.note(location_of(value), f"{replay.names.title(value)} is defined here")
    return tuple(values), finding
