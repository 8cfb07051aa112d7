"""Rules that an op states itself need not stay in the text."""

from meshir.dialects.func import Func
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING_RULE
from meshir.ir.sharding_rule import ShardingRule
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass


class DropRules(Pass[Func], name="sdy-drop-sharding-rules", preserves=(SymbolTable,)):
    """Removes the sdy.sharding_rule attributes that are not marked `custom`."""

    def run(self, root: Func, rewriter: Rewriter) -> None:
        for op in [op for op in root.walk() if SHARDING_RULE in op.attributes.entries]:
            rule = op.attributes[SHARDING_RULE]
            if not (isinstance(rule, ShardingRule) and rule.is_custom):
                op.set_attribute(SHARDING_RULE, None)
