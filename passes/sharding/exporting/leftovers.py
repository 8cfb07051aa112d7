"""What only serves propagation goes once that is over: barriers, groups, rules and records.

A constraint is then an order to move the data.
"""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.sdy import PropagationBarrier, Reshard, ShardingConstraint, ShardingGroup
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING_RULE
from meshir.ir.sharding_rule import ShardingRule
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass
from meshir.passes.sharding.exporting.resharding import bypass

# Shardy's records of where each axis came from.
_RECORDS = frozenset(
    f"sdy.{side}{name}"
    for side in ("", "block_arg_", "result_")
    for name in ("sharding_origins", "propagation_edges")
)


class RemoveBarriers(
    Pass[Module], name="sdy-remove-propagation-barriers", preserves=(SymbolTable,)
):
    """Removes every sdy.propagation_barrier."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for barrier in [op for op in root.walk() if type(op) is PropagationBarrier]:
            bypass(barrier, rewriter)


class RemoveGroups(Pass[Module], name="sdy-remove-sharding-groups", preserves=(SymbolTable,)):
    """Removes every sdy.sharding_group."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for group in [op for op in root.walk() if type(op) is ShardingGroup]:
            rewriter.erase(group)


class ConstraintsToReshards(
    Pass[Func], name="sdy-sharding-constraint-to-reshard", preserves=(SymbolTable,)
):
    """Turns each sdy.sharding_constraint into an sdy.reshard."""

    def run(self, root: Func, rewriter: Rewriter) -> None:
        for constraint in [op for op in root.walk() if type(op) is ShardingConstraint]:
            parts = constraint.operands, constraint.result_types, constraint.attributes
            rewriter.replace(constraint, Reshard.create(*parts))


class DropRules(Pass[Func], name="sdy-drop-sharding-rules", preserves=(SymbolTable,)):
    """Removes the sdy.sharding_rule attributes that are not marked `custom`."""

    def run(self, root: Func, rewriter: Rewriter) -> None:
        for op in [op for op in root.walk() if SHARDING_RULE in op.attributes.entries]:
            rule = op.attributes[SHARDING_RULE]
            if not (isinstance(rule, ShardingRule) and rule.is_custom):
                op.set_attribute(SHARDING_RULE, None)


class RemoveDebugInfo(
    Pass[Module], name="sdy-remove-propagation-debug-info", preserves=(SymbolTable,)
):
    """Removes the attributes that record sharding origins and propagation edges."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for op in root.walk():
            op.set_attributes(op.attributes.without(_RECORDS))
            if isinstance(op, Func):
                op.set_argument_attributes(d.without(_RECORDS) for d in op.argument_attributes())
                op.set_result_attributes(d.without(_RECORDS) for d in op.result_attributes())
