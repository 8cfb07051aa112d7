"""When each op runs on a device that can compute and communicate at once.

Ops are issued in order. One that only communicates goes on in the background, and the first op
that needs its result waits. An op that runs regions or calls starts and ends as a whole.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from meshir.dialects.func import Func
from meshir.ir.blocks import Block
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.passes.analysis import Analyses
from meshir.passes.call_graph import CallGraph
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.hardware import Hardware
from meshir.passes.planning.memory.liveness import Orders
from meshir.passes.planning.unknowns import Unknown
from meshir.passes.planning.work import Cost


class Duration(NamedTuple):
    """Seconds from start to end, and how many of them each resource is busy."""

    total: float = 0.0
    compute: float = 0.0
    communication: float = 0.0

    @property
    def exposed(self) -> float:
        """The time in which the device only waits for communication."""
        return max(self.total - self.compute, 0.0)

    @property
    def is_background(self) -> bool:
        return bool(self.communication) and not self.compute


class Event(NamedTuple):
    """The first of `times` runs of `op`. A "loop" spans all the runs of the events within it."""

    op: Operation
    resource: Literal["compute", "communication", "loop"]
    start: float
    end: float
    times: int


class Timeline(NamedTuple):
    """The events are in order of start. If `unknown` names anything, times are lower bounds."""

    duration: Duration
    events: list[Event]
    unknown: frozenset[Unknown]


class Resources:
    """When the device is done with the arithmetic, and with the communication, issued so far."""

    def __init__(self) -> None:
        self.compute = self.link = 0.0

    def issue(self, duration: Duration, ready: float) -> float:
        """Add an op whose operands are there at `ready`, and give its start."""
        if not duration.total:
            return ready
        start = max(ready, self.compute, self.link if duration.communication else 0.0)
        if duration.communication:
            self.link = start + duration.total
        if duration.compute:
            self.compute = start + duration.total
        return start


class Timer:
    """Times ops and blocks on `hardware`, with the ops of blocks in `orders`."""

    def __init__(self, costs: CostModel, hardware: Hardware, orders: Orders | None = None) -> None:
        self._costs, self._hardware, self._orders = costs, hardware, orders or {}
        self._of_cost: dict[Cost, Duration] = {}
        self._leaves: dict[Operation, Duration] = {}
        self._blocks: dict[Block, tuple[Duration, dict[Operation, float]]] = {}

    def reordered(self, orders: Orders) -> Timer:
        other = Timer(self._costs, self._hardware, orders)
        other._leaves = self._leaves
        return other

    def of(self, op: Operation) -> Duration:
        if op in self._leaves:
            return self._leaves[op]
        if (contents := self._costs.contents(op)) is None:
            self._leaves[op] = self._in_sequence(self._costs.of(op))
            return self._leaves[op]
        total, compute, communication = self._in_sequence(contents.own)
        for region, times in contents.regions:
            for inner in map(self.of_block, region.blocks):
                total += inner.total * times
                compute += inner.compute * times
                communication += inner.communication * times
        return Duration(total, compute, communication)

    def of_block(self, block: Block) -> Duration:
        return self._run(block)[0]

    def events(self, outermost: Block) -> Iterator[Event]:
        """Those of a block come before those of the blocks within it."""
        pending = [(outermost, 0.0, 1)]
        while pending:
            block, origin, times = pending.pop()
            for op, offset in self._run(block)[1].items():
                start = origin + offset
                contents = self._costs.contents(op)
                regions = contents.regions if contents else ()
                own = self._in_sequence(contents.own) if contents else self.of(op)
                if any(count > 1 for _, count in regions):
                    yield Event(op, "loop", start, start + self.of(op).total, times)
                if own.communication:
                    yield Event(op, "communication", start, start + own.communication, times)
                if own.compute:
                    yield Event(op, "compute", start + own.communication, start + own.total, times)
                start += own.total
                for region, count in regions:
                    for inner in region.blocks if count else ():
                        pending.append((inner, start, times * count))
                        start += self.of_block(inner).total

    def _in_sequence(self, cost: Cost) -> Duration:
        if cost not in self._of_cost:
            compute = self._hardware.compute_seconds(cost)
            communication = self._hardware.transfer_seconds(cost)
            self._of_cost[cost] = Duration(compute + communication, compute, communication)
        return self._of_cost[cost]

    def _run(self, block: Block) -> tuple[Duration, dict[Operation, float]]:
        """The duration of one run of `block`, and the start of each op."""
        if block not in self._blocks:
            resources, compute, communication = Resources(), 0.0, 0.0
            starts: dict[Operation, float] = {}
            ends: dict[Operation | None, float] = {}
            for op in self._orders.get(block) or block:
                duration = self.of(op)
                ready = max([ends.get(value.op, 0.0) for value in op.values_read()], default=0.0)
                starts[op] = resources.issue(duration, ready)
                ends[op] = starts[op] + duration.total
                compute += duration.compute
                communication += duration.communication
            total = max(resources.compute, resources.link)
            self._blocks[block] = Duration(total, compute, communication), starts
        return self._blocks[block]


def timeline(function: Func, hardware: Hardware, costs: CostModel | None = None) -> Timeline:
    """One call of `function` on one device, in the order in which its ops stand."""
    with bulk_work():
        analyses = Analyses(SymbolTable.around(function).root)
        graph = analyses.get(CallGraph)
        graph.check_expansion()
        costs = costs or analyses.get(CostModel)
        timer, block = Timer(costs, hardware), function.body.block
        for caller in graph.bottom_up:  # so that a long chain of calls needs no deep recursion
            if graph.calls[caller]:
                timer.of_block(caller.body.block)
        events = sorted(timer.events(block), key=lambda event: event.start)
        return Timeline(timer.of_block(block), events, costs.of(function).unknown)
