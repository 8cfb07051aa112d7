"""What a report says, as plain data. Every figure is for one device and one call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from meshir.ir.locations import FileLocation
from meshir.ir.sharding import Axes, Mesh
from meshir.ir.types import Type
from meshir.passes.planning.hardware import Hardware

Doubt = Literal["loop", "branch"]  # what makes a count depend on the inputs


class Subject(NamedTuple):
    """An op or an argument of the module that was reported on.

    `value` is its name in the text, and `alias` an argument's name in Python. `position` is in
    the text, and `python` is the line that its `loc(...)` names.
    """

    op: str | None = None
    value: str | None = None
    alias: str | None = None
    position: FileLocation | None = None
    python: FileLocation | None = None


class Cause(NamedTuple):
    """For the sake of `subject`, the data of `moved` goes through a collective `times` times."""

    subject: Subject
    moved: Subject
    times: int


class CollectiveGroup(NamedTuple):
    """Like collectives with like causes, such as the same one in every layer.

    `types`, `bytes` (of the operands), `bytes_sent` and `seconds` are of one run. With `doubts`,
    `times` takes a loop of unknown length once, and of a conditional only the costliest branch.
    """

    kind: str
    axes: Axes
    group_size: int
    types: tuple[Type, ...]
    bytes: int
    bytes_sent: int
    seconds: float
    times: int
    doubts: tuple[Doubt, ...]
    causes: tuple[Cause, ...]

    @property
    def traffic(self) -> int:
        return self.bytes_sent * self.times


class LiveGroup(NamedTuple):
    """Like buffers of `bytes` each, one for each of `subjects`. `made_by` is the device's op."""

    role: str
    type: Type
    bytes: int
    made_by: str | None
    subjects: tuple[Subject, ...]

    @property
    def total(self) -> int:
        return self.bytes * len(self.subjects)


class Memory(NamedTuple):
    """`curve[i]` bytes are in use during step `i` of the device, which is for `steps[i]`.

    `resident` of them are arguments and constants that stay throughout. `live` is at the peak.
    """

    peak: int
    peak_step: int
    resident: int
    live: tuple[LiveGroup, ...]
    curve: Sequence[int]
    steps: Sequence[Subject]


class Time(NamedTuple):
    """In seconds. `step` is less than the sum of the others by what overlaps."""

    step: float
    compute: float
    communication: float


class Activity(NamedTuple):
    """The first of `times` runs of the device's op `name`. A loop spans all its trips."""

    name: str
    lane: Literal["compute", "communication", "loop"]
    start: float
    end: float
    times: int
    subject: Subject


class Report(NamedTuple):
    """`unknown` says in words what could not be counted. `timeline` is empty unless asked for."""

    entry: str
    mesh: Mesh
    hardware: Hardware
    memory: Memory
    flops: int
    collectives: tuple[CollectiveGroup, ...]
    time: Time
    unknown: tuple[str, ...]
    timeline: Sequence[Activity] = ()

    @property
    def traffic(self) -> int:
        """The bytes that a device sends."""
        return sum(group.traffic for group in self.collectives)

    @property
    def collective_count(self) -> int:
        return sum(group.times for group in self.collectives)

    def changes_from(self, baseline: Report) -> list[Change]:
        """The collectives that differ from those of `baseline`, the largest difference first."""
        sides: defaultdict[tuple[str, Axes, tuple[Type, ...]], tuple[list[CollectiveGroup], ...]]
        sides = defaultdict(lambda: ([], []))
        for side, report in enumerate((baseline, self)):
            for group in report.collectives:
                sides[group.kind, group.axes, group.types][side].append(group)
        changes = [Change(*key, *map(_usage, groups)) for key, groups in sides.items()]
        changes = [change for change in changes if change.before != change.after]
        return sorted(changes, key=lambda c: -abs(c.after.traffic - c.before.traffic))


class Usage(NamedTuple):
    times: int
    traffic: int


class Change(NamedTuple):
    """Two files need not name their values alike, so collectives are matched by what they move."""

    kind: str
    axes: Axes
    types: tuple[Type, ...]
    before: Usage
    after: Usage


def _usage(groups: Sequence[CollectiveGroup]) -> Usage:
    return Usage(sum(group.times for group in groups), sum(group.traffic for group in groups))
