"""What the rest of a program's annotations say about one of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from functools import cache

from meshir.advice.search.dimensions import Dimension
from meshir.advice.search.sites import Change, Dims, Site, Sites, size_of, without_numbers
from meshir.advice.search.trials import Trial
from meshir.ir.sharding import Axes, TensorSharding

_MAJORITY = 1.5
_MOST_VOTERS = 64
Votes = list[defaultdict[Axes, float]]


class Peers:
    """In the program of `trial`, in which the `settled` sites have had their changes.

    A site's peers share a class of dimensions with it. Its twins are the same tensor in another
    role or another layer.
    """

    def __init__(
        self, sites: Sites, trial: Trial, settled: Mapping[Site, TensorSharding | None]
    ) -> None:
        self.classes = cache(lambda site: sites.dimensions.classes(site.largest))
        self.dims = cache(
            lambda site: site.dims_of(site.sharding or trial.sharding_of(site.largest))
        )
        self._own_votes = cache(lambda site: self._votes(site, (site,)))
        self.voters: defaultdict[Dimension, list[tuple[Site, Axes]]] = defaultdict(list)
        self._twins: defaultdict[Hashable, dict[Dims, list[Site]]] = defaultdict(dict)
        for site in sorted(sites.all, key=lambda site: -size_of(site.largest)):
            if sharding := settled.get(site, site.sharding):
                dims = site.dims_of(sharding)
                for key, axes, written in zip(self.classes(site), dims, sharding.dims):
                    if axes or written.is_closed:
                        self.voters[key].append((site, axes))
                for likeness in self._likenesses(site):
                    self._twins[likeness].setdefault(dims, []).append(site)

    def of_twins(self, site: Site) -> list[Dims]:
        found = (pair for key in self._likenesses(site) for pair in self._twins[key].items())
        others = dict.fromkeys(dims for dims, twins in found if twins != [site])
        # Like constraints often differ on purpose, to move a tensor, but seldom to idle an axis.
        return [dims for dims in others if site.is_signature or _extends(dims, self.dims(site))]

    def wants(self, site: Site) -> list[tuple[Dimension, Axes]]:
        """The axes that any peer has on a class of the site's dimensions."""
        tallies = zip(self.classes(site), self._own_votes(site))
        return [(key, axes) for key, tally in tallies for axes in tally if axes]

    def consensus(self, site: Site, fullest: bool = False) -> Dims:
        """The best supported axes go first. With `fullest`, any axes beat none."""
        votes, own = self._own_votes(site), self.dims(site)
        options = [(-n, dim, axes) for dim, tally in enumerate(votes) for axes, n in tally.items()]
        options += ((0.0, dim, axes) for dim, axes in enumerate(own) if fullest or not votes[dim])
        chosen: dict[int, Axes] = {}
        for _, dim, axes in sorted(options, key=lambda option: option[:2]):
            axes = tuple(axis for axis in axes if axis in site.scope.free_axes)
            is_free = not any(axis in taken for axis in axes for taken in chosen.values())
            divides = site.largest.shape[dim] % site.scope.mesh.size_of(axes) == 0
            if is_free and divides and (axes or not fullest):
                chosen.setdefault(dim, axes)
        return tuple(chosen.get(dim, ()) for dim in range(len(own)))

    def support(self, changes: Sequence[Change]) -> float:
        """Positive if the sites then have what their twins have, or clearly more peers have."""
        changed, gain = {site for site, _ in changes}, 0.0
        for site, sharding in changes:
            if sharding is None or site.is_new:
                return 0.0
            gain += (has_twin := sharding.dim_axes in self.of_twins(site))
            if has_twin and not site.is_signature:
                continue  # peers that use its idle axis elsewhere do not speak for idling it
            votes = self._votes(site, changed) if len(changed) > 1 else self._own_votes(site)
            for tally, old, new in zip(votes, self.dims(site), sharding.dim_axes):
                gain += tally.get(new, 0) - _MAJORITY * tally.get(old, 0) if new != old else 0
        return gain

    def _likenesses(self, site: Site) -> list[Hashable]:
        names = dict.fromkeys(without_numbers(member.name) for member in site.members)
        shape = site.largest.shape
        role = site.is_signature, shape, self.classes(site)
        return [role, *((name, len(shape)) for name in names if name)]

    def _votes(self, site: Site, absent: Container[Site]) -> Votes:
        """For each dimension, what other sites put on its class. Tensors like it count most."""
        classes = self.classes(site)
        votes: Votes = [defaultdict(float) for _ in classes]
        for tally, key in zip(votes, classes):
            for voter, axes in self.voters[key][:_MOST_VOTERS]:
                if voter not in absent and voter.scope.mesh is site.scope.mesh:
                    size = min(1.0, size_of(voter.largest) / size_of(site.largest))
                    shared = len({*classes} & {*self.classes(voter)}) / len(classes)
                    weight = size**0.25 * shared**2
                    tally[axes] += weight if voter.is_signature == site.is_signature else weight / 2
        return votes


def _extends(more: Dims, fewer: Dims) -> bool:
    return more != fewer and all({*few} <= {*many} for few, many in zip(fewer, more))
