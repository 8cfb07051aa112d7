"""Greedy packings that take close to linear time."""

from collections.abc import Iterator

import numpy as np

from meshir.passes.planning.packing.problem import UNREACHABLE, Ints, Problem


def greedy_packings(problem: Problem) -> Iterator[Ints]:
    """Yields offsets from several orders of preference, the most promising first."""
    start, end, size = problem.start, problem.end, problem.size
    lifetime = end - start
    peak = problem.load().argmax()
    misses_peak = (start > peak) | (end <= peak)
    area = lifetime * size.astype(float)
    # Stacking what is live at the peak first wastes nothing where there is nothing to spare.
    for keys in (
        (misses_peak, -lifetime, -size),
        (-lifetime, -size),
        (misses_peak, -end, start),
        (-area,),
    ):
        yield _fill_valleys(problem, order=np.lexsort(keys[::-1]))


def _fill_valleys(problem: Problem, order: Ints) -> Ints:
    """Builds upward, giving each valley of the skyline the first buffer in `order` that fits."""
    starts, ends, sizes = problem.start.tolist(), problem.end.tolist(), problem.size.tolist()
    waiting = _Waiting(problem, order)
    offsets = [0] * len(problem)

    # The skyline is a row of (height, left, right) ledges, kept as two stacks on either side of
    # the current one. The ledges behind it step down towards it, so no valley is left there.
    behind = [(UNREACHABLE, 0, 0)]
    ahead = [(UNREACHABLE, problem.sections, problem.sections), (0, 0, problem.sections)]
    while waiting.count:
        height, left, right = ahead.pop()
        if behind[-1][0] <= height:
            if behind[-1][0] < height:
                ahead += (height, left, right), behind.pop()
                continue
            left = behind.pop()[1]
        while ahead[-1][0] == height:
            right = ahead.pop()[2]

        if ahead[-1][0] < height:
            behind.append((height, left, right))
        elif (buffer := waiting.take_within(left, right)) is None:
            ahead.append((min(behind[-1][0], ahead[-1][0]), left, right))
        else:
            offsets[buffer] = height
            start, end = starts[buffer], ends[buffer]
            if end < right:
                ahead.append((height, end, right))
            ahead.append((height + sizes[buffer], start, end))
            if left < start:
                ahead.append((height, left, start))
    return np.array(offsets)


class _Waiting:
    """The buffers that have no offset yet."""

    def __init__(self, problem: Problem, order: Ints) -> None:
        self.count = self.taken = len(problem)
        self.rank = order.argsort().astype(np.int32)
        self.end = problem.end.astype(np.int32)
        sections = np.arange(problem.sections + 1)
        self.first_from: list[int] = np.searchsorted(problem.start, sections).tolist()

    def take_within(self, left: int, right: int) -> int | None:
        """Removes and returns the best-ranked buffer whose life lies in `[left, right)`."""
        first, last = self.first_from[left], self.first_from[right]
        ranks = self.rank[first:last]
        best = int(ranks.argmin())
        if ranks[best] != self.taken and self.end[first + best] > right:
            ranks = np.where(self.end[first:last] <= right, ranks, self.taken)
            best = int(ranks.argmin())
        if ranks[best] == self.taken:
            return None
        self.rank[first + best] = self.taken
        self.count -= 1
        return first + best
