"""A backtracking search for a packing that stays under a given height.

The search builds from the bottom up, and knows for each unplaced buffer the lowest offset still
open to it. It fails when the buffers of some section, stacked on the lowest of those, would rise
too high. Each failure is explained by a conflict, which lets it jump back over the choices that
played no part. Attempts are short, and each starts with what troubled the ones before.
"""

from random import Random
from typing import NamedTuple, TypeAlias

import numpy as np

from meshir.passes.planning.packing.problem import UNREACHABLE, Ints, Problem

Conflict: TypeAlias = Ints
"""An offset per buffer, such that no packing has them all that high or higher."""

_BLAMELESS = -1  # A conflict's entry for a buffer that has no part in it.
_PLACED = UNREACHABLE  # The lowest offset of a placed buffer, which takes it out of every minimum.

_FAILURES_PER_BUFFER = 0.5  # An attempt gives up after this many failures, or the minimum.
_MIN_FAILURES = 100
_BLAME_DECAY = 0.8
_SNUG_BONUS = 1.3
_SLACK_PER_OPTION = 0.01  # Spare room, as a share of the capacity, that is worth one more option.

# A step costs one unit of work, and one more for this many (section, live buffer) pairs.
_PAIRS_PER_UNIT = 15_000


class _State(NamedTuple):
    lowest: Ints  # per buffer: the lowest offset still open to it
    support: Ints  # per buffer: the highest top among the placed buffers that it meets
    load: Ints  # per section: the total size still to be placed


class _Choice(NamedTuple):
    """`buffer` was placed in state `before`; or, once that met `refutation`, lifted instead."""

    before: _State
    buffer: int
    refutation: Conflict | None = None


