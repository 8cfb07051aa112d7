"""What the page's script is given. Whatever repeats is listed once, and referred to by index."""

from __future__ import annotations

import math
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import islice, pairwise, product
from typing import Any, TypeVar

from meshir.advice.report.data import Report, Subject
from meshir.cli.reporting.tables import (
    Table,
    axis_names,
    collective_title,
    heading,
    mnemonic,
    subject_title,
)
from meshir.dialects.func import Func
from meshir.ir.layout import Tiling
from meshir.ir.locations import FileLocation, Location, Source, TextLocation
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.spelling import comma_separated, spell_bytes
from meshir.ir.types import TensorType, Type
from meshir.ir.values import BlockArgument, Value
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.explanation import Explanation
from meshir.passes.inspect.names import jax_name, location_of
from meshir.passes.inspect.wording import Line, describe, describe_instance
from meshir.passes.origins import python_position
from meshir.passes.sharding.listener import FunctionResult

Json = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)

_LONG_LINE = 240  # beyond this, each argument gets a row of its own
_LONGEST_ROW = 1000
_MOST_BLOCKS = 128
_MOST_COPIES = 8


class _Numbering(dict[Key, int]):
    def __missing__(self, key: Key) -> int:
        number = self[key] = len(self)
        return number


class _Rows:
    """The text cut into the rows that the page shows."""

    def __init__(self, source: Source, values: Sequence[Value]) -> None:
        arguments = defaultdict(set)
        for value in values:
            if isinstance(value, BlockArgument) and (position := location_of(value).position()):
                arguments[position.line].add(position.column - 1)
        self.texts: list[str] = []
        self.starts: list[tuple[int, int]] = []
        for number, line in enumerate(source.text.removesuffix("\n").split("\n"), 1):
            cuts = arguments.get(number, ()) if len(line) > _LONG_LINE else ()
            for start, end in pairwise([*sorted({0, *cuts}), len(line)]):
                text = "      " * bool(start) + line[start:end].rstrip()
                self.texts.append(text[:_LONGEST_ROW] + " ..." * (len(text) > _LONGEST_ROW))
                self.starts.append((number, start + 1))
        self._located: dict[Location | None, int | None] = {None: None}

    def at(self, position: FileLocation | None) -> int | None:
        if position is None:
            return None
        return bisect_right(self.starts, (position.line, position.column)) - 1

    def of(self, location: Location | None) -> int | None:
        if location not in self._located:
            assert location is not None
            text = next((at for at in location.walk() if isinstance(at, TextLocation)), None)
            self._located[location] = self.at(text.position()) if text else None
        return self._located[location]


def page_data(
    source: Source, explainer: Explainer, report: Report, tables: Sequence[Table]
) -> Json:
    rows = _Rows(source, explainer.names.values)
    return {
        "file": source.filename,
        "heading": heading(report),
        "rows": rows.texts,
        "lineNumbers": [line for line, _ in rows.starts],
        "tables": [_table(table, rows) for table in tables],
        "collectives": [
            {"row": rows.at(cause.subject.position), "title": collective_title(group, cause)}
            for group in report.collectives
            for cause in group.causes
        ],
        **_charts(report, rows),
        **_Values(explainer, rows).data(),
    }


def _table(table: Table, rows: _Rows) -> Json:
    return {
        "title": table.title,
        "columns": table.columns,
        "alignment": table.alignment,
        "notes": table.notes,
        "rows": [
            {
                "cells": row.cells,
                "share": round(row.share, 4),
                "places": [rows.at(found.position) for found in row.subjects if found.position],
            }
            for row in table.rows
        ],
    }


def _charts(report: Report, rows: _Rows) -> Json:
    subjects, memory = _Numbering[Subject](), report.memory
    steps = [subjects[subject] for subject in memory.steps]
    activities = [
        (mnemonic(name), lane, float(f"{start:.7g}"), float(f"{end:.7g}"), times, subjects[subject])
        for name, lane, start, end, times, subject in report.timeline
    ]
    return {
        "memory": {
            "curve": memory.curve,
            "steps": steps,
            "peakStep": memory.peak_step,
            "resident": memory.resident,
            "capacity": report.hardware.memory,
        },
        "timeline": {"seconds": report.time.step, "activities": activities},
        "subjects": [(subject_title(found), rows.at(found.position)) for found in subjects],
    }


class _Values:
    """Each value with its instances. An instance has a placement and the lines of its reasons."""

    def __init__(self, explainer: Explainer, rows: _Rows) -> None:
        self._explainer, self._rows = explainer, rows
        self._numbers = {value: number for number, value in enumerate(explainer.names.values)}
        self._lines = _Numbering[Line]()
        self._texts = _Numbering[str]()
        self._placements = _Numbering[tuple[Type, TensorSharding | None, Mesh | None]]()
        self._placed: list[Json] = []
        self._grids: dict[Hashable, Json] = {}

    def data(self) -> Json:
        values = list(map(self._value, self._numbers))
        lines = [
            (depth, self._texts[text], self._rows.of(location), value and self._numbers.get(value))
            for depth, text, location, value in self._lines
        ]
        return {
            "values": values,
            "lines": lines,
            "texts": list(self._texts),
            "placements": self._placed,
            "grids": list(self._grids.values()),
        }

    def _value(self, value: Value) -> Sequence[Any]:
        location = location_of(value)
        if isinstance(value, FunctionResult):
            location = _end_of(value.function)
        python = python_position(location)
        origin = [jax_name(value), python and f"{os.path.basename(python.filename)}:{python.line}"]
        return (
            self._explainer.names.label(value),
            self._rows.of(location),
            comma_separated(filter(None, origin)),
            list(map(self._instance, self._explainer.explain(value))),
        )

    def _instance(self, found: Explanation) -> Sequence[Any]:
        number = self._placements[found.value.type, found.sharding, found.mesh]
        if number == len(self._placed):
            self._placed.append(self._placement(found))
        which, reasons = describe_instance(found), describe(found)
        return number, [self._lines[x] for x in which], [self._lines[x] for x in reasons]

    def _placement(self, found: Explanation) -> Json:
        type, sharding, layout = found.value.type, found.sharding, found.layout
        placement: Json = {"type": str(type), "sharding": sharding and sharding.spell_body()}
        if layout is None or not isinstance(type, TensorType):
            return placement
        key = layout.dim_axes, layout.mesh
        if key not in self._grids:
            self._grids[key] = {"number": len(self._grids), **_grid(layout)}
        shard = type.with_shape(layout.block_shape)
        size = f", {spell_bytes(shard.byte_size)}" if shard.element_type.byte_width else ""
        return placement | {
            "shape": layout.shape,
            "blockShape": layout.block_shape,
            "shard": f"{shard}{size if shard.is_static else ''}",
            "grid": self._grids[key]["number"],
        }


def _end_of(function: Func) -> Location:
    return function.location if function.is_declaration else function.body.block.terminator.location


def _grid(layout: Tiling) -> Json:
    """The devices that hold each block; on a large mesh, only a corner of the blocks."""
    shown = list(layout.parts)
    while math.prod(shown) > _MOST_BLOCKS:
        widest = shown.index(max(shown))
        shown[widest] = (shown[widest] + 1) // 2
    blocks = product(*map(range, shown))
    return {
        "axes": list(map(axis_names, layout.dim_axes)),
        "parts": layout.parts,
        "shown": shown,
        "copies": layout.copies,
        "copyAxes": axis_names(layout.copy_axes),
        "devices": [list(islice(layout.devices(block), _MOST_COPIES)) for block in blocks],
    }
