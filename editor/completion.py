"""What may be written at the cursor."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from meshir.editor.document import Document
from meshir.editor.names import mesh_meant_at, mesh_of
from meshir.editor.tokens import STRING, Span, line_around
from meshir.ir.attributes import SymbolRef
from meshir.ir.dialect import all_dialects
from meshir.ir.spelling import comma_separated, quoted
from meshir.parser.recovery import UNKNOWN_TYPE

_BEING_TYPED = re.compile(rf'(?:{STRING}|[^"/])*?("[^"]*+|[%@]?[\w$.-]*+)', re.ASCII)
_BEFORE_OP = re.compile(r"(?:\A|[{}]|\bapplies|(?:\A|\{)\s*%[\w\s$.:,%-]+=)\s*\Z")
_MOST_VALUES = 500
_NEARBY = 2000


class Choice(NamedTuple):
    kind: Literal["op", "value", "function", "mesh", "axis"]
    text: str
    detail: str = ""


def completions(document: Document, offset: int) -> tuple[Span, list[Choice]]:
    """The span that a choice replaces, and the choices, likeliest first."""
    text = document.text
    start = line_around(text, offset).start
    if not (typed := _BEING_TYPED.fullmatch(text, start, offset)):  # in a comment
        return Span(offset, offset), []
    word, before = typed[1], text[max(start, typed.start(1) - _NEARBY) : typed.start(1)]
    span = Span(typed.start(1), offset)
    if word.startswith("%"):
        return span, list(_values(document, span.start, word[1:]))[:_MOST_VALUES]
    if word.startswith("@"):
        return span, list(_symbols(document, offset, before.rstrip()))
    if word.startswith('"'):
        span = span._replace(end=offset + text.startswith('"', offset))
        if mesh := mesh_of(mesh_meant_at(document, span.start)):
            return span, [Choice("axis", quoted(name), f"size {size}") for name, size in mesh.axes]
    if _BEFORE_OP.search(before):
        names = sorted(name for dialect in all_dialects() for name in dialect.ops)
        spelt = map(quoted, names) if word.startswith('"') else ["return", "call", *names]
        return span, [Choice("op", name) for name in spelt]
    return span, []


def _values(document: Document, offset: int, prefix: str) -> Iterator[Choice]:
    """Those that are visible, nearest first. The statement's own results are not."""
    statement, scope = document.statement_at(offset), document.parsed.file.innermost(offset)
    limit = statement.start if statement and statement.start > scope.start else offset
    for around in scope.outwards():
        earlier = (found for found in around.values.values() if found.offset < limit)
        for name, _, values in sorted(earlier, key=lambda found: -found.offset):
            for index, value in enumerate(values if name.startswith(prefix) else ()):
                type = "" if value.type is UNKNOWN_TYPE else str(value.type)
                yield Choice("value", f"%{name}" + f"#{index}" * (len(values) > 1), type)
        if around.is_isolated:
            return
        limit = around.owner


def _symbols(document: Document, offset: int, before: str) -> Iterator[Choice]:
    for scope in document.parsed.file.innermost(offset).outwards():
        for name, statement in scope.symbols.items():
            mesh, op = mesh_of(statement), statement.op
            if mesh and not before.endswith("call"):
                axes = comma_separated(f"{quoted(axis)}={size}" for axis, size in mesh.axes)
                yield Choice("mesh", str(SymbolRef(name)), axes)
            elif not mesh and not op.is_symbol_table and not before.endswith("<"):
                type = op.attributes.get("function_type")
                yield Choice("function", str(SymbolRef(name)), str(type or ""))
