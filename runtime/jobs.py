"""Runs the ops of a block on several threads, each as soon as its operands are there.

The outcome is that of running them in order: the same results, effects and first error.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from heapq import heappop, heappush
from threading import Condition, RLock, Semaphore
from typing import Any, NamedTuple

from meshir.dialects.func import Func
from meshir.dialects.sdy import ManualComputation
from meshir.dialects.stablehlo import Collective, CustomCall
from meshir.ir.blocks import Block, Region
from meshir.ir.machine import Device, Grid
from meshir.ir.operation import Operation
from meshir.ir.reaching import reached
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.runtime.interpreter import Interpreter, Observer
from meshir.runtime.lanes import Vectorized, Vectorizer
from meshir.runtime.plan import Plan, Step
from meshir.runtime.process import Process
from meshir.runtime.scheduler import Work, finish

_WORTH_A_THREAD = 1 << 14  # elements; a smaller op is over before another thread has woken


class _Abandoned(BaseException):
    """Unwinds an op that would never have started, because an earlier one has failed."""


class _Graph(NamedTuple):
    """For each step, what it reads and which steps read its results.

    A step that has effects or meets other devices takes its turn: it waits for all earlier steps.
    `next_turn` has the first such step at or after each one.
    """

    reads: list[list[Value]]
    after: list[list[int]]
    need_counts: list[int]
    next_turn: list[int]
    is_heavy: list[bool]
    reader_counts: dict[Value, int]  # of the values that die in the block


class ThreadedProcess(Process):
    interpreter: ThreadedInterpreter
    # The runs of blocks that this process works within, each with its step there.
    within: tuple[tuple[_BlockRun, int], ...] = ()

    def run_steps(self, steps: Sequence[Step]) -> Work[None]:
        if any(run.failed_at < index for run, index in self.within):
            raise _Abandoned
        if graph := self.interpreter.graph(steps):
            yield from _BlockRun(self, steps, graph).run()
        else:
            yield from super().run_steps(steps)


class _BlockRun:
    """The thread that entered the block works too, and waits only for steps that are running.

    So blocks within blocks cannot starve each other of threads.
    """

    def __init__(self, process: ThreadedProcess, steps: Sequence[Step], graph: _Graph) -> None:
        self.failed_at: float = math.inf
        self._failure: BaseException | None = None
        self._process, self._steps, self._graph = process, steps, graph
        self._twin, self._values = copy(process), process.values
        self._changed = Condition()
        self._waiting = list(graph.need_counts)
        self._readers = dict(graph.reader_counts)
        self._is_done = [False] * len(steps)
        self._turn = 0  # the first step that is not done
        self._ready: list[int] = []  # a heap: the earliest first keeps few values alive
        self._heavy_ready = self._invited = self._running = 0
        for index, count in enumerate(self._waiting):
            if not count:
                self._offer(index)

    def run(self) -> Work[None]:
        try:
            while (index := self._next_for_owner()) is not None:
                yield from self._run_step(index)
        except BaseException:
            self.failed_at = -1  # an interrupt: the helpers notice, and stop by themselves
            raise
        if self._failure is not None:
            raise self._failure

    def _next_for_owner(self) -> int | None:
        """Only the owner runs steps in turn, so it starts nothing that lies beyond the next one."""
        with self._changed:
            while self._running or self._turn < min(len(self._steps), self.failed_at):
                next_turn = self._graph.next_turn[self._turn]
                if self._turn == next_turn < self.failed_at:
                    return self._start(next_turn)
                if (index := self._next_ready(next_turn)) is not None:
                    return index
                self._changed.wait()
        return None

    def _help(self) -> None:
        with self._changed:
            self._invited -= 1
        while True:
            with self._changed:
                if (index := self._next_ready(len(self._steps))) is None:
                    self._process.interpreter.spare_threads.release()
                    return
            finish(self._run_step(index))

    def _next_ready(self, limit: int) -> int | None:
        if not self._ready or self._ready[0] > min(limit, self.failed_at):
            return None
        index = heappop(self._ready)
        self._heavy_ready -= self._graph.is_heavy[index]
        return self._start(index)

    def _start(self, index: int) -> int:
        self._running += 1
        interpreter = self._process.interpreter
        while self._invited < self._heavy_ready and interpreter.spare_threads.acquire(False):
            self._invited += 1
            with suppress(RuntimeError):  # with no thread to be had, the owner does the work
                interpreter.pool.submit(copy_context().run, self._help)
        return index

    def _offer(self, index: int) -> None:
        if self._graph.next_turn[index] != index:
            heappush(self._ready, index)
            self._heavy_ready += self._graph.is_heavy[index]

    def _run_step(self, index: int) -> Work[None]:
        # A call swaps the values of its process, so each step needs a process of its own. Steps
        # that take turns share the real one, which has the random generator.
        process = self._process if self._graph.next_turn[index] == index else copy(self._twin)
        outer = process.values, process.within
        process.values = {value: self._values[value] for value in self._graph.reads[index]}
        process.within = (*process.within, (self, index))
        try:
            yield from process.run_step(self._steps[index])
            self._finish(index, process.values)
        except BaseException as failure:
            self._fail(index, failure)
        process.values, process.within = outer

    def _finish(self, index: int, values: dict[Value, Any]) -> None:
        readers, results = self._readers, self._steps[index].op.results
        with self._changed:
            self._values.update((value, values[value]) for value in results if value.uses)
            for value in self._graph.reads[index]:
                if value in readers:
                    readers[value] -= 1
                    if not readers[value]:
                        del self._values[value]
            for user in self._graph.after[index]:
                self._waiting[user] -= 1
                if not self._waiting[user]:
                    self._offer(user)
            self._is_done[index] = True
            while self._turn < len(self._steps) and self._is_done[self._turn]:
                self._turn += 1
            self._running -= 1
            self._changed.notify()

    def _fail(self, index: int, failure: BaseException) -> None:
        """Earlier steps still run, since one of them may fail too. An interrupt stops them all."""
        position = -1 if isinstance(failure, KeyboardInterrupt | GeneratorExit) else index
        with self._changed:
            if position < self.failed_at:
                self.failed_at, self._failure = position, failure
            self._running -= 1
            self._changed.notify()


class _SharedVectorizer(Vectorizer):
    """Another thread must not see a region that is only half examined."""

    def __init__(self, symbols: SymbolTable) -> None:
        super().__init__(symbols)
        self._lock = RLock()

    def vectorized(self, region: Region, depth: int = 0) -> Vectorized | None:
        with self._lock:
            return super().vectorized(region, depth)


class ThreadedInterpreter(Interpreter):
    """Uses up to `jobs` threads. The observer is called by one at a time, in no fixed order."""

    process_class = ThreadedProcess
    pool: ThreadPoolExecutor
    spare_threads: Semaphore

    def __init__(
        self, module: Operation, jobs: int, *, observer: Observer | None = None, **options: Any
    ) -> None:
        if jobs < 1:
            raise ValueError(f"jobs must be at least 1, not {jobs}")
        super().__init__(module, observer=observer and self._observe, **options)
        self.jobs = jobs
        self.vectorizer = _SharedVectorizer(self.symbols)
        self._given_observer = observer
        self._lock = RLock()
        self._graphs: dict[Operation, _Graph | None] = {}
        self._taking_turns = _functions_taking_turns(self.symbols)

    def run_on_grid(
        self, grid: Grid, inputs: Sequence[Sequence[Any]], entry: str = "main"
    ) -> list[list[Any]]:
        self.pool = ThreadPoolExecutor(max(self.jobs - 1, 1), "meshir-job")
        self.spare_threads = Semaphore(self.jobs - 1)
        try:
            return super().run_on_grid(grid, inputs, entry)
        finally:
            self.pool.shutdown(cancel_futures=True)

    def plan(self, block: Block) -> Plan:
        with self._lock:
            return super().plan(block)

    def count_ops(self, count: int) -> None:
        with self._lock:
            super().count_ops(count)

    def graph(self, steps: Sequence[Step]) -> _Graph | None:
        """None if threads would gain nothing on these steps."""
        if self.jobs == 1 or len(steps) < 2:
            return None
        if (key := steps[0].op) not in self._graphs:
            is_heavy = [_is_heavy(step.op) for step in steps]
            self._graphs[key] = self._link(steps, is_heavy) if sum(is_heavy) > 1 else None
        return self._graphs[key]

    def _link(self, steps: Sequence[Step], is_heavy: list[bool]) -> _Graph:
        index_of = {step.op: index for index, step in enumerate(steps)}
        counts = {value: 0 for step in steps for value in step.dead}
        graph = _Graph([], [[] for _ in steps], [], [], is_heavy, counts)
        for index, (op, _, _) in enumerate(steps):
            graph.reads.append(list(dict.fromkeys(op.values_read())))
            needs = {index_of[value.op] for value in graph.reads[-1] if value.op in index_of}
            graph.need_counts.append(len(needs))
            for need in needs:
                graph.after[need].append(index)
            for value in graph.reads[-1]:
                if value in counts:
                    counts[value] += 1
            if any(map(self._takes_turns, op.walk())):
                graph.next_turn.extend([index] * (index + 1 - len(graph.next_turn)))
        graph.next_turn.extend([len(steps)] * (len(steps) - len(graph.next_turn)))
        return graph

    def _takes_turns(self, op: Operation) -> bool:
        return _has_own_turn(op) or not self._taking_turns.isdisjoint(op.callees())

    def _observe(
        self, op: Operation, device: Device, operands: Sequence[Any], results: Sequence[Any]
    ) -> Sequence[Any] | None:
        assert self._given_observer is not None
        with self._lock:
            return self._given_observer(op, device, operands, results)


def _is_heavy(op: Operation) -> bool:
    if op.regions or op.callees() or isinstance(op, CustomCall):
        return True
    types = (*op.operand_types, *op.result_types)
    tensors = (type for type in types if isinstance(type, TensorType))
    return any(not 0 <= type.element_count < _WORTH_A_THREAD for type in tensors)


def _has_own_turn(op: Operation) -> bool:
    is_ordered = any(effect.ordered for effect in op.own_effects())
    return is_ordered or isinstance(op, Collective | ManualComputation)


def _functions_taking_turns(symbols: SymbolTable) -> set[str]:
    """Those with an op that must wait for its turn, and all that call them."""
    callers: defaultdict[str, list[str]] = defaultdict(list)
    waiting = []
    for function in symbols.all(Func):
        for op in function.body.walk():
            if _has_own_turn(op):
                waiting.append(function.sym_name)
            for callee in op.callees():
                callers[callee].append(function.sym_name)
    return set(reached(waiting, callers.__getitem__))
