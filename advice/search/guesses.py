"""Other values that an annotation might have been meant to have."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from enum import Enum, auto
from itertools import combinations, cycle, permutations
from typing import NamedTuple

from meshir.advice.search.dimensions import Dimension
from meshir.advice.search.peers import Peers
from meshir.advice.search.sites import Dims, Site, Sites, size_of
from meshir.advice.search.wastes import Waste
from meshir.ir.sharding import Axes

_LONGEST_WAY_BACK = 16
_TENSORS_OF_A_WASTE = 3


class Kind(Enum):
    TWIN = auto()  # what a twin has
    CONSENSUS = auto()  # what most peers have
    PEER = auto()  # what some peer has on one dimension
    OPEN = auto()  # what propagation gives without it
    SWAP = auto()  # two dimensions exchange their axes
    DROP = auto()  # without one axis
    SPREAD = auto()  # with an axis that it does not use
    STATE = auto()  # the same, for a parameter's optimizer state alone
    FILL = auto()  # with two axes, where it has none
    NEW = auto()  # a constraint where there is none


class Guess(NamedTuple):
    """Guesses of one `kind` and `reason` are also tried together: one slip may have made them."""

    kind: Kind
    reason: Hashable
    site: Site
    dims: Dims | None


class Guesser:
    def __init__(self, sites: Sites, peers: Peers) -> None:
        self._sites = sites
        self._peers = peers

    def for_site(self, site: Site) -> Iterator[Guess]:
        found = (*self._from_others(site), *self._rearranged(site), *self._spread(site))
        return (g for g in found if g.dims is None or self._fits(g.site, g.dims))

    def for_waste(self, waste: Waste) -> Iterator[Guess]:
        """New constraints on its tensors: axes that their peers have, or else the idle ones."""
        values = list(dict.fromkeys(waste.values))[:_TENSORS_OF_A_WASTE]
        for site in filter(None, map(self._sites.new_after, values)):
            wants = [want for want in self._peers.wants(site) if self._given(site, *want)]
            earlier = [(self._first_without(site, *want), want) for want in wants]
            if not wants and waste.kind != "traffic":
                idle = tuple(axis for axis in site.scope.free_axes if axis.name in waste.axes)
                wants = [(key, idle) for key in self._peers.classes(site)[:2]]
            for place, want in (*earlier, *((site, want) for want in wants)):
                if dims := self._given(place, *want):
                    yield Guess(Kind.NEW, None, place, dims)

    def _from_others(self, site: Site) -> Iterator[Guess]:
        peers, side = self._peers, site.is_signature
        dims, classes = peers.dims(site), peers.classes(site)
        yield from (Guess(Kind.TWIN, side, site, twin) for twin in peers.of_twins(site))
        used = frozenset(axis for axes in dims for axis in axes)
        for fullest in (False, True):
            yield Guess(Kind.CONSENSUS, (side, used, fullest), site, peers.consensus(site, fullest))
        if site.sharding:
            yield Guess(Kind.OPEN, None if side else site.sharding, site, None)
        for key, axes in peers.wants(site):
            if given := self._given(site, key, axes):
                yield Guess(Kind.PEER, (key, axes, dims[classes.index(key)]), site, given)

    def _rearranged(self, site: Site) -> Iterator[Guess]:
        dims, classes = self._peers.dims(site), self._peers.classes(site)
        for first, second in combinations(range(len(dims)), 2):
            swapped = _with(_with(dims, first, dims[second]), second, dims[first])
            reason = frozenset((classes[first], classes[second])), dims[first], dims[second]
            yield Guess(Kind.SWAP, reason, site, swapped)
        for dim, axes in enumerate(dims):
            for axis in axes:
                rest = _with(dims, dim, tuple(other for other in axes if other != axis))
                yield Guess(Kind.DROP, (axis, classes[dim]), site, rest)

    def _spread(self, site: Site) -> Iterator[Guess]:
        dims, classes = self._peers.dims(site), self._peers.classes(site)
        longest_first = sorted(range(len(dims)), key=lambda dim: -site.largest.shape[dim])
        state = self._sites.state_in(site)
        for axis in site.scope.free_axes:
            options = [(dim, _with(dims, dim, (*dims[dim], axis))) for dim in longest_first]
            options = [(dim, new) for dim, new in options if site.allows(new)]
            yield from (Guess(Kind.SPREAD, (axis, classes[dim]), site, new) for dim, new in options)
            if options and state:
                yield Guess(Kind.STATE, axis, state, options[0][1])
        if not any(dims):  # a spec that was lost altogether may have had several axes
            for first, second in permutations(site.scope.free_axes, 2):
                both = list(dims)
                for axis, dim in zip((first, second), cycle(longest_first[:2])):
                    both[dim] += (axis,)
                yield Guess(Kind.FILL, None, site, tuple(both))

    def _fits(self, site: Site, dims: Dims) -> bool:
        return dims != self._peers.dims(site) and site.allows(dims)

    def _given(self, site: Site, key: Dimension, axes: Axes) -> Dims | None:
        """Its dimensions with `axes` on the one of that class, and on no other; if that fits."""
        if key not in (classes := self._peers.classes(site)):
            return None
        freed = tuple(tuple(a for a in own if a not in axes) for own in self._peers.dims(site))
        dims = _with(freed, classes.index(key), axes)
        return dims if self._fits(site, dims) else None

    def _first_without(self, site: Site, key: Dimension, axes: Axes) -> Site:
        """Where propagation first loses these axes. A constraint gains most there."""
        for _ in range(_LONGEST_WAY_BACK):
            sources = map(self._sites.new_after, self._sites.dimensions.makers(site.largest))
            lacking = (found for found in sources if found and self._given(found, key, axes))
            if not (earlier := max(lacking, key=lambda s: size_of(s.largest), default=None)):
                break
            site = earlier
        return site


def _with(dims: Dims, dim: int, axes: Axes) -> Dims:
    return (*dims[:dim], axes, *dims[dim + 1 :])
