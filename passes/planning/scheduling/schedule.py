"""The pass `schedule`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from meshir.dialects.builtin import Module
from meshir.dialects.func import entry_functions
from meshir.ir.blocks import Block
from meshir.ir.diagnostics import Diagnostic, Error, report
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, option, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.hardware import DEFAULT_HARDWARE, HARDWARE_HELP, load_hardware
from meshir.passes.planning.memory.liveness import Liveness, Orders
from meshir.passes.planning.memory.profile import MemoryProfile
from meshir.passes.planning.memory.reuse import Sharing
from meshir.passes.planning.scheduling import orders
from meshir.passes.planning.scheduling.graph import BlockGraph
from meshir.passes.planning.scheduling.overlap import overlapped
from meshir.passes.planning.scheduling.timeline import Timer
from meshir.runtime.placement import drop_plan

Candidate = Mapping[Block, Sequence[int]]  # an order of nodes for every block
Figures = list[float]  # lower is better

_FOR_MEMORY = (orders.as_written, orders.output_by_output, orders.deepest_first)
# Running ahead costs nothing away from the peak, so more than the slack may turn out to fit.
_BUDGETS_PER_SLACK = (4.0, 1.0, 0.25)
_ROUNDING = 1e-9  # sums of the same times in another order differ by less than this fraction


def _fraction(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ValueError("a fraction of 0 or more, such as 0.1")


class Schedule(Pass[Module], name="schedule", preserves=(SymbolTable, EffectAnalysis)):
    """Reorders ops for the lowest peak memory, for locality, or to hide collectives.

    It measures several orders on the whole program, and keeps the input unless one is better.
    """

    objective: str = option(
        default="memory", choices=("memory", "locality", "overlap"), help="what to improve"
    )
    hardware: str = option(default=DEFAULT_HARDWARE, help=f"for overlap: {HARDWARE_HELP}")
    memory_slack: float = option(
        default=0.1, parse=_fraction, help="for overlap: the fraction by which the peak may grow"
    )
    symbols: SymbolTable = requires(SymbolTable)
    calls: CallGraph = requires(CallGraph)
    effects: EffectAnalysis = requires(EffectAnalysis)
    costs: CostModel = requires(CostModel)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        try:
            self.calls.check_expansion()
            sharing = Sharing(self.symbols)
            walks = [Liveness(entry, sharing) for entry in entry_functions(root)]
            for walk in walks:
                walk.require_sizes()
        except Error as error:
            cause = error.diagnostics[0]
            report(Diagnostic("warning", cause.location, f"nothing is reordered: {cause.message}"))
            return
        search = _Search(walks, self.effects)
        if self.objective == "memory":
            search.improve(_FOR_MEMORY, search.peaks)
        elif self.objective == "locality":
            search.improve((*_FOR_MEMORY, orders.consumers_first), search.distances)
        else:
            self._hide_collectives(search)
        if search.best is not search.given:
            drop_plan(root)
            for block, ops in search.ops_of(search.best).items():
                for op in ops:
                    block.append(op)

    def _hide_collectives(self, search: _Search) -> None:
        timer = Timer(self.costs, load_hardware(self.hardware))
        peaks = search.peaks(search.given)
        slack = self.memory_slack

        def seconds(candidate: Candidate) -> Figures:
            if any(new > old * (1 + slack) for new, old in zip(search.peaks(candidate), peaks)):
                return [math.inf] * len(peaks)
            timed = timer.reordered(search.ops_of(candidate))
            return [timed.of_block(walk.entry.body.block).total for walk in search.walks]

        def until_one_fits() -> Iterator[orders.Strategy]:
            for factor in _BUDGETS_PER_SLACK:
                if search.best is search.given:
                    budget = factor * slack * max(peaks, default=0)
                    yield partial(overlapped, timer=timer, budget=budget)

        search.improve(until_one_fits(), seconds)


class _Search:
    """The best order so far of the blocks that the walks of some entry functions went through."""

    def __init__(self, walks: Sequence[Liveness], effects: EffectAnalysis) -> None:
        self.walks = walks
        walk_of = {block: walk for walk in walks for block in walk.deaths}
        self._graphs = {block: BlockGraph(block, walk, effects) for block, walk in walk_of.items()}
        self.given: Candidate = {block: list(graph.nodes) for block, graph in self._graphs.items()}
        self.best = self.given

    def improve(
        self, strategies: Iterable[orders.Strategy], measure: Callable[[Candidate], Figures]
    ) -> None:
        """Keep an order only if it lowers some figure and raises none."""
        lowest, tried = measure(self.best), [self.best]
        for strategy in strategies:
            candidate = {block: strategy(graph) for block, graph in self._graphs.items()}
            if candidate not in tried:
                tried.append(candidate)
                figures = measure(candidate)
                is_lower = sum(figures) < sum(lowest) * (1 - _ROUNDING)
                if is_lower and all(new <= old for new, old in zip(figures, lowest)):
                    self.best, lowest = candidate, figures

    def ops_of(self, candidate: Candidate) -> Orders:
        return {block: self._graphs[block].in_order(nodes) for block, nodes in candidate.items()}

    def peaks(self, candidate: Candidate) -> Figures:
        walks: Iterable[Liveness] = self.walks
        if candidate is not self.given:
            ops = self.ops_of(candidate)
            walks = (Liveness(walk.entry, walk.sharing, ops) for walk in walks)
        return [MemoryProfile(walk).peak for walk in walks]

    def distances(self, candidate: Candidate) -> Figures:
        return [sum(self._graphs[b].reuse_distance(nodes) for b, nodes in candidate.items())]
