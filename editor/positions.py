"""Between offsets in a text and the protocol's lines and columns."""

from __future__ import annotations

import re
from bisect import bisect_right
from functools import cached_property

from lsprotocol import types as lsp

from meshir.editor.tokens import Change, Span

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Positions:
    """Columns count units of `encoding`. Only CR and LF end a line, unlike in `str.splitlines`."""

    def __init__(self, text: str, encoding: str) -> None:
        self._text = text
        self._codec, self._unit = _CODECS[encoding]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\r\n?|\n", self._text))]

    def position(self, offset: int) -> lsp.Position:
        line = bisect_right(self._starts, offset) - 1
        before = self._text[self._starts[line] : offset].encode(self._codec, "replace")
        return lsp.Position(line, len(before) // self._unit)

    def offset(self, position: lsp.Position) -> int:
        if position.line >= len(self._starts):
            return len(self._text)
        start, end, *_ = *self._starts[position.line : position.line + 2], len(self._text)
        line = self._text[start:end].rstrip("\r\n").encode(self._codec, "replace")
        return start + len(line[: position.character * self._unit].decode(self._codec, "ignore"))

    def range(self, start: int, end: int) -> lsp.Range:
        return lsp.Range(self.position(start), self.position(end))

    def span(self, range: lsp.Range) -> Span:
        return Span(self.offset(range.start), self.offset(range.end))

    def edit(self, change: Change) -> lsp.TextEdit:
        return lsp.TextEdit(self.range(change.start, change.end), change.text)
