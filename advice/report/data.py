"""What a report says, as plain data. Every figure is for one device and one call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from meshir.ir.locations import FileLocation
from meshir.ir.sharding import Axes, Mesh, TensorSharding
from meshir.ir.types import Type
from meshir.passes.planning.hardware import Hardware
from meshir.passes.planning.unknowns import Figure, Missing

Doubt = Literal["loop", "branch"]  # what makes a count depend on the inputs
Partitioner = Literal["xla", "meshir"]
Bound = Literal["arithmetic", "memory bandwidth", "launches", "communication"]


class Subject(NamedTuple):
    """An op or an argument of the module that was reported on.

    `value` is its name in the text, and `alias` the Python name of the argument whose data it is.
    `position` is in the text, and `python` is the user's line in its `loc(...)`.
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
    `host` is the most that is kept in the host's memory, and no part of the other figures.
    """

    peak: int
    peak_step: int
    resident: int
    live: tuple[LiveGroup, ...]
    curve: Sequence[int]
    steps: Sequence[Subject]
    host: int = 0

    def __repr__(self) -> str:
        return f"Memory(peak={self.peak}, resident={self.resident}, host={self.host}, ...)"


class Time(NamedTuple):
    """In seconds. `step` is less than the sum of the others by what overlaps."""

    step: float
    compute: float
    communication: float


class Pace(NamedTuple):
    """`seconds` divides the step by what the device waits for.

    `peak_share` is of the hardware's peak flops, and `error` the mean relative error of such
    estimates on measured runs, if there were any.
    """

    seconds: Mapping[Bound, float]
    peak_share: float
    error: float | None

    @property
    def bound(self) -> Bound:
        return max(self.seconds, key=self.seconds.__getitem__)


class Parameter(NamedTuple):
    """An argument of the function, of global `type`, of which a device holds a `shard`."""

    subject: Subject
    type: Type
    sharding: TensorSharding | None
    shard: Type
    bytes: int
    is_donated: bool


class Gap(NamedTuple):
    """`what` could not be counted, so that `figures` may be too low. `bytes` are its op's.

    `missing` is what the user could give to have it counted.
    """

    what: str
    subject: Subject
    bytes: int
    figures: frozenset[Figure]
    missing: Missing = ""


class Usage(NamedTuple):
    times: int
    traffic: int


class Compiled(NamedTuple):
    """What the XLA of jaxlib `version` plans for a virtual CPU device. Collectives are by kind."""

    version: str
    memory: int
    collectives: Mapping[str, Usage]

    @property
    def traffic(self) -> int:
        return sum(usage.traffic for usage in self.collectives.values())


class Activity(NamedTuple):
    """The first of `times` runs of the device's op `name`. A loop spans all its `trips`."""

    name: str
    lane: Literal["compute", "communication", "loop"]
    start: float
    end: float
    times: int
    subject: Subject
    trips: int = 1


class Report(NamedTuple):
    """It prints as `meshir report` does. `timeline` and `compiled` are there if asked for.

    `partition_traffic` is what `partition` would send, if that is much less than XLA does.
    """

    entry: str
    mesh: Mesh
    hardware: Hardware
    memory: Memory
    flops: int
    collectives: tuple[CollectiveGroup, ...]
    time: Time
    gaps: tuple[Gap, ...]
    timeline: Sequence[Activity]
    pace: Pace
    parameters: tuple[Parameter, ...]
    partitioner: Partitioner
    partition_traffic: int | None = None
    compiled: Compiled | None = None

    def __repr__(self) -> str:
        from meshir.advice.report.rendering import as_text  # which reads these classes

        return as_text(self)

    def _repr_html_(self) -> str:
        from meshir.advice.report.rendering import as_html

        return as_html(self)

    @property
    def unknown(self) -> tuple[str, ...]:
        """In words, what could not be counted."""
        return tuple(sorted({gap.what for gap in self.gaps}))

    @property
    def fits(self) -> bool | None:
        """None if the capacity of a device is not known, or not all that the program needs."""
        if not self.hardware.memory:
            return None
        if self.memory.peak > self.hardware.memory:
            return False
        return None if any("memory" in gap.figures for gap in self.gaps) else True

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
        changes = [
            Change(*key, usage_of(old), usage_of(new), _causes(new), _causes(old))
            for key, (old, new) in sides.items()
        ]
        changes = [change for change in changes if change.before != change.after]
        return sorted(changes, key=lambda c: -abs(c.after.traffic - c.before.traffic))


class Change(NamedTuple):
    """Two files need not name their values alike, so collectives are matched by what they move."""

    kind: str
    axes: Axes
    types: tuple[Type, ...]
    before: Usage
    after: Usage
    causes: tuple[Subject, ...]
    former_causes: tuple[Subject, ...]  # in the baseline


def _causes(groups: Sequence[CollectiveGroup]) -> tuple[Subject, ...]:
    return tuple(dict.fromkeys(cause.subject for group in groups for cause in group.causes))


def usage_of(groups: Sequence[CollectiveGroup]) -> Usage:
    return Usage(sum(group.times for group in groups), sum(group.traffic for group in groups))
