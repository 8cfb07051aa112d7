"""Other values for annotations, from what the program itself shows, the most promising first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

from meshir.advice.search.dimensions import Dimension
from meshir.advice.search.edits import Edit
from meshir.advice.search.sites import Dims, Site, Sites, size_of, without_numbers
from meshir.advice.search.trials import Trial
from meshir.advice.search.wastes import Waste
from meshir.ir.sharding import Axes, TensorSharding

_LEAST_PROMISE = 0.015
_MAJORITY = 1.5
_WASTES_TO_CONSTRAIN = 6
_LONGEST_WAY_BACK = 16
_SMALL = 1000  # a bias or a scale, beside a weight

# How often each kind of guess mends what lies near it. Only their order of size matters.
_ODDS = {
    "twin": 1.0,
    "peers": 1.0,
    "peer": 0.7,
    "open": 0.5,
    "swap": 0.25,
    "spread": 0.25,
    "state": 0.25,
    "drop": 0.1,
    "new": 0.5,
}
_OF_A_CLASS = ("swap", "spread", "drop")  # together, these change all of a class of dimensions
_UNSUSPECTED = 0.2  # the odds shrink so, where the annotation agrees with the others


class Change(NamedTuple):
    """Without a `sharding`, the site's annotation is removed."""

    site: Site
    sharding: TensorSharding | None

    @property
    def is_idle(self) -> bool:
        site, old, new = self.site, self.site.sharding, self.sharding
        return bool(old and new and site.dims_of(old) == site.dims_of(new))


class Proposal(NamedTuple):
    """`promise` guesses the share of the step that it saves, and `most_memory` bounds that part.

    One that `is_indivisible` gives an axis to a class of dimensions wherever that is annotated.
    """

    changes: tuple[Change, ...] = ()
    donations: Mapping[int, int] = {}
    promise: float = 0.0
    most_memory: float = 1.0
    is_indivisible: bool = False

    @property
    def edit(self) -> Edit:
        shardings = {m.slot: sharding for site, sharding in self.changes for m in site.members}
        return Edit(shardings, self.donations)


class _Guess(NamedTuple):
    """Guesses of one `kind` and `reason` are also tried together: one slip may have made them."""

    kind: str
    reason: Hashable
    site: Site
    dims: Dims | None