class Search:
    """Looks for low packings of `problem` in which no buffer lies below its entry in `ground`."""

    def __init__(self, problem: Problem, ground: Ints) -> None:
        self.problem = problem
        start, end = problem.start, problem.end
        sections = np.arange(problem.sections)[:, None]
        self.is_live = (start <= sections) & (sections < end)
        self.meets = (start[:, None] < end) & (start < end[:, None])
        # The live buffers of every section, end to end, so that one call reduces them all.
        self.live = np.nonzero(self.is_live)[1].copy()
        self.live_count = self.is_live.sum(axis=1)
        self.live_from = self.live_count.cumsum() - self.live_count

        self.root = _State(ground, ground, problem.load())
        floor = np.minimum.reduceat(ground[self.live], self.live_from)
        self.bound = int((floor + self.root.load).max())
        self.section_blame = np.zeros(problem.sections)
        self.buffer_blame = np.zeros(len(problem))
        self.random = Random(0)
        self.work = 0.0

    def improve(self, offsets: Ints, goal: int, budget: float) -> Ints:
        """Returns the lowest packing found before `goal` is met or `budget` is spent."""
        height = self.problem.height(offsets)
        stride = 0.5
        bold = True
        while height > (target := max(goal, self.bound)) and self.work < budget:
            # Having no room to spare prunes so well that the bound is often easier to meet than
            # a height just above it. The modest attempts are for when it is out of reach.
            capacity = target if bold else height - 1 - int((height - 1 - target) * stride)
            found = self._attempt(capacity, budget)
            if found is not None:
                offsets, height = found, self.problem.height(found)
            if not bold:
                stride = max(stride * 0.8, 0.05) if found is None else min(stride * 2, 0.5)
            bold = not bold
        return offsets

    def _attempt(self, capacity: int, budget: float) -> Ints | None:
        """Searches briefly for a packing within `capacity`; raises `bound` if there is none."""
        self.section_blame *= _BLAME_DECAY
        self.buffer_blame *= _BLAME_DECAY
        preference = self._draw_preference()
        tie_break = 1 + 0.01 * self._noise(self.problem.sections)
        offsets = np.zeros_like(self.problem.size)
        trail: list[_Choice] = []
        state = self.root
        failures_left = max(_MIN_FAILURES, _FAILURES_PER_BUFFER * len(self.problem))
        while failures_left > 0 and self.work < budget:
            self.work += 1 + len(self.live) / _PAIRS_PER_UNIT
            lowest = state.lowest.take(self.live)
            floor = np.minimum.reduceat(lowest, self.live_from)
            slack = capacity - np.where(state.load, floor + state.load, 0)
            tightest = int(slack.argmin())
            if slack[tightest] < 0:
                failures_left -= 1
                resumed = self._backjump(trail, self._explain(state, tightest, capacity))
                if resumed is None:
                    self.bound = capacity + 1
                    return None
                state = resumed
                continue

            # Decide first where there are the fewest ways to go on and failures have been common.
            options = np.add.reduceat(lowest == floor.repeat(self.live_count), self.live_from)
            freedom = options + slack / (capacity * _SLACK_PER_OPTION)
            urgency = (self.section_blame + tie_break) / freedom
            section = int((urgency * _in_valley(floor)).argmax())
            buffer = self._choose_buffer(state, floor, section, preference)
            offsets[buffer] = state.lowest[buffer]
            trail.append(_Choice(state, buffer))
            state = self._place(state, buffer)
            if not state.load.any():
                return self._settle(offsets)
        return None

    def _draw_preference(self) -> np.ndarray:
        """Scores the buffers: long-lived, large and often blamed ones go first, give or take."""
        problem = self.problem
        size_weight = self.random.choice((0, 0.5, 1))
        bulk = np.log(problem.end - problem.start) + size_weight * np.log(problem.size)
        blame = self.buffer_blame / max(self.buffer_blame.max(), 1)
        preference: np.ndarray = bulk + blame + self._noise(len(problem))
        return preference

    def _noise(self, count: int) -> np.ndarray:
        return np.array([self.random.random() for _ in range(count)])

    def _choose_buffer(
        self, state: _State, floor: Ints, section: int, preference: np.ndarray
    ) -> int:
        """Picks a buffer to lay on the floor of `section`, favoring those that keep it level."""
        problem, level = self.problem, floor[section]
        candidates = (self.is_live[section] & (state.lowest == level)).nonzero()[0]
        if len(candidates) == 1:
            return int(candidates[0])
        walled = np.concatenate(([UNREACHABLE], floor, [UNREACHABLE]))
        left, right = walled[problem.start[candidates]], walled[problem.end[candidates] + 1]
        top = level + problem.size[candidates]
        snugness = 1.0 * (left > level) + (right > level) + (left == top) + (right == top)
        score = preference[candidates] + _SNUG_BONUS * snugness
        # A lifted buffer that still has nothing to rest on is the last resort.
        score[state.support[candidates] < level] -= 1000
        return int(candidates[score.argmax()])

    def _place(self, state: _State, buffer: int) -> _State:
        """Fixes `buffer` at its lowest offset, beneath all the unplaced buffers that it meets."""
        problem = self.problem
        top = self.meets[buffer] * (state.lowest[buffer] + problem.size[buffer])
        lowest = np.maximum(state.lowest, top)
        lowest[buffer] = _PLACED
        load = state.load.copy()
        load[problem.start[buffer] : problem.end[buffer]] -= problem.size[buffer]
        return _State(lowest, np.maximum(state.support, top), load)

    def _explain(self, state: _State, section: int, capacity: int) -> Conflict:
        """Returns the conflict of an overfull section, and remembers who had a part in it."""
        involved = self.is_live[section] & (state.lowest != _PLACED)
        self.section_blame[section] += 1
        self.buffer_blame += involved
        return np.where(involved, capacity - state.load[section] + 1, _BLAMELESS)

    def _backjump(self, trail: list[_Choice], conflict: Conflict) -> _State | None:
        """Unwinds `trail` to the last placement behind `conflict` and takes its alternative."""
        size = self.problem.size
        while trail:
            before, buffer, refutation = trail.pop()
            pushed = conflict > before.lowest
            if not pushed.any():
                continue
            if refutation is None:
                # The buffer cannot lie beneath all that it pushed up, so it lies above one.
                trail.append(_Choice(before, buffer, conflict))
                lowest = before.lowest.copy()
                lowest[buffer] = (lowest + size)[pushed].min()
                return before._replace(lowest=lowest)
            # Both ways failed. Restate the two conflicts in terms of the state they came from.
            pushed = refutation > before.lowest
            high_enough_to_lift = np.maximum(conflict[buffer] - size, 0)
            conflict = np.maximum(conflict, np.where(pushed, high_enough_to_lift, refutation))
            conflict[buffer] = max(refutation[pushed].max() - size[buffer], 0)
        return None

    def _settle(self, offsets: Ints) -> Ints:
        """Drops each buffer onto what is beneath it, since a lifted one may be left aloft."""
        settled = self.root.lowest.copy()
        support = settled.copy()
        for buffer in offsets.argsort(kind="stable"):
            settled[buffer] = support[buffer]
            top = self.meets[buffer] * (settled[buffer] + self.problem.size[buffer])
            support = np.maximum(support, top)
        return settled


def _in_valley(floor: Ints) -> np.ndarray:
    """Marks the sections of each level stretch that has higher ground on both sides."""
    walled = np.concatenate(([UNREACHABLE], floor, [UNREACHABLE]))
    rise = walled[1:] - walled[:-1]
    steps = rise.nonzero()[0]
    goes_up = rise[steps] > 0
    marks = np.zeros(len(floor), bool)
    marks[steps[0] : steps[-1]] = (goes_up[1:] > goes_up[:-1]).repeat(steps[1:] - steps[:-1])
    return marks
