"""The tables of a report, which the terminal, a notebook and the page each lay out."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from meshir.advice.quantities import spell_change, spell_flops, spell_seconds
from meshir.advice.report.data import (
    Cause,
    Change,
    CollectiveGroup,
    Compiled,
    Gap,
    LiveGroup,
    Parameter,
    Report,
    Subject,
    usage_of,
)
from meshir.advice.report.verdict import heading
from meshir.ir.sharding import Axes
from meshir.ir.spelling import comma_separated, counted, spell_bytes
from meshir.ir.types import TensorType, Type

TOP = 12  # rows of a table that are shown unless more are asked for
_DOUBTS = {
    "loop": ("+", "in a loop of unknown length, which is counted as one trip"),
    "branch": ("?", "in a conditional, of which only the costliest branch is counted"),
}


class Row(NamedTuple):
    """`share` is its part of the table's total. The cell at `link` names its `subjects`."""

    cells: Sequence[str]
    share: float = 0
    subjects: Sequence[Subject] = ()
    link: int = -1


class Table(NamedTuple):
    """`alignment` has `<` or `>` for each column. `rest` sums up the rows from an index on."""

    title: str
    columns: Sequence[str]
    alignment: str
    rows: Sequence[Row]
    notes: Sequence[str] = ()
    rest: Callable[[int], str] | None = None

    @property
    def caption(self) -> str:
        return self.title if self.rows else f"{self.title}: none"

    @property
    def cells(self) -> list[Sequence[str]]:
        """Row by row, from the names of the columns on."""
        return [cells for cells in (self.columns, *(row.cells for row in self.rows)) if cells]

    def shortened(self, most: int, hint: str = "; --top 0 shows all") -> Table:
        if self.rest is None or not 0 < most < len(self.rows):
            return self
        notes = [f"and {self.rest(most)}{hint}", *self.notes]
        return self._replace(rows=self.rows[:most], notes=notes)


def report_tables(
    report: Report, baseline: Report | None = None, baseline_name: str = ""
) -> list[Table]:
    """The totals come first."""
    tables = [_totals(report)]
    if report.gaps:
        tables.append(_gaps(report.gaps))
    if report.compiled:
        tables.append(_compiled(report, report.compiled))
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
    memory, time, pace = report.memory, report.time, report.pace
    compute, communication = spell_seconds(time.compute), spell_seconds(time.communication)
    if pace.error is None:
        error = "not checked against measured runs"
    else:
        error = f"off by {pace.error:.0%} on average on measured runs"
    remarks = [
        f"at {_subject(memory.steps[memory.peak_step])}",
        f"{pace.peak_share:.0%} of the peak rate",
        f"sent in {counted(report.collective_count, 'collective')}",
        f"{compute} compute, {communication} communication; {error}",
    ]
    rows = [
        Row([name, spell(figure), remark])
        for (name, figure, spell), remark in zip(_figures(report), remarks)
    ]
    if memory.host:
        rows.insert(1, Row(["host memory", spell_bytes(memory.host), "not part of the peak"]))
    return Table("Per device", (), "<><", rows)


def _gaps(gaps: Sequence[Gap]) -> Table:
    def row(gap: Gap) -> Row:
        figures = comma_separated(sorted(gap.figures))
        what = gap.what.removesuffix(f" at {gap.subject.position}") + how_to_give(gap)
        where = _subject(gap.subject) if gap.subject != Subject() else ""
        size = spell_bytes(gap.bytes) if gap.bytes else ""
        return Row([what, size, figures, where], 0, [gap.subject])

    return Table(
        "Not known",
        ("what", "bytes", "adds to", "op"),
        "<><<",
        list(map(row, gaps)),
        rest=lambda shown: f"{len(gaps) - shown} more",
    )


def how_to_give(gap: Gap) -> str:
    """A clause with the flag that would have it counted, or ""."""
    position = gap.subject.position
    flag = f"--{gap.missing.replace(' ', '-')} {f'{position.line}=' if position else ''}N"
    return f"; give it with {flag}" if gap.missing else ""


def _compiled(report: Report, compiled: Compiled) -> Table:
    def row(label: str, ours: int, theirs: int, *counts: int) -> Row:
        cells = [label, spell_bytes(ours), spell_bytes(theirs), spell_change(ours, theirs)]
        return Row([*cells, " and ".join(map(str, counts))])

    rows = [
        row("peak memory", report.memory.peak, compiled.memory),
        row("traffic", report.traffic, compiled.traffic),
    ]
    for kind in sorted({*compiled.collectives, *(group.kind for group in report.collectives)}):
        ours = usage_of([group for group in report.collectives if group.kind == kind])
        times, traffic = compiled.collectives.get(kind, (0, 0))
        rows.append(row(kind, ours.traffic, traffic, ours.times, times))
    return Table(
        f"Compiled by jaxlib {compiled.version}",
        ("", "predicted", "compiled", "difference", "counts"),
        "<>>>>",
        rows,
        ["its memory is that of a CPU, which fuses less and widens narrow floats"],
    )


