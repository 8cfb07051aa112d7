"""One version of an open file."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cached_property
from itertools import chain, count

from meshir.editor.tokens import indent_at, line_around, outside_brackets, token_from
from meshir.ir.locations import Location, Source, TextLocation
from meshir.ir.operation import Operation
from meshir.parser.partial import PartialModule, Statement, parse_partial


class Document:
    """It is parsed when that is first needed. Everything counts in offsets into `text`."""

    def __init__(self, text: str, path: str, allow_unregistered: bool = False) -> None:
        # Neither change moves anything.
        self.text = re.sub("\r(?!\n)", "\n", " " + text[1:] if text[:1] == "\ufeff" else text)
        self.path = path
        self.allow_unregistered = allow_unregistered
        self.source = Source(self.text, path)

    @cached_property
    def parsed(self) -> PartialModule:
        return parse_partial(self.source, self.allow_unregistered)

    @cached_property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    def line_break(self, offset: int) -> str:
        """What starts a new line that is indented like the one at `offset`."""
        return self.newline + indent_at(self.text, offset)

    def offset_of(self, location: Location) -> int | None:
        places = (found for found in location.walk() if isinstance(found, TextLocation))
        return next((place.offset for place in places if place.source is self.source), None)

    def statement_at(self, offset: int) -> Statement | None:
        """The innermost op whose text, or trailing location, is at `offset`."""
        scope = self.parsed.file.innermost(offset)
        if index := bisect_right(self._starts, offset):
            start, line = self._starts[index - 1], line_around(self.text, offset)
            inner = self.parsed.file.innermost(start)
            while inner.parent and inner is not scope and inner.end <= offset:
                start, inner = inner.owner, inner.parent
            found = self.parsed.statements.get(start)
            if found and inner is scope and line.start <= found.end:
                return found
        return self._repeat_at(offset) or self.parsed.statements.get(
            scope.owner if scope.parent else -1
        )

    def statement_of(self, op: Operation) -> Statement | None:
        offset = self.offset_of(op.location)
        return None if offset is None else self.statement_at(offset)

    def new_name(self, stem: str, taken: set[str]) -> str:
        """A value's name that is nowhere in the text nor among `taken`, to which it is added."""
        names = chain([stem], (f"{stem}_{number}" for number in count(len(taken))))
        name = next(name for name in names if name not in taken and name not in self._names)
        taken.add(name)
        return f"%{name}"

    @cached_property
    def _names(self) -> set[str]:
        return set(re.findall(r"%([\w$.-]+)", self.text))

    @cached_property
    def _starts(self) -> list[int]:
        return sorted(self.parsed.statements)

    def _repeat_at(self, offset: int) -> Statement | None:
        """The parser keeps no record of an op that repeats a line."""
        line, region = line_around(self.text, offset), self.parsed.file.innermost(offset).region
        first = token_from(self.text, line.start)
        if found := self.parsed.definitions.get(first.start):
            ops = [found.values[0].op]
        else:
            ops = [
                op for block in (region.blocks if region else ()) for op in block if not op.results
            ]
        for op in filter(None, ops):
            if (
                isinstance(op.location, TextLocation)
                and line.start <= op.location.offset < line.end
            ):
                end = first.end
                for token in outside_brackets(self.text, first.start, line.end):
                    if token.text == "loc":
                        break
                    end = token.end
                return Statement(op, first.start, end)
        return None
