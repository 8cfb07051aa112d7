"""What the analysis finds, as plain data that can leave its process."""

from __future__ import annotations

from typing import NamedTuple

from meshir.editor.problems import Problem
from meshir.ir.locations import TextLocation
from meshir.ir.values import Value

Key = tuple[int, str]  # the same for a value in every reading of one text


class Fact(NamedTuple):
    hint: str  # the axes of each dimension, if the text does not show them
    story: str


class Facts(NamedTuple):
    of: dict[Key, Fact]


class Findings(NamedTuple):
    problems: list[Problem]


class Collectives(NamedTuple):
    at: dict[tuple[int, int], list[str]]  # by the line and column of an op or an argument


Result = Facts | Findings | Collectives


def key_of(value: Value) -> Key | None:
    location = value.location
    return (
        (location.offset, value.name) if value.name and isinstance(location, TextLocation) else None
    )
