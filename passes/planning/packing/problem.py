"""A packing problem as arrays, and the ways to cut one into smaller ones.

Throughout the packer time runs sideways and offsets run upward, so a buffer is a rectangle that
can only slide up and down.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]

UNREACHABLE = 1 << 61
"""A height above any packing, and still safe to add a size to."""


class Problem:
    """Buffers of positive size and lifetime, in order of start.

    Time is counted in sections, one for each largest set of buffers that are live together.
    No other moment constrains the packing.
    """

    def __init__(self, ids: Ints, start: Ints, end: Ints, size: Ints) -> None:
        # A section is the last start before some end.
        moments = np.unique(start[np.searchsorted(start, end) - 1])
        self.ids = ids
        self.start = np.searchsorted(moments, start)
        self.end = np.searchsorted(moments, end)
        self.size = size
        self.sections = len(moments)

    def __len__(self) -> int:
        return len(self.ids)

    def select(self, members: Ints) -> "Problem":
        """Returns the problem made of the buffers at these ascending positions."""
        return Problem(
            self.ids[members], self.start[members], self.end[members], self.size[members]
        )

    def load(self) -> Ints:
        """Returns the total size that is live in each section."""
        change = np.zeros(self.sections + 1, np.int64)
        np.add.at(change, self.start, self.size)
        np.subtract.at(change, self.end, self.size)
        return change[:-1].cumsum()

    def pairs(self) -> int:
        """Returns the number of live buffers, summed over the sections."""
        return int((self.end - self.start).sum())

    def height(self, offsets: Ints) -> int:
        return int((offsets + self.size).max())

    def phases(self, members: Ints) -> Iterator[Ints]:
        """Cuts `members` wherever in time none of them is live."""
        first = 0
        for cut in self._cuts(members):
            yield members[first:cut]
            first = cut
        if len(members):
            yield members[first:]

    def phase_of(self, buffer: int, members: Ints) -> Ints:
        """Returns the one of `phases(members)` that holds `buffer`."""
        edges = np.concatenate(([0], self._cuts(members), [len(members)]))
        after = np.searchsorted(edges, np.searchsorted(members, buffer), side="right")
        return members[edges[after - 1] : edges[after]]

    def _cuts(self, members: Ints) -> Ints:
        busy_until = np.maximum.accumulate(self.end[members])
        return np.flatnonzero(self.start[members[1:]] >= busy_until[:-1]) + 1
