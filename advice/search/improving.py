"""The search for the few changes of annotations that make a program cheaper."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meshir.advice.search.donation import donations
from meshir.advice.search.edits import Edit
from meshir.advice.search.proposals import Change, Proposal, Proposer
from meshir.advice.search.sites import Site, Sites
from meshir.advice.search.trials import Figures, Trial, Workbench
from meshir.advice.search.wastes import wastes_in
from meshir.ir.diagnostics import Error
from meshir.ir.sharding import TensorSharding

_WORK = 100_000  # the ops of all trials together, where weighing memory is a trial of its own
_FEWEST_TRIALS, _MOST_TRIALS = 24, 120
_MOST_SITES_TO_THIN = 4
_PRICE_OF_A_SITE = 0.002  # of two fixes that gain alike, the shorter is the one to blame


class Standard(NamedTuple):
    """The share of time, or else of memory, to gain, and what part of that the other may lose."""

    time: float
    memory: float
    loss: float


# An annotation that is at odds with its peers is a slip. One that is not was a choice, and to
# overrule that takes a gain well beyond the predictor's error.
_SLIP = Standard(time=0.04, memory=0.08, loss=1 / 8)
_CHOICE = Standard(time=0.15, memory=0.20, loss=1 / 20)
_NOISE = 0.01


class Gain(NamedTuple):
    """Shares that are saved, which are negative for a loss.

    The step takes at least the time of its products and collectives, and on some hardware little
    more. So `time` is the better of the gains in the whole and in that part, and `sure_time` the
    worse.
    """

    time: float
    sure_time: float
    memory: float

    @staticmethod
    def between(old: Figures, new: Figures) -> Gain:
        whole = _share(old.seconds - new.seconds, old.seconds)
        saved = old.least_seconds - new.least_seconds
        least = _share(saved, max(old.least_seconds, old.seconds / 4 if saved < 0 else 0))
        return Gain(max(whole, least), min(whole, least), _share(old.peak - new.peak, old.peak))

    @property
    def total(self) -> float:
        return (self.time + self.sure_time) / 2 + self.memory

    def meets(self, standard: Standard) -> bool:
        def affords(gain: float, other: float) -> bool:
            return -other <= max(_NOISE, gain * standard.loss)

        time = self.time if standard is _SLIP else (self.time + self.sure_time) / 2
        if time >= standard.time and affords(time, min(self.memory, self.sure_time)):
            return True
        return self.memory >= standard.memory and affords(self.memory, self.sure_time)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


class Improvement(NamedTuple):
    """A proposal that has proved itself. `before` has all earlier improvements made."""

    proposal: Proposal
    before: Trial
    after: Trial

    @property
    def gain(self) -> Gain:
        return Gain.between(self.before.figures, self.after.figures)


class _Outcome(NamedTuple):
    proposal: Proposal
    gain: Gain
    trial: Trial

    @property
    def score(self) -> float:
        sites = sum(1 + 9 * site.is_new for site, _ in self.proposal.changes)
        return self.gain.total - _PRICE_OF_A_SITE * min(sites, 10)


class Search:
    """Tries proposals in the order of their promise, takes the best, and starts again from there.

    `current` is the program with the improvements so far.
    """

    def __init__(self, bench: Workbench, sites: Sites, large: int) -> None:
        self._bench = bench
        self._sites = sites
        self._large = large
        self._trials_left = max(_FEWEST_TRIALS, min(_MOST_TRIALS, _WORK // len(bench.ops)))
        self._settled: dict[Site, TensorSharding | None] = {}
        self._savings: dict[Edit, Figures] = {}
        self.current = bench.trial(Edit())

    def improvements(self) -> Iterator[Improvement]:
        while self._trials_left > 0 and (best := self._best()):
            yield Improvement(best.proposal, self.current, best.trial)
            self.current = best.trial
            self._settled.update(best.proposal.changes)

    def _best(self) -> _Outcome | None:
        wastes = wastes_in(self.current, self._bench, self._sites.scope, self._large)
        proposer = Proposer(self._sites, self.current, wastes, self._settled)
        pending = [*self._donations(), *(proposer.proposals() if wastes else ())]
        best, tried = None, set()
        reserve = self._trials_left // 3  # for further findings
        for proposal in pending:
            is_outdone = best and proposal.promise < best.gain.total / 8
            if self._trials_left <= (reserve if best else 0) or is_outdone:
                break
            if (edit := proposal.edit) not in tried and self._may_still_gain(edit):
                tried.add(edit)
                outcome = self._proved(proposal, proposer)
                if outcome and (best is None or outcome.score > best.score):
                    best = outcome
        return best and self._thinned(best)

    def _donations(self) -> Iterator[Proposal]:
        found = donations(self._bench, self._sites.dimensions, self.current, self._large)
        return (Proposal(donations=pairs, promise=1.0) for pairs in found)

    def _may_still_gain(self, edit: Edit) -> bool:
        """What saved too little before the last improvement is not tried again."""
        now, saved = self.current.figures, self._savings.get(edit)
        return saved is None or Gain.between(now, now.minus(saved)).meets(_SLIP)

    def _tried(self, proposal: Proposal) -> _Outcome | None:
        """None if it is refused, changes nothing, or is too slow for any memory to make up."""
        self._trials_left -= 1
        now, edit = self.current.figures, proposal.edit
        self._savings[edit] = now.minus(now)
        try:
            trial = self._bench.trial(self.current.edit | edit)
        except Error:
            return None
        is_same = trial.cost.counts == self.current.cost.counts and not edit.donations
        if is_same or trial.seconds > now.seconds * (1 + _SLIP.loss):
            return None
        self._trials_left -= 1
        self._savings[edit] = now.minus(trial.figures)
        return _Outcome(proposal, Gain.between(now, trial.figures), trial)

    def _proved(self, proposal: Proposal, proposer: Proposer) -> _Outcome | None:
        outcome = self._tried(proposal)
        if outcome is None or not outcome.gain.meets(_SLIP):
            return None
        outcome = self._spelled_out(outcome)
        changes = outcome.proposal.changes
        is_slip = not changes or proposer.restores_agreement(changes)
        return outcome if is_slip or outcome.gain.meets(_CHOICE) else None

    def _spelled_out(self, outcome: _Outcome) -> _Outcome:
        """Write what propagation gave in place of removed annotations, if that does as well."""
        changes = outcome.proposal.changes
        if all(sharding for _, sharding in changes):
            return outcome
        found = [Change(site, new or _propagated(site, outcome.trial)) for site, new in changes]
        found = [change for change in found if change.sharding is not change.site.sharding]
        closed = self._tried(Proposal(tuple(found))) if found else None
        return closed if closed and _does_as_well(closed, outcome) else outcome

    def _thinned(self, best: _Outcome) -> _Outcome:
        """Without the changes that add nothing."""
        changes: Sequence[Change] = best.proposal.changes
        for change in changes if len(changes) <= _MOST_SITES_TO_THIN else ():
            if rest := tuple(other for other in best.proposal.changes if other is not change):
                outcome = self._tried(Proposal(rest))
                best = outcome if outcome and _does_as_well(outcome, best) else best
        return best


def _does_as_well(outcome: _Outcome, other: _Outcome) -> bool:
    return outcome.gain.meets(_SLIP) and outcome.gain.total >= other.gain.total - _PRICE_OF_A_SITE


def _propagated(site: Site, trial: Trial) -> TensorSharding | None:
    """What most of the site's tensors get without its annotation, if a `P(...)` can say it."""
    found = Counter(trial.sharding_of(member.annotated) for member in site.members)
    ((sharding, _),) = found.most_common(1)
    dims = sharding.dim_axes if sharding else site.whole
    return site.scope.layout(dims).sharding if site.allows(dims) else None
