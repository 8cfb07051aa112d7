"""Runs a module on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from meshir.dialects.func import Func, functions
from meshir.dialects.stablehlo import Collective
from meshir.ir.blocks import Block
from meshir.ir.devices import declared_grid, partition_mesh
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.limits import bulk_work
from meshir.ir.machine import Device, Grid
from meshir.ir.operation import Operation
from meshir.ir.recursion import room_to_recurse
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.symbols import SymbolTable
from meshir.runtime.host import Host
from meshir.runtime.lanes import Vectorizer
from meshir.runtime.plan import Plan, plan_block
from meshir.runtime.process import Process, check_simulated
from meshir.runtime.scheduler import Scheduler, Work, finish
from meshir.runtime.values import checked_arguments, detached, for_each_device, leaves, stacked

# Called after each op with (op, device, operands, results). It may return other results to use.
Observer = Callable[[Operation, Device, Sequence[Any], Sequence[Any]], Sequence[Any] | None]


def find_entry(module: Operation, name: str = "main") -> Func:
    """The function to run. A module's only function also answers to `main`."""
    name = name.removeprefix("@")
    defined = {found.sym_name: found for found in functions(module) if not found.is_declaration}
    if name in defined:
        return defined[name]
    if name == "main" and len(defined) == 1:
        return next(iter(defined.values()))
    hint = did_you_mean(name, defined, lambda found: f"@{found}")
    if defined and not hint:
        shown = comma_separated(f"@{found}" for found in list(defined)[:8])
        hint = f"; choose an entry among {shown}{', ...' * (len(defined) > 8)}"
    raise Error.at(module.location, f"the module defines no function @{name} to run{hint}")


def program_grid(module: Operation) -> Grid:
    """The devices that each run the entry function.

    Partitions count only if the program is already one device's part: collectives, but no mesh.
    """
    grid = declared_grid(module)
    if partition_mesh(module) and any(isinstance(op, Collective) for op in module.walk()):
        return grid
    return Grid(grid.replicas)


class Interpreter:
    """Runs a verified module any number of times. Make a new one after changing the module.

    `observer` sees every op but those in combiners and comparators. `seed` fixes what `rng` draws.
    `max_ops` ends a run that executes more ops than that, such as a loop that never stops.
    """

    process_class = Process

    def __init__(
        self,
        module: Operation,
        *,
        observer: Observer | None = None,
        seed: int = 0,
        max_ops: int | None = None,
    ) -> None:
        self.module = module
        self.observer = observer
        self.seed = seed
        self.max_ops = max_ops
        self.host = Host()
        self.symbols = SymbolTable(module)
        self.vectorizer = Vectorizer(self.symbols)
        self._plans: dict[Block, Plan] = {}
        self._grid = program_grid(module)
        self.ops_run = 0

    def run(self, *arrays: Any, entry: str = "main") -> list[Any]:
        """A manual computation spreads out over its mesh. With replicas, results are stacked."""
        if (count := self._grid.device_count) == 1:
            return self.run_on_grid(Grid(), [arrays], entry)[0]
        check_simulated(count)
        inputs = for_each_device(find_entry(self.module, entry), arrays, count)
        return list(map(stacked, zip(*self.run_on_grid(self._grid, inputs, entry))))

    def checked_inputs(self, arrays: Sequence[Any], entry: str = "main") -> list[Any]:
        """What `run` makes of `arrays`: one value per argument, of exactly its type."""
        function = find_entry(self.module, entry)
        if (count := self._grid.device_count) == 1:
            return checked_arguments(function, arrays)
        check_simulated(count)
        return list(map(stacked, zip(*for_each_device(function, arrays, count))))

    def run_on_grid(
        self, grid: Grid, inputs: Sequence[Sequence[Any]], entry: str = "main"
    ) -> list[list[Any]]:
        """Run a per-device program. Inputs and results are listed by device, replicas major."""
        function = find_entry(self.module, entry)
        if min(grid) < 1 or len(inputs) != grid.device_count:
            devices = f"{counted(grid.replicas, 'replica')} of {counted(grid.partitions, 'device')}"
            raise Error.at(None, f"there are {devices}, but inputs for {len(inputs)}")
        arguments = [checked_arguments(function, given) for given in inputs]

        def run_function(process: Process) -> Work[list[Any]]:
            replica, partition = process.device
            return process.enter_function(
                function.sym_name, arguments[replica * grid.partitions + partition]
            )

        root = self.process_class(self, Scheduler(), Grid(), Device())
        self.ops_run = 0
        try:
            # Overflow, division by zero and NaN are ordinary outcomes in StableHLO.
            with room_to_recurse(), np.errstate(all="ignore"):
                if grid == Grid():
                    returned = [finish(run_function(root))]
                else:
                    returned = finish(root.fork(grid, run_function))
        except Error as error:
            raise error.locate(function.location) from error.__cause__
        taken = {id(array) for given in arguments for array in leaves(given)}
        return [[detached(result, taken) for result in results] for results in returned]

    def plan(self, block: Block) -> Plan:
        plan = self._plans.get(block)
        if plan is None:
            with bulk_work():
                plan = self._plans[block] = plan_block(block)
        return plan

    def count_ops(self, count: int) -> None:
        self.ops_run += count
        if self.max_ops is not None and self.ops_run > self.max_ops:
            raise Error.at(
                None, f"the run was stopped at its limit of {counted(self.max_ops, 'op')}"
            )
