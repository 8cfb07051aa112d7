"""After propagation, a constraint is an order to move the data."""

from meshir.dialects.func import Func
from meshir.dialects.sdy import Reshard, ShardingConstraint
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass


class ConstraintsToReshards(
    Pass[Func], name="sdy-sharding-constraint-to-reshard", preserves=(SymbolTable,)
):
    """Turns each sdy.sharding_constraint into an sdy.reshard."""

    def run(self, root: Func, rewriter: Rewriter) -> None:
        for constraint in [op for op in root.walk() if type(op) is ShardingConstraint]:
            parts = constraint.operands, constraint.result_types, constraint.attributes
            rewriter.replace(constraint, Reshard.create(*parts))
