"""Sharding groups have done their work once propagation is over."""

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import ShardingGroup
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass


class RemoveGroups(Pass[Module], name="sdy-remove-sharding-groups", preserves=(SymbolTable,)):
    """Removes every sdy.sharding_group."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for group in [op for op in root.walk() if type(op) is ShardingGroup]:
            rewriter.erase(group)
