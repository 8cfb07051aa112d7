"""How devices are joined, and so which links a collective crosses and for how long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from meshir.dialects.stablehlo.process_groups import groups_along
from meshir.ir.diagnostics import Error
from meshir.ir.sharding import Axes, Mesh
from meshir.passes.planning.work import Transfer, ring_share


class Link(NamedTuple):
    """Bytes per second that one device can send, and seconds per message."""

    bandwidth: float
    latency: float


class Nodes(NamedTuple):
    """Each `size` devices in a row share a switch. Each has its own port to the `network`."""

    size: int
    network: Link

    def seconds(self, transfer: Transfer, link: Link) -> float:
        """The stages within and between nodes stream into each other, so the slower one counts."""
        spreads = _spreads(transfer.mesh, transfer.axes, transfer.group_size, self.size, ())
        return max(self._seconds(transfer, link, spread) for spread in spreads)

    def _seconds(self, transfer: Transfer, link: Link, spread: _Spread) -> float:
        within = transfer.bytes_sent / link.bandwidth if spread.together > 1 else 0.0
        between = spread.bytes_leaving(transfer) / self.network.bandwidth
        # A switch reaches every device at once, and nodes form a tree.
        depth = (spread.places - 1).bit_length()
        wait = link.latency * (spread.together > 1)
        wait += self.network.latency * (min(depth, 1) if transfer.is_direct else depth)
        return wait * transfer.phases + max(within, between)


class Torus(NamedTuple):
    """A grid of chips in `rank` dimensions, with a link between neighbours.

    Device ids count through a chip, and then along the first side. Without a `shape`, the grid is
    as near a cube as the mesh allows. A side closes into a ring if its length is a multiple of
    `wraps_at`; in three dimensions only if all are, as those machines are built of whole cubes.
    """

    rank: int
    wraps_at: int = 0
    devices_per_chip: int = 1
    shape: tuple[int, ...] = ()

    def seconds(self, transfer: Transfer, link: Link) -> float:
        devices = transfer.mesh.device_count if transfer.mesh else transfer.group_size
        sides = self.sides(-(-devices // self.devices_per_chip))
        group = transfer.mesh, transfer.axes, transfer.group_size
        spreads = _spreads(*group, self.devices_per_chip, sides)
        return max(self._seconds(transfer, link, sides, spread) for spread in spreads)

    def sides(self, chips: int) -> tuple[int, ...]:
        if self.shape and chips > math.prod(self.shape):
            shape = "x".join(map(str, self.shape))
            raise Error.at(None, f"the program needs {chips} chips, but the torus is {shape}")
        return self.shape or _near_cube(chips, self.rank)

    def _wraps(self, side: int, sides: Sequence[int]) -> bool:
        judged = sides if len(sides) > 2 else (side,)
        return bool(self.wraps_at) and not any(length % self.wraps_at for length in judged)

    def _seconds(
        self, transfer: Transfer, link: Link, sides: Sequence[int], spread: _Spread
    ) -> float:
        """A collective splits its data between the dimensions along which its group extends."""
        rates, hops = [], 0
        for side, (count, step) in zip(sides, spread.lines):
            if count > 1:
                ways = 2 if count * step == side and self._wraps(side, sides) else 1
                # The groups that lie between its members use the same links.
                rates.append((count, ways, link.bandwidth / (step * self.devices_per_chip)))
                hops += step * (1 if transfer.is_pairwise else -(-(count - 1) // ways))
        if not rates:  # within a chip, taken to be as fast as all its links
            return link.latency + transfer.bytes_sent / (2 * len(sides) * link.bandwidth)
        if transfer.is_pairwise:
            busy = transfer.payload / min(rate for _, _, rate in rates)
        elif transfer.is_direct:  # half of what half of a line holds crosses its middle
            busy = max(transfer.payload * n / (4 * ways * rate) for n, ways, rate in rates)
        else:
            busy = spread.bytes_leaving(transfer) / sum(ways * rate for _, ways, rate in rates)
        return hops * transfer.phases * link.latency + busy


class _Spread(NamedTuple):
    """A group lies in so many `places`, nodes or chips, with so many members `together` in each.

    `lines` has, for each side of a torus, at how many positions it lies and how far apart.
    """

    places: int
    together: int
    lines: tuple[tuple[int, int], ...]

    def bytes_leaving(self, transfer: Transfer) -> float:
        """What a device sends to other places. Those that are together share out the data."""
        is_shared = not (transfer.is_direct or transfer.kind == "all_gather")
        payload = transfer.payload / self.together if is_shared else transfer.payload
        return payload * ring_share(transfer.kind, self.places)


@lru_cache(maxsize=1024)
def _spreads(
    mesh: Mesh | None, axes: Axes, size: int, per_place: int, sides: tuple[int, ...]
) -> frozenset[_Spread]:
    """Of all groups. One that follows no axes is taken to have its devices in a row."""
    found = set()
    for group in groups_along(mesh, axes) if mesh and axes else (range(size),):
        places = {device // per_place for device in group}
        lines, stride = [], 1
        for side in sides:
            taken = {place // stride % side for place in places}
            lines.append((len(taken), (max(taken) - min(taken)) // max(len(taken) - 1, 1)))
            stride *= side
        found.add(_Spread(len(places), len(group) // len(places), tuple(lines)))
    return frozenset(found)


@lru_cache(maxsize=256)
def _near_cube(chips: int, rank: int) -> tuple[int, ...]:
    if rank == 1:
        return (chips,)
    limit = math.floor(chips ** (1 / rank) + 1e-9)
    shortest = next(side for side in range(limit, 0, -1) if chips % side == 0)
    return (shortest, *_near_cube(chips // shortest, rank - 1))
