"""Offsets in one arena for all that a program holds, and their proof."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from meshir.dialects.func import Func
from meshir.ir.attributes import DenseArray, Dictionary
from meshir.ir.diagnostics import Error
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.passes.planning.memory.profile import MemoryProfile, memory_profile
from meshir.passes.planning.memory.storage import Buffer, Tensor
from meshir.passes.planning.packing import pack_buffers, peak_load
from meshir.passes.planning.packing.check import find_overlap
from meshir.runtime.placement import (
    ARENA,
    CALLEE_ROWS,
    OUTSIDE,
    Arena,
    drop_plan,
    stored_arena,
    stored_row,
)

DEFAULT_ALIGNMENT = 64
_MAX_OFFSET = (1 << 63) - 1


class MemoryPlan(NamedTuple):
    """No arena with this alignment can hold the buffers in fewer than `lower_bound` bytes."""

    profile: MemoryProfile
    arena: Arena
    lower_bound: int
    offsets: Mapping[Buffer, int]

    def offset_of(self, tensor: Tensor) -> int:
        return OUTSIDE if tensor.buffer is None else self.offsets[tensor.buffer]

    def store(self) -> None:
        """Write the plan into the module's attributes, in place of any other."""
        liveness = self.profile.liveness
        drop_plan(SymbolTable.around(liveness.entry).root)
        added: dict[Operation, dict[str, DenseArray]] = {}
        for (op, table), tensors in liveness.tables.items():
            if tensors:
                offsets = tuple(map(self.offset_of, tensors))
                added.setdefault(op, {})[table] = DenseArray(offsets)
        for op, rows in liveness.callee_rows.items():
            added.setdefault(op, {})[CALLEE_ROWS] = DenseArray(tuple(rows))
        for op, tables in added.items():
            op.set_attributes(Dictionary.of({**op.attributes.entries, **tables}))
        liveness.entry.set_attribute(ARENA, self.arena.attribute())


def plan_memory(
    function: Func, *, alignment: int = DEFAULT_ALIGNMENT, in_place: bool = True
) -> MemoryPlan:
    """A checked plan for a call of `function`, per device. The module is left as it is."""
    with bulk_work():
        profile = memory_profile(function, in_place=in_place)
        profile.liveness.require_sizes()
        buffers = profile.liveness.buffers
        spans = [(buffer.start, buffer.end, buffer.size) for buffer in buffers]
        offsets = dict(zip(buffers, pack_buffers(spans, alignment=alignment)))
        top = max((offset + buffer.size for buffer, offset in offsets.items()), default=0)
        arena = Arena(top + -top % alignment, alignment, in_place)
        if arena.size > _MAX_OFFSET:
            raise function.error(f"needs {arena.size:,} bytes, which is beyond 64-bit offsets")
        plan = MemoryPlan(profile, arena, peak_load(spans, alignment=alignment), offsets)
        _prove(plan)
    return plan


def ensure_plan(function: Func) -> None:
    """Store a plan if there is none, and raise if the stored one is wrong for the program."""
    if (arena := stored_arena(function)) is None:
        plan_memory(function).store()
    else:
        _check_stored(function, arena)


def _check_stored(function: Func, arena: Arena) -> None:
    profile = memory_profile(function, in_place=arena.in_place)
    liveness = profile.liveness
    liveness.require_sizes()
    offsets: dict[Buffer, int] = {}
    for (op, table), tensors in liveness.tables.items():
        stored = stored_row(op, table, 0, len(tensors)) or ()
        found = [
            OUTSIDE if tensor.buffer is None else offsets.setdefault(tensor.buffer, offset)
            for tensor, offset in zip(tensors, stored)
        ]
        if len(stored) != len(tensors) or found != list(stored):
            raise _stale(op, table)
    for op, rows in liveness.callee_rows.items():
        if stored_row(op, CALLEE_ROWS, 0, len(rows)) != tuple(rows):
            raise _stale(op, CALLEE_ROWS)
    _prove(MemoryPlan(profile, arena, 0, offsets))


def _stale(op: Operation, table: str) -> Error:
    return op.error(f"has no {table} that fit the program; run `plan-memory` again")


def _prove(plan: MemoryPlan) -> None:
    """It looks at tensors, not buffers, so it also covers the decisions to share a buffer."""
    tensors = [tensor for tensor in plan.profile.liveness.tensors if tensor.buffer]
    offsets = list(map(plan.offset_of, tensors))
    size, alignment, _ = plan.arena
    for tensor, offset in zip(tensors, offsets):
        if offset % alignment or not 0 <= offset <= size - tensor.size:
            raise Error.at(
                tensor.value.location,
                f"the memory plan puts {tensor.size} bytes at offset {offset}, which must be a "
                f"multiple of {alignment} that keeps them within the arena of {size} bytes",
            )
    if pair := find_overlap([(t.start, t.end, t.size) for t in tensors], offsets):
        first, second = (f"bytes {offsets[i]} to {offsets[i] + tensors[i].size}" for i in pair)
        raise Error.at(
            tensors[pair[1]].value.location,
            f"the memory plan gives this value {second}, while {first} are still in use",
        ).note(tensors[pair[0]].value.location, "they hold this value")
