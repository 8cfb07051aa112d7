"""Mesh axes cut into pieces of prime size, so that several lists are made of the same pieces."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from meshir.ir.sharding import AxisRef, Mesh

_LARGEST_TRIAL = 1 << 12  # a size without a smaller divisor stays in one piece


class Atom(NamedTuple):
    name: str
    start: int
    size: int


Atoms = tuple[Atom, ...]


class Atomizer:
    """Cuts where any of `axes` begins or ends, and then at each prime."""

    def __init__(self, mesh: Mesh, axes: Iterable[AxisRef]) -> None:
        self.mesh = mesh
        cuts = {name: {1, size} for name, size in mesh.axes}
        for axis in axes:
            cuts[axis.name].update(axis.span(mesh))
        spans = {name: list(pairwise(sorted(found))) for name, found in cuts.items()}
        # Pieces such as (1)2 and (1)3 of an axis of 6 have no common refinement.
        self.is_consistent = not any(end % start for ends in spans.values() for start, end in ends)
        self._atoms = {
            name: [atom for start, end in ends for atom in _primes(name, start, end // start)]
            for name, ends in spans.items()
        }

    def cut(self, axes: Iterable[AxisRef]) -> Atoms:
        found: list[Atom] = []
        for axis in axes:
            start, end = axis.span(self.mesh)
            found += [atom for atom in self._atoms[axis.name] if start <= atom.start < end]
        return tuple(found)

    def axes(self, atoms: Iterable[Atom]) -> list[AxisRef]:
        return [self.mesh.piece(name, start, start * size) for name, start, size in atoms]


def ways(atoms: Iterable[Atom]) -> int:
    return math.prod([atom.size for atom in atoms])


def _primes(name: str, start: int, size: int) -> Iterator[Atom]:
    while size > 1:
        trials = range(2, min(math.isqrt(size), _LARGEST_TRIAL) + 1)
        prime = next((trial for trial in trials if size % trial == 0), size)
        yield Atom(name, start, prime)
        start, size = start * prime, size // prime
