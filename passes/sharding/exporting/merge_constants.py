"""Undoing the splitting of constants, where the copies ended up with the same sharding."""

from __future__ import annotations

from collections.abc import Hashable

from meshir.dialects.func import Func
from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.dialects.stablehlo.shape import BroadcastInDim
from meshir.ir.blocks import Block
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass


class MergeConstants(Pass[Func], name="sdy-constant-or-scalar-merger", preserves=(SymbolTable,)):
    """Merges equal constants, and equal broadcasts of a scalar, within each block."""

    def run(self, root: Func, rewriter: Rewriter) -> None:
        firsts: dict[tuple[Block | None, Hashable], Operation] = {}
        for op in root.walk():
            if isinstance(op, ConstantLike):
                # Elided constants are equal only if they are copies of one.
                key: Hashable = (op.attributes, op.location if op.is_elided else None)
            elif isinstance(op, BroadcastInDim) and not op.operands[0].shape:
                key = (op.operands[0], op.attributes, op.results[0].type)
            else:
                continue
            if (first := firsts.setdefault((op.block, key), op)) is not op:
                op.results[0].replace_uses(first.results[0])
                rewriter.erase(op)
