"""Runs simulated devices one at a time, in a fixed order, and lets them wait for each other.

A device's work is a generator, which yields when it has to wait. A run is deterministic, and a
deadlock is seen the moment nobody can go on.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from meshir.ir.diagnostics import Error
from meshir.ir.equality import structural_key
from meshir.ir.machine import Device
from meshir.ir.operation import Operation

T = TypeVar("T")
Work: TypeAlias = Generator[None, None, T]


def finish(work: Work[T]) -> T:
    """The outcome of work that has nobody to wait for."""
    try:
        next(work)
    except StopIteration as end:
        outcome: T = end.value
        return outcome
    raise Error.at(None, "cannot wait for another device here")


class _Wait(NamedTuple):
    op: Operation
    peers: Sequence[Device]


class _Task:
    def __init__(self, device: Device, work: Work[Any], parent: _Task | None) -> None:
        self.device = device
        self.work = work
        self.parent = parent
        self.children_left = 0
        self.wait: _Wait | None = None
        self.outcome: Any = None


class _Meeting:
    def __init__(self) -> None:
        self.values: dict[Device, Any] = {}
        self.tasks: list[_Task] = []
        self.outcomes: dict[Device, Any] = {}


class Scheduler:
    def __init__(self) -> None:
        self._running: _Task | None = None
        self._ready: deque[_Task] = deque()
        self._unfinished: dict[_Task, None] = {}
        self._meetings: defaultdict[Hashable, _Meeting] = defaultdict(_Meeting)
        self._meanings: dict[Operation, Hashable] = {}
        self._mail: defaultdict[Hashable, deque[Any]] = defaultdict(deque)
        self._awaiting_mail: dict[Hashable, _Task] = {}

    def run(self, jobs: Mapping[Device, Work[T]]) -> Work[list[T]]:
        """Run the jobs to their end, and give what each returned. A job may call this too."""
        parent = self._running
        tasks = [_Task(device, job, parent) for device, job in jobs.items()]
        self._ready += tasks
        self._unfinished.update(dict.fromkeys(tasks))
        if parent is None:
            self._run_to_the_end()
        else:
            parent.children_left = len(tasks)
            yield
        return [task.outcome for task in tasks]

    def exchange(
        self,
        op: Operation,
        device: Device,
        group: tuple[Device, ...],
        value: Any,
        combine: Callable[[list[Any]], Sequence[Any]],
    ) -> Work[Any]:
        """See `Machine.exchange`. Like ops meet even if they stand in different branches."""
        key = (self._meaning(op), group)
        meeting = self._meetings[key]
        meeting.values[device] = value
        if len(meeting.values) < len(group):
            assert self._running is not None
            meeting.tasks.append(self._running)
            self._running.wait = _Wait(op, group)
            yield
        else:
            del self._meetings[key]
            outcomes = combine([meeting.values.pop(member) for member in group])
            meeting.outcomes.update(zip(group, outcomes))
            self._ready += meeting.tasks
        return meeting.outcomes.pop(device)

    def send(self, channel: int | None, source: Device, target: Device, values: Any) -> None:
        key = (channel, source, target)
        self._mail[key].append(values)
        if task := self._awaiting_mail.pop(key, None):
            self._ready.append(task)

    def receive(
        self, op: Operation, channel: int | None, source: Device, target: Device
    ) -> Work[Any]:
        key = (channel, source, target)
        if not self._mail[key]:
            if self._running is None:
                raise op.error(f"waits on channel {channel}, but nothing was sent on it")
            self._awaiting_mail[key] = self._running
            self._running.wait = _Wait(op, (source,))
            yield
        return self._mail[key].popleft()

    def _meaning(self, op: Operation) -> Hashable:
        if op not in self._meanings:
            # Without the op itself, whose operands differ from branch to branch.
            key = structural_key(op)
            inside = key[1:] if op.regions and isinstance(key, tuple) else ()
            self._meanings[op] = (op.signature(), inside)
        return self._meanings[op]

    def _run_to_the_end(self) -> None:
        try:
            while self._ready:
                self._advance(self._ready.popleft())
            if self._unfinished:
                raise self._deadlock()
        finally:
            for task in reversed(self._unfinished):
                task.work.close()

    def _advance(self, task: _Task) -> None:
        """Let a device go on until it ends or has to wait."""
        self._running, task.wait = task, None
        try:
            next(task.work)
        except Error as error:
            error.note(None, f"this happened on {task.device}")
            raise
        except StopIteration as end:
            task.outcome = end.value
            del self._unfinished[task]
            if task.parent is not None:
                task.parent.children_left -= 1
                if not task.parent.children_left:
                    self._ready.append(task.parent)

    def _deadlock(self) -> Error:
        waits = {task.device: task.wait for task in self._unfinished if task.wait}
        device, wait = next(iter(waits.items()))
        absent = next((peer for peer in wait.peers if waits.get(peer) != wait), wait.peers[0])
        problem = f"never completes: {device} waits here for {absent}, which "
        if (other := waits.get(absent)) is None:
            return wait.op.error(problem + "has finished without taking part")
        error = wait.op.error(problem + f"is itself waiting at a '{other.op.name}'")
        return error.note(other.op.location, f"{absent} waits here")
