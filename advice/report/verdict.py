"""The first lines of a report: whether the program fits, and what bounds its step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from meshir.advice.quantities import spell_seconds
from meshir.advice.report.data import Report
from meshir.ir.spelling import comma_separated, counted, spell_bytes

_PARTITIONERS = {"xla": "as XLA partitions it", "meshir": "as meshir partitions it"}


class Statement(NamedTuple):
    """A sentence: a short `claim`, and then its `grounds`."""

    claim: str
    grounds: str
    tone: Literal["good", "bad", "plain"] = "plain"

    def __str__(self) -> str:
        return f"{self.claim}: {self.grounds}."


def heading(report: Report) -> str:
    mesh = report.mesh
    sizes = comma_separated(f"{name}={size}" for name, size in mesh.axes)
    devices = counted(mesh.device_count, "device") + (f" ({sizes})" if sizes else "")
    how = f", {_PARTITIONERS[report.partitioner]}" if mesh.device_count > 1 else ""
    return f"@{report.entry} on {devices}, hardware {report.hardware.name}{how}"


def verdict(report: Report) -> Iterator[Statement]:
    yield _fit(report)
    if report.time.step:
        yield _bound(report)
    if (sent := report.partition_traffic) is not None:
        figures = f"about {spell_bytes(sent)} in place of {spell_bytes(report.traffic)}"
        yield Statement("--partition would send less", f"{figures}; see --partitioner meshir")


def _fit(report: Report) -> Statement:
    peak, capacity = report.memory.peak, report.hardware.memory
    needs = f"a device needs {_at_least(report, 'memory')}{spell_bytes(peak)}"
    if not capacity:
        return Statement("Capacity not known", needs)
    if report.fits is False:
        excess = f"{spell_bytes(peak - capacity)} more than its {spell_bytes(capacity)}"
        return Statement("Does not fit", f"{needs}, {excess}", "bad")
    share = f"{needs} of its {spell_bytes(capacity)}"
    return Statement("Fits", share, "good") if report.fits else Statement("May fit", share)


def _bound(report: Report) -> Statement:
    pace, step = report.pace, report.time.step
    length = f"{_at_least(report, 'time') or 'about '}{spell_seconds(step)}"
    share = f"{pace.seconds[pace.bound] / step:.0%} of a step of {length}"
    tone: Literal["bad", "plain"] = "bad" if pace.bound == "communication" else "plain"
    return Statement(f"Bound by {pace.bound}", share, tone)


def _at_least(report: Report, figure: str) -> str:
    return "at least " * any(figure in gap.figures for gap in report.gaps)
