"""Ops that read across the edges of blocks: neighbours send one another a halo."""

from __future__ import annotations

from collections.abc import Mapping

from meshir.advice.predict.group import Group, Tensor
from meshir.advice.predict.rules import partition
from meshir.advice.predict.rules.factors import run_in
from meshir.advice.predict.rules.shifts import Shift, shift_of
from meshir.advice.predict.tiles import others, whole
from meshir.dialects.sdy import CollectivePermute
from meshir.dialects.stablehlo.shape import Reverse
from meshir.dialects.stablehlo.slicing import Pad, Slice
from meshir.dialects.stablehlo.sliding import WindowDim
from meshir.dialects.stablehlo.window import ReduceWindow, SelectAndScatter
from meshir.ir.layout import block_size
from meshir.passes.planning.atoms import ways

Slides = Mapping[int, tuple[WindowDim, int]]  # by dimension, a window and its number of positions


def halo(window: WindowDim, size: int, positions: int, count: int) -> int | None:
    """How many slices of a dimension in `count` blocks a device sends; None if XLA gathers it.

    All devices run one program, so each sends as much as the neediest wants.
    """
    if count == 1:
        return 0
    block, each = block_size(size, count), block_size(positions, count)

    def first(index: int) -> int:
        return -((window.low - index * each * window.stride) // window.base_dilation)

    def end(index: int) -> int:
        last = ((index + 1) * each - 1) * window.stride + window.span - 1 - window.low
        return last // window.base_dilation + 1

    left = max(0, *(index * block - first(index) for index in (1, count - 1)))
    right = max(0, *(end(index) - (index + 1) * block for index in (0, count - 2)))
    step = block_size(each * window.stride, window.base_dilation)
    reach = end(0) - first(0)
    if reach >= size and max(left, right) > block:
        return None
    # If the windows lie far from their blocks, each device is sent just its window.
    readers = min(count - 1, block_size(block, max(step, 1)))
    return min(left + right, readers * reach)


def exchange_halos(group: Group, x: Tensor, slides: Slides) -> None:
    """One dimension after the other, so that later halos have the corners of earlier ones."""
    shape, tiles = x.local_shape, x.with_settled(x.tiles)
    for dim, (window, positions) in sorted(slides.items()):
        if count := ways(tiles[dim]) if tiles[dim] else 0:
            shape[dim] = halo(window, x.shape[dim], positions, count) or 0
            group.exchange("collective_permute", tiles[dim], x.bytes_of(shape))
            reach = (block_size(positions, count) - 1) * window.stride + window.span
            shape[dim] = block_size(reach, window.base_dilation)


def _slide(group: Group, windows: list[WindowDim], positions: Tensor) -> None:
    """Run in the layout of the result."""
    x, result = group.operands[0], group.results[0]
    slides = dict(enumerate(zip(windows, positions.shape)))
    too_wide = [
        dim
        for dim, (window, count) in slides.items()
        if halo(window, x.shape[dim], count, result.count([dim])) is None
    ]
    spare = group.copies(x)  # along these a device has what it needs already
    run_in(group, whole(result.tiles, too_wide))
    slides = {dim: slide for dim, slide in slides.items() if others(x.tiles[dim], spare)}
    for operand in group.operands[: len(group.results)]:
        exchange_halos(group, operand, slides)


def run_shift(group: Group, shift: Shift) -> None:
    """No device sends more than its block."""
    result = group.results[0]
    for dim, amount in enumerate(shift.amounts):
        window, shape = WindowDim(low=amount), result.local_shape
        rows = halo(window, shift.shape[dim], result.shape[dim], result.count([dim]))
        shape[dim] = shape[dim] if rows is None else min(rows, shape[dim])
        group.exchange("collective_permute", result.tiles[dim], result.bytes_of(shape))


@partition.register
def _slice(op: Slice, group: Group) -> None:
    """Of a single row, the device that has it adds it to the zeros of the others."""
    x, result = group.tensors
    if shift := shift_of(op):
        run_shift(group, shift)
        return
    for dim, size in enumerate(result.shape):
        if size == 1 and not result.tiles[dim] and not others(x.tiles[dim], group.copies(result)):
            group.settle(x.tiles[dim], [x.tiles[dim]])
    windows = [WindowDim(1, stride, -start) for start, stride in zip(op.start_indices, op.strides)]
    _slide(group, windows, group.results[0])


@partition.register
def _pad(op: Pad, group: Group) -> None:
    pairs = zip(op.edge_padding_low, op.interior_padding)
    _slide(
        group, [WindowDim(low=low, base_dilation=gap + 1) for low, gap in pairs], group.results[0]
    )


@partition.register
def _reduce_window(op: ReduceWindow, group: Group) -> None:
    _slide(group, op.window, group.results[0])


@partition.register
def _select_and_scatter(op: SelectAndScatter, group: Group) -> None:
    _slide(group, op.window, group.operands[1])


@partition.register
def _reverse(op: Reverse, group: Group) -> None:
    """Each block goes to the device at the other end."""
    x, result = group.tensors
    run_in(group, x.tiles)
    if all(step.kind is not CollectivePermute for step in result.steps):
        group.exchange("collective_permute", x.atoms(op.dimensions), x.local_bytes)
    uneven = {dim: -x.shape[dim] % x.count([dim]) for dim in op.dimensions}
    exchange_halos(group, x, {d: (WindowDim(low=-gap), x.shape[d]) for d, gap in uneven.items()})
