"""How XLA partitions each kind of op. A rule moves the tensors of a `Group` until they agree."""

from __future__ import annotations

from functools import singledispatch

from meshir.advice.predict.group import Group
from meshir.advice.predict.rules.factors import follow_result, run_in
from meshir.ir.operation import Operation


@singledispatch
def partition(op: Operation, group: Group) -> None:
    """Most ops run in the layout of their result, whatever that costs."""
    if op.is_elementwise and len(op.results) == 1:
        first, *rest = (operand.tiles for operand in group.operands)
        agree = rest and all(tiles == first for tiles in rest)  # then one move does for all
        run_in(group, first if agree else group.results[0].tiles)
    else:
        follow_result(op, group)
