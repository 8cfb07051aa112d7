"""The tables of a report, which the terminal and the page each lay out."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from meshir.advice.report.data import Cause, Change, CollectiveGroup, LiveGroup, Report, Subject
from meshir.cli.reporting.quantities import spell_change, spell_flops, spell_seconds
from meshir.ir.sharding import Axes
from meshir.ir.spelling import comma_separated, counted, spell_bytes
from meshir.ir.types import TensorType, Type

_DOUBTS = {
    "loop": ("+", "in a loop of unknown length, which is counted as one trip"),
    "branch": ("?", "in a conditional, of which only the costliest branch is counted"),
}


class Row(NamedTuple):
    """`share` is its part of the table's total, and `subjects` are what it is about."""

    cells: Sequence[str]
    share: float = 0
    subjects: Sequence[Subject] = ()


class Table(NamedTuple):
    """`alignment` has `<` or `>` for each column. `rest` sums up the rows from an index on."""

    title: str
    columns: Sequence[str]
    alignment: str
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    rest: Callable[[int], str] | None = None

    def shortened(self, most: int) -> Table:
        if self.rest is None or not 0 < most < len(self.rows):
            return self
        notes = [f"and {self.rest(most)}; --top 0 shows all", *self.notes]
        return self._replace(rows=self.rows[:most], notes=notes)


def heading(report: Report) -> str:
    mesh = report.mesh
    sizes = comma_separated(f"{name}={size}" for name, size in mesh.axes)
    devices = counted(mesh.device_count, "device") + (f" ({sizes})" if sizes else "")
    return f"@{report.entry} on {devices}, hardware {report.hardware.name}"


def report_tables(report: Report, baseline: Report | None, baseline_name: str) -> list[Table]:
    """The totals come first."""
    tables = [_totals(report)]
    if baseline:
        tables += _compared(report, baseline, baseline_name), _changes(report, baseline)
    return [*tables, _collectives(report), _live(report)]


def _figures(report: Report) -> list[tuple[str, float, Callable[[Any], str]]]:
    return [
        ("peak memory", report.memory.peak, spell_bytes),
        ("flops", report.flops, spell_flops),
        ("traffic", report.traffic, spell_bytes),
        ("step time", report.time.step, spell_seconds),
    ]


def _totals(report: Report) -> Table:
    memory, time, capacity = report.memory, report.time, report.hardware.memory
    peak = f"at {_subject(memory.steps[memory.peak_step])}"
    if capacity and memory.peak > capacity:
        peak += f"; more than the {spell_bytes(int(capacity))} of a device"
    remarks = [
        peak,
        "",
        f"sent in {counted(report.collective_count, 'collective')}",
        f"{spell_seconds(time.compute)} compute, {spell_seconds(time.communication)} communication",
    ]
    rows = [
        Row([name, spell(figure), remark])
        for (name, figure, spell), remark in zip(_figures(report), remarks)
    ]
    return Table("Per device", (), "<><", rows, [f"not known: {what}" for what in report.unknown])


def _compared(report: Report, baseline: Report, name: str) -> Table:
    rows = [
        Row([label, spell(before), spell(after), spell_change(before, after)])
        for (label, before, spell), (_, after, _) in zip(_figures(baseline), _figures(report))
    ]
    notes = [] if heading(baseline) == heading(report) else [f"before: {heading(baseline)}"]
    notes += (f"not known before: {what}" for what in baseline.unknown)
    return Table(f"Against {name}", ("", "before", "after", "change"), "<>>>", rows, notes)


def _changes(report: Report, baseline: Report) -> Table:
    def row(change: Change) -> Row:
        before, after = change.before, change.after
        gain = after.traffic - before.traffic
        sent = f"{'-' if gain < 0 else '+'}{spell_bytes(abs(gain))}"
        shape = _types(change.types)
        return Row(
            [change.kind, axis_names(change.axes), shape, str(before.times), str(after.times), sent]
        )

    rows = list(map(row, report.changes_from(baseline)))
    columns = ("kind", "axes", "shard", "before", "after", "sent")
    return Table(
        "Collectives that differ",
        columns,
        "<<<>>>",
        rows,
        rest=lambda shown: counted(len(rows) - shown, "smaller difference"),
    )


