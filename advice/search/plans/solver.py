"""Choosing one candidate at each site, as an integer program.

A table over two sites gets a variable for each pair of candidates, whose sums along rows and
columns are the choices at those sites. The relaxation of that form is nearly always whole, so
HiGHS solves only linear programs, and the few branches are made here. Its own branching is several
times slower on these, and writes to standard output.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from meshir.advice.search.plans.terms import Span

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# Memory comes in tiers, as shares of the limit, each with a price in steps. The first only makes
# the smaller of two equally quick plans win. XLA may need more than is predicted, so the second is
# used only for a clear gain, and the last only if nothing fits.
_TIERS, _TIER_PRICES = (0.875, 0.125, np.inf), (0.01, 1.0, 1000.0)
_DEAREST = 1e4  # a cost that rules a candidate out as well as any greater one
_GAP, _FAR_BEHIND = 2e-4, 0.05
_WHOLE = 1e-6  # a share this near to 0 or 1 counts as that
# In columns: a program that is searched in full, what any relaxation counts for, and all of them.
_SMALL, _LEAST_WORK, _MOST_WORK = 1500, 500, 25_000


class Table(NamedTuple):
    """What each choice at one site, or at two, costs: a share of a step, and of the memory."""

    sites: tuple[int, ...]
    time: Floats
    memory: Floats


class Clock:
    """When the buffers of each table are live. `watched` has their counts at past peaks."""

    def __init__(self, spans: Sequence[Sequence[Span]]) -> None:
        rows = [(table, *span) for table, own in enumerate(spans) for span in own]
        self._owners, self._starts, self._ends = np.array(rows, dtype=int).reshape(-1, 3).T
        self._tables = len(spans)
        self._moments: set[int] = set()
        self.watched: list[Indices] = []

    def peak(self, sizes: Floats) -> tuple[int, float]:
        """The moment at which most is live, and how much that is."""
        each, length = sizes[self._owners], self._ends.max(initial=0) + 1
        changes = np.bincount(self._starts, each, length) - np.bincount(self._ends, each, length)
        profile = np.cumsum(changes)
        return int(profile.argmax()), float(profile.max())

    def watch(self, moment: int) -> None:
        if moment not in self._moments:
            self._moments.add(moment)
            is_live = (self._starts <= moment) & (moment < self._ends)
            self.watched.append(np.bincount(self._owners[is_live], minlength=self._tables))


def score(time: float, memory: float) -> float:
    """What is minimized."""
    for room, price in zip(_TIERS, _TIER_PRICES):
        time += price * min(memory, room)
        memory = max(memory - room, 0)
    return time


def solve(counts: Sequence[int], tables: Sequence[Table], clock: Clock) -> list[int]:
    """The best candidate of each site. It is no worse than candidate 0 everywhere."""
    program = _Program(counts, tables, clock)
    best = [0] * len(counts)
    least, work = program.judge(best), 0
    pending = [_Branch(np.ones(sum(counts), dtype=bool), 0.0)]
    while pending and work < _MOST_WORK:
        allowed, watched = _take_next(pending).allowed, len(clock.watched)
        bound, shares, columns = program.relax(allowed)
        work += max(columns, _LEAST_WORK) if work else 1
        if bound >= least - _GAP:
            continue
        choice = [int(shares[own].argmax()) for own in program.choices]
        if (found := program.judge(choice)) < least:
            least, best = found, choice
        if len(clock.watched) > watched:  # the peak was where nobody had looked
            pending.append(_Branch(allowed, bound))
        elif bound < least - _GAP and (doubt := np.minimum(shares, 1 - shares)).max() > _WHOLE:
            if columns > _SMALL:  # only what the relaxation has mixed is looked at further
                allowed = shares > _WHOLE
            candidate = int((doubt * program.stakes).argmax())
            without, only = allowed.copy(), allowed.copy()
            only[program.choices[program.sites[candidate]]] = False
            without[candidate], only[candidate] = False, True
            halves = (without, only) if shares[candidate] > 0.5 else (only, without)
            pending += (_Branch(half, bound) for half in halves)
    return best


class _Branch(NamedTuple):
    """The candidates that it allows, and a score that none of its choices can beat."""

    allowed: NDArray[np.bool_]
    bound: float


def _take_next(pending: list[_Branch]) -> _Branch:
    """The latest, as a dive soon reaches a whole choice; but not one that is far behind another."""
    worst = min(branch.bound for branch in pending) + _FAR_BEHIND
    return pending.pop(max(at for at, branch in enumerate(pending) if branch.bound <= worst))


class _Program:
    """Its columns are the candidates, then the pairs, and last the peak's part in each tier."""

    def __init__(self, counts: Sequence[int], tables: Sequence[Table], clock: Clock) -> None:
        self._tables, self._clock, self._width = tables, clock, 0
        self.choices = [self._columns((count,)) for count in counts]
        self.sites = np.repeat(range(len(counts)), counts)
        self._pairs: dict[tuple[int, ...], Indices] = {}
        self._ends = [np.stack([np.arange(self._width)] * 2)]  # the candidates behind each column
        cells = [self._cells(table.sites).ravel() for table in tables]
        columns, owners = np.concatenate(cells), np.repeat(range(len(cells)), list(map(len, cells)))
        times = np.concatenate([table.time.ravel() for table in tables])
        sizes = np.concatenate([table.memory.ravel() for table in tables])
        self._time = np.bincount(columns, times, self._width).clip(max=_DEAREST)
        self._sizes = sparse.csr_array((sizes, (owners, columns)), (len(tables), self._width))
        self._behind = np.hstack(self._ends)
        self._equations, self._totals = self._consistency()
        held = np.bincount(columns, sizes, self._width)[: len(self.sites)]
        self.stakes = 1e-3 + held  # branching on the large tensors first settles the most

    def _columns(self, shape: tuple[int, ...]) -> Indices:
        first, self._width = self._width, self._width + math.prod(shape)
        return np.arange(first, self._width).reshape(shape)

    def _cells(self, sites: tuple[int, ...]) -> Indices:
        left, right = self.choices[sites[0]], self.choices[sites[-1]]
        if len(sites) == 1 or len(right) == 1:
            return left
        if len(left) == 1:
            return right
        if sites not in self._pairs:
            self._pairs[sites] = self._columns((len(left), len(right)))
            self._ends.append(np.stack([left.repeat(len(right)), np.tile(right, len(left))]))
        return self._pairs[sites]

    def _consistency(self) -> tuple[sparse.csc_array, Floats]:
        """A site's candidates add up to 1, and the pairs with a candidate add up to it."""
        rows = [
            *self.choices,
            *(row for pairs in self._pairs.values() for row in (*pairs, *pairs.T)),
        ]
        sums = [at for sites in self._pairs for site in sites for at in self.choices[site]]
        numbers, lengths = np.arange(len(rows)), list(map(len, rows))
        places = np.append(numbers.repeat(lengths), numbers[len(self.choices) :])
        columns = np.concatenate([*rows, np.array(sums, dtype=int)])
        signs = np.repeat([1.0, -1.0], [sum(lengths), len(sums)])
        matrix = sparse.csc_array((signs, (places, columns)), (len(rows), self._width))
        return matrix, np.repeat([1.0, 0.0], [len(self.choices), len(sums)])

    def judge(self, choice: Sequence[int]) -> float:
        """The true score. From now on, memory is also held to the limit when this choice peaks."""
        cells = [(table, tuple(choice[site] for site in table.sites)) for table in self._tables]
        moment, peak = self._clock.peak(np.array([table.memory[at] for table, at in cells]))
        self._clock.watch(moment)
        return score(sum(table.time[at] for table, at in cells), peak)

    def relax(self, allowed: NDArray[np.bool_]) -> tuple[float, Floats, int]:
        """The least score if choices may be mixed, each candidate's share, and the LP's width."""
        kept = np.flatnonzero(allowed[self._behind].all(axis=0))
        held = (np.array(self._clock.watched) @ self._sizes)[:, kept].clip(max=_DEAREST)
        equations = self._equations[:, kept]
        equations.resize(equations.shape[0], len(kept) + len(_TIERS))
        found = milp(
            np.append(self._time[kept], _TIER_PRICES),
            constraints=[
                LinearConstraint(equations, self._totals, self._totals),
                LinearConstraint(np.hstack([held, -np.ones((len(held), len(_TIERS)))]), ub=0),
            ],
            bounds=Bounds(0, np.append(np.ones(len(kept)), _TIERS)),
        )
        shares = np.zeros(self._width)
        if found.success:
            shares[kept] = found.x[: len(kept)]
        return found.fun if found.success else np.inf, shares[: len(allowed)], len(kept)
