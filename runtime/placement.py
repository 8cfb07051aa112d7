"""The discardable attributes in which a memory plan is stored.

meshir.arena             On the entry function: `size`, `alignment` and `in_place`.
meshir.offsets           On an op: the offsets of its results. On the terminator of a loop body,
                         a branch or the entry function: where the returned values are handed
                         over. One that differs from the value's own offset asks for a copy, as
                         when a loop swaps two values.
meshir.argument_offsets  On a function or an op with regions: the offsets of the block arguments.
meshir.result_offsets    On the entry function: where the results are at the end.
meshir.callee_rows       On a call: which row of offsets the callee uses.

In a function that is called several times, each array has a row for each call, one after another.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from meshir.ir.attributes import FALSE, TRUE, DenseArray, Dictionary, IntegerAttr
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted

ARENA = "meshir.arena"
OFFSETS = "meshir.offsets"
ARGUMENT_OFFSETS = "meshir.argument_offsets"
RESULT_OFFSETS = "meshir.result_offsets"
CALLEE_ROWS = "meshir.callee_rows"
TABLES = (OFFSETS, ARGUMENT_OFFSETS, RESULT_OFFSETS, CALLEE_ROWS)

OUTSIDE = -1  # the offset of a value that is not in the arena


class Arena(NamedTuple):
    """The size of the arena, and the settings that it was planned with."""

    size: int
    alignment: int
    in_place: bool

    def attribute(self) -> Dictionary:
        numbers = {"size": IntegerAttr(self.size), "alignment": IntegerAttr(self.alignment)}
        return Dictionary.of({**numbers, "in_place": TRUE if self.in_place else FALSE})


def stored_arena(function: Operation) -> Arena | None:
    """The arena of the plan that starts at `function`, if there is one."""
    stored = function.attributes.get(ARENA)
    if stored is None:
        return None
    match [stored.get(key) for key in Arena._fields] if isinstance(stored, Dictionary) else None:
        case [IntegerAttr(size), IntegerAttr(alignment), IntegerAttr(in_place)] if (
            size >= 0 and alignment > 0
        ):
            return Arena(size, alignment, bool(in_place))
    raise function.error(f"{ARENA} must be like {Arena(256, 64, True).attribute()}, not {stored}")


def stored_row(op: Operation, table: str, row: int, width: int) -> Sequence[int] | None:
    """The `width` entries for one call of the function around `op`; None without that table."""
    stored = op.attributes.get(table)
    if stored is None:
        return None
    needed = (row + 1) * width
    if row < 0 or not isinstance(stored, DenseArray) or len(stored.values) < needed:
        wanted = f"an array<i64> with a row {row} of {counted(width, 'entry', 'entries')}"
        raise op.error(f"{table} must be {wanted}, not {stored}")
    return stored.values[row * width : needed]


def drop_plan(module: Operation) -> None:
    names = frozenset((ARENA, *TABLES))
    for op in module.walk():
        if not names.isdisjoint(op.attributes.entries):
            op.set_attributes(op.attributes.without(names))
