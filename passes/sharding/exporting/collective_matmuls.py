"""XLA overlaps a product with one collective next to it, but only with one that it adds itself."""

from __future__ import annotations

from meshir.dialects.func import Func
from meshir.dialects.sdy import AllGather, ReduceScatter
from meshir.dialects.stablehlo.contraction import Dot, DotGeneral
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass


class LeaveCollectiveMatmuls(
    Pass[Func], name="sdy-remove-all-gather-reduce-scatter-for-cmv1", preserves=(SymbolTable,)
):
    """Removes the all-gathers before each dot, or else the reduce-scatter after it."""

    def run(self, root: Func, rewriter: Rewriter) -> None:
        for dot in [op for op in root.walk() if isinstance(op, Dot | DotGeneral)]:
            gathers = [x.op for x in dot.operands if type(x.op) is AllGather and len(x.uses) == 1]
            for gather in gathers:
                rewriter.replace(gather, gather.tensor)
            stated = dot.result.sharding
            if gathers or len(dot.result.uses) != 1 or (stated and stated.unreduced):
                continue
            if isinstance(scatter := dot.result.users[0], ReduceScatter):
                dot.set_result_shardings([scatter.out_sharding])
                rewriter.replace(scatter, dot.result)
