"""Which changes of a fix the user has to write, in a program with explicit mesh axes.

There JAX constrains every value to the sharding in its type. Most types follow from those of the
operands, and change by themselves once an argument or an `out_sharding` is mended.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from meshir.advice.search.edits import Constraint
from meshir.advice.search.sites import Change, Member, Site
from meshir.dialects.sdy import ShardingConstraint
from meshir.dialects.stablehlo import Transpose
from meshir.ir.values import Value
from meshir.passes.origins import CallStacks

_BY_HAND = ("sharding_constraint", "reshard", "device_put")
_TAKE_OUT_SHARDING = ("dot_general", "ragged_dot", "conv_general", "gather", "scatter", "reshape")


def changes_to_write(changes: Sequence[Change], stacks: CallStacks) -> list[Change]:
    """Those of annotations, and the typed ones that do not follow from another change."""
    change_of = {member.value: change for change in changes for member in change.site.members}
    written: list[Change] = []
    for change in changes:
        if not is_typed(change.site, stacks):
            written.append(change)
        elif starts := [m for m in change.site.members if _starts_change(m, change_of, stacks)]:
            written.append(change_of.get(_as_returned(starts[0].value, stacks), change))
    return list(dict.fromkeys(written)) or [changes[0]]


def is_typed(site: Site, stacks: CallStacks) -> bool:
    """Whether its constraints only restate types. They then carry the name of another primitive."""
    return all(
        isinstance(member.slot, Constraint)
        and _primitive(member.value, stacks) not in ("", *_BY_HAND)
        for member in site.members
    )


def _primitive(value: Value, stacks: CallStacks) -> str:
    """That which a constraint was lowered for; at an inner `jit`, that of the constraint before."""
    scope = stacks.of(value.location).scope
    if not (isinstance(value.op, ShardingConstraint) and scope.startswith("jit(")):
        return ""
    name = scope.rpartition("/")[2]
    return _primitive(value.op.input, stacks) if name.startswith("jit") else name


def _starts_change(member: Member, changed: Container[Value], stacks: CallStacks) -> bool:
    maker = member.annotated.op
    return (
        maker is not None
        and _primitive(member.value, stacks).startswith(_TAKE_OUT_SHARDING)
        and not stacks.of(member.value.location).phase
        and not any(operand in changed for operand in maker.operands)
    )


def _as_returned(value: Value, stacks: CallStacks) -> Value:
    """An einsum transposes its product, and its `out_sharding` is that of the transposed one."""
    position = stacks.of(value.location).position
    for user in value.users:
        if isinstance(user, Transpose) and stacks.of(user.location).position == position:
            return next((op.result for op in user.result.users if len(op.results) == 1), value)
    return value
