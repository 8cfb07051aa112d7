"""Checks a packing. It shares no logic with the packer, so that they cannot share a mistake."""

from collections.abc import Iterable
from heapq import heappop, heappush


def find_overlap(
    buffers: Iterable[tuple[int, int, int]], offsets: Iterable[int]
) -> tuple[int, int] | None:
    """Returns the indices of two buffers that hold the same byte at the same time, if any do.

    A buffer is `(start, end, size)` and is live on `[start, end)`. Takes O(n log n) time.
    """
    buffers, offsets = list(buffers), [int(offset) for offset in offsets]
    if len(buffers) != len(offsets):
        raise ValueError(f"{len(buffers)} buffers need as many offsets, got {len(offsets)}")
    solid = [i for i, (start, end, size) in enumerate(buffers) if start < end and size > 0]
    by_address = sorted(solid, key=offsets.__getitem__)
    rank_of = {index: rank for rank, index in enumerate(by_address)}

    live = _RankSet(len(solid))
    deaths: list[tuple[int, int]] = []
    for index in sorted(solid, key=lambda i: buffers[i][0]):
        start, end, _ = buffers[index]
        while deaths and deaths[0][0] <= start:
            live.remove(heappop(deaths)[1])
        rank = rank_of[index]
        # The live buffers are disjoint, so a newcomer that hits any hits one next to it.
        for neighbor in live.neighbors(rank):
            lower, upper = by_address[min(rank, neighbor)], by_address[max(rank, neighbor)]
            if offsets[lower] + int(buffers[lower][2]) > offsets[upper]:
                return min(lower, upper), max(lower, upper)
        live.add(rank)
        heappush(deaths, (end, rank))
    return None


class _RankSet:
    """A subset of `range(limit)`, as a binary tree whose nodes say if any leaf below is in it."""

    def __init__(self, limit: int) -> None:
        self.first_leaf = 1 << limit.bit_length()
        self.occupied = [False] * (2 * self.first_leaf)

    def add(self, rank: int) -> None:
        node = self.first_leaf + rank
        while node and not self.occupied[node]:
            self.occupied[node] = True
            node //= 2

    def remove(self, rank: int) -> None:
        node = self.first_leaf + rank
        self.occupied[node] = False
        while node > 1 and not self.occupied[node ^ 1]:
            node //= 2
            self.occupied[node] = False

    def neighbors(self, rank: int) -> Iterable[int]:
        """Yields the nearest member below `rank` and the nearest above, where they exist."""
        for side in (0, 1):
            node = self.first_leaf + rank
            while node > 1 and (node % 2 == side or not self.occupied[node ^ 1]):
                node //= 2
            if node > 1:
                node ^= 1
                while node < self.first_leaf:
                    nearer_child = 2 * node + 1 - side
                    node = nearer_child if self.occupied[nearer_child] else nearer_child ^ 1
                yield node - self.first_leaf
