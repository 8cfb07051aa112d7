"""Finding a mesh on which tilings are lists of axes.

Along each dimension of a tiling, a device holds some tile. That is a sharding on a mesh if the
tile's number is made of digits of the device's position in the mesh. The places where the digits of
all tilings begin and end then cut the devices into axes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from meshir.ir.axes import same_devices
from meshir.ir.sharding import Axes, Mesh, TensorSharding
from meshir.passes.sharding.foreign.hlo_sharding import Tiling

Digit = tuple[int, int]  # `(low, high)` stands for `position % high // low`


class Fit(NamedTuple):
    sharding: TensorSharding  # on an inline mesh
    manual: frozenset[str]


def fit_tilings(tilings: Sequence[Tiling], known: Sequence[Mesh]) -> dict[Tiling, Fit]:
    """All on one mesh if there is one, and for choice on a known one; else on a few."""
    tiles = {tiling: _tiles_held(tiling) for tiling in tilings}

    def fit_all(group: Sequence[Tiling]) -> dict[Tiling, Fit] | None:
        columns = [column for tiling in group for column in tiles[tiling].values()]
        devices = range(len(group[0].devices))
        for mesh in known:
            if mesh.device_count == len(devices) and (fits := fit_on(mesh, group)):
                return fits
        # If any order of the devices will do, so will that of the tiles they hold.
        made = _mesh_for(columns, devices) or _mesh_for(
            columns, sorted(devices, key=lambda device: [column[device] for column in columns])
        )
        return fit_on(made, group) if made else None

    def fit_on(mesh: Mesh, group: Sequence[Tiling]) -> dict[Tiling, Fit] | None:
        fits = {tiling: fit for tiling in group if (fit := _fit(tiling, tiles[tiling], mesh))}
        return fits if len(fits) == len(group) else None

    if not tilings or (fits := fit_all(tilings)):
        return fits if tilings and fits else {}
    groups: list[dict[Tiling, Fit]] = []
    for tiling in tilings:
        for group in groups:
            if larger := fit_all([*group, tiling]):
                group.update(larger)
                break
        else:
            alone = fit_all([tiling])
            assert alone is not None
            groups.append(alone)
    return {tiling: fit for group in groups for tiling, fit in group.items()}


def plain_mesh(count: int) -> Mesh:
    return _cut_mesh(sorted({1, count}), ())


def _tiles_held(tiling: Tiling) -> dict[int, list[int]]:
    """For each dimension that tells devices apart, the tile of each device."""
    places = sorted(range(len(tiling.devices)), key=tiling.devices.__getitem__)
    columns = {}
    for dim, size in enumerate(tiling.shape):
        if size > 1 and (dim < tiling.rank or tiling.subgroups[dim - tiling.rank] != "replicated"):
            stride = math.prod(tiling.shape[dim + 1 :])
            columns[dim] = [place // stride % size for place in places]
    return columns


def _digits(tiles: Sequence[int]) -> list[Digit] | None:
    """The digits, major first, that give `tiles[position]`, if any do."""
    digits: list[Digit] = []
    rebuilt, weight, highest = [0] * len(tiles), 1, max(tiles)
    while weight <= highest:
        low, size = tiles.index(weight), 2
        while 0 < low * size < len(tiles) and tiles[low * size] == weight * size:
            size += 1
        if not low or len(tiles) % (low * size):
            return None
        digits.insert(0, (low, low * size))
        rebuilt = [tile + at // low % size * weight for at, tile in enumerate(rebuilt)]
        weight *= size
    return digits if rebuilt == tiles else None


def _mesh_for(columns: Sequence[Sequence[int]], order: Sequence[int]) -> Mesh | None:
    cuts = {1, len(order)}
    for column in columns:
        if (digits := _digits([column[device] for device in order])) is None:
            return None
        cuts.update(*digits)
    if any(high % low for low, high in pairwise(sorted(cuts))):
        return None
    return _cut_mesh(sorted(cuts), () if list(order) == sorted(order) else tuple(order))


def _cut_mesh(cuts: Sequence[int], device_ids: tuple[int, ...]) -> Mesh:
    sizes = [high // low for high, low in pairwise(reversed(cuts))]
    return Mesh(tuple((f"axis_{index}", size) for index, size in enumerate(sizes)), device_ids)


def _fit(tiling: Tiling, columns: dict[int, list[int]], mesh: Mesh) -> Fit | None:
    dims: list[Axes] = [()] * len(tiling.shape)
    for dim, column in columns.items():
        tiles = [column[device] for device in mesh.device_ids] or column
        if (digits := _digits(tiles)) is None or (axes := _axes_of(digits, mesh)) is None:
            return None
        dims[dim] = axes

    def subgroup(kind: str) -> Axes:
        pairs = zip(tiling.subgroups, dims[tiling.rank :])
        return mesh.merged(mesh.sorted(a for name, axes in pairs if name == kind for a in axes))

    if any(axis.sub for axis in subgroup("manual")):
        return None
    return Fit(
        TensorSharding.closed(mesh, dims[: tiling.rank], subgroup("unreduced"), tiling.reduction),
        frozenset(axis.name for axis in subgroup("manual")),
    )


def _axes_of(digits: Sequence[Digit], mesh: Mesh) -> Axes | None:
    count = mesh.device_count
    line = Mesh((("devices", count),))
    pieces = tuple(line.piece("devices", count // high, count // low) for low, high in digits)
    axes = mesh.merged(same_devices(pieces, line, mesh))
    return axes if mesh.size_of(axes) == line.size_of(pieces) else None
