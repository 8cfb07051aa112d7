"""The search for the few changes of annotations that make a program cheaper."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from meshir.advice.search.donation import donations
from meshir.advice.search.edits import Edit, Slot
from meshir.advice.search.gains import ANY, CHOICE, PLAIN_SLIP, SLIP, WIDE_SLIP, Gain, Standard
from meshir.advice.search.peers import Peers
from meshir.advice.search.propagated import guards
from meshir.advice.search.proposals import Proposal, Proposer
from meshir.advice.search.sites import Change, Site, Sites
from meshir.advice.search.trials import Figures, Trial, Workbench
from meshir.advice.search.wastes import wastes_in
from meshir.ir.diagnostics import Error
from meshir.ir.sharding import TensorSharding

_WORK = 130_000  # the ops of all trials together, where weighing memory is a trial of its own
_SETTING_UP = 1000  # what any trial takes besides, in ops
_FEWEST_TRIALS = 14
_MOST_SITES_TO_THIN = 4
_MOST_AFTER_A_CHOICE = 2
_FEW_CAUSES = 2
_MOST, _NEARLY_ALL = 2 / 3, 0.9  # of a gain
_LOPSIDED = 0.3  # a trade between time and memory that gains so much more than it loses


class Improvement(NamedTuple):
    """A proposal that has proved itself. `before` has all earlier improvements made.

    `support` is what it has from the other annotations. `guards` come or go with it.
    """

    proposal: Proposal
    before: Trial
    after: Trial
    support: float
    guards: Mapping[Slot, TensorSharding | None] = {}

    @property
    def is_slip(self) -> bool:
        return self.support > 0

    @property
    def gain(self) -> Gain:
        return Gain.between(self.before.figures, self.after.figures)

    @property
    def boldness(self) -> tuple[bool, bool, int, bool]:
        """The annotation to blame is at odds with its peers, is there already, and is alone."""
        changes = self.proposal.changes
        is_new = any(site.is_new for site, _ in changes)
        count = 0 if self.proposal.is_indivisible else self.proposal.causes
        return not self.is_slip, is_new, count, not all(new for _, new in changes)

    def is_beaten_by(self, other: Improvement) -> bool:
        return Gain.between(self.after.figures, other.after.figures).meets(ANY)

    def does_for(self, bolder: Improvement) -> bool:
        """Whether it gains most of what that does, and the rest is no finding of its own."""
        rest = Gain.between(self.after.figures, bolder.after.figures)
        is_most = self.gain.total >= bolder.gain.total * _MOST
        ours, theirs = dict(self.proposal.changes), dict(bolder.proposal.changes)
        if self.is_slip and not bolder.is_slip:  # another plan would hide the slip
            can_follow = not theirs.keys() <= ours.keys()
            if self.gain.total >= bolder.gain.total * (_MOST if can_follow else _NEARLY_ALL):
                return True
        is_part = ours.items() <= theirs.items()
        is_finding = rest.meets(SLIP if is_part or bolder.is_slip else CHOICE)
        return is_most and not is_finding and rest.total < _LOPSIDED


class Search:
    """Tries proposals in the order of their promise, takes the best, and starts again from there.

    `current` is the program with the improvements so far.
    """

    def __init__(self, bench: Workbench, sites: Sites, large: int) -> None:
        self._bench = bench
        self._sites = sites
        self._large = large
        self._trials_left = max(_FEWEST_TRIALS, _WORK // (len(bench.ops) + _SETTING_UP))
        self._settled: dict[Site, TensorSharding | None] = {}
        self._savings: dict[Edit, Figures] = {}  # kept, so that no failure is tried again
        self._tried_now: set[Edit] = set()
        self.current = bench.trial(Edit())
        self._first_peers = Peers(sites, self.current, {})

    def improvements(self) -> Iterator[Improvement]:
        """One overruled choice invites others, and a new plan is no finding: so few may follow."""
        left, earlier = math.inf, Edit().shardings
        while left and self._trials_left > 0 and (best := self._best_valid(self._round())):
            needed = guards(self._bench, best.after.edit, self._sites.scope).shardings
            changed = (at for at in (*earlier, *needed) if earlier.get(at) is not needed.get(at))
            yield best._replace(guards={at: needed.get(at) for at in changed})
            earlier = needed
            left = min(left - 1, math.inf if best.is_slip else _MOST_AFTER_A_CHOICE)
            self.current = best.after
            self._settled.update(best.proposal.changes)
            self._tried_now.clear()

    def _best_valid(self, found: list[Improvement]) -> Improvement | None:
        while found and not self._bench.accepts((best := _best_of(found)).after.edit):
            found.remove(best)
        return best if found else None

    def _round(self) -> list[Improvement]:
        wastes = wastes_in(self.current, self._bench, self._sites.scope, self._large)
        peers = Peers(self._sites, self.current, self._settled)
        sites = [site for site in self._sites.all if wastes and site not in self._settled]
        proposals = Proposer(self._sites, peers, wastes).proposals(sites)
        found: list[Improvement] = []
        reserve = self._trials_left // 3  # for further findings
        for proposal in (*self._donations(), *proposals):
            most = max((other.gain.total for other in found if other.is_slip), default=0)
            if self._trials_left <= (reserve if found else 0) or proposal.promise < most / 4:
                break
            found += self._proved(proposal, peers)
        best = _best_of(found).proposal if found else Proposal()
        if len(best.changes) <= _MOST_SITES_TO_THIN and not best.is_indivisible:
            for change in best.changes:
                if rest := tuple(other for other in best.changes if other is not change):
                    found += self._proved(best._replace(changes=rest), peers)
                    best = _best_of(found).proposal
        return found

    def _donations(self) -> Iterator[Proposal]:
        found = donations(self._bench, self._sites.dimensions, self.current, self._large)
        return (Proposal(donations=pairs, promise=1.0) for pairs in found)

    def _proved(self, proposal: Proposal, peers: Peers) -> Iterator[Improvement]:
        """The proposal if it pays; and where it removes annotations, what propagation put there."""
        support = peers.support(proposal.changes) if proposal.changes else math.inf
        standard = self._standard(proposal)
        trial = self._tried(proposal, standard)
        gain = trial and Gain.between(self.current.figures, trial.figures)
        if not (trial and gain and gain.meets(standard)):
            return
        if support > 0 or gain.meets(CHOICE):
            yield Improvement(proposal, self.current, trial, support)
        closed = [Change(site, new or _propagated(site, trial)) for site, new in proposal.changes]
        if changes := tuple(c for c in closed if not c.is_idle):
            yield from self._proved(proposal._replace(changes=changes), peers)

    def _standard(self, proposal: Proposal) -> Standard:
        """What it must gain at least. Support that only earlier fixes lend is no plain slip."""
        changes, peers = proposal.changes, self._first_peers
        if proposal.causes > _FEW_CAUSES and not self._sites.helper_of(changes):
            return WIDE_SLIP
        is_plain = peers.support(changes) > 0 and all(_splits_no_less(c, peers) for c in changes)
        return PLAIN_SLIP if is_plain else SLIP

    def _tried(self, proposal: Proposal, standard: Standard) -> Trial | None:
        """None if it cannot be a gain, as far as that shows before memory is weighed."""
        now, edit = self.current.figures, proposal.edit
        saved = self._savings.get(edit)
        has_failed = saved and not Gain.between(now, now.minus(saved)).meets(standard)
        if has_failed or edit in self._tried_now:
            return None
        self._tried_now.add(edit)
        self._savings[edit] = now.minus(now)
        self._trials_left -= 1
        try:
            trial = self._bench.trial(self.current.edit | edit)
        except Error:
            return None
        at_best = now._replace(
            seconds=trial.seconds,
            least_seconds=trial.least_seconds,
            peak=round(now.peak * (1 - proposal.most_memory)),
        )
        if trial.is_like(self.current) or not Gain.between(now, at_best).meets(standard):
            self._savings[edit] = now.minus(at_best._replace(peak=now.peak))
            return None
        self._trials_left -= 1
        self._savings[edit] = now.minus(trial.figures)
        return trial


def _best_of(found: list[Improvement]) -> Improvement:
    largest = max(found, key=lambda improvement: improvement.gain.total)
    enough = [other for other in found if other is largest or other.does_for(largest)]
    least = min(other.boldness for other in enough)
    rivals = [other for other in enough if other.boldness == least]
    # Where one is quicker and another smaller, the other annotations tell which was meant.
    unbeaten = [one for one in rivals if not any(map(one.is_beaten_by, rivals))] or rivals
    return max(unbeaten, key=lambda other: (max(other.support, 0), round(other.gain.total, 3)))


def _splits_no_less(change: Change, peers: Peers) -> bool:
    site, new = change
    old_count, new_count = (
        site.scope.mesh.size_of([axis for axes in dims for axis in axes])
        for dims in (peers.dims(site), site.dims_of(new))
    )
    return new_count >= old_count


def _propagated(site: Site, trial: Trial) -> TensorSharding | None:
    """What most of the site's tensors get without its annotation, if a `P(...)` can say it."""
    found = Counter(trial.sharding_of(member.annotated) for member in site.members)
    ((sharding, _),) = found.most_common(1)
    dims = site.dims_of(sharding)
    return site.scope.layout(dims).sharding if site.allows(dims) else None
