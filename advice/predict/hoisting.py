"""What XLA takes out of loops, once it has partitioned them."""

from __future__ import annotations

from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.dialects.stablehlo.shape import BroadcastInDim, Iota, Reshape, Transpose
from meshir.dialects.stablehlo.slicing import Slice
from meshir.ir.flow import loop_body
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass
from meshir.passes.planning.exchanges import stated_exchanges

# They cost nothing once they are fused, so they leave a loop only along with an op that reads them.
_FUSED = (ConstantLike, Iota, BroadcastInDim, Reshape, Transpose, Slice)


class HoistInvariants(Pass[Module], preserves=(SymbolTable,)):
    """Moves what is the same in every trip, collectives included, in front of its loop."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for op in reversed(root.walk()):
            if op.regions and (body := loop_body(op.runs())) and body.times not in (0, 1):
                self._hoist(op, list(body.region.block))

    def _hoist(self, loop: Operation, ops: list[Operation]) -> None:
        block, invariant = ops[0].block, set[Operation | None]()
        for op in ops:
            is_fed = all(v.block is not block or v.op in invariant for v in op.values_read())
            if is_fed and (isinstance(op, sdy.Collective) or _is_movable(op)):
                invariant.add(op)
        leaving = set[Operation | None]()
        for op in reversed(ops):
            if op in invariant and (op in leaving or _is_worth_moving(op)):
                leaving.update((op, *(value.op for value in op.values_read())))
        for op in ops:
            if op in leaving:
                op.move_before(loop)
                self.statistics["ops hoisted"] += 1


def _is_movable(op: Operation) -> bool:
    return not (op.is_terminator or op.own_effects() or op.callees() or op.runs())


def _is_worth_moving(op: Operation) -> bool:
    return not isinstance(op, _FUSED) or bool(stated_exchanges(op))