def _collectives(report: Report) -> Table:
    groups, traffic = report.collectives, report.traffic

    def row(group: CollectiveGroup) -> Row:
        subjects = list(dict.fromkeys(cause.subject for cause in group.causes))
        cells = [
            group.kind,
            _extent(group),
            _shard(group, group.causes[0]),
            spell_bytes(group.bytes),
            str(group.times) + "".join(_DOUBTS[doubt][0] for doubt in group.doubts),
            spell_bytes(group.traffic),
            _subjects(subjects),
        ]
        return Row(cells, group.traffic / (traffic or 1), subjects)

    def rest(shown: int) -> str:
        count, sent = (sum(side) for side in zip(*((g.times, g.traffic) for g in groups[shown:])))
        return f"{counted(count, 'more collective')}, sending {spell_bytes(sent)}"

    columns = ("kind", "axes", "shard", "bytes", "count", "sent", "caused by")
    doubts = {doubt for group in groups for doubt in group.doubts}
    notes = [" ".join(_DOUBTS[doubt]) for doubt in sorted(doubts)]
    return Table("Collectives", columns, "<<<>>><", list(map(row, groups)), notes, rest)


def collective_title(group: CollectiveGroup, cause: Cause) -> str:
    size = spell_bytes(group.bytes)
    return f"{group.kind} over {_extent(group)}: {_shard(group, cause)}, {size}"


def _extent(group: CollectiveGroup) -> str:
    return axis_names(group.axes) or counted(group.group_size, "device")


def _shard(group: CollectiveGroup, cause: Cause) -> str:
    return f"{_name(cause.moved)} {_types(group.types)}".strip()


def _live(report: Report) -> Table:
    groups, peak = report.memory.live, report.memory.peak

    def row(group: LiveGroup) -> Row:
        what, made_by = _subjects(group.subjects), group.made_by
        if made_by and not (group.subjects[0].op or "").startswith(made_by):
            what = f"{mnemonic(made_by)} for {what}"
        count = str(len(group.subjects))
        cells = [group.role, _types([group.type]), count, spell_bytes(group.total), what]
        return Row(cells, group.total / peak, list(dict.fromkeys(group.subjects)))

    def rest(shown: int) -> str:
        count = counted(sum(len(group.subjects) for group in groups[shown:]), "more buffer")
        return f"{count}, holding {spell_bytes(sum(group.total for group in groups[shown:]))}"

    columns = ("role", "shard", "count", "bytes", "value")
    return Table("Live at the peak", columns, "<<>><", list(map(row, groups)), rest=rest)


def axis_names(axes: Axes) -> str:
    return ",".join(axis.name + (":({}){}".format(*axis.sub) if axis.sub else "") for axis in axes)


def _types(types: Sequence[Type]) -> str:
    """The first, as `8x32xf32`, and how many follow."""
    if len(types) != 1:
        return f"{_types(types[:1])} +{len(types) - 1}" if types else ""
    text = str(types[0])
    return text.removeprefix("tensor<")[:-1] if isinstance(types[0], TensorType) else text


def mnemonic(op: str) -> str:
    return op.removeprefix("stablehlo.").removeprefix("func.").removeprefix("sdy.")


def _name(subject: Subject) -> str:
    return subject.alias or subject.value or ""


def subject_title(subject: Subject) -> str:
    """`%y = dot_general`, `%x` or `return`."""
    return " = ".join(filter(None, [_name(subject), mnemonic(subject.op or "")]))


def _subject(subject: Subject) -> str:
    place = subject.position and f"line {subject.position.line}"
    if python := subject.python:
        place = f"{os.path.basename(python.filename)}:{python.line}"
    return comma_separated(filter(None, [subject_title(subject) or "an added op", place]))


def _subjects(subjects: Sequence[Subject]) -> str:
    others = len(set(subjects)) - 1
    return _subject(subjects[0]) + (f" (+{others})" if others else "")
