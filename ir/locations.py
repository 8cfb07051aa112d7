"""Where an op came from."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from meshir.ir.attributes import Attribute
from meshir.ir.interning import Interned
from meshir.ir.spelling import bracketed, quoted


class Source:
    """A text being read. `first_line` is above 1 for a later part of a split file."""

    def __init__(self, text: str, filename: str, first_line: int = 1) -> None:
        self.text = text
        self.filename = filename
        self.first_line = first_line

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def line_and_column(self, offset: int) -> tuple[int, int]:
        index = bisect_right(self._line_starts, offset) - 1
        return self.first_line + index, offset - self._line_starts[index] + 1

    def line_at(self, offset: int) -> str:
        end = self.text.find("\n", offset)
        return self.text[self.text.rfind("\n", 0, offset) + 1 : end if end >= 0 else None]


class Location:
    """Where an op came from."""

    __slots__ = ()

    def children(self) -> tuple[Location, ...]:
        return ()

    def spell(self, child: Callable[[Location], str]) -> str:
        """The text inside `loc(...)`, with `child` spelling the locations within."""
        raise NotImplementedError

    def spell_inline(self) -> str:
        return self.spell(Location.spell_inline)

    def exported(self) -> Location:
        """The interned location that is printed for this one."""
        return self

    def walk(self) -> Iterator[Location]:
        """This location and those within it, each once, callees before their callers."""
        pending: list[Location] = [self]
        seen: set[Location] = set()
        while pending:
            if (location := pending.pop()) not in seen:
                seen.add(location)
                yield location
                pending.extend(reversed(location.children()))

    def position(self) -> FileLocation | None:
        """The file, line and column to report."""
        for found in self.walk():
            if isinstance(found, TextLocation):
                return found.position()
            if isinstance(found, FileLocation):
                return found
        return None

    def find(self, snippet: str) -> Location:
        """Where `snippet` next stands in the text of the op; this location if that is unknown."""
        return self

    def __repr__(self) -> str:
        return f"loc({self.spell_inline()})"


class UnknownLocation(Location, Interned):
    def spell(self, child: Callable[[Location], str]) -> str:
        return "unknown"


class FileLocation(Location, Interned):
    """A line and column of a file."""

    filename: str
    line: int
    column: int
    end: tuple[int, int] | None = None

    def spell(self, child: Callable[[Location], str]) -> str:
        text = f"{quoted(self.filename)}:{self.line}:{self.column}"
        if self.end is None or self.end == (self.line, self.column):
            return text
        line, column = self.end
        return f"{text} to {'' if line == self.line else line}:{column}"

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}:{self.column}"


UNKNOWN_LOCATION: Location = UnknownLocation()


class NameLocation(Location, Interned):
    name: str
    inner: Location = UNKNOWN_LOCATION

    def children(self) -> tuple[Location, ...]:
        return () if self.inner is UNKNOWN_LOCATION else (self.inner,)

    def spell(self, child: Callable[[Location], str]) -> str:
        return quoted(self.name) + "".join(f"({child(inner)})" for inner in self.children())


class CallSiteLocation(Location, Interned):
    callee: Location
    caller: Location

    def children(self) -> tuple[Location, ...]:
        return self.callee, self.caller

    def spell(self, child: Callable[[Location], str]) -> str:
        return f"callsite({child(self.callee)} at {child(self.caller)})"


class FusedLocation(Location, Interned):
    parts: tuple[Location, ...]
    metadata: Attribute | None = None

    def children(self) -> tuple[Location, ...]:
        return self.parts

    def spell(self, child: Callable[[Location], str]) -> str:
        metadata = "" if self.metadata is None else f"<{self.metadata}>"
        return f"fused{metadata}{bracketed(map(child, self.parts))}"


class TextLocation(Location):
    """A place in parsed text, and the `loc(...)` written there, if any.

    Errors point into the text, which is what the user has open; printing keeps `origin`.
    """

    __slots__ = ("source", "offset", "origin")
    _SEARCH_LIMIT = 1 << 20

    def __init__(self, source: Source, offset: int, origin: Location | None = None) -> None:
        self.source = source
        self.offset = offset
        self.origin = origin

    def position(self) -> FileLocation:
        return FileLocation(self.source.filename, *self.source.line_and_column(self.offset), None)

    def exported(self) -> Location:
        return self.origin or self.position()

    def children(self) -> tuple[Location, ...]:
        return (self.exported(),)

    def spell(self, child: Callable[[Location], str]) -> str:
        return self.exported().spell(child)

    def find(self, snippet: str) -> Location:
        offset = self.source.text.find(snippet, self.offset, self.offset + self._SEARCH_LIMIT)
        return self if offset < 0 else TextLocation(self.source, offset)


def fused(locations: Iterable[Location]) -> Location:
    """One location for an op that stands for several."""
    known = tuple(dict.fromkeys(found for found in locations if found is not UNKNOWN_LOCATION))
    return FusedLocation(known) if len(known) > 1 else next(iter(known), UNKNOWN_LOCATION)
