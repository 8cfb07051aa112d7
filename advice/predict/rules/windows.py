"""Ops that read across the edges of blocks: neighbours send one another a halo."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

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
    if count == 1 or not (size and positions):
        return 0
    block, each = block_size(size, count), block_size(positions, count)

    def first(index: int) -> int:
        return -((window.low - index * each * window.stride) // window.base_dilation)

    def end(index: int) -> int:
        last = ((index + 1) * each - 1) * window.stride + window.span - 1 - window.low
        return last // window.base_dilation + 1

    left = max(0, *(index * block - first(index) for index in (1, count - 1)))
    right = max(0, *(end(index) - (index + 1) * block for index in (0, count - 2)))
    reach, widest = end(0) - first(0), max(left, right)
    if widest > block and max(reach, left + right) >= size:
        return None
    if widest <= 2 * reach:
        return left + right
    readers = range(block_size(positions, each))  # further devices would make only padding
    windows = [range(max(first(index), 0), min(end(index), size)) for index in readers]
    return min(left + right, _sent_directly(windows, block))


def _sent_directly(windows: Sequence[range], block: int) -> int:
    """Windows far from their blocks are fetched in rounds, one piece to and from each device.

    In a round all devices send the same part of their blocks, which has to span all its pieces.
    """
    sent, received = Counter[int](), Counter[int]()
    rounds: dict[int, tuple[int, int]] = {}
    for reader, window in enumerate(windows):
        for holder in (
            range(window.start // block, block_size(window.stop, block)) if window else ()
        ):
            if holder != reader:
                turn, offset = max(sent[holder], received[reader]), holder * block
                sent[holder] = received[reader] = turn + 1
                start, stop = rounds.get(turn, (block, 0))
                rounds[turn] = min(start, window.start - offset), max(stop, window.stop - offset)
    return sum(min(stop, block) - max(start, 0) for start, stop in rounds.values())


def exchange_halos(group: Group, x: Tensor, slides: Slides) -> None:
    """One dimension after the other, so that later halos have the corners of earlier ones."""
    shape, tiles = x.local_shape, x.with_settled(x.tiles)
    for dim, (window, positions) in sorted(slides.items()):
        if count := ways(tiles[dim]) if tiles[dim] else 0:
            shape[dim] = halo(window, x.shape[dim], positions, count) or 0
            group.exchange("collective_permute", tiles[dim], x.bytes_of(shape))
            reach = (block_size(positions, count) - 1) * window.stride + window.span
            shape[dim] = block_size(reach, window.base_dilation)


def _slide(group: Group, windows: list[WindowDim], positions: Tensor, leader: Tensor) -> None:
    """Run in the layout of `leader`."""
    x = group.operands[0]
    slides = dict(enumerate(zip(windows, positions.shape)))
    too_wide = [
        dim
        for dim, (window, count) in slides.items()
        if halo(window, x.shape[dim], count, leader.count([dim])) is None
    ]
    tiles = whole(leader.tiles, too_wide)
    if isinstance(group.op, Pad | ReduceWindow):
        slides = slides if x.atoms() else {}  # from a whole operand each device cuts its window
        group.move_unnamed(x, tiles)
    run_in(group, tiles)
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
    _slide(group, windows, result, x if x.count() > result.count() else result)


@partition.register
def _pad(op: Pad, group: Group) -> None:
    pairs = zip(op.edge_padding_low, op.interior_padding)
    windows = [WindowDim(low=low, base_dilation=gap + 1) for low, gap in pairs]
    _slide(group, windows, group.results[0], group.results[0])


@partition.register
def _reduce_window(op: ReduceWindow, group: Group) -> None:
    _slide(group, op.window, group.results[0], group.results[0])


@partition.register
def _select_and_scatter(op: SelectAndScatter, group: Group) -> None:
    _slide(group, op.window, group.operands[1], group.results[0])


@partition.register
def _reverse(op: Reverse, group: Group) -> None:
    """Each block goes to the device at the other end."""
    x, result = group.tensors
    run_in(group, x.tiles)
    if all(step.kind is not CollectivePermute for step in result.steps):
        group.exchange("collective_permute", x.atoms(op.dimensions), x.local_bytes)
    uneven = {dim: -x.shape[dim] % x.count([dim]) for dim in op.dimensions}
    exchange_halos(group, x, {d: (WindowDim(low=-gap), x.shape[d]) for d, gap in uneven.items()})
