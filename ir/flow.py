"""Which regions and functions an op runs, how often, and how values flow through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from meshir.ir.blocks import Block, Region
from meshir.ir.values import Use, Value

if TYPE_CHECKING:
    from meshir.ir.operation import Operation


class Run(NamedTuple):
    """A region, or a function by its name, that runs `times` times when its op runs once.

    `arguments` are the operands that it starts from, and `results` those of the op, if they are
    what it returns. Either is left out where the op makes the one from the other in its own way.
    With `feeds_back`, what it returns takes the place of `arguments` in all later runs of the op's
    regions. `control` is the value that decides whether or how often it runs. Of the runs with
    `is_branch`, only one happens.
    """

    body: Region | str
    times: int | None = 1  # None if it is not known
    arguments: Sequence[Value] = ()
    results: Sequence[Value] = ()
    feeds_back: bool = False
    control: Value | None = None
    is_branch: bool = False

    @property
    def region(self) -> Region:
        """The body, where it is known not to be a function."""
        assert isinstance(self.body, Region)
        return self.body


class DataFlowEdge(NamedTuple):
    """Values that flow unchanged through an op. The first target owns the edge's sharding."""

    sources: Sequence[Use]
    targets: Sequence[Value]


def loop_body(runs: Sequence[Run]) -> Run | None:
    return next((run for run in runs if run.feeds_back), None)


def flows(op: Operation) -> list[DataFlowEdge]:
    """The edges into and out of the regions that `op` runs."""
    runs = [run for run in op.runs() if isinstance(run.body, Region)]
    if loop := loop_body(runs):
        end, takers = loop.region.block.terminator, [r.region for r in runs if r.arguments]
        carried = zip(_uses(op, loop), loop.results, *(region.arguments for region in takers))
        return [DataFlowEdge((use, (end, i)), tied) for i, (use, *tied) in enumerate(carried)]
    ends = [run.region.block.terminator for run in runs if run.results]
    entering = (pair for run in runs for pair in zip(_uses(op, run), run.region.arguments))
    leaving = op.results if ends else ()
    return [
        *(DataFlowEdge((use,), (argument,)) for use, argument in entering),
        *(DataFlowEdge([(end, result.index) for end in ends], (result,)) for result in leaving),
    ]


def _uses(op: Operation, run: Run) -> list[Use]:
    passed, count = list(run.arguments), len(run.arguments)
    first = next(i for i in range(len(op.operands) + 1) if op.operands[i : i + count] == passed)
    return [(op, index) for index in range(first, first + count)]


def last_uses(block: Block, ops: Sequence[Operation]) -> list[tuple[Operation, list[Value]]]:
    """The ops of `block` in some order, each with those of its values that it reads last."""
    undecided = {*block.arguments, *(result for op in ops for result in op.results)}
    found = []
    for op in reversed(ops):
        dying = [value for value in dict.fromkeys(op.values_read()) if value in undecided]
        undecided.difference_update(dying)
        found.append((op, dying))
    return found[::-1]


def passed_through(op: Operation) -> Sequence[DataFlowEdge]:
    """The op's data-flow edges. Shardings do not propagate through an `if`, but values do."""
    edges = op.data_flow_edges()
    is_branching = not edges and op.regions and any(run.is_branch for run in op.runs())
    return flows(op) if is_branching else edges
