"""Drawing which device holds which block: a table for two dimensions, repeated for the others."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, product

from rich import box
from rich.table import Table
from rich.text import Text

from meshir.ir.layout import BlockIndex, Tiling
from meshir.ir.sharding import AxisRef
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.types import DYNAMIC
from meshir.passes.inspect.wording import axes_label

_MOST_PARTS = 8  # of one dimension
_MOST_TABLES = 4
_MOST_DEVICES = 64  # looked at for one block
_LONGEST_CELL = 20
_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "red")

Parts = Sequence[int | None]  # None stands for those that are left out


def draw_layout(
    layout: Tiling, manual_axes: Sequence[str], width: int, is_terminal: bool
) -> Iterator[Text | Table]:
    yield Text(_summary(layout, manual_axes), "bold")
    if layout.block_count == 1:
        return
    split = [dim for dim, parts in enumerate(layout.parts) if parts > 1]
    outer, inner = split[:-2], split[-2:]
    pages = product(*(range(min(layout.parts[dim], _MOST_TABLES)) for dim in outer))
    for page in islice(pages, _MOST_TABLES):
        fixed = dict(zip(outer, page))
        if fixed:
            yield Text(
                comma_separated(f"dim {d} = {_span(layout, d, p)}" for d, p in fixed.items())
            )
        yield _Page(layout, fixed, inner).table(width, box.ROUNDED if is_terminal else box.ASCII2)
    if (rest := math.prod(layout.parts[dim] for dim in outer) - _MOST_TABLES) > 0:
        yield Text(f"... and {counted(rest, 'more table')}")


def _summary(layout: Tiling, manual_axes: Sequence[str]) -> str:
    shape = "x".join("?" if size == DYNAMIC else str(size) for size in layout.block_shape)
    blocks = f"{counted(layout.block_count, 'block')} of {shape}"
    holders = counted(layout.copies, "device")
    if layout.block_count == 1:
        text = f"whole on {holders}: {_devices(layout, (0,) * len(layout.shape))}"
    elif layout.copies == 1:
        text = f"{blocks}, each on the device shown"
    else:
        text = f"{blocks}, each on {holders} along {axes_label(layout.copy_axes)}"
    if manual_axes:
        text += f"; along {axes_label(tuple(map(AxisRef, manual_axes)))}, each has its own tensor"
    return text


class _Page:
    """The blocks at `fixed` parts of some dimensions. The last dimension always runs across."""

    def __init__(self, layout: Tiling, fixed: dict[int, int], dims: Sequence[int]) -> None:
        self._layout = layout
        self._fixed = fixed
        last = len(layout.shape) - 1
        if len(dims) == 2:
            self._down, self._across = dims
        else:
            self._down, self._across = (last - 1, last) if dims[0] == last else (dims[0], last)

    def table(self, width: int, frame: box.Box) -> Table:
        for most in range(_MOST_PARTS, 2, -1):
            grid = self._grid(_some(self._layout.parts[self._across], most))
            if sum(max(len(cell) for cell in column) + 3 for column in zip(*grid)) < width:
                break
        table = Table(box=frame, show_lines=True, header_style="")
        for heading in grid[0]:
            table.add_column(heading, justify="center", overflow="fold")
        for row in grid[1:]:
            table.add_row(*row)
        return table

    def _grid(self, columns: Parts) -> list[list[Text]]:
        layout, down, across = self._layout, self._down, self._across
        corner = f"dim {down} \\ dim {across}" if down >= 0 else f"dim {across}"
        grid = [
            [Text(text, "dim") for text in (corner, *(_span(layout, across, c) for c in columns))]
        ]
        for row in _some(layout.parts[down], _MOST_PARTS) if down >= 0 else [0]:
            heading = Text(_span(layout, down, row) if down >= 0 else "devices", "dim")
            grid.append([heading, *(self._cell(row, column) for column in columns)])
        return grid

    def _cell(self, row: int | None, column: int | None) -> Text:
        if row is None or column is None:
            return Text("...", "dim")
        parts = {**self._fixed, self._down: row, self._across: column}
        block = tuple(parts.get(dim, 0) for dim in range(len(self._layout.shape)))
        colour = _COLOURS[(2 * row + column) % len(_COLOURS)]
        return Text(_devices(self._layout, block), f"bold {colour}")


def _some(count: int, most: int) -> Parts:
    return range(count) if count <= most else [*range(most - 2), None, count - 1]


def _span(layout: Tiling, dim: int, part: int | None) -> str:
    if part is None:
        return "..."
    if (span := layout.span(dim, part)) is None:
        return f"part {part}"
    return f"{span.start}:{span.stop}" if span or not layout.shape[dim] else "padding"


def _devices(layout: Tiling, block: BlockIndex) -> str:
    """Ids, with runs as `4-7`, cut short if they are many."""
    if layout.block_count == 1 and layout.copies > 2:
        return f"0-{layout.copies - 1}"
    ids = sorted(islice(layout.devices(block), _MOST_DEVICES))
    items: list[str] = []
    for _, pairs in groupby(enumerate(ids), lambda pair: pair[1] - pair[0]):
        run = [device for _, device in pairs]
        items += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run)
    is_cut = layout.copies > len(ids)
    while len(items) > 1 and len(",".join(items)) > _LONGEST_CELL:
        items, is_cut = items[:-1], True
    return ",".join(items) + ",..." * is_cut
