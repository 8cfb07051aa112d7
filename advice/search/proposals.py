"""Guesses, alone and in groups, in the order of how much waste they are likely to mend."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from meshir.advice.search.edits import Edit
from meshir.advice.search.guesses import Guess, Guesser, Kind
from meshir.advice.search.peers import Peers
from meshir.advice.search.sites import Change, Site, Sites, size_of, spec_of
from meshir.advice.search.wastes import Waste
from meshir.passes.origins import Frame

# How often each kind of guess mends what lies near it. Only their order of size matters.
_ODDS = {
    Kind.TWIN: 1.0,
    Kind.CONSENSUS: 1.0,
    Kind.PEER: 0.7,
    Kind.OPEN: 0.5,
    Kind.NEW: 0.25,
    Kind.SWAP: 0.25,
    Kind.SPREAD: 0.25,
    Kind.STATE: 0.25,
    Kind.FILL: 0.25,
    Kind.DROP: 0.1,
}
_UNSUSPECTED = 0.2  # the odds shrink so, where the annotation agrees with the others
_LEAST_PROMISE = 0.015
_OF_A_CLASS = (Kind.SWAP, Kind.SPREAD, Kind.DROP)  # a group of these changes all of a class
_ADDING = (Kind.SPREAD, Kind.STATE, Kind.FILL)  # no peer need have the axes that these add
_SMALL = 1000  # times smaller than a weight, as a bias is: other groups leave it out
_WASTES_TO_CONSTRAIN = 6


class Proposal(NamedTuple):
    """`promise` guesses the share of the step that it saves, and `most_memory` bounds that part.

    One that `is_indivisible` gives an axis to a class of dimensions wherever that is annotated,
    or changes the spec in a helper for all its callers.
    """

    changes: tuple[Change, ...] = ()
    donations: Mapping[int, int] = {}
    promise: float = 0.0
    most_memory: float = 1.0
    is_indivisible: bool = False

    @property
    def causes(self) -> int:
        """How many lines of Python and parameters it changes."""
        return len({site.line or site for site, _ in self.changes})

    @property
    def edit(self) -> Edit:
        shardings = {m.slot: sharding for site, sharding in self.changes for m in site.members}
        return Edit(shardings, self.donations)


class Proposer:
    def __init__(self, sites: Sites, peers: Peers, wastes: Sequence[Waste]) -> None:
        self._sites = sites
        self._peers = peers
        classes = sites.dimensions.classes
        self._wastes = {w: {key for value in w.values for key in classes(value)} for w in wastes}
        self._near = cache(self._nearness)

    def proposals(self, sites: Iterable[Site]) -> list[Proposal]:
        """For these sites and for new ones, the most promising first."""
        guesser = Guesser(self._sites, self._peers)
        guesses = [guess for site in sites for guess in guesser.for_site(site)]
        largest = list(self._wastes)[:_WASTES_TO_CONSTRAIN]
        guesses += dict.fromkeys(guess for waste in largest for guess in guesser.for_waste(waste))
        groups = _groups(guesses, self._sites.helpers)
        found = map(self._proposal, (*([guess] for guess in guesses), *groups))
        return sorted((p for p in found if p.promise >= _LEAST_PROMISE), key=lambda p: -p.promise)

    def _proposal(self, guesses: Sequence[Guess]) -> Proposal:
        kind, peers = guesses[0].kind, self._peers
        coverage = self._coverage(guesses) if kind is Kind.SPREAD else 0.0
        floor = 1.0 if kind is Kind.NEW else max(0.1, coverage)
        reach: dict[Waste, float] = defaultdict(float)
        for waste, weight in (found for guess in guesses for found in self._reach(guess, floor)):
            reach[waste] = max(reach[waste], weight)
        promise = _ODDS[kind] * sum(waste.share * weight for waste, weight in reach.items())
        if promise < _LEAST_PROMISE:
            return Proposal()
        changes = tuple(
            Change(site, None if dims is None else site.scope.layout(dims).sharding)
            for _, _, site, dims in guesses
        )
        if kind is Kind.OPEN:
            is_suspect = any(peers.consensus(site) != peers.dims(site) for site, _ in changes)
        else:
            is_suspect = kind in _ADDING or peers.support(changes) > 0
        memory = min(1.0, sum(waste.share for waste in reach if waste.kind == "memory"))
        promise *= 1 if is_suspect else _UNSUSPECTED
        is_indivisible = coverage == 1 or self._sites.helper_of(changes) is not None
        return Proposal(changes, {}, promise, memory, is_indivisible)

    def _coverage(self, guesses: Sequence[Guess]) -> float:
        """An axis spreads over a class of dimensions as far as no other annotation stops it."""
        site, dims = guesses[0].site, guesses[0].dims or ()
        triples = zip(self._peers.classes(site), self._peers.dims(site), dims)
        key = next(key for key, old, new in triples if old != new)
        return len(guesses) / max(len(self._peers.voters[key]), len(guesses))

    def _reach(self, guess: Guess, floor: float) -> Iterator[tuple[Waste, float]]:
        """How likely it is to change each waste: one that is near, on the axes that it moves.

        One on a class of dimensions that it changes gets the `floor`, however far it is.
        """
        site, near = guess.site, self._near(guess.site)
        if guess.dims is None:
            yield from ((waste, weight * weight) for waste, weight in near.items())
            return
        moved = [
            (key, {axis.name for axis in set(old) ^ set(new) or old})
            for key, old, new in zip(self._peers.classes(site), self._peers.dims(site), guess.dims)
            if old != new
        ]
        for waste, classes in self._wastes.items():
            if keys := [key for key, axes in moved if not waste.axes.isdisjoint(axes)]:
                weight = near.get(waste, 0.0)
                yield waste, weight / 2 if classes.isdisjoint(keys) else max(weight, floor)

    def _nearness(self, site: Site) -> dict[Waste, float]:
        steps = self._sites.steps_from(site)
        return {
            waste: 4 / (4 + min(steps[value] for value in waste.values if value in steps))
            for waste in self._wastes
            if not steps.keys().isdisjoint(waste.values)
        }


def _groups(guesses: Iterable[Guess], helpers: Mapping[Site, Frame]) -> Iterator[list[Guess]]:
    together: dict[Hashable, dict[Site, Guess]] = defaultdict(dict)
    for guess in guesses:
        kind, reason, site, dims = guess
        if reason is not None:
            together[kind, reason].setdefault(site, guess)
        if site.line:  # it may constrain a whole tree, or tensors of many sizes
            alike = reason if kind is Kind.CONSENSUS else dims
            together[kind, site.line, alike].setdefault(site, guess)
        if site in helpers and dims is not None:
            together[kind, helpers[site], spec_of(dims)].setdefault(site, guess)
    for group in (list(found.values()) for found in together.values()):
        largest = max(size_of(guess.site.largest) for guess in group)
        if group[0].kind not in _OF_A_CLASS:
            group = [guess for guess in group if size_of(guess.site.largest) * _SMALL >= largest]
        if len(group) > 1:
            yield group
