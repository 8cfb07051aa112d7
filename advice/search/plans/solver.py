"""Choosing one candidate at each site, as an integer program.

A table over two sites gets a variable for each pair of candidates, whose sums along rows and
columns are the choices at those sites. The relaxation of that form is nearly always whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from meshir.advice.search.plans.terms import Span

Floats = NDArray[np.float64]

# Memory comes in tiers, as shares of the limit, each with a price in steps. The first only makes
# the smaller of two equally quick plans win. XLA may need more than is predicted, so the second is
# used only for a clear gain, and the last only if nothing fits.
_TIERS, _TIER_PRICES = (0.87, 0.13, np.inf), (0.01, 1.0, 1000.0)
_DEAREST = 1e4  # a cost that rules a candidate out as well as any greater one
_GAP = 2e-4
_MOST_NODES = 50
_MOST_MOMENTS = 6  # times that a solution may turn out to peak where nobody was looking


class Table(NamedTuple):
    """What each choice at one site, or at two, costs: a share of a step, and of the memory."""

    sites: tuple[int, ...]
    time: Floats
    memory: Floats


class Clock:
    """When the buffers of each table are live. It remembers the moments that were peaks."""

    def __init__(self, spans: Sequence[Sequence[Span]]) -> None:
        rows = [(table, *span) for table, own in enumerate(spans) for span in own]
        self._owners, self._starts, self._ends = np.array(rows, dtype=int).reshape(-1, 3).T
        self._tables = len(spans)
        self.watched: list[int] = []

    def peak(self, sizes: Floats) -> tuple[int, float]:
        """The moment at which most is live, and how much that is."""
        each, length = sizes[self._owners], self._ends.max(initial=0) + 1
        changes = np.bincount(self._starts, each, length) - np.bincount(self._ends, each, length)
        profile = np.cumsum(changes)
        return int(profile.argmax()), float(profile.max())

    def live(self, moment: int) -> NDArray[np.intp]:
        """How many buffers of each table there are."""
        is_live = (self._starts <= moment) & (moment < self._ends)
        return np.bincount(self._owners[is_live], minlength=self._tables)


def score(time: float, memory: float) -> float:
    """What is minimized."""
    for room, price in zip(_TIERS, _TIER_PRICES):
        time += price * min(memory, room)
        memory = max(memory - room, 0)
    return time


def solve(counts: Sequence[int], tables: Sequence[Table], clock: Clock) -> list[int]:
    """The best candidate of each site. It is no worse than candidate 0 everywhere."""

    def judged(choice: Sequence[int]) -> tuple[float, int]:
        cells = [tuple(choice[site] for site in table.sites) for table in tables]
        moment, peak = clock.peak(np.array([t.memory[at] for t, at in zip(tables, cells)]))
        return score(sum(t.time[at] for t, at in zip(tables, cells)), peak), moment

    best = [0] * len(counts)
    least, moment = judged(best)
    program = _Program(counts, tables)
    for attempt in range(_MOST_MOMENTS):
        if moment not in clock.watched:
            clock.watched.append(moment)
        elif attempt:
            break
        choice = program.solve(np.array([clock.live(at) for at in clock.watched]))
        if choice is None:
            break
        found, moment = judged(choice)
        if found < least:
            least, best = found, choice
    return best


class _Program:
    """Its columns are the candidates, the pairs, and the peak's part in each tier."""

    def __init__(self, counts: Sequence[int], tables: Sequence[Table]) -> None:
        self._width = 0
        self._rows: list[NDArray[np.intp]] = []  # the columns that sum to that of `_sums`, or to 1
        self._sums: list[int] = []
        self._choices = [self._columns((count,)) for count in counts]
        self._whole = self._width
        self._pairs: dict[tuple[int, ...], NDArray[np.intp]] = {}
        cells = [self._cells(table.sites).ravel() for table in tables]
        columns, owners = np.concatenate(cells), np.repeat(range(len(cells)), list(map(len, cells)))
        times = np.concatenate([(t.time - t.time.min()).ravel() for t in tables])
        sizes = np.concatenate([t.memory.ravel() for t in tables])
        self._time = np.bincount(columns, times, self._width).clip(max=_DEAREST)
        self._sizes = sparse.csr_array((sizes, (owners, columns)), (len(tables), self._width))
        self._consistent = self._equations()

    def _columns(self, shape: tuple[int, ...]) -> NDArray[np.intp]:
        first, self._width = self._width, self._width + int(np.prod(shape))
        return np.arange(first, self._width).reshape(shape)

    def _cells(self, sites: tuple[int, ...]) -> NDArray[np.intp]:
        left, right = self._choices[sites[0]], self._choices[sites[-1]]
        if len(sites) == 1 or len(right) == 1:
            return left
        if len(left) == 1:
            return right
        if sites not in self._pairs:
            pairs = self._pairs[sites] = self._columns((len(left), len(right)))
            self._rows += [*pairs, *pairs.T]
            self._sums += [*left, *right]
        return self._pairs[sites]

    def _equations(self) -> LinearConstraint:
        rows, marginal = self._rows + self._choices, len(self._sums)
        at = np.concatenate(
            [np.repeat(range(len(rows)), list(map(len, rows))), np.arange(marginal)]
        )
        columns = np.concatenate([*rows, np.array(self._sums, dtype=int)])
        signs = np.where(np.arange(len(at)) < len(at) - marginal, 1.0, -1.0)
        totals = np.arange(len(rows)) >= marginal
        matrix = sparse.csr_array((signs, (at, columns)), (len(rows), self._width + len(_TIERS)))
        return LinearConstraint(matrix, totals, totals)

    def solve(self, live: NDArray[np.intp]) -> list[int] | None:
        """`live` has a row for each moment at which memory is held to the limit."""
        held = np.hstack(
            [(live @ self._sizes).clip(max=_DEAREST), -np.ones((len(live), len(_TIERS)))]
        )
        found = milp(
            np.append(self._time, _TIER_PRICES),
            constraints=[self._consistent, LinearConstraint(held, ub=0)],
            integrality=np.arange(self._width + len(_TIERS)) < self._whole,
            bounds=Bounds(0, np.append(np.ones(self._width), _TIERS)),
            options={"mip_rel_gap": _GAP, "node_limit": _MOST_NODES},
        )
        return None if found.x is None else [int(found.x[at].argmax()) for at in self._choices]
