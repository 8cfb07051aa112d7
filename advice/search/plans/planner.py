"""Planning on one mesh: solve, write the solution down, and hold it to the predictor."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from meshir.advice.predict.lifetimes import Lifetimes
from meshir.advice.report.data import Report
from meshir.advice.report.measure import prediction
from meshir.advice.search.edits import After, Before, Edit, Slot
from meshir.advice.search.plans.annotating import Annotator, stroke_of
from meshir.advice.search.plans.descent import Descent, Solution
from meshir.advice.search.plans.python import PlacedConstraint
from meshir.advice.search.plans.sites import Port
from meshir.advice.search.plans.solver import score
from meshir.advice.search.plans.space import Space
from meshir.advice.search.plans.terms import Prices
from meshir.advice.search.propagated import guards
from meshir.advice.search.trials import Workbench
from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import collect_diagnostics
from meshir.ir.layout import Layout
from meshir.ir.locations import FileLocation
from meshir.ir.sharding import TensorSharding
from meshir.passes.origins import CallStacks
from meshir.passes.partition.program import MeshedModule
from meshir.passes.planning.hardware import Hardware

_MOST_CORRECTIONS = 3
_WORTH_A_CONSTRAINT = 0.002  # of the score; three times as much in the backward pass
_MOST_LOST = 1.01  # by all the constraints that are dropped


class Draft(NamedTuple):
    """A solution, the annotations that express it, and what the predictor says of those.

    It keeps its `rank` when it loses constraints, and so its place among the others.
    """

    solution: Solution
    edit: Edit
    report: Report
    rank: float
    is_as_written: bool = False


class Planner:
    """`solutions` and `drafts` grow as it works, so the best so far is at hand at any time."""

    def __init__(self, module: Module, entry: str, hardware: Hardware, limit: float) -> None:
        self.bench = bench = Workbench(module, entry, hardware)
        self.scope = MeshedModule(bench.prepared, bench.symbols).scope
        self.stacks = CallStacks(module)
        self._prices = Prices(self.scope, hardware, bench.symbols)
        self.space = Space(bench.entry, self.scope, self._prices, Lifetimes(bench.entry))
        self._descent = Descent(self.space.terms, self._prices, self.scope.free_axes)
        self._limit = limit
        self.solutions: list[Solution] = []
        self.drafts: list[Draft] = []

    def layouts(self, solution: Solution) -> Callable[[Port], Layout]:
        return lambda port: port.layout(self._descent.split_of(solution, port.site))

    def ranked(self) -> list[Solution]:
        """Where the descents have got to, the best first."""
        reached = self.solutions or [self._descent.start]
        distinct = {(round(s.seconds / self._descent.ideal, 3), s.peak): s for s in reached}
        return sorted(distinct.values(), key=self.rank)

    def rank(self, solution: Solution) -> float:
        """In seconds, so that meshes compare."""
        return self._score(solution.seconds, solution.peak)

    def _score(self, seconds: float, peak: float) -> float:
        return score(seconds / self._descent.ideal, peak / self._limit) * self._descent.ideal

    def best(self) -> Draft:
        return min(self.drafts, key=lambda draft: draft.rank)

    def module_of(self, edit: Edit) -> Module:
        return edit.applied(self.bench.module, self.bench.entry.sym_name)

    def _predicted(self, solution: Solution, edit: Edit) -> Draft:
        edit |= guards(self.bench, edit, self.scope)
        hardware, entry = self.bench.hardware, self.bench.entry.sym_name
        with collect_diagnostics():  # each draft would repeat the warnings
            found = prediction(self.module_of(edit), hardware, entry)
        return Draft(solution, edit, found, self._score(found.time.step, found.memory.peak))

    def explore(self, spend: Callable[[], bool], openings: int | None = None) -> None:
        for opening in islice(self._descent.openings(), openings):
            place = len(self.solutions)
            for solution in self._descent.descend(self._descent.start, opening, self._limit, spend):
                self.solutions[place:] = [solution]

    def draft(self, solution: Solution) -> Draft:
        layouts, size = self.layouts(solution), (solution.seconds, solution.peak)
        edit = Annotator(self.bench, self.stacks, self.space, layouts, *size).edit()
        self.drafts.append(self._predicted(solution, edit))
        return self.drafts[-1]

    def draft_as_written(self) -> None:
        """Propagation can reach layouts that the search lacks, such as those with sub-axes."""
        draft = self._predicted(self._descent.start, Edit())
        self.drafts.append(draft._replace(rank=draft.rank * _MOST_LOST, is_as_written=True))

    def correct(self, spend: Callable[[], bool]) -> None:
        """The terms only estimate the peak. Solve again for a limit that allows for their error."""
        draft = self.best()
        for _ in range(_MOST_CORRECTIONS):
            solution, peak = draft.solution, draft.report.memory.peak
            error = peak / max(solution.peak, 1)
            if abs(error - 1) < 0.02 and peak <= self._limit:
                return
            if max(solution.peak, peak) < 0.7 * self._limit:
                return
            *_, solution = (
                solution,
                *self._descent.descend(solution, (), self._limit / error, spend),
            )
            if any(solution.splits == tried.solution.splits for tried in self.drafts):
                return
            draft = self.draft(solution)

    def prune(self, work: int) -> None:
        """Drop the constraints that gain next to nothing, for trials of so many ops in all."""
        draft, end = self.best(), self.bench.work + work
        if not (strokes := list(self._strokes(draft.edit))):
            return
        edit, first = draft.edit, self.bench.trial(draft.edit).figures
        least = kept = self._score(first.seconds, first.peak)
        for slots, is_backward in strokes:
            if self.bench.work >= end:
                break
            gc.collect(0)  # the last trial's copy of the program
            trial = self.bench.trial(
                Edit({s: x for s, x in edit.shardings.items() if s not in slots})
            )
            worth = _WORTH_A_CONSTRAINT * (3 if is_backward else 1)
            bound = min(kept * (1 + worth), least * _MOST_LOST)
            if trial.seconds > bound or trial.memory.peak > max(self._limit, first.peak):
                continue
            if (found := self._score(trial.seconds, trial.memory.peak)) <= bound:
                edit, kept = trial.edit, found
        if edit is not draft.edit:
            pruned = self._predicted(draft.solution, edit)
            if pruned.rank <= draft.rank * _MOST_LOST**2:
                self.drafts[self.drafts.index(draft)] = pruned._replace(rank=draft.rank)

    def placed_constraints(self, draft: Draft) -> list[PlacedConstraint]:
        """One for all layers, by file and line."""
        found: dict[tuple[FileLocation | None, str, TensorSharding], bool] = {}
        for slot, sharding in draft.edit.shardings.items():
            if isinstance(slot, After | Before) and sharding:
                op = slot.op
                stack = self.stacks.of(self.bench.copies(op)[0].location)
                value = (op.results if isinstance(slot, After) else op.operands)[slot.index]
                role = "result" if isinstance(slot, After) else f"operand {slot.index}"
                shape = "x".join(map(str, value.shape))
                key = stack.position, f"{role} ({shape}) of {op.name.partition('.')[2]}", sharding
                found[key] = found.get(key, True) and stack.phase == "backward"
        placed = [
            PlacedConstraint(at, self.stacks.text(at) if at else "", subject, sharding, is_backward)
            for (at, subject, sharding), is_backward in found.items()
        ]
        return sorted(
            placed, key=lambda c: (c.position.filename, c.position.line) if c.position else ("", 0)
        )

    def _strokes(self, edit: Edit) -> Iterator[tuple[set[Slot], bool]]:
        """Like layers go together. Those of the backward pass are first, as Python lacks them."""
        strokes: defaultdict[tuple[bool, Hashable], set[Slot]] = defaultdict(set)
        for slot in edit.shardings:
            if isinstance(slot, After | Before):
                strokes[stroke_of(slot, self.bench.copies(slot.op)[0], self.stacks)].add(slot)
        for (is_backward, _), slots in sorted(strokes.items(), key=lambda item: not item[0][0]):
            yield slots, is_backward
