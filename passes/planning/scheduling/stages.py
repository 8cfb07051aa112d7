"""Cutting a program into pipeline stages, and how micro-batches would flow through them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.ir.attributes import IntegerAttr
from meshir.ir.blocks import Block
from meshir.ir.diagnostics import Diagnostic, Error, report
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.passes.analysis import Analyses
from meshir.passes.base import Pass, option, requires
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.hardware import (
    DEFAULT_HARDWARE,
    HARDWARE_HELP,
    Hardware,
    load_hardware,
)
from meshir.runtime.interpreter import find_entry

STAGE = "meshir.stage"
_MAX_COUNT = 1024
_IMBALANCE = 0.02  # by this much the slowest stage may grow, if less data then crosses the cuts
_CHART_WIDTH = 64


class Stage(NamedTuple):
    """For one micro-batch: the time on a device, and what goes on to the next stage."""

    ops: Sequence[Operation]
    seconds: float
    bytes_sent: int
    send_seconds: float


class StagePlan(NamedTuple):
    """Micro-batch `m` starts on stage `s` at `starts[s][m]`.

    If `unknown` names anything that could not be counted, the times are lower bounds.
    """

    stages: Sequence[Stage]
    starts: Sequence[Sequence[float]]
    unknown: frozenset[str]

    @property
    def seconds(self) -> float:
        return self.starts[-1][-1] + self.stages[-1].seconds

    @property
    def bubble(self) -> float:
        """The fraction of their time in which the stages are idle."""
        busy = len(self.starts[0]) * sum(stage.seconds for stage in self.stages)
        return max(1 - busy / (len(self.stages) * self.seconds), 0.0) if self.seconds else 0.0

    def chart(self, index: int) -> str:
        """A stage over time: the last digit of the micro-batch at work, or a dot."""
        starts, marks = self.starts[index], []
        for column in range(_CHART_WIDTH):
            time = (column + 0.5) / _CHART_WIDTH * self.seconds
            batch = bisect_right(starts, time) - 1
            is_busy = batch >= 0 and time < starts[batch] + self.stages[index].seconds
            marks.append(str(batch % 10) if is_busy else ".")
        return "".join(marks)


def plan_stages(
    function: Func,
    count: int,
    micro_batches: int,
    hardware: Hardware,
    costs: CostModel | None = None,
) -> StagePlan:
    """Cut the ops, in their order, into `count` runs. A micro-batch is one call of `function`."""
    if min(count, micro_batches) < 1:
        raise ValueError("there must be at least one stage and one micro-batch")
    symbols = SymbolTable.around(function)
    with bulk_work():
        costs = costs or Analyses(symbols.root).get(CostModel)
        block = _working_block(function, costs)
        *ops, _ = block
        if len(ops) < count:
            problem = f"has {counted(len(ops), 'op')} to divide, too few for {count} stages"
            raise function.error(f"@{function.sym_name} {problem}")
        op_costs = list(map(costs.of, ops))
        seconds = {cost: hardware.seconds(cost) for cost in set(op_costs)}
        elapsed = list(accumulate(map(seconds.__getitem__, op_costs), initial=0.0))
        crossing = _crossing_bytes(ops, costs)
        stages = []
        for start, end in pairwise(_cuts(elapsed, crossing, count)):
            sent, link = crossing[end], hardware.link
            send_seconds = link.latency + sent / link.bandwidth if sent else 0.0
            stages.append(Stage(ops[start:end], elapsed[end] - elapsed[start], sent, send_seconds))
        return StagePlan(stages, _flow(stages, micro_batches), costs.of(function).unknown)


def _working_block(function: Func, costs: CostModel) -> Block:
    """The body, or what is inside it if that is one call or one manual computation."""
    region = function.body
    while len(region.blocks) == 1:
        block = region.block
        assert block.first is not None
        contents = costs.contents(block.first) if block.first.next is block.last else None
        if not contents or len(block.first.regions) > 1 or [n for _, n in contents.regions] != [1]:
            return block
        region = contents.regions[0][0]
    raise function.error("has several blocks, but stages are cut from one")


def _crossing_bytes(ops: Sequence[Operation], costs: CostModel) -> list[int]:
    """What must be sent on at a cut before each op. Arguments and constants are everywhere."""
    last_reader = {value: index for index, op in enumerate(ops) for value in op.values_read()}
    change = [0] * (len(ops) + 1)
    for index, op in enumerate(ops):
        for value in op.results if op.constant_value() is None else ():
            if (size := costs.bytes_of(value)) is None:
                raise Error.at(value.location, f"the size in bytes of {value.type} is not known")
            change[index + 1] += size
            change[last_reader.get(value, index) + 1] -= size
    return list(accumulate(change))


def _cuts(elapsed: Sequence[float], crossing: Sequence[int], count: int) -> list[int]:
    """Where each stage starts, and the last one ends. Each cut is the thinnest within reach."""
    limit, end = _slowest_stage(elapsed, count) * (1 + _IMBALANCE), len(elapsed) - 1
    earliest = [end]  # the first op from which 0, 1, 2... stages can do all the rest
    for _ in range(count - 1):
        earliest.append(bisect_left(elapsed, elapsed[earliest[-1]] - limit))
    cuts = [0]
    for left in range(count - 1, 0, -1):
        start = cuts[-1]
        last = min(bisect_right(elapsed, elapsed[start] + limit) - 1, end - left)
        first = min(max(earliest[left], start + 1), last)
        even = elapsed[start] + (elapsed[end] - elapsed[start]) / (left + 1)
        ranked = ((crossing[at], abs(elapsed[at] - even), at) for at in range(first, last + 1))
        cuts.append(min(ranked)[-1])
    return [*cuts, end]


def _slowest_stage(elapsed: Sequence[float], count: int) -> float:
    """The least time per stage in which `count` stages get through, by bisection."""
    low, high = 0.0, elapsed[-1]
    for _ in range(50):
        middle, reached = (low + high) / 2, 0
        for _ in range(count):
            reached = bisect_right(elapsed, elapsed[reached] + middle) - 1
        low, high = (low, middle) if reached == len(elapsed) - 1 else (middle, high)
    return high


def _flow(stages: Sequence[Stage], micro_batches: int) -> list[list[float]]:
    """A stage works on one micro-batch at a time, and sends one on while it starts the next."""
    arrivals, starts = [0.0] * micro_batches, []
    for stage in stages:
        row, free, link_free = [], 0.0, 0.0
        for batch, arrival in enumerate(arrivals):
            row.append(max(free, arrival))
            free = row[-1] + stage.seconds
            arrivals[batch] = link_free = max(link_free, free) + stage.send_seconds
        starts.append(row)
    return starts


def _count(text: str) -> int:
    if text.isdecimal() and 1 <= int(text) <= _MAX_COUNT:
        return int(text)
    raise ValueError(f"a whole number from 1 to {_MAX_COUNT}")


class PipelineStages(Pass[Module], name="pipeline-stages", preserves=(SymbolTable,)):
    """Cuts a program into stages of balanced cost, and marks each op with `meshir.stage`."""

    stages: int = option(default=2, parse=_count, help="how many stages to make")
    micro_batches: int = option(default=8, parse=_count, help="how many runs follow one another")
    hardware: str = option(default=DEFAULT_HARDWARE, help=HARDWARE_HELP)
    entry: str = option(default="main", help="the function to cut")
    report: bool = option(default=True, help="remark on the timeline and its bubble")
    costs: CostModel = requires(CostModel)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        function, hardware = find_entry(root, self.entry), load_hardware(self.hardware)
        plan = plan_stages(function, self.stages, self.micro_batches, hardware, self.costs)
        if self.report:
            report(_summary(function, plan))
        for op in root.walk():
            op.set_attribute(STAGE, None)
        for index, stage in enumerate(plan.stages):
            for op in stage.ops:
                op.set_attribute(STAGE, IntegerAttr(index))


def _summary(function: Func, plan: StagePlan) -> Diagnostic:
    batches = counted(len(plan.starts[0]), "micro-batch", "micro-batches")
    remark = Diagnostic(
        "remark",
        function.location,
        f"{batches} through {counted(len(plan.stages), 'stage')}: {_shown(plan.seconds)}, "
        f"with a bubble of {plan.bubble:.1%}",
    )
    width = len(str(len(plan.stages) - 1))
    for index, stage in enumerate(plan.stages):
        work = f"{counted(len(stage.ops), 'op')}, {_shown(stage.seconds)}"
        sent = f", sends {stage.bytes_sent:,} bytes" if stage.bytes_sent else ""
        remark.note(None, f"stage {index:{width}} |{plan.chart(index)}| {work}{sent}")
    for unknown in sorted(plan.unknown):
        remark.note(None, f"these are lower bounds, as {unknown} is not known")
    return remark


def _shown(seconds: float) -> str:
    return f"{seconds * 1e3:,.3f} ms"
