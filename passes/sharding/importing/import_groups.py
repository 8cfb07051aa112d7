"""Bringing sharding groups into the form that propagation expects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import ManualComputation, ShardingGroup
from meshir.ir.reaching import reached
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.base import Pass
from meshir.passes.call_graph import CallGraph


class ImportGroups(
    Pass[Module], name="sdy-sharding-group-import", preserves=(SymbolTable, CallGraph)
):
    """Merges the sharding groups that share a value, numbers them from 0, and checks them."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        memberships = [op for op in root.walk() if type(op) is ShardingGroup]
        firsts: dict[int, ShardingGroup] = {}
        for op in memberships:
            _check_alike(firsts.setdefault(op.group_id, op), op)
        new_ids = _merged_ids(memberships)
        members: set[Value] = set()
        for op in memberships:
            if op.input in members:
                rewriter.erase(op)
            else:
                members.add(op.input)
                op.update(group_id=new_ids[op.group_id])


def _check_alike(first: ShardingGroup, op: ShardingGroup) -> None:
    if op.enclosing(ManualComputation) is not first.enclosing(ManualComputation):
        problem = "cannot have members on both sides of the boundary of a manual computation"
    elif op.input.shape != first.input.shape:
        problem = f"needs members of one shape, but has {first.input.type} and {op.input.type}"
    else:
        return
    error = op.error(f"group {op.group_id} {problem}")
    raise error.note(first.location, "the first member joins the group here")


def _merged_ids(memberships: Sequence[ShardingGroup]) -> dict[int, int]:
    """A new id for each old one: the same for groups that are linked by shared members."""
    linked: dict[int, list[int]] = defaultdict(list)
    first_group: dict[Value, int] = {}
    for op in memberships:
        other = first_group.setdefault(op.input, op.group_id)
        linked[op.group_id].append(other)
        linked[other].append(op.group_id)
    new_ids: dict[int, int] = {}
    for number, start in enumerate(group for group in linked if group not in new_ids):
        new_ids |= dict.fromkeys(reached([start], linked.__getitem__), number)
    return new_ids
