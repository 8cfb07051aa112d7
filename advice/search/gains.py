"""When one program is noticeably better than another."""

from __future__ import annotations

from typing import NamedTuple

from meshir.advice.search.trials import Figures

_NOISE = 0.01


class Standard(NamedTuple):
    """The share of time, or else of memory, to gain, and what part of that the other may lose."""

    time: float
    memory: float
    loss: float


# An annotation that is at odds with its peers is a slip. One that is not was a choice, and to
# overrule that takes a gain well beyond the predictor's error.
SLIP = Standard(time=0.05, memory=0.08, loss=1 / 8)
CHOICE = Standard(time=0.15, memory=0.20, loss=1 / 20)


class Gain(NamedTuple):
    """Shares that are saved, which are negative for a loss.

    `time` is of the products and collectives, which no compiler or machine gets around. How long
    the other ops take depends on both, so a gain in them alone has to be three times as large.
    `worst_time` is of those two parts together, or of the first if that comes out worse.
    """

    time: float
    worst_time: float
    memory: float

    @staticmethod
    def between(old: Figures, new: Figures) -> Gain:
        saved = old.minus(new)
        whole = _share(saved.seconds, old.seconds)
        floor = old.seconds / 4 if saved.least_seconds < 0 else 0  # a first collective is no ruin
        least = _share(saved.least_seconds, max(old.least_seconds, floor))
        return Gain(max(least, whole / 3), min(least, whole), _share(saved.peak, old.peak))

    @property
    def total(self) -> float:
        return self.time + self.memory

    def meets(self, standard: Standard) -> bool:
        def affords(gain: float, other: float) -> bool:
            return -other <= max(_NOISE, gain * standard.loss)

        if self.time >= standard.time and affords(self.time, min(self.memory, self.worst_time)):
            return True
        return self.memory >= standard.memory and affords(self.memory, self.worst_time)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
