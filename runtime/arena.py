"""Runs a program inside its memory plan: every value is kept at its offset in one byte array.

The run checks the plan: each op must have offsets, and each value be intact whenever it is read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from meshir.dialects.func import Func
from meshir.dialects.sdy import ManualComputation, resolve_mesh
from meshir.dialects.stablehlo import While
from meshir.ir.arrays import Array
from meshir.ir.blocks import Region
from meshir.ir.diagnostics import Error
from meshir.ir.layout import Layout
from meshir.ir.limits import MAX_ARRAY_BYTES
from meshir.ir.machine import Device, Grid
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.values import Value
from meshir.runtime.interpreter import Interpreter
from meshir.runtime.placement import (
    ARGUMENT_OFFSETS,
    CALLEE_ROWS,
    OFFSETS,
    OUTSIDE,
    RESULT_OFFSETS,
    stored_arena,
    stored_row,
)
from meshir.runtime.process import Process
from meshir.runtime.scheduler import Scheduler, T, Work
from meshir.runtime.values import leaves


class _Shard(NamedTuple):
    """Of a sharded value the arena has only this device's `block`, as `stored`."""

    whole: Array
    block: tuple[slice, ...]
    stored: Array


class ArenaProcess(Process):
    """A device with an arena. Outside manual computations that is device 0."""

    def __init__(
        self, interpreter: Interpreter, scheduler: Scheduler, grid: Grid, device: Device
    ) -> None:
        super().__init__(interpreter, scheduler, grid, device)
        self.arena: Array | None = None
        self._row: int | None = None  # of the plan's tables; None within an op that it sees whole
        self._callee_row: int | None = None
        self._shards: dict[Value, _Shard] = {}
        self._written: dict[Value, tuple[Any, int]] = {}  # its view of the arena, and its checksum

    def enter_function(self, function: str, arguments: Sequence[Any]) -> Work[list[Any]]:
        if self.arena is None:
            return (yield from self._enter_entry(self.symbols.get(function, Func), arguments))
        outer, self._row = (self._row, self._callee_row), self._callee_row
        results = yield from super().enter_function(function, arguments)
        self._row, self._callee_row = outer
        return results

    def _enter_entry(self, entry: Func, arguments: Sequence[Any]) -> Work[list[Any]]:
        if (plan := stored_arena(entry)) is None:
            raise entry.error(f"@{entry.sym_name} has no memory plan; run `plan-memory` first")
        if plan.size > MAX_ARRAY_BYTES:
            raise entry.error(
                f"needs an arena of {plan.size >> 30:,} GiB; "
                f"the interpreter's limit for one array is {MAX_ARRAY_BYTES >> 30} GiB"
            )
        self.arena, self._row = np.zeros(plan.size, np.uint8), 0
        returned = yield from self._run_in_arena(entry.body, arguments)
        shardings = zip(entry.output_shardings(), entry.body.returned)
        wanted = [sharding or value.sharding for sharding, value in shardings]
        results = [Value(type, None, 0) for type in entry.function_type.results]
        stored = self._store(entry, RESULT_OFFSETS, results, returned, wanted)
        self._load(entry, results)
        return stored

    def execute(self, op: Operation, operands: Sequence[Any]) -> Work[Sequence[Any]]:
        if (row := self._row) is None:
            return (yield from super().execute(op, operands))
        if op.results and OFFSETS not in op.attributes:
            raise _stale(op, f"has no {OFFSETS}")
        self._load(op, op.operands)
        rows = stored_row(op, CALLEE_ROWS, row, 1)
        self._callee_row = rows[0] if rows else None
        if op.regions and not _is_planned_within(op):
            self._load(op, op.captured_values())
            self._row = None
        results = yield from super().execute(op, operands)
        self._row = row
        # NumPy's results may be views of the operands, which storing one of them may overwrite.
        return self._store(op, OFFSETS, op.results, _copied(results))

    def enter_region(self, region: Region, arguments: Sequence[Any]) -> Work[list[Any]]:
        return _copied((yield from self._run_in_arena(region, arguments)))

    def _run_in_arena(self, region: Region, arguments: Sequence[Any]) -> Work[list[Any]]:
        assert region.op is not None
        stored = self._store(region.op, ARGUMENT_OFFSETS, region.arguments, arguments)
        returned = yield from super().enter_region(region, stored)
        if self._row is None:
            return returned
        end = region.block.terminator
        self._load(end, region.returned)
        shardings = [value.sharding for value in region.returned]
        handed = [Value(value.type, None, 0) for value in region.returned]
        returned = self._store(end, OFFSETS, handed, returned, shardings)
        self._load(end, handed)
        self._forget(handed)
        return returned

    def run_loop(self, op: While, carried: Sequence[Any]) -> Work[Sequence[Any]]:
        while True:
            carried = self._store(op, ARGUMENT_OFFSETS, op.results, carried)
            goes_on = bool((yield from self._run_in_arena(op.cond, carried))[0])
            self._load(op, op.results)
            if not goes_on:
                return carried
            carried = yield from self._run_in_arena(op.body, carried)

    def enter_manual(self, op: ManualComputation, operands: Sequence[Any]) -> Work[list[Any]]:
        # Device 0 goes on in this arena, and may reuse an operand before the others have read it.
        return super().enter_manual(op, _copied(operands))

    def fork(self, grid: Grid, job: Callable[[Process], Work[T]]) -> Work[list[T]]:
        def run_in_own_arena(child: Process) -> Work[T]:
            assert isinstance(child, ArenaProcess)
            if self.arena is not None:
                is_same = child.device == self.device
                child.arena = self.arena if is_same else np.zeros(len(self.arena), np.uint8)
                child._row = self._row
            return job(child)

        return super().fork(grid, run_in_own_arena)

    def exchange(
        self,
        op: Operation,
        group: tuple[Device, ...],
        value: Any,
        combine: Callable[[list[Any]], Sequence[Any]],
    ) -> Any:
        return super().exchange(op, group, deepcopy(value), combine)

    def send(self, channel: int | None, target: Device | None, values: Sequence[Array]) -> None:
        super().send(channel, target, _copied(values))

    def _load(self, reader: Operation, values: Sequence[Value]) -> None:
        """Check `values`, and bring the sharded ones up to date with what is in the arena."""
        for value in values:
            if (written := self._written.get(value)) and _checksum(written[0]) != written[1]:
                error = _stale(reader, f"reads a {value.type} that another value has overwritten")
                raise error.note(value.op.location, "it is made here") if value.op else error
            if shard := self._shards.get(value):
                shard.whole[shard.block] = shard.stored

    def _forget(self, values: Sequence[Value]) -> None:
        for value in values:
            self._shards.pop(value, None)
            self._written.pop(value, None)

    def _store(
        self,
        op: Operation,
        table: str,
        values: Sequence[Value],
        arrays: Sequence[Any],
        shardings: Sequence[TensorSharding | None] | None = None,
    ) -> list[Any]:
        """Write `arrays` one by one at the offsets in `table`, and give what stands for them."""
        offsets = None if self._row is None else stored_row(op, table, self._row, len(values))
        if offsets is None:
            return list(arrays)
        self._forget(values)
        stored = list(arrays)
        before = list(map(_checksum, arrays))
        for index, (value, array, offset) in enumerate(zip(values, arrays, offsets)):
            if offset == OUTSIDE:
                continue
            if _checksum(array) != before[index]:
                raise _stale(op, f"overwrites a {value.type} before it has moved it")
            sharding = shardings[index] if shardings else value.sharding
            if sharding and sharding.splitting_axes:
                whole, block = np.array(array), self._own_block(sharding, array.shape)
                view = self._write(op, whole[block], offset)
                stored[index], self._shards[value] = whole, _Shard(whole, block, view)
            else:
                stored[index] = view = self._write(op, array, offset)
            self._written[value] = view, _checksum(view)
        return stored

    def _own_block(self, sharding: TensorSharding, shape: Sequence[int]) -> tuple[slice, ...]:
        mesh = resolve_mesh(sharding, self.symbols)
        layout, device_id = Layout.of(sharding, mesh), self.device.partition % mesh.device_count
        return layout.slices(tuple(shape), layout.block_on(device_id))

    def _write(self, op: Operation, value: Any, offset: int) -> Any:
        """Copy an array into the arena, or the members of a tuple one behind the other."""
        assert self.arena is not None
        if isinstance(value, tuple):
            members = []
            for member in value:
                members.append(self._write(op, member, offset))
                offset += sum(leaf.nbytes for leaf in leaves([member]))
            return tuple(members)
        array = np.asarray(value)
        if not 0 <= offset <= len(self.arena) - array.nbytes:
            problem = f"{array.nbytes} bytes at offset {offset} of an arena of {len(self.arena)}"
            raise Error.at(op.location, f"the memory plan does not fit: it puts {problem}")
        view: Array = np.ndarray(array.shape, array.dtype, self.arena, offset)
        view[...] = array
        return view


def _is_planned_within(op: Operation) -> bool:
    """Combiners and comparators are not."""
    inside = (inner for region in op.regions for inner in region.blocks[0])
    return ARGUMENT_OFFSETS in op.attributes or any(OFFSETS in inner.attributes for inner in inside)


def _checksum(value: Any) -> int:
    return hash(tuple(leaf.tobytes() for leaf in leaves([value])))


def _stale(op: Operation, problem: str) -> Error:
    return op.error(f"{problem}: the memory plan is stale; run `plan-memory` again")


def _copied(values: Sequence[Any]) -> list[Any]:
    return [tuple(_copied(v)) if isinstance(v, tuple) else np.array(v) for v in values]


class ArenaInterpreter(Interpreter):
    """Runs a module that `plan-memory` has planned."""

    process_class = ArenaProcess
