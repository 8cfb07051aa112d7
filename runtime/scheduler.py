"""Runs simulated devices one at a time, in a fixed order, and lets them wait for each other.

Each device has a thread only so that it can pause in the middle of a loop or a call. As no two
ever run at once, a run is deterministic, and a deadlock is seen the moment nobody can go on.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from threading import Event, Lock, Thread
from typing import Any, NamedTuple

from meshir.ir.diagnostics import Error
from meshir.ir.equality import structural_key
from meshir.ir.machine import Device
from meshir.ir.operation import Operation

Jobs = Mapping[Device, Callable[[], Any]]


class _Cancelled(BaseException):
    """Unwinds a device after another one has failed."""


class _Wait(NamedTuple):
    op: Operation
    peers: Sequence[Device]


class _Task:
    def __init__(self, device: Device, job: Callable[[], Any], parent: _Task | None) -> None:
        self.device = device
        self.job = job
        self.parent = parent
        self.children_left = 0
        self.is_started = False
        self.turn = Lock()  # held, except at the moment that the task is woken
        self.turn.acquire()
        self.wait: _Wait | None = None
        self.outcome: Any = None


class _Meeting:
    def __init__(self) -> None:
        self.values: dict[Device, Any] = {}
        self.tasks: list[_Task] = []
        self.outcomes: dict[Device, Any] = {}


class Scheduler:
    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._running: _Task | None = None
        self._ready: deque[_Task] = deque()
        self._unfinished: dict[_Task, None] = {}
        self._threads: list[Thread] = []
        self._over = Event()
        self._meetings: defaultdict[Hashable, _Meeting] = defaultdict(_Meeting)
        self._meanings: dict[Operation, Hashable] = {}
        self._mail: defaultdict[Hashable, deque[Any]] = defaultdict(deque)
        self._awaiting_mail: dict[Hashable, _Task] = {}

    def run(self, jobs: Jobs) -> dict[Device, Any]:
        """Run the jobs to their end, and give what each returned. A job may call this too."""
        parent = self._running
        tasks = [_Task(device, job, parent) for device, job in jobs.items()]
        self._ready += tasks
        self._unfinished.update(dict.fromkeys(tasks))
        if parent is None:
            self._run_to_the_end()
        else:
            parent.children_left = len(tasks)
            self._pause(parent, None)
        return {task.device: task.outcome for task in tasks}

    def exchange(
        self,
        op: Operation,
        device: Device,
        group: tuple[Device, ...],
        value: Any,
        combine: Callable[[list[Any]], Sequence[Any]],
    ) -> Any:
        """See `Machine.exchange`. Like ops meet even if they stand in different branches."""
        key = (self._meaning(op), group)
        meeting = self._meetings[key]
        meeting.values[device] = value
        if len(meeting.values) < len(group):
            assert self._running is not None
            meeting.tasks.append(self._running)
            self._pause(self._running, _Wait(op, group))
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

    def receive(self, op: Operation, channel: int | None, source: Device, target: Device) -> Any:
        key = (channel, source, target)
        if not self._mail[key]:
            if self._running is None:
                raise op.error(f"waits on channel {channel}, but nothing was sent on it")
            self._awaiting_mail[key] = self._running
            self._pause(self._running, _Wait(op, (source,)))
        return self._mail[key].popleft()

    def stop_if_failed(self) -> None:
        if self.failure is not None:
            raise _Cancelled

    def _meaning(self, op: Operation) -> Hashable:
        if op not in self._meanings:
            # Without the op itself, whose operands differ from branch to branch.
            key = structural_key(op)
            inside = key[1:] if op.regions and isinstance(key, tuple) else ()
            self._meanings[op] = (op.signature(), inside)
        return self._meanings[op]

    def _run_to_the_end(self) -> None:
        """The calling thread only waits, so an interrupt cannot strike during a change of turns."""
        try:
            self._start(self._pass_turn)
            self._over.wait()
        except BaseException as interruption:
            self.failure = interruption  # the devices notice, and unwind by themselves
            raise
        for thread in self._threads:
            thread.join()
        if self.failure is not None:
            raise self.failure

    def _start(self, work: Callable[[], None]) -> None:
        # The copied context carries NumPy's error state.
        thread = Thread(target=copy_context().run, args=(work,), daemon=True)
        try:
            self._threads.append(thread)
            thread.start()
        except RuntimeError as problem:
            self._threads.pop()
            raise Error.at(None, f"cannot simulate more devices: {problem}") from None

    def _pass_turn(self) -> None:
        """Wake the next device that can go on; after a failure, the next that must unwind."""
        while self._unfinished:
            if self.failure is None and not self._ready:
                self.failure = self._deadlock()
            task = (
                self._ready.popleft() if self.failure is None else next(reversed(self._unfinished))
            )
            self._running = task
            if task.is_started:
                task.turn.release()
                return
            if self.failure is not None:
                del self._unfinished[task]
                continue
            try:
                self._start(partial(self._work, task))
                return
            except Error as error:
                self.failure = error
        self._over.set()

    def _work(self, task: _Task) -> None:
        task.is_started = True
        try:
            task.outcome = task.job()
        except _Cancelled:
            pass
        except BaseException as failure:
            if isinstance(failure, Error):
                failure.note(None, f"this happened on {task.device}")
            self.failure = self.failure or failure
        del self._unfinished[task]
        if task.parent is not None:
            task.parent.children_left -= 1
            if not task.parent.children_left:
                self._ready.append(task.parent)
        self._pass_turn()

    def _pause(self, task: _Task, wait: _Wait | None) -> None:
        self.stop_if_failed()
        task.wait = wait
        self._pass_turn()
        task.turn.acquire()
        task.wait = None
        self.stop_if_failed()

    def _deadlock(self) -> Error:
        waits = {task.device: task.wait for task in self._unfinished if task.wait}
        device, wait = next(iter(waits.items()))
        absent = next((peer for peer in wait.peers if waits.get(peer) != wait), wait.peers[0])
        problem = f"never completes: {device} waits here for {absent}, which "
        if (other := waits.get(absent)) is None:
            return wait.op.error(problem + "has finished without taking part")
        error = wait.op.error(problem + f"is itself waiting at a '{other.op.name}'")
        return error.note(other.op.location, f"{absent} waits here")
