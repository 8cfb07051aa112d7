"""Finding a split for every site, an axis at a time.

With the other axes where they are, a site has a few candidates for one axis, and the best choice
for the whole program can be found exactly. Steps that move two axes as one, or trade them, get
out of many of the valleys that this leaves, and several starts out of more.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from meshir.advice.search.plans.likeness import numbered
from meshir.advice.search.plans.sites import Site, Split, variations
from meshir.advice.search.plans.solver import Clock, Table, score, solve
from meshir.advice.search.plans.terms import Form, Prices, Span, Term
from meshir.ir.sharding import Axes

Step = tuple[Axes, ...]  # groups of axes, each of which moves as one
_FUSS = 5e-4  # of a step: what a change of layout must gain to be worth a reader's attention
_LEAST_GAIN = 1e-3
_MOST_CELLS = 6000  # in all tables, for a step that moves every axis on its own


class Solution(NamedTuple):
    """A split for each number of a site, and its cost as far as the terms know."""

    splits: tuple[Split, ...]
    seconds: float
    peak: float


class Descent:
    """The terms of a program, with those of like sites added up."""

    def __init__(self, terms: Sequence[Term], prices: Prices, axes: Axes) -> None:
        self.numbers, self._prices, self._axes = numbered(terms), prices, axes
        self._domains = list({n: site.domain for site, n in self.numbers.items()}.values())
        times: dict[tuple[Form, tuple[int, ...]], int] = {}
        spans: dict[tuple[Form, tuple[int, ...]], list[Span]] = {}
        for term in terms:
            key = term.form, tuple(self.numbers[site] for site in term.sites)
            times[key] = times.get(key, 0) + term.times
            spans.setdefault(key, []).append(term.span)
        self._terms, self._clock = times, Clock(list(spans.values()))
        self.start = self._costed(tuple(domain.start for domain in self._domains))
        self._steps: dict[tuple[tuple[Split, ...], Step, float], Solution] = {}
        devices = self._domains[0].scope.mesh.size_of(axes) if terms else 1
        self.ideal = self.start.seconds / devices or 1.0

    def split_of(self, solution: Solution, site: Site) -> Split:
        number = self.numbers.get(site)
        return site.domain.start if number is None else solution.splits[number]

    def rank(self, solution: Solution, limit: float) -> float:
        return score(solution.seconds / self.ideal, solution.peak / limit)

    def openings(self) -> Iterator[Sequence[Step]]:
        """First steps that lead to different valleys, the likeliest first."""
        axes, apart = self._axes, tuple((axis,) for axis in self._axes)
        if len(axes) > 1 and self._cells(apart) <= _MOST_CELLS:
            yield [apart]
        if len(axes) > 1:
            yield from ([((axis,),) for axis in order] for order in (axes, axes[::-1]))
        yield from ([(axes,), ((axis,),)] for axis in axes)

    def descend(
        self, current: Solution, opening: Sequence[Step], limit: float, spend: Callable[[], bool]
    ) -> Iterator[Solution]:
        """Better and better solutions, for as long as `spend` allows another step."""
        if not self._terms or not self._axes:
            return
        steps = [((axis,),) for axis in self._axes] + [(p,) for p in combinations(self._axes, 2)]
        pending, placed = [*opening, *(s for s in steps if s not in opening[-1:])], set[object]()
        while pending:
            step = pending.pop(0)
            placed.update(*step)
            # Axes that are still to be placed will share out the memory too.
            unplaced = [axis for axis in self._axes if axis not in placed] if opening else []
            room = limit * self._domains[0].scope.mesh.size_of(unplaced)
            if (key := (current.splits, step, room)) not in self._steps:
                if not spend():
                    return
                self._steps[key] = self._stepped(current, step, room)
            before, current = self.rank(current, limit), self._steps[key]
            if self.rank(current, limit) < before * (1 - _LEAST_GAIN):
                pending += [other for other in steps if other != step and other not in pending]
            yield current

    def _candidates(self, splits: Sequence[Split], step: Step) -> list[Sequence[Split]]:
        return [variations(domain, split, step) for domain, split in zip(self._domains, splits)]

    def _cells(self, step: Step) -> int:
        if len(self._terms) * 4 ** len(step) > _MOST_CELLS:
            return _MOST_CELLS + 1
        counts = list(map(len, self._candidates(self.start.splits, step)))
        return sum(math.prod(counts[site] for site in set(sites)) for _, sites in self._terms)

    def _stepped(self, current: Solution, step: Step, limit: float) -> Solution:
        candidates, tables = self._candidates(current.splits, step), []
        for (form, sites), times in self._terms.items():
            options = [candidates[site] for site in sites]
            if len(sites) == 2 and sites[0] != sites[1]:
                cells = np.array(
                    [[self._prices.of(form, a, b) for b in options[1]] for a in options[0]]
                )
                sites, cells = (
                    (sites, cells) if sites[0] < sites[1] else (sites[::-1], cells.swapaxes(0, 1))
                )
            else:
                cells = np.array([self._prices.of(form, a, a) for a in options[0]])
                sites = sites[:1]
            time = cells[..., 0] * (times / self.ideal) + cells[..., 2] * _FUSS
            tables.append(Table(sites, time, cells[..., 1] / limit))
        choice = solve(list(map(len, candidates)), tables, self._clock)
        return self._costed(tuple(options[at] for options, at in zip(candidates, choice)))

    def _costed(self, splits: tuple[Split, ...]) -> Solution:
        prices = [self._prices.of(form, splits[s[0]], splits[s[-1]]) for form, s in self._terms]
        seconds = sum(price.seconds * times for price, times in zip(prices, self._terms.values()))
        _, peak = self._clock.peak(np.array([price.bytes for price in prices], dtype=float))
        return Solution(splits, seconds, peak)
