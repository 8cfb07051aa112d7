"""What a name in the text stands for, and where else it is written."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from meshir.editor.document import Document
from meshir.editor.tokens import (
    STRING,
    SYMBOL,
    Change,
    Token,
    matches_in_code,
    token_at,
    token_from,
    tokens,
)
from meshir.ir.attributes import SymbolRef
from meshir.ir.diagnostics import Error
from meshir.ir.sharding import Mesh
from meshir.ir.spelling import quoted
from meshir.ir.symbols import symbol_name
from meshir.parser.partial import Statement

Kind = Literal["value", "symbol", "axis", "alias"]
_KINDS: dict[str, Kind] = {"%": "value", "@": "symbol", '"': "axis", "#": "alias", "!": "alias"}

_NAMES_MESH = re.compile(rf"<\s*(?:mesh\s*=\s*)?({SYMBOL})\s*,")
_IN_SHARDING = re.compile(rf"<\s*(?:({SYMBOL})|mesh\s*<[^<>]*>)\s*,[^<>]*")
_IN_AXIS_LIST = re.compile(rf"(?:\{{(?:\s*{STRING}[\s\d:()]*,)*|axis_ref<name\s*=)\s*\Z")
_NEARBY = 2000


class Name(NamedTuple):
    """`here` is the token asked about, without any `#1`, and `defined` the one that defines it."""

    kind: Kind
    here: Token
    defined: Token


def name_at(document: Document, offset: int) -> Name | None:
    token = token_at(document.text, offset)
    return _resolved(document, token) if token else None


def _resolved(document: Document, token: Token) -> Name | None:
    text, parsed, defined = document.text, document.parsed, None
    match kind := _KINDS.get(token.text[0]) if len(token.text) > 1 else None:
        case "value":
            word = token.text.partition("#")[0]
            token = Token(token.start, token.start + len(word), word)
            if found := parsed.value(word[1:], token.start):
                defined = Token(found.offset, found.offset + len(word), word)
        case "symbol" if (
            not text[max(token.start - 40, 0) : token.start].rstrip().endswith("custom_call")
        ):
            defined = symbol_token(document, parsed.symbol(_bare(token), token.start))
        case "axis":
            defined = _axis_token(document, token)
            if not defined and (own := symbol_token(document, document.statement_at(token.start))):
                kind, defined = "symbol", own if own == token else None
        case "alias":
            line = re.search(rf"(?m)^[ \t]*({re.escape(token.text)})\s*=", text)
            defined = line and Token(*line.span(1), token.text)
    return Name(kind, token, defined) if kind and defined else None


def _bare(token: Token) -> str:
    return token.text.removeprefix("@").strip('"')


def symbol_token(document: Document, statement: Statement | None) -> Token | None:
    """Where a function, mesh or module gives its name: as `@name`, or in the generic form."""
    if statement is None or (statement.draft and symbol_name(statement.op) is None):
        return None
    is_generic = document.text.startswith('"', statement.start)
    found = matches_in_code(
        document.text, "sym_name" if is_generic else "@", statement.start, statement.end
    )
    if (token := next(found, None)) and is_generic:
        return token_from(document.text, token_from(document.text, token.end).end)
    return token


def mesh_of(statement: Statement | None) -> Mesh | None:
    mesh = statement.op.attributes.get("mesh") if statement else None
    return mesh if isinstance(mesh, Mesh) else None


def mesh_meant_at(document: Document, offset: int) -> Statement | None:
    """The mesh whose axis a string that starts at `offset` would be."""
    text, parsed = document.text, document.parsed
    bracket = offset
    for _ in range(2):  # past a mesh that is written inline
        bracket = text.rfind("<", max(offset - _NEARBY, 0), max(bracket, 0))
        if bracket >= 0 and (sharding := _IN_SHARDING.fullmatch(text, bracket, offset)):
            return sharding[1] and parsed.symbol(sharding[1][1:].strip('"'), offset)  # type: ignore[return-value]
    if not (statement := document.statement_at(offset)):
        return None
    if mesh_of(statement):
        return statement
    if not _IN_AXIS_LIST.search(text, max(offset - _NEARBY, 0), offset):
        return None
    around = (scope.owner for scope in parsed.file.innermost(offset).outwards() if scope.parent)
    for start in (statement.start, *around):
        end = statement.end if start == statement.start else offset
        if named := _NAMES_MESH.search(text, start, max(end, offset)):
            return parsed.symbol(named[1][1:].strip('"'), offset)
    return None


def axis_tokens(document: Document, mesh: Statement) -> list[Token]:
    found = list(tokens(document.text, mesh.start, mesh.end))
    return [
        name
        for name, equals, size in zip(found, found[1:], found[2:])
        if name.text[0] == '"' and equals.text == "=" and size.text.isdigit()
    ]


def _axis_token(document: Document, token: Token) -> Token | None:
    if mesh := mesh_meant_at(document, token.start):
        is_key = token_from(document.text, token.end).text == "="
        for axis in axis_tokens(document, mesh):
            if axis == token or (axis.text == token.text and not is_key):
                return axis
    return None


def mentions(document: Document, name: Name) -> list[Token]:
    """The definition and every use, in the order of the text."""
    start, end, word = 0, len(document.text), re.escape(_bare(name.defined))
    if name.kind == "value":
        start = name.defined.start
        scope = document.parsed.file.innermost(start)
        start, end = scope.start, scope.end
    pattern = {"symbol": rf'(?:@"?|"){word}', "axis": f'"{word}"'}.get(name.kind, word)
    candidates = matches_in_code(document.text, pattern + r"(?![\w$.-])", start, end)
    if name.kind == "alias":
        return list(candidates)
    found = (_resolved(document, token) for token in candidates)
    return [other.here for other in found if other and other.defined == name.defined]


def renamed(document: Document, name: Name, new: str) -> list[Change]:
    """Raises an `Error` if the new name is no name, or is taken."""
    sigil = name.defined.text[0]
    bare = new.removeprefix(sigil if name.kind != "symbol" else "@").strip('"')
    if not bare or (
        name.kind in ("value", "alias")
        and not re.fullmatch(r"\d+|[A-Za-z_$.-][\w$.-]*", bare, re.ASCII)
    ):
        raise Error.at(None, f"'{new}' is not a name: use letters, digits, '_', '$', '.' and '-'")

    def spelt(old: Token) -> str:
        return {'"': quoted(bare), "@": str(SymbolRef(bare))}.get(old.text[0], sigil + bare)

    changes = [Change(old.start, old.end, spelt(old)) for old in mentions(document, name)]
    after = Document(changed(document.text, changes), document.path, document.allow_unregistered)
    known = len(document.parsed.faults)
    if len(after.parsed.faults) > known:
        old = {fault.message for fault in document.parsed.faults}
        fault = next(
            (f for f in after.parsed.faults if f.message not in old), after.parsed.faults[0]
        )
        raise Error.at(None, f"with that name, line {fault.line} is wrong: {fault.message}")
    return changes


def changed(text: str, changes: list[Change]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end, new in sorted(changes, key=lambda change: change[:2]):
        pieces += text[done:start], new
        done = end
    return "".join(pieces) + text[done:]
