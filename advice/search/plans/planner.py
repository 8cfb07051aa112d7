"""Planning on one mesh: solve, write the solution down, and hold it to the predictor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from meshir.advice.predict.quick_peak import QuickPeak
from meshir.advice.search.edits import After, Before, Edit, Slot
from meshir.advice.search.plans.annotating import Annotator
from meshir.advice.search.plans.descent import Descent, Solution
from meshir.advice.search.plans.python import PlacedConstraint
from meshir.advice.search.plans.sites import Port
from meshir.advice.search.plans.solver import score
from meshir.advice.search.plans.space import Space
from meshir.advice.search.plans.terms import Prices
from meshir.advice.search.trials import Figures, Workbench
from meshir.dialects.builtin import Module
from meshir.ir.layout import Layout
from meshir.ir.locations import FileLocation
from meshir.ir.sharding import TensorSharding
from meshir.passes.origins import CallStacks, Stack
from meshir.passes.partition.program import MeshedModule
from meshir.passes.planning.hardware import Hardware

_MOST_CORRECTIONS = 3
_WORTH_A_CONSTRAINT = 0.002  # of the score; three times as much in the backward pass


class Draft(NamedTuple):
    """A solution, the annotations that express it, and what the predictor says of those."""

    solution: Solution
    edit: Edit
    figures: Figures


class Planner:
    """`solutions` and `drafts` grow as it works, so the best so far is at hand at any time."""

    def __init__(self, module: Module, entry: str, hardware: Hardware, limit: float) -> None:
        self.bench = bench = Workbench(module, entry, hardware)
        self.scope = MeshedModule(bench.prepared, bench.symbols).scope
        self.stacks = CallStacks(module)
        self._prices = Prices(self.scope, hardware, bench.symbols)
        self.space = Space(bench.entry, self.scope, self._prices, QuickPeak(bench.entry))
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
        return self._descent.rank(solution, self._limit) * self._descent.ideal

    def judge(self, figures: Figures) -> float:
        ideal = self._descent.ideal
        return score(figures.seconds / ideal, figures.peak / self._limit) * ideal

    def best(self) -> Draft:
        return min(self.drafts, key=lambda draft: self.judge(draft.figures))

    def explore(self, spend: Callable[[], bool], openings: int | None = None) -> None:
        for opening in islice(self._descent.openings(), openings):
            place = len(self.solutions)
            for solution in self._descent.descend(self._descent.start, opening, self._limit, spend):
                self.solutions[place:] = [solution]

    def draft(self, solution: Solution, rounds: int | None = None) -> Draft:
        annotator = Annotator(self.bench, self.space, self._prices, self.layouts(solution))
        *_, edit = islice(annotator.edits(solution.seconds, solution.peak), rounds)
        self.drafts.append(Draft(solution, edit, self.bench.trial(edit).figures))
        return self.drafts[-1]

    def correct(self, spend: Callable[[], bool]) -> None:
        """The terms only estimate the peak. Solve again for a limit that allows for their error."""
        draft = self.best()
        for _ in range(_MOST_CORRECTIONS):
            solution, error = draft.solution, draft.figures.peak / max(draft.solution.peak, 1)
            if abs(error - 1) < 0.02 and draft.figures.peak <= self._limit:
                return
            if max(solution.peak, draft.figures.peak) < 0.7 * self._limit:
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
        first = draft = self.best()
        end, place = self.bench.work + work, self.drafts.index(draft)
        for slots, weight in self._constraint_groups(draft.edit):
            if self.bench.work >= end:
                break
            edit = Edit({s: x for s, x in draft.edit.shardings.items() if s not in slots})
            figures = self.bench.trial(edit).figures
            bound = min(self.judge(draft.figures), self.judge(first.figures) * 1.005)
            is_worse = self.judge(figures) > bound * (1 + weight * _WORTH_A_CONSTRAINT)
            if not is_worse and figures.peak <= max(self._limit, draft.figures.peak):
                draft = draft._replace(edit=edit, figures=figures)
                self.drafts[place] = draft

    def placed_constraints(self, draft: Draft) -> list[PlacedConstraint]:
        """One for all layers, by file and line."""
        found: dict[tuple[FileLocation | None, str, TensorSharding], bool] = {}
        for slot, sharding in draft.edit.shardings.items():
            if isinstance(slot, After | Before) and sharding:
                stack, op = self._stack_of(slot), slot.op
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

    def _stack_of(self, slot: After | Before) -> Stack:
        return self.stacks.of(self.bench.copies(slot.op)[0].location)

    def _constraint_groups(self, edit: Edit) -> Iterator[tuple[set[Slot], int]]:
        """Like layers go together. Those of the backward pass are first, as Python lacks them."""
        groups: defaultdict[tuple[bool, Hashable], set[Slot]] = defaultdict(set)
        for slot, sharding in edit.shardings.items():
            if isinstance(slot, After | Before):
                is_backward = self._stack_of(slot).phase == "backward"
                groups[is_backward, (type(slot), slot.op.signature(), slot.index, sharding)].add(
                    slot
                )
        for (is_backward, _), slots in sorted(groups.items(), key=lambda item: not item[0][0]):
            yield slots, 3 if is_backward else 1
