"""When one program is noticeably better than another."""

from __future__ import annotations

from typing import NamedTuple

from meshir.advice.search.trials import Figures

_NOISE = 0.01


class Standard(NamedTuple):
    """The share of `time`, or else of `memory`, to gain.

    A gain of time must show in the whole step by at least `whole`. The other may lose `loss` times
    the gain to that `power`: a square says that only a large gain is worth a price.
    """

    time: float
    whole: float
    memory: float
    loss: float
    power: int = 2


# An annotation that is at odds with its peers is a slip. One that is not was a choice, and to
# overrule that takes a gain well beyond the predictor's error.
SLIP = Standard(time=0.05, whole=0.0, memory=0.08, loss=0.25)
CHOICE = Standard(time=0.15, whole=0.05, memory=0.20, loss=0.08)
# Holding more to send less is a bargain that people strike on purpose. A slip that is mended
# without that can only have saved by accident.
PLAIN_SLIP = SLIP._replace(loss=0.5, power=1)
# Many annotations that agree with each other are less likely to be a slip than one.
WIDE_SLIP = SLIP._replace(time=0.10, memory=0.15)
ANY = Standard(time=_NOISE, whole=0.0, memory=2 * _NOISE, loss=0.0)


class Gain(NamedTuple):
    """Shares that are saved, which are negative for a loss.

    `least` is of the time of products and collectives, which no compiler or machine gets around.
    The rest of the `whole` step depends on both, so a gain there counts for a third.
    """

    least: float
    whole: float
    memory: float

    @staticmethod
    def between(old: Figures, new: Figures) -> Gain:
        saved = old.minus(new)
        floor = old.seconds / 4 if saved.least_seconds < 0 else 0  # a first collective is no ruin
        least = _share(saved.least_seconds, max(old.least_seconds, floor))
        return Gain(least, _share(saved.seconds, old.seconds), _share(saved.peak, old.peak))

    @property
    def time(self) -> float:
        return max(self.least, self.whole / 3)

    @property
    def total(self) -> float:
        return self.time + self.memory

    def meets(self, standard: Standard) -> bool:
        def affords(gain: float) -> bool:
            return -min(self) <= max(_NOISE, standard.loss * gain**standard.power)

        if self.time >= standard.time and self.whole >= standard.whole and affords(self.time):
            return True
        return self.memory >= standard.memory and affords(self.memory)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