def _compared(report: Report, baseline: Report, name: str) -> Table:
    rows = [
        Row([label, spell(before), spell(after), spell_change(before, after)])
        for (label, before, spell), (_, after, _) in zip(_figures(baseline), _figures(report))
    ]
    notes = [] if heading(baseline) == heading(report) else [f"before: {heading(baseline)}"]
    notes += (f"not known before: {what}" for what in baseline.unknown)
    return Table(f"Against {name}", ("", "before", "after", "change"), "<>>>", rows, notes)


def _changes(report: Report, baseline: Report) -> Table:
    # What is gone is shown at the op of this program that is most like its cause.
    twins = {(s.op, s.python or s.value): s for s in reversed(report.memory.steps)}

    def row(change: Change) -> Row:
        before, after = change.before, change.after
        gain = after.traffic - before.traffic
        cells = [
            change.kind,
            axis_names(change.axes),
            _types(change.types),
            str(before.times),
            str(after.times),
            f"{'-' if gain < 0 else '+'}{spell_bytes(abs(gain))}",
            _subjects(change.causes) if change.causes else f"was {_subjects(change.former_causes)}",
        ]
        alike = (twins.get((s.op, s.python or s.value)) for s in change.former_causes)
        return Row(cells, 0, change.causes or list(filter(None, alike)))

    rows = list(map(row, report.changes_from(baseline)))
    return Table(
        "Collectives that differ",
        ("kind", "axes", "shard", "before", "after", "sent", "caused by"),
        "<<<>>><",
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
    name = re.sub(r"\['(\w+)'\]", r".\1", _name(cause.moved))  # the column is narrow
    return f"{name} {_types(group.types)}".strip()


def _live(report: Report) -> Table:
    groups, peak = report.memory.live, report.memory.peak

    def row(group: LiveGroup) -> Row:
        what, made_by = _subjects(group.subjects), group.made_by
        if made_by and not mnemonic(group.subjects[0].op or "").startswith(mnemonic(made_by)):
            what = f"{mnemonic(made_by)} {'of' if group.subjects[0].alias else 'for'} {what}"
        count = str(len(group.subjects))
        cells = [group.role, _types([group.type]), count, spell_bytes(group.total), what]
        return Row(cells, group.total / peak, list(dict.fromkeys(group.subjects)))

    def rest(shown: int) -> str:
        count = counted(sum(len(group.subjects) for group in groups[shown:]), "more buffer")
        return f"{count}, holding {spell_bytes(sum(group.total for group in groups[shown:]))}"

    columns = ("role", "shard", "count", "bytes", "value")
    return Table("Live at the peak", columns, "<<>><", list(map(row, groups)), rest=rest)


def parameter_table(report: Report) -> Table:
    total = sum(parameter.bytes for parameter in report.parameters)

    def row(parameter: Parameter) -> Row:
        subject, type, sharding, shard, size, is_donated = parameter
        dims = [axis_names(axes) or "-" for axes in sharding.dim_axes] if sharding else []
        split = f"[{' '.join(dims)}]" if shard is not type else "whole"
        cells = [_name(subject), _types([type]), split, spell_bytes(size), "yes" * is_donated]
        return Row(cells, size / (total or 1), [subject], link=0)

    rows = list(map(row, sorted(report.parameters, key=lambda parameter: -parameter.bytes)))
    columns = ("name", "type", "sharding", "per device", "donated")
    return Table("Parameters", columns, "<<<><", rows, [f"{spell_bytes(total)} in all"])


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
    return subject.alias or " = ".join(filter(None, [subject.value, mnemonic(subject.op or "")]))


def _subject(subject: Subject) -> str:
    place = subject.position and f"line {subject.position.line}"
    if python := subject.python:
        place = f"{os.path.basename(python.filename)}:{python.line}"
    elif subject.alias:
        place = None
    return comma_separated(filter(None, [subject_title(subject) or "an added op", place]))


def _subjects(subjects: Sequence[Subject]) -> str:
    others = len(set(subjects)) - 1
    return _subject(subjects[0]) + (f" (+{others})" if others else "")
