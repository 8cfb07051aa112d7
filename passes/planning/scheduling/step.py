"""How long a step takes once a compiler has moved transfers behind compute.

A transfer between two products holds up the second. Any other can go on in the background: a
gather of weights is started early, in a loop one trip ahead, and a sum of gradients is awaited
late. So the order in which the ops stand does not matter.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from meshir.ir.blocks import Block
from meshir.ir.flow import loop_body
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.hardware import Hardware
from meshir.passes.planning.scheduling.timeline import Duration, Timer
from meshir.passes.planning.work import ATTENTION, Cost, HostCopy, Transfer


class Stretch(NamedTuple):
    """One run of a block on any hardware, less the blocks within it.

    `transfers` and `copies` are the parts of `whole` that its kernels can hide. They use different
    links, so each is hidden on its own.
    """

    whole: Cost
    transfers: Cost
    copies: Cost

    def duration(self, hardware: Hardware) -> Duration:
        """Short kernels run no faster than the host can queue them, and the collectives."""
        tuning, whole = hardware.tuning, self.whole
        queued = sum(whole.counts.values()) if whole.launches else 0
        compute = max(hardware.compute_seconds(whole), tuning.dispatch * queued)
        sending = hardware.transfer_seconds(whole)
        movable = (hardware.transfer_seconds(cost) for cost in (self.transfers, self.copies))
        hidden = tuning.overlap * sum(min(seconds, compute) for seconds in movable)
        return Duration(compute + sending - hidden, compute, sending)


def stretches(costs: CostModel, outermost: Block) -> Iterator[tuple[Stretch, int]]:
    """With how often each runs. Their durations add up to the step."""
    pending = [(outermost, 1)]
    while pending:
        block, times = pending.pop()
        yield _stretch(costs, block, _movable(costs, block)), times
        for contents in filter(None, map(costs.contents, block)):
            pending += ((b, times * n) for region, n in contents.regions for b in region.blocks)


class StepTimer(Timer):
    """On hardware that was not tuned, ops run in the order in which they stand."""

    def _run(self, block: Block) -> tuple[Duration, dict[Operation, float]]:
        tuning = self._hardware.tuning
        if block in self._blocks or not (tuning.overlap or tuning.dispatch):
            return super()._run(block)
        movable = _movable(self._costs, block)
        stretch = _stretch(self._costs, block, movable)
        own = stretch.duration(self._hardware)
        starved = own.compute - self._hardware.compute_seconds(stretch.whole)
        hidden = own.compute + own.communication - own.total
        durations = {op: self.of(op) for op in block}
        in_a_row, compute, communication = map(sum, zip(Duration(), *durations.values()))
        total = in_a_row + starved - hidden
        background = sum(durations[op].total for op in movable)
        starts: dict[Operation, float] = {}
        now = link = 0.0
        for op, (seconds, _, _) in durations.items():
            if op in movable and seconds:
                starts[op] = max(min(max(link, now - seconds), total - seconds), 0.0)
                link = starts[op] + seconds
                now += seconds * (1 - hidden / background)
            else:
                starts[op], now = now, now + seconds
            now += starved / len(durations)
        self._blocks[block] = Duration(total, compute + starved, communication), starts
        return self._blocks[block]


def _stretch(costs: CostModel, block: Block, movable: Collection[Operation]) -> Stretch:
    own = (c.own if (c := costs.contents(op)) else costs.of(op) for op in block)
    moved = Cost.total(map(costs.of, movable))
    return Stretch(Cost.total(own), moved.only(Transfer), moved.only(HostCopy))


def _movable(costs: CostModel, block: Block) -> dict[Operation, None]:
    """The ops that only communicate, and beside which there is work that does not wait for them."""
    cost = {op: costs.of(op) for op in block}
    sending = [
        op for op, c in cost.items() if c.counts and not c.kernels and not costs.contents(op)
    ]
    if not sending:
        return {}
    computing = {op for op in cost if cost[op].kernels}
    work = {op for op in computing if _has_product(cost[op])} or computing
    before, after = _work_before(block, work, ()), _work_after(block, work, ())
    longest = max(before.values(), default=0)
    owner = block.parent_op
    if owner and (loop := loop_body(owner.runs())) and loop.body is block.region:
        carried = list(zip(block.arguments, block.terminator.operands))
        before, after = (
            _work_before(block, work, (old for old, new in carried if before.get(new))),
            _work_after(block, work, (new for old, new in carried if after.get(old))),
        )
        longest += 2  # the trips around it have work too
    sides = {op: (_most(before, op.operands), _most(after, op.results)) for op in sending}
    return dict.fromkeys(op for op in sending if not all(sides[op]) and sum(sides[op]) < longest)


def _has_product(cost: Cost) -> bool:
    return any(kernel.product or kernel.kind == ATTENTION for kernel in cost.kernels)


def _most(depths: dict[Value, int], values: Iterable[Value]) -> int:
    return max([depths.get(value, 0) for value in values], default=0)


def _work_before(block: Block, work: set[Operation], late: Iterable[Value]) -> dict[Value, int]:
    """The longest chain of `work` that each value waits for. `late` arguments start with one."""
    depths = dict.fromkeys(late, 1)
    for op in block:
        depths.update(dict.fromkeys(op.results, _most(depths, op.values_read()) + (op in work)))
    return depths


def _work_after(block: Block, work: set[Operation], awaited: Iterable[Value]) -> dict[Value, int]:
    """The longest chain of `work` that waits for each value."""
    depths = dict.fromkeys(awaited, 1)
    for op in reversed(block):
        depth = _most(depths, op.results) + (op in work)
        for value in op.values_read():
            depths[value] = max(depths.get(value, 0), depth)
    return depths
