"""The structure of a file, and the way from its ops to the Python behind them."""

from __future__ import annotations

import os
from typing import Literal, NamedTuple

from meshir.editor.document import Document
from meshir.editor.names import axis_tokens, mesh_of, symbol_token
from meshir.editor.tokens import Span, Token, token_at, token_from
from meshir.ir.diagnostics import Error
from meshir.ir.locations import FileLocation, Location
from meshir.parser.partial import NameScope, Statement
from meshir.passes.origins import CallStacks


class Entry(NamedTuple):
    kind: Literal["module", "function", "mesh", "axis", "op"]
    name: Token
    detail: str
    span: Span
    children: list[Entry]


def outline(document: Document, scope: NameScope | None = None) -> list[Entry]:
    """Modules, meshes with their axes, functions, and the ops in them that run a body."""
    scope, statements = scope or document.parsed.file, document.parsed.statements
    bodies: dict[int, list[NameScope]] = {found.start: [] for found in scope.symbols.values()}
    for child in scope.children:
        bodies.setdefault(child.owner, []).append(child)
    entries = []
    for start in sorted(bodies.keys() & statements.keys()):
        inner = [entry for body in bodies[start] for entry in outline(document, body)]
        entries += _entries(document, statements[start], inner, is_top=scope.symbols != {})
    return entries


def _entries(
    document: Document, statement: Statement, inner: list[Entry], is_top: bool
) -> list[Entry]:
    op, span = statement.op, Span(statement.start, statement.end)
    if name := symbol_token(document, statement) if is_top else None:
        if mesh := mesh_of(statement):
            axes = zip(axis_tokens(document, statement), mesh.axes)
            inner = [Entry("axis", at, str(size), Span(*at[:2]), []) for at, (_, size) in axes]
        kind: Literal["module", "function", "mesh"]
        kind = "mesh" if mesh else "module" if op.is_symbol_table else "function"
        return [Entry(kind, name, "", span, inner)]
    has_body = op.is_isolated or op.shares_argument_names or not op.is_registered or inner
    if op.is_symbol_table or not has_body:
        return inner
    first = token_from(document.text, statement.start)
    return [Entry("op", first, op.name if op.is_registered else "", span, inner)]


def python_line_at(document: Document, offset: int) -> FileLocation | None:
    """For the cursor in a `loc(...)`, the user's line there, if that file exists."""
    token, statement = token_at(document.text, offset), document.statement_at(offset)
    place: Location | None = None
    if statement and offset > statement.end:
        place = statement.op.location
    elif token and token.text.startswith("#"):
        place = _aliased(document, token.text)
    elif (first := token_from(document.text, document.text.rfind("\n", 0, offset) + 1)).text[
        :1
    ] == "#":
        place = _aliased(document, first.text)
    if place is None:
        return None
    positions = [CallStacks(document.parsed.module).of(place).position, *place.walk()]
    for position in positions:
        if isinstance(position, FileLocation) and position.filename != document.path:
            folder = os.path.dirname(document.path)
            beside = os.path.join(folder, os.path.basename(position.filename))
            for path in (os.path.join(folder, position.filename), position.filename, beside):
                if os.path.isfile(path):
                    return position.replace(filename=os.path.abspath(path))
    return None


def _aliased(document: Document, name: str) -> Location | None:
    try:
        return document.parsed.aliases.location(name)
    except Error:
        return None
