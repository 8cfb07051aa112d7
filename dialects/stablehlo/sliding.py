"""The geometry of a window that slides over a tensor, for convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from meshir.dialects.stablehlo.base import HloOp
from meshir.dialects.stablehlo.dims import in_pairs
from meshir.dialects.stablehlo.slicing import padded
from meshir.ir.arrays import Array, np
from meshir.ir.attributes import Attribute
from meshir.ir.dense import DenseElements
from meshir.ir.kinds import Kind
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted
from meshir.ir.types import DYNAMIC, I64, TensorType

Padding = tuple[tuple[int, int], ...]
_MOST_PADDED_DIMS = 1 << 16  # a splat could name more pairs than memory holds


def _is_padding(found: Attribute) -> bool:
    if not (isinstance(found, DenseElements) and found.type.element_type is I64):
        return False
    return found.type.shape[1:] == (2,) and found.type.shape[0] <= _MOST_PADDED_DIMS


def _padding_attribute(pairs: Padding) -> DenseElements:
    amounts = (amount for pair in pairs for amount in pair)
    return DenseElements.of(TensorType((len(pairs), 2), I64), amounts)


def _padding_pairs(stored: DenseElements) -> Padding:
    return in_pairs(stored.values())


PADDING: Kind[Padding] = Kind(
    "a dense tensor<Nx2xi64> of low and high amounts",
    _is_padding,
    _padding_attribute,
    _padding_pairs,
)


_MOST_SAMPLES = 1 << 14  # a count over more positions than this is estimated


class WindowDim(NamedTuple):
    """A window along one dimension. The input is first dilated by `base_dilation`, then padded."""

    size: int = 1
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def is_trivial(self) -> bool:
        """One element wide, with no stride or padding. Dilations are not looked at."""
        return (self.size, self.stride, self.low, self.high) == (1, 1, 0, 0)

    def positions(self, length: int) -> int:
        """At how many places the window fits in an input of this length."""
        if DYNAMIC in (length, self.size):
            return DYNAMIC
        dilated = (length - 1) * self.base_dilation + 1 if length else 0
        return self.positions_in_padded(self.low + dilated + self.high)

    def positions_in_padded(self, length: int) -> int:
        return max((length - self.span) // self.stride + 1, 0)

    def elements_seen(self, length: int) -> int:
        """Over all positions, how often the window meets the input and not padding or a hole."""
        end, gap = (length - 1) * self.base_dilation, self.base_dilation
        (few, far), (many, step) = sorted(
            [(self.size, self.dilation), (self.positions(length), self.stride)]
        )
        common = math.gcd(step, gap)
        period = gap // common

        def hits(start: int) -> int:
            """How many of `start`, `start + step` and so on are multiples of `gap` up to `end`."""
            if start % common:
                return 0
            first, last = max(-(start // step), 0), min((end - start) // step, many - 1)
            first += (-start // common * pow(step // common, -1, period) - first) % period
            return max((last - first) // period + 1, 0)

        sample = range(0, few, few // _MOST_SAMPLES | 1)
        return sum(hits(at * far - self.low) for at in sample) * few // max(len(sample), 1)


def checked_window(
    op: Operation,
    sizes: Sequence[int],
    padding: Padding | None,
    **factors: Sequence[int] | None,
) -> list[WindowDim]:
    """The keywords are the op's strides, base dilations and window dilations, in that order.

    One that is absent or empty is all ones.
    """
    for name, entries in (("padding", padding), *factors.items()):
        check_window_rank(op, name, entries, len(sizes))
    for name, amounts in factors.items():
        check_positive(op, name, amounts or ())
    strides, *dilations = (entries or [1] * len(sizes) for entries in factors.values())
    rows = zip(sizes, strides, padding or [(0, 0)] * len(sizes), *dilations)
    return [WindowDim(size, stride, *pair, *rest) for size, stride, pair, *rest in rows]


def check_window_rank(
    op: Operation, name: str, entries: Sequence[object] | None, rank: int
) -> None:
    if entries and len(entries) != rank:
        raise op.error(
            f"{name} has {counted(len(entries), 'entry', 'entries')}, "
            f"but the window has {counted(rank, 'dimension')}"
        )


def check_positive(op: Operation, name: str, entries: Sequence[int]) -> None:
    if any(entry <= 0 for entry in entries):
        raise op.error(f"{name} {list(entries)} must all be positive")


def padded_for(op: HloOp, x: Array, value: Array, window: Sequence[WindowDim]) -> Array:
    """`x` with the window's base dilation and padding filled with `value`."""
    lows, highs = [dim.low for dim in window], [dim.high for dim in window]
    return padded(op, x, value, lows, highs, [dim.base_dilation - 1 for dim in window])


def windows_along(x: Array, axis: int, dim: WindowDim) -> Array:
    """A view of a padded array: `axis` counts the windows, and a new last axis runs within one."""
    shape, steps = [*x.shape, dim.size], [*x.strides, 0]
    shape[axis] = dim.positions_in_padded(x.shape[axis])
    # A step that is never taken may be too large for NumPy.
    steps[-1] = x.strides[axis] * dim.dilation if dim.size > 1 else 0
    steps[axis] = x.strides[axis] * dim.stride if shape[axis] > 1 else 0
    plain = x.view(f"V{x.itemsize}")  # as_strided cannot describe the dtypes of ml_dtypes
    return np.lib.stride_tricks.as_strided(plain, shape, steps, writeable=False).view(x.dtype)
