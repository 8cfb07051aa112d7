"""Two shifts that XLA recognizes before it partitions, so that only the edges of blocks move."""

from __future__ import annotations

from typing import NamedTuple

from meshir.dialects.stablehlo.shape import Concatenate
from meshir.dialects.stablehlo.slicing import Pad, Slice
from meshir.ir.operation import Operation
from meshir.ir.types import Shape


class Shift(NamedTuple):
    """The elements of a tensor of `shape` move up by `amounts`."""

    shape: Shape
    amounts: Shape


def shift_of(op: Operation) -> Shift | None:
    """For the last op of a roll, or of a pad that is sliced."""
    if isinstance(op, Slice):
        pad = op.x.op
        if isinstance(pad, Pad) and not any(pad.interior_padding) and set(op.strides) == {1}:
            amounts = (low - start for low, start in zip(pad.edge_padding_low, op.start_indices))
            return Shift(pad.x.shape, tuple(amounts))
    elif isinstance(op, Concatenate) and len(op.inputs) == 2:
        (tail, head), dim = (value.op for value in op.inputs), op.dimension
        if isinstance(tail, Slice) and isinstance(head, Slice) and tail.x is head.x:
            shape, cut = head.x.shape, head.limit_indices[dim]
            if (
                op.result.shape == shape
                and tail.start_indices[dim] == cut == head.result.shape[dim]
            ):
                amount = min(-cut, shape[dim] - cut, key=abs)
                return Shift(shape, tuple(amount * (at == dim) for at in range(len(shape))))
    return None


def is_within_shift(op: Operation) -> bool:
    """Whether `op` is only the first half of shifts."""
    if not isinstance(op, Slice | Pad) or not op.result.uses:
        return False
    return all(shift_of(user) for user, _ in op.result.uses)
