"""How XLA partitions each kind of op. A rule moves the tensors of a `Group` until they agree."""

from __future__ import annotations

from functools import singledispatch

from meshir.advice.predict.group import Group
from meshir.advice.predict.rules.factors import follow_result
from meshir.ir.operation import Operation


@singledispatch
def partition(op: Operation, group: Group) -> None:
    """Most ops run in the layout of their result, whatever that costs."""
    follow_result(op, group)
