"""Writing the sharding rule of each op into the IR."""

from meshir.dialects.func import Func
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING_RULE
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, option
from meshir.passes.sharding.rules import ShardingRules


class PopulateRules(Pass[Func], name="sdy-populate-op-sharding-rules", preserves=(SymbolTable,)):
    """Attaches an sdy.sharding_rule attribute to each op that has a rule."""

    conservative_propagation: bool = option(default=False, help="use the conservative rules")

    def run(self, root: Func, rewriter: Rewriter) -> None:
        rules = ShardingRules(self.conservative_propagation)
        for op in root.body.walk():
            if rule := rules.of(op):
                op.set_attribute(SHARDING_RULE, rule)
