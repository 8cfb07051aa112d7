"""Layouts as XLA sees them: each dimension is cut into so many tiles, dealt out to devices.

XLA decides by the counts of tiles, not by the names of axes. So here an axis is cut into atoms of
prime size, which can be dealt out in any way.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from meshir.ir.layout import block_size
from meshir.passes.planning.atoms import Atoms, ways

Tiles = tuple[Atoms, ...]  # for each dimension, the atoms that split it


def counts(tiles: Tiles) -> list[int]:
    return [ways(atoms) for atoms in tiles]


def used(tiles: Iterable[Atoms]) -> Atoms:
    return sum(tiles, ())


def others(atoms: Atoms, taken: Atoms) -> Atoms:
    return tuple(atom for atom in atoms if atom not in taken)


def until(atoms: Atoms, taken: Atoms) -> Atoms:
    """Those before the first that is taken."""
    return tuple(takewhile(lambda atom: atom not in taken, atoms))


def whole(tiles: Tiles, dims: Iterable[int] | None = None) -> Tiles:
    """With these dimensions, or all, not split."""
    return changed(tiles, dict.fromkeys(range(len(tiles)) if dims is None else dims, ()))


def changed(tiles: Tiles, changes: Mapping[int, Atoms]) -> Tiles:
    return tuple(changes.get(dim, atoms) for dim, atoms in enumerate(tiles))


def take(atoms: Atoms, count: int) -> Atoms:
    """The first atoms that make `count` tiles together, or come nearest to it."""
    taken = []
    for atom in atoms:
        if count % atom.size == 0:
            taken.append(atom)
            count //= atom.size
    return tuple(taken)


def deal(atoms: Atoms, wanted: Iterable[int]) -> Tiles:
    """Hand out atoms in their order, so that the dimensions get these counts."""
    tiles = []
    for count in wanted:
        tiles.append(take(atoms, count))
        atoms = others(atoms, tiles[-1])
    return tuple(tiles)


def local_shape(shape: Sequence[int], tiles: Tiles) -> list[int]:
    return [block_size(abs(size), ways(atoms)) for size, atoms in zip(shape, tiles)]
