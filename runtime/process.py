"""One device running a program: the `Machine` that ops see."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from meshir.dialects.func import Func
from meshir.dialects.sdy import ManualComputation
from meshir.dialects.stablehlo import CustomCall, While
from meshir.ir.arrays import Array, dtype_of
from meshir.ir.blocks import Region
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_CALL_DEPTH, MAX_SIMULATED_DEVICES
from meshir.ir.machine import Device, Grid
from meshir.ir.operation import Operation
from meshir.ir.types import Shape
from meshir.ir.values import Value
from meshir.runtime.custom_calls import run_custom_call
from meshir.runtime.mesh import spread_over_mesh
from meshir.runtime.plan import Step
from meshir.runtime.scheduler import Scheduler, Work
from meshir.runtime.shape_checks import check_operands, check_results
from meshir.runtime.values import checked_values

if TYPE_CHECKING:
    from meshir.runtime.interpreter import Interpreter


T = TypeVar("T")


class _Paused(BaseException):
    """Unwinds an op that asked for something which has to wait for another device."""

    def __init__(self, rest: Work[Any]) -> None:
        self.rest = rest


class Process:
    """`values` holds what is live in the function being run, its open regions included.

    Whatever may have to wait for another device is `Work`. Ops are plain functions, and reach it
    through `_ask`. To run the ops of a block in another order, override `run_steps`; to step in
    around each op, `execute`.
    """

    def __init__(
        self, interpreter: Interpreter, scheduler: Scheduler, grid: Grid, device: Device
    ) -> None:
        self.interpreter = interpreter
        self.scheduler = scheduler
        self.grid = grid
        self.device = device
        self.symbols = interpreter.symbols
        self.observer = interpreter.observer
        self.values: dict[Value, Any] = {}
        self._call_depth = 0
        self._seed: Sequence[int] = (interpreter.seed, *device)
        self._generator: np.random.Generator | None = None
        self._answers: list[Any] = []  # to what the current op has asked
        self._asked = 0

    def run_region(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        return self._ask(self.enter_region(region, arguments))

    def enter_region(self, region: Region, arguments: Sequence[Any]) -> Work[list[Any]]:
        block, values = region.blocks[0], self.values
        steps, returned, leftovers = self.interpreter.plan(block)
        self.interpreter.count_ops(len(steps) + 1)
        values.update(zip(block.arguments, arguments))
        yield from self.run_steps(steps)
        results = [values[value] for value in returned]
        for value in leftovers:
            del values[value]
        return results

    def run_steps(self, steps: Sequence[Step]) -> Work[None]:
        values = self.values
        for step in steps:
            yield from self.run_step(step)
            for value in step.dead:
                del values[value]

    def run_step(self, step: Step) -> Work[None]:
        """Run one op on its operands in `values`, and put its results there."""
        op, values = step.op, self.values
        operands = [values[value] for value in op.operands]
        try:
            if step.is_dynamic:
                check_operands(op, operands)
            # NumPy gives scalars for arrays of rank 0.
            results: Sequence[Any] = [
                np.asarray(result) if isinstance(result, np.generic) else result
                for result in (yield from self.execute(op, operands))
            ]
            if step.is_dynamic:
                check_results(op, results)
        except Error as error:
            raise error.locate(op.location) from error.__cause__
        except _FAULTS as fault:
            raise op.error(_describe(fault)) from fault
        if self.observer is not None:
            results = self.observer(op, self.device, operands, results) or results
        values.update(zip(op.results, results))

    def execute(self, op: Operation, operands: Sequence[Any]) -> Work[Sequence[Any]]:
        """An op that had to wait starts over, and gets the answers so far without more work."""
        if isinstance(op, While):  # starting over would take quadratic time
            return (yield from self.run_loop(op, operands))
        answers: list[Any] = []
        while True:
            self._answers, self._asked = answers, 0
            try:
                return op.execute(self, operands)
            except _Paused as paused:
                rest = paused.rest
            yield
            answers.append((yield from rest))

    def _ask(self, work: Work[T]) -> T:
        answers, index = self._answers, self._asked
        if index == len(answers):
            self._answers, self._asked = [], 0
            try:
                next(work)
                raise _Paused(work)
            except StopIteration as end:
                answers.append(end.value)
        self._answers, self._asked = answers, index + 1
        answer: T = answers[index]
        return answer

    def run_loop(self, op: While, carried: Sequence[Any]) -> Work[Sequence[Any]]:
        while (yield from self.enter_region(op.cond, carried))[0]:
            carried = yield from self.enter_region(op.body, carried)
        return carried

    def map_region(self, region: Region, arguments: Sequence[Array]) -> list[Array]:
        shape = np.shape(arguments[0]) if arguments else ()
        if vectorized := self.interpreter.vectorizer.vectorized(region):
            return vectorized.run(self, shape, arguments, self.values)
        return self._ask(self._map_one_by_one(region, shape, arguments))

    def _map_one_by_one(
        self, region: Region, shape: Shape, arguments: Sequence[Array]
    ) -> Work[list[Array]]:
        results = [np.empty(shape, dtype_of(value.element_type)) for value in region.returned]
        observer, self.observer = self.observer, None
        for position in np.ndindex(shape):
            scalars = [np.asarray(argument[position]) for argument in arguments]
            for result, scalar in zip(results, (yield from self.enter_region(region, scalars))):
                result[position] = scalar
        self.observer = observer
        return results

    def call(self, function: str, arguments: Sequence[Any]) -> list[Any]:
        return self._ask(self.enter_function(function, arguments))

    def enter_function(self, function: str, arguments: Sequence[Any]) -> Work[list[Any]]:
        callee = self.symbols.lookup(function, Func)
        if callee is None:  # as in jaxlib, a custom call's `called_computations` are not verified
            raise Error.at(None, f"@{function} is not a function of this module")
        if callee.is_declaration:
            error = Error.at(None, f"@{function} has no body, so it cannot be run")
            raise error.note(callee.location, "it is declared here")
        callee.check_returns()
        if self._call_depth >= MAX_CALL_DEPTH:
            raise Error.at(
                None,
                f"calls are nested more than {MAX_CALL_DEPTH} deep at @{function}; "
                "does it call itself without end?",
            )
        outer, self.values = self.values, {}
        self._call_depth += 1
        results = yield from self.enter_region(callee.body, arguments)
        self._call_depth -= 1
        self.values = outer
        return results

    def custom_call(self, op: Operation, operands: Sequence[Any]) -> list[Any]:
        assert isinstance(op, CustomCall)
        return run_custom_call(op, operands, self)

    def random_generator(self) -> np.random.Generator:
        if self._generator is None:
            self._generator = np.random.default_rng(self._seed)
        return self._generator

    @contextmanager
    def seeded(self, *seed: int) -> Iterator[None]:
        """Draw random numbers from another stream for a while."""
        outer = self._seed, self._generator
        self._seed, self._generator = seed, None
        yield
        self._seed, self._generator = outer

    def run_manual(self, op: Operation, operands: Sequence[Any]) -> list[Any]:
        assert isinstance(op, ManualComputation)
        return self._ask(self.enter_manual(op, operands))

    def enter_manual(self, op: ManualComputation, operands: Sequence[Any]) -> Work[list[Any]]:
        return spread_over_mesh(self, op, operands)

    def fork(self, grid: Grid, job: Callable[[Process], Work[T]]) -> Work[list[T]]:
        """Run `job` on each device of `grid` that this process stands for, in the order of ids."""
        check_simulated(grid.device_count)
        is_alone = self.grid == Grid()
        scheduler = Scheduler() if is_alone else self.scheduler
        jobs = {}
        for replica in range(grid.replicas) if is_alone else [self.device.replica]:
            for partition in range(grid.partitions):
                child = type(self)(self.interpreter, scheduler, grid, Device(replica, partition))
                child._call_depth = self._call_depth
                jobs[child.device] = job(child)
        return scheduler.run(jobs)

    def exchange(
        self,
        op: Operation,
        group: tuple[Device, ...],
        value: Any,
        combine: Callable[[list[Any]], Sequence[Any]],
    ) -> Any:
        return self._ask(self.scheduler.exchange(op, self.device, group, value, combine))

    def send(self, channel: int | None, target: Device | None, values: Sequence[Array]) -> None:
        if target is None:
            self.interpreter.host.outgoing[channel].append([np.array(value) for value in values])
        else:
            self.scheduler.send(channel, self.device, target, values)

    def receive(self, op: Operation, channel: int | None, source: Device | None) -> list[Array]:
        if source is not None:
            values = self._ask(self.scheduler.receive(op, channel, source, self.device))
        elif queue := self.interpreter.host.incoming[channel]:
            values = queue.popleft()
        else:
            where = "" if channel is None else f", channel={channel}"
            raise op.error(
                "waits for the host, which has nothing queued; "
                f"call `interpreter.host.feed(*arrays{where})` before the run"
            )
        return checked_values(values, op.result_types[:-1], f"what '{op.name}' receives")


def check_simulated(count: int) -> None:
    if count > MAX_SIMULATED_DEVICES:
        raise Error.at(
            None, f"cannot simulate {count} devices; the limit is {MAX_SIMULATED_DEVICES}"
        )


# What NumPy raises when it is asked for the impossible.
_FAULTS = (ArithmeticError, IndexError, MemoryError, RecursionError, TypeError, ValueError)


def _describe(fault: Exception) -> str:
    if isinstance(fault, RecursionError):
        return "is nested too deeply in calls and regions to be run"
    if isinstance(fault, MemoryError):
        return f"ran out of memory: {fault}".removesuffix(": ")
    return f"could not be evaluated: {type(fault).__name__}: {fault}"
