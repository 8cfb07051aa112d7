"""Sharding groups: making their members agree before propagation starts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from meshir.dialects.sdy import ShardingConstraint, ShardingGroup
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.values import Value
from meshir.passes.sharding.data_flow import DataFlow
from meshir.passes.sharding.editing import set_shardings
from meshir.passes.sharding.listener import Cause, Listener, tell_copy


def synchronize_groups(
    ops: Sequence[Operation], listener: Listener | None
) -> dict[Value, list[Value]]:
    """Give the members of each group one sharding, and each member the list of them all."""
    by_id: dict[int, list[ShardingGroup]] = defaultdict(list)
    for membership in [op for op in ops if type(op) is ShardingGroup]:
        by_id[membership.group_id].append(membership)
    flow, groups = DataFlow(), {}
    for _, memberships in sorted(by_id.items()):
        _synchronize(memberships, flow, listener)
        members = list(dict.fromkeys(op.input for op in memberships))
        groups.update(dict.fromkeys(members, members))
    return groups


def _synchronize(
    memberships: Sequence[ShardingGroup], flow: DataFlow, listener: Listener | None
) -> None:
    members = list(dict.fromkeys(flow.holder(op.input) for op in memberships))
    asked: dict[TensorSharding, Value] = {}
    for member in members:
        sharding = member.sharding
        if sharding is not None and any(dim.axes or dim.is_closed for dim in sharding.dims):
            asked.setdefault(sharding, member)
    if len(asked) > 1:
        _loosen(memberships, list(asked))
    elif asked:
        ((sharding, source),) = asked.items()
        if listener:
            for member in members:
                tell_copy(listener, Cause.GROUP, None, source, member, member.sharding, sharding)
        set_shardings(dict.fromkeys(members, sharding))


def _loosen(memberships: Sequence[ShardingGroup], asked: Sequence[TensorSharding]) -> None:
    """Members that disagree keep their shardings, and open copies of them form the group."""
    first = memberships[0]
    first.warn(
        f"group {first.group_id} has members with different shardings, {asked[0].spell_body()} "
        f"and {asked[1].spell_body()}, so their uses get whichever propagates first"
    )
    for member in dict.fromkeys(op.input for op in memberships):
        constraint = ShardingConstraint(member, TensorSharding.open(asked[0].mesh, member.rank))
        member.replace_uses(constraint.result)
        Builder.after_definition(member).insert(constraint)
