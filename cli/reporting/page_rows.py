"""The rows of MLIR that the page shows, and the numbers by which it refers to things."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import TypeVar

from meshir.ir.locations import FileLocation, Location, Source, TextLocation
from meshir.ir.values import BlockArgument, Value
from meshir.passes.inspect.names import location_of

Key = TypeVar("Key", bound=Hashable)

_LONG_LINE = 240  # beyond this, each argument gets a row of its own
_LONGEST_ROW = 1000


class Numbering(dict[Key, int]):
    def __missing__(self, key: Key) -> int:
        number = self[key] = len(self)
        return number


class Rows:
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