class Proposer:
    """For the program of `trial`, in which the `settled` sites have had their changes."""

    def __init__(
        self,
        sites: Sites,
        trial: Trial,
        wastes: Sequence[Waste],
        settled: Mapping[Site, TensorSharding | None],
    ) -> None:
        self._sites = sites
        self._classes = cache(sites.dimensions.classes)
        self._trial = trial
        self._wastes = {w: {c for v in w.values for c in self._classes(v)} for w in wastes}
        self._open = [site for site in sites.all if site not in settled]
        written = {site: settled.get(site, site.sharding) for site in sites.all}
        self._written = {site: sharding for site, sharding in written.items() if sharding}
        self._nearness: dict[Site, dict[Waste, float]] = {}

    def proposals(self) -> list[Proposal]:
        guesses = [guess for site in self._open for guess in self._guesses(site)]
        together: dict[Hashable, dict[Site, _Guess]] = defaultdict(dict)
        for guess in guesses:
            if guess.reason is not None:
                together[guess.kind, guess.reason].setdefault(guess.site, guess)
            if line := guess.site.line:  # it may constrain a whole tree, or tensors of many sizes
                alike = guess.reason if guess.kind == "peers" else guess.dims
                together[guess.kind, line, alike].setdefault(guess.site, guess)
        groups = [[guess] for guess in (*guesses, *dict.fromkeys(self._new_constraints()))]
        groups += (list(found.values()) for found in together.values() if len(found) > 1)
        found = (p for p in map(self._proposal, groups) if p.promise >= _LEAST_PROMISE)
        return sorted(found, key=lambda proposal: -proposal.promise)

    def restores_agreement(self, changes: Sequence[Change]) -> bool:
        """Whether the sites then have what their twins have, or what clearly more peers have."""
        changed, gain = {site for site, _ in changes}, 0.0
        for site, sharding in changes:
            if sharding is None or site.is_new:
                return False
            if sharding.dim_axes in self._of_twins(site):
                gain += 1
            votes = self._votes(site, changed)
            for tally, old, new in zip(votes, self._dims(site), sharding.dim_axes):
                gain += tally[new] - _MAJORITY * tally[old] if new != old else 0
        return gain > 0

    def _guesses(self, site: Site) -> Iterator[_Guess]:
        dims, side = self._dims(site), site.is_signature
        found = [_Guess("twin", side, site, twin) for twin in self._of_twins(site)]
        used = frozenset(axis for axes in dims for axis in axes)
        found += (
            _Guess("peers", (side, used, fullest), site, self._of_peers(site, fullest))
            for fullest in (False, True)
        )
        if site.sharding:
            found.append(_Guess("open", None if side else site.sharding, site, None))
        classes = self._classes(site.largest)
        for key, axes in self._wants(site):
            if given := self._given(site, key, axes):
                found.append(_Guess("peer", (key, axes, dims[classes.index(key)]), site, given))
        for first, second in combinations(range(len(dims)), 2):
            swapped = _with(_with(dims, first, dims[second]), second, dims[first])
            reason = frozenset((classes[first], classes[second])), dims[first], dims[second]
            found.append(_Guess("swap", reason, site, swapped))
        for dim, axes in enumerate(dims):
            for axis in axes:
                rest = _with(dims, dim, tuple(other for other in axes if other != axis))
                found.append(_Guess("drop", (axis, classes[dim]), site, rest))
        found += self._spreads(site, dims)
        return (g for g in found if g.dims is None or self._fits(g.site, g.dims))

    def _spreads(self, site: Site, dims: Dims) -> Iterator[_Guess]:
        """An unused axis goes on each dimension; for optimizer state, on its longest alone."""
        classes, shape = self._classes(site.largest), site.largest.shape
        used = {axis.name for axes in dims for axis in axes}
        state = self._sites.state_in(site)
        for axis in (axis for axis in site.scope.free_axes if axis.name not in used):
            longest_first = sorted(range(len(dims)), key=lambda dim: -shape[dim])
            options = [(dim, _with(dims, dim, (*dims[dim], axis))) for dim in longest_first]
            options = [option for option in options if self._fits(site, option[1])]
            yield from (_Guess("spread", (axis, classes[dim]), site, new) for dim, new in options)
            if options and state:
                yield _Guess("state", axis, state, options[0][1])

    def _new_constraints(self) -> Iterator[_Guess]:
        """On tensors of the largest wastes: axes that their peers have, or else the idle ones."""
        for waste in list(self._wastes)[:_WASTES_TO_CONSTRAIN]:
            values = list(dict.fromkeys(waste.values))[:3]
            for site in filter(None, map(self._sites.new_after, values)):
                wants = [want for want in self._wants(site) if self._given(site, *want)]
                places = [(self._first_without(site, *want), want) for want in wants]
                idle = tuple(axis for axis in site.scope.free_axes if axis.name in waste.axes)
                if not wants and waste.kind != "traffic":
                    wants = [(key, idle) for key in self._classes(site.largest)][:2]
                for place, want in (*places, *((site, want) for want in wants)):
                    if dims := self._given(place, *want):
                        yield _Guess("new", None, place, dims)

    def _wants(self, site: Site) -> list[tuple[Dimension, Axes]]:
        """The axes that other sites have on the classes of its dimensions."""
        tallies = zip(self._classes(site.largest), self._votes(site, (site,)))
        return [(key, axes) for key, tally in tallies for axes in tally if axes]

    def _given(self, site: Site, key: Dimension, axes: Axes) -> Dims | None:
        """Its dimensions with `axes` on the one of that class, and on no other; if that fits."""
        if key not in (classes := self._classes(site.largest)):
            return None
        freed = tuple(tuple(axis for axis in own if axis not in axes) for own in self._dims(site))
        dims = _with(freed, classes.index(key), axes)
        return dims if self._fits(site, dims) else None

    def _first_without(self, site: Site, key: Dimension, axes: Axes) -> Site:
        """Where propagation first loses these axes. A constraint gains most there."""
        for _ in range(_LONGEST_WAY_BACK):
            sources = map(self._sites.new_after, self._sites.dimensions.sources[site.largest])
            lacking = (found for found in sources if found and self._given(found, key, axes))
            if not (earlier := max(lacking, key=lambda s: size_of(s.largest), default=None)):
                break
            site = earlier
        return site

    def _dims(self, site: Site) -> Dims:
        return site.dims_of(site.sharding or self._trial.sharding_of(site.largest))

    def _fits(self, site: Site, dims: Dims) -> bool:
        return dims != self._dims(site) and site.allows(dims)

    def _of_twins(self, site: Site) -> list[Dims]:
        """What the others have that are the same tensor in another role or another layer."""
        twins = (other for likeness in self._likenesses(site) for other in self._twins[likeness])
        return list(dict.fromkeys(t.dims_of(self._written[t]) for t in twins if t is not site))

    def _likenesses(self, site: Site) -> list[Hashable]:
        names = dict.fromkeys(without_numbers(member.name) for member in site.members)
        if not site.is_signature:
            return []
        value = site.largest
        return [
            (value.shape, self._classes(value)),
            *((name, value.rank) for name in names if name),
        ]

    @cached_property
    def _twins(self) -> defaultdict[Hashable, list[Site]]:
        found = defaultdict(list)
        for site in self._written:
            for likeness in self._likenesses(site):
                found[likeness].append(site)
        return found

    @cached_property
    def _voters(self) -> defaultdict[Dimension, list[tuple[Site, Axes]]]:
        found = defaultdict(list)
        for site, sharding in self._written.items():
            classes, dims = self._classes(site.largest), site.dims_of(sharding)
            for key, axes, written in zip(classes, dims, sharding.dims):
                if axes or written.is_closed:
                    found[key].append((site, axes))
        return found

    def _votes(self, site: Site, absent: Container[Site]) -> list[defaultdict[Axes, float]]:
        """For each dimension, what other sites put on its class. Tensors like it count most."""
        votes = [defaultdict[Axes, float](float) for _ in site.largest.shape]
        classes = self._classes(site.largest)
        for tally, key in zip(votes, classes):
            for voter, axes in self._voters[key]:
                if voter not in absent and voter.scope.mesh is site.scope.mesh:
                    size = min(1.0, size_of(voter.largest) / size_of(site.largest))
                    shared = len({*classes} & {*self._classes(voter.largest)}) / len(classes)
                    weight = size**0.25 * shared**2
                    tally[axes] += weight if voter.is_signature == site.is_signature else weight / 2
        return votes

    def _of_peers(self, site: Site, fullest: bool) -> Dims:
        """The best supported axes go first. With `fullest`, any axes beat none."""
        votes, own = self._votes(site, (site,)), self._dims(site)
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

    def _proposal(self, guesses: Sequence[_Guess]) -> Proposal:
        kind = guesses[0].kind
        if len(guesses) > 1 and kind not in _OF_A_CLASS:
            least = max(size_of(guess.site.largest) for guess in guesses) / _SMALL
            guesses = [guess for guess in guesses if size_of(guess.site.largest) >= least]
        reach: dict[Waste, float] = defaultdict(float)
        coverage = self._coverage(guesses) if kind == "spread" else 0.0
        for guess in guesses:
            for waste, weight in self._reach(guess, max(0.5 if kind == "new" else 0.1, coverage)):
                reach[waste] = max(reach[waste], weight)
        promise = sum(waste.share * weight for waste, weight in reach.items())
        changes = tuple(
            Change(site, None if dims is None else site.scope.layout(dims).sharding)
            for _, _, site, dims in guesses
        )
        if promise * _ODDS[kind] < _LEAST_PROMISE:
            return Proposal()
        if kind == "open":
            is_suspect = any(self._of_peers(site, False) != self._dims(site) for site, _ in changes)
        else:
            is_suspect = kind in ("spread", "state") or self.restores_agreement(changes)
        promise *= _ODDS[kind] * (1 if is_suspect else _UNSUSPECTED)
        memory = sum(waste.share for waste in reach if waste.kind == "memory")
        return Proposal(changes, {}, promise, min(1.0, memory), coverage == 1)

    def _coverage(self, guesses: Sequence[_Guess]) -> float:
        """An axis spreads over a class of dimensions as far as no other annotation stops it."""
        site, dims = guesses[0].site, guesses[0].dims or ()
        pairs = zip(self._classes(site.largest), self._dims(site), dims)
        key = next(key for key, old, new in pairs if old != new)
        return len(guesses) / max(len(self._voters[key]), len(guesses))

    def _reach(self, guess: _Guess, floor: float) -> Iterator[tuple[Waste, float]]:
        """How likely it is to change each waste: one that is near, on the axes that it moves."""
        site, near = guess.site, self._near(guess.site)
        if guess.dims is None:
            yield from ((waste, weight * weight) for waste, weight in near.items())
            return
        moved = [
            (key, {axis.name for axis in set(old) ^ set(new) or old})
            for key, old, new in zip(self._classes(site.largest), self._dims(site), guess.dims)
            if old != new
        ]
        for waste, classes in self._wastes.items():
            if keys := [key for key, axes in moved if not waste.axes.isdisjoint(axes)]:
                weight = near.get(waste, 0.0)
                yield waste, weight / 2 if classes.isdisjoint(keys) else max(weight, floor)

    def _near(self, site: Site) -> dict[Waste, float]:
        if site not in self._nearness:
            steps = self._sites.steps_from(site)
            self._nearness[site] = {
                waste: 4 / (4 + min(steps[value] for value in waste.values if value in steps))
                for waste in self._wastes
                if not steps.keys().isdisjoint(waste.values)
            }
        return self._nearness[site]


def _with(dims: Dims, dim: int, axes: Axes) -> Dims:
    return (*dims[:dim], axes, *dims[dim + 1 :])
