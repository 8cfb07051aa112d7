"""Putting temporaries into the buffers of results, while those stand empty."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import reduce
from heapq import nlargest
from operator import or_

Steps = int  # a set, with a bit for each step
_MOST_BORROWERS = 512  # the largest only, so that the work stays linear


def steps_of(spans: Iterable[tuple[int, int]]) -> Steps:
    return reduce(or_, ((1 << end) - (1 << start) for start, end in spans), 0)


def borrowers(
    temporaries: Sequence[tuple[int, int, int]], results: Sequence[tuple[int, Steps]]
) -> set[int]:
    """Which of the `(start, end, size)` need no memory of their own.

    `results` has the size of each buffer and the steps in which it is in use. One holds a single
    temporary at a time, and the largest temporary gets the smallest buffer that is free.
    """
    ranked = sorted(results)
    sizes, used = [size for size, _ in ranked], [steps for _, steps in ranked]
    most = max(sizes, default=0)
    fitting = [index for index, (_, _, size) in enumerate(temporaries) if 0 < size <= most]
    found = set()
    for index in nlargest(_MOST_BORROWERS, fitting, key=lambda index: temporaries[index][2]):
        start, end, size = temporaries[index]
        wanted = steps_of([(start, end)])
        for lender in range(bisect_left(sizes, size), len(sizes)):
            if not used[lender] & wanted:
                used[lender] |= wanted
                found.add(index)
                break
    return found
