"""What the page's script is given. Whatever repeats is listed once, and referred to by index."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from meshir.advice.check.findings import Finding
from meshir.advice.report.data import Report, Subject
from meshir.advice.report.tables import (
    Table,
    collective_title,
    mnemonic,
    parameter_table,
    subject_title,
)
from meshir.advice.report.verdict import heading, verdict
from meshir.cli.reporting.page_python import excerpt
from meshir.cli.reporting.page_rows import Numbering, Rows
from meshir.cli.reporting.page_values import Values
from meshir.cli.reporting.schema import Json
from meshir.ir.diagnostics import Diagnostic
from meshir.ir.locations import FileLocation, Source
from meshir.passes.inspect.explainer import Explainer


class PageData:
    """A place is a row of MLIR with a value there, and a line of Python; each may be missing."""

    def __init__(self, source: Source, explainer: Explainer, report: Report) -> None:
        self._source, self._explainer, self._report = source, explainer, report
        self._rows, self._stacks = Rows(source, explainer.names.values), explainer.names.stacks
        self._places, self._files = Numbering[Subject](), Numbering[str]()
        self._used_lines: defaultdict[str, set[int]] = defaultdict(set)

    def json(self, tables: Sequence[Table], findings: Sequence[Finding]) -> Json:
        report, rows, places = self._report, self._rows, self._places
        data = {
            "file": self._source.filename,
            "heading": heading(report),
            "verdict": list(verdict(report)),
            "findings": list(map(self._finding, findings)),
            "rows": rows.texts,
            "lineNumbers": [line for line, _ in rows.starts],
            "origins": list(self._origins()),
            "tables": list(map(self._table, (*tables, parameter_table(report)))),
            "parameters": [places[parameter.subject] for parameter in report.parameters],
            "collectives": [
                {"place": places[cause.subject], "title": collective_title(group, cause)}
                for group in report.collectives
                for cause in group.causes
            ],
            "lineCosts": sorted(self._line_costs(), key=lambda line: -line["seconds"]),
            **self._charts(),
            **Values(self._explainer, rows).data(),
        }
        data["places"] = [
            (subject_title(at), rows.at(at.position), at.value, self._python(at.python))
            for at in places
        ]
        data["python"] = [
            {"name": name, "lines": excerpt(self._stacks.lines(name), self._used_lines[name])}
            for name in self._files
        ]
        return data

    def _python(self, position: FileLocation | None) -> tuple[int, int] | None:
        if position is None:
            return None
        self._used_lines[position.filename].add(position.line)
        return self._files[position.filename], position.line

    def _origins(self) -> Iterator[tuple[int, tuple[int, int]]]:
        for op in self._explainer.names.module.walk():
            row, python = self._rows.of(op.location), self._stacks.of(op.location).position
            if row is not None and (line := self._python(python)):
                yield row, line

    def _finding(self, finding: Finding) -> Json:
        return {
            "name": finding.name,
            "severity": finding.severity,
            **self._message(finding, finding.stack.position),
            "fix": finding.fix and str(finding.fix),
            "gain": str(finding.saving or finding.cost),
            "notes": [
                self._message(note, self._stacks.of(note.location).position)
                for note in finding.notes
            ],
        }

    def _message(self, diagnostic: Diagnostic, python: FileLocation | None) -> Json:
        subject = Subject(position=diagnostic.location.position(), python=python)
        return {"message": diagnostic.message, "place": self._places[subject]}

    def _table(self, table: Table) -> Json:
        return {
            "title": table.title,
            "columns": table.columns,
            "alignment": table.alignment,
            "notes": table.notes,
            "rows": [
                {
                    "cells": row.cells,
                    "share": round(row.share, 4),
                    "link": row.link,
                    "places": [self._places[found] for found in row.subjects if found.position],
                }
                for row in table.rows
            ],
        }

    def _line_costs(self) -> Iterator[Json]:
        """What the ops of each line of Python take, send, and hold at the peak."""
        report = self._report
        costs: defaultdict[Subject, defaultdict[str, float]] = defaultdict(lambda: defaultdict(int))
        for _, lane, start, end, times, subject, _ in report.timeline:
            costs[subject]["seconds"] += 0 if lane == "loop" else (end - start) * times
        for group in report.collectives:
            for subject, _, times in group.causes:
                costs[subject]["sent"] += group.bytes_sent * times
        for live in report.memory.live:
            for subject in live.subjects:
                costs[subject]["held"] += live.bytes
        lines = defaultdict(list)
        for subject in sorted(costs, key=lambda subject: -costs[subject]["seconds"]):
            if subject.python:
                lines[self._python(subject.python)].append(subject)
        for python, subjects in lines.items():
            totals = {
                figure: sum(costs[subject][figure] for subject in subjects)
                for figure in ("seconds", "sent", "held")
            }
            yield {"python": python, "places": [self._places[s] for s in subjects], **totals}

    def _charts(self) -> Json:
        report, memory, places = self._report, self._report.memory, self._places
        activities = [
            (mnemonic(name), lane, _rounded(start), _rounded(end), times, places[subject], trips)
            for name, lane, start, end, times, subject, trips in report.timeline
        ]
        return {
            "memory": {
                "curve": memory.curve,
                "steps": [places[subject] for subject in memory.steps],
                "peakStep": memory.peak_step,
                "resident": memory.resident,
                "capacity": report.hardware.memory,
            },
            "timeline": {"seconds": report.time.step, "activities": activities},
        }


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.9g}")
