"""Runs a program inside its memory plan: every value is kept at its offset in one byte array.

Nothing here checks the plan, so values that it lets overlap give wrong results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from meshir.dialects.func import Func
from meshir.dialects.sdy import resolve_mesh
from meshir.dialects.stablehlo import While
from meshir.ir.arrays import Array
from meshir.ir.blocks import Region
from meshir.ir.diagnostics import Error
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
from meshir.runtime.scheduler import Scheduler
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

    def call(self, function: str, arguments: Sequence[Any]) -> list[Any]:
        if self.arena is None:
            return self._call_entry(self.symbols.get(function, Func), arguments)
        outer, self._row = (self._row, self._callee_row), self._callee_row
        results = super().call(function, arguments)
        self._row, self._callee_row = outer
        return results

    def _call_entry(self, entry: Func, arguments: Sequence[Any]) -> list[Any]:
        if (plan := stored_arena(entry)) is None:
            raise entry.error(f"@{entry.sym_name} has no memory plan; run `plan-memory` first")
        if plan.size > MAX_ARRAY_BYTES:
            raise entry.error(
                f"needs an arena of {plan.size >> 30:,} GiB; "
                f"the interpreter's limit for one array is {MAX_ARRAY_BYTES >> 30} GiB"
            )
        self.arena, self._row = np.zeros(plan.size, np.uint8), 0
        returned = self._run_in_arena(entry.body, arguments)
        shardings = zip(entry.output_shardings(), entry.body.returned)
        wanted = [sharding or value.sharding for sharding, value in shardings]
        results = [Value(type, None, 0) for type in entry.function_type.results]
        stored = self._store(entry, RESULT_OFFSETS, results, returned, wanted)
        self._load(results)
        return stored

    def execute(self, op: Operation, operands: Sequence[Any]) -> Sequence[Any]:
        if self._row is None:
            return super().execute(op, operands)
        self._load(op.operands)
        if isinstance(op, While):
            return self._store(op, OFFSETS, op.results, self._run_loop(op, operands))
        rows = stored_row(op, CALLEE_ROWS, self._row, 1)
        self._callee_row = rows[0] if rows else None
        results = super().execute(op, operands)
        # NumPy's results may be views of the operands, which storing one of them may overwrite.
        return self._store(op, OFFSETS, op.results, _copied(results))

    def run_region(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        return _copied(self._run_in_arena(region, arguments))

    def _run_in_arena(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        assert region.op is not None
        stored = self._store(region.op, ARGUMENT_OFFSETS, region.arguments, arguments)
        returned = super().run_region(region, stored)
        if self._row is None:
            return returned
        self._load(region.returned)
        shardings = [value.sharding for value in region.returned]
        handed = [Value(value.type, None, 0) for value in region.returned]
        returned = self._store(region.block.terminator, OFFSETS, handed, returned, shardings)
        self._load(handed)
        return returned

    def _run_loop(self, op: While, carried: Sequence[Any]) -> Sequence[Any]:
        while True:
            carried = self._store(op, ARGUMENT_OFFSETS, op.results, carried)
            goes_on = bool(self._run_in_arena(op.cond, carried)[0])
            self._load(op.results)
            if not goes_on:
                return carried
            carried = self._run_in_arena(op.body, carried)

    def run_manual(self, op: Operation, operands: Sequence[Any]) -> list[Any]:
        # Device 0 goes on in this arena, and may reuse an operand before the others have read it.
        return super().run_manual(op, _copied(operands))

    def fork(self, grid: Grid, job: Callable[[Process], Any]) -> list[Any]:
        def run_in_own_arena(child: Process) -> Any:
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

    def _load(self, values: Sequence[Value]) -> None:
        """Bring the sharded ones among `values` up to date with what is in the arena."""
        for value in values:
            if shard := self._shards.get(value):
                shard.whole[shard.block] = shard.stored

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
        stored = []
        for index, (value, array, offset) in enumerate(zip(values, arrays, offsets)):
            self._shards.pop(value, None)
            sharding = shardings[index] if shardings else value.sharding
            if offset == OUTSIDE:
                stored.append(array)
            elif sharding and sharding.splitting_axes:
                whole, block = np.array(array), self._own_block(sharding, array.shape)
                self._shards[value] = _Shard(whole, block, self._write(op, whole[block], offset))
                stored.append(whole)
            else:
                stored.append(self._write(op, array, offset))
        return stored

    def _own_block(self, sharding: TensorSharding, shape: Sequence[int]) -> tuple[slice, ...]:
        mesh = resolve_mesh(sharding, self.symbols)
        device_id = self.device.partition % mesh.device_count
        block = []
        for size, axes in zip(shape, sharding.dim_axes):
            length = -(-size // mesh.size_of(axes))
            start = mesh.index_along(axes, device_id) * length
            block.append(slice(start, start + length))
        return tuple(block)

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


def _copied(values: Sequence[Any]) -> list[Any]:
    return [tuple(_copied(v)) if isinstance(v, tuple) else np.array(v) for v in values]


class ArenaInterpreter(Interpreter):
    """Runs a module that `plan-memory` has planned."""

    process_class = ArenaProcess
