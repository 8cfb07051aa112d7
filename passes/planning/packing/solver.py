"""Packs a problem: splits it, packs each part greedily, and searches where that falls short."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np

from meshir.passes.planning.packing.problem import Ints, Problem
from meshir.passes.planning.packing.search import Search
from meshir.passes.planning.packing.skyline import greedy_packings

_SPLIT_DEPTH = 4  # Unlimited, splitting would take quadratic time on deeply nested lifetimes.
_SEARCH_LIMIT = 1500  # The most buffers that are searched as a whole.
_SEARCH_PAIR_LIMIT = 100_000  # Past this, steps are too dear for the budget to buy a few attempts.
_SUMMIT_LIMIT = 200  # The most buffers that are searched at a time in a larger part.

# Budgets at an effort of 1, in the units of `Search.work`.
_TOTAL_WORK = 60_000
_WORK_PER_BUFFER = 200
_SUMMIT_SHARE = 0.1  # Summits have little to give, so they get this much of a part's budget.
_WORK_PER_SUMMIT = 2_000
_WORK_TO_FIND_SUMMIT = 100


def solve(buffers: Sequence[tuple[int, int, int]], goal: int, effort: float) -> list[int]:
    """Returns offsets for buffers of positive size and lifetime. A height of `goal` will do."""
    table = np.array(buffers, np.int64)
    ids = table[:, 0].argsort(kind="stable")
    whole = Problem(ids, *table[ids].T)
    offsets = np.zeros(len(whole), np.int64)

    too_high = []
    for part, base in _split(whole, np.arange(len(whole)), 0, goal, offsets, _SPLIT_DEPTH):
        packing = _pack_greedily(part, goal - base)
        offsets[part.ids] = base + packing
        if base + part.height(packing) > goal:
            too_high.append((part, base, packing))

    # The part with the least room comes first: the others need go no lower than it does.
    too_high.sort(key=lambda entry: -(entry[1] + int(entry[0].load().max())))
    buffers_left = sum(len(part) for part, _, _ in too_high)
    work_left = effort * min(_TOTAL_WORK, _WORK_PER_BUFFER * buffers_left)
    for part, base, packing in too_high:
        share = work_left * len(part) / buffers_left
        if len(part) <= _SEARCH_LIMIT and part.pairs() <= _SEARCH_PAIR_LIMIT:
            search = Search(part, ground=np.zeros_like(packing))
            packing = search.improve(packing, goal - base, share)
            work_left -= search.work
        else:
            _lower_summits(part, packing, goal - base, share * _SUMMIT_SHARE)
            work_left -= share
        buffers_left -= len(part)
        offsets[part.ids] = base + packing
        goal = max(goal, base + part.height(packing))
    result: list[int] = offsets.tolist()
    return result


def _split(
    whole: Problem, members: Ints, base: int, goal: int, offsets: Ints, depth: int
) -> Iterator[tuple[Problem, int]]:
    """Yields independent parts, each with the height it stands on, and places the rest."""
    for phase in whole.phases(members):
        start, end, size = whole.start[phase], whole.end[phase], whole.size[phase]
        # Nothing is lost by putting at the bottom a buffer that meets all the others.
        stacked = (start < end.min()) & (end > start[-1]) | (base + int(size.sum()) <= goal)
        if depth and stacked.any():
            tops = base + size[stacked].cumsum()
            offsets[whole.ids[phase[stacked]]] = tops - size[stacked]
            if not stacked.all():
                yield from _split(whole, phase[~stacked], int(tops[-1]), goal, offsets, depth - 1)
        else:
            yield whole.select(phase), base


def _pack_greedily(problem: Problem, goal: int) -> Ints:
    packings = []
    for packing in greedy_packings(problem):
        if problem.height(packing) <= goal:
            return packing
        packings.append(packing)
    return min(packings, key=problem.height)


def _lower_summits(problem: Problem, offsets: Ints, goal: int, budget: float) -> None:
    """Repacks the buffers around the highest point, again and again, leaving the rest in place."""
    while budget > 0 and problem.height(offsets) > goal:
        tops = offsets + problem.size
        members = _find_summit(problem, tops)
        if not len(members):
            return
        summit = problem.select(members)
        search = Search(summit, _ground_under(problem, tops, members))
        share = min(budget, _WORK_PER_SUMMIT)
        offsets[members] = search.improve(offsets[members], goal, share)
        budget -= search.work + _WORK_TO_FIND_SUMMIT
        goal = max(goal, summit.height(offsets[members]))


def _find_summit(problem: Problem, tops: Ints) -> Ints:
    """Returns the island around the highest buffer, flooded just enough to make it searchable."""
    highest = int(tops.argmax())

    def island(level: int) -> Ints:
        return problem.phase_of(highest, np.flatnonzero(tops >= level))

    levels = np.unique(tops).tolist()
    lowest = bisect_left(levels, True, key=lambda level: len(island(level)) <= _SUMMIT_LIMIT)
    return island(levels[lowest]) if lowest < len(levels) else np.empty(0, np.int64)


def _ground_under(problem: Problem, tops: Ints, members: Ints) -> Ints:
    """Returns, for each of `members`, the highest top among the other buffers that it meets."""
    start, end = problem.start[members], problem.end[members]
    nearby = (problem.start < end.max()) & (problem.end > start.min())
    nearby[members] = False
    other_start, other_end, other_top = problem.start[nearby], problem.end[nearby], tops[nearby]
    return np.array(
        [other_top[(other_start < e) & (other_end > s)].max(initial=0) for s, e in zip(start, end)]
    )
