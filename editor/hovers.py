"""What is said about the thing under the cursor, and beside each definition."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator

from meshir.dialects.stablehlo.pointwise import Pointwise
from meshir.editor.document import Document
from meshir.editor.facts import Collectives, Fact, Facts, key_of
from meshir.editor.names import Name, mesh_meant_at, mesh_of, name_at
from meshir.editor.tokens import Span, Token, token_at, token_from
from meshir.editor.writing_out import is_short
from meshir.ir.dialect import find_op
from meshir.ir.operation import Operation
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.values import Value
from meshir.parser.partial import Definition
from meshir.parser.recovery import UNKNOWN_TYPE
from meshir.parser.syntax_errors import usages_of

_MOST_VALUES = 4
_MOST_COLLECTIVES = 8
_LONGEST_EXCERPT = 400


def hover(
    document: Document, offset: int, facts: Facts | None, collectives: Collectives | None
) -> tuple[Token, str] | None:
    """The token, and Markdown about it."""
    if (token := token_at(document.text, offset)) is None:
        return None
    if name := name_at(document, offset):
        if name.kind != "value":
            return token, _about_name(document, name)
        values = document.parsed.definitions[name.defined.start].values
        if index := token.text.partition("#")[2]:
            values = values[int(index[:9]) :][:1]
        parts = [_about_value(value, facts, collectives) for value in values[:_MOST_VALUES]]
        if facts is None:
            parts.append("Shardings are still being propagated.")
        elif facts.of and document.parsed.faults:
            parts.append("The file has errors, and this is what follows from the rest of it.")
        return token, "\n\n".join(parts)
    statement = document.statement_at(token.start)
    if statement and statement.op.is_registered:
        is_its_name = document.offset_of(statement.op.location) == token.start
        return (token, about_op(type(statement.op))) if is_its_name else None
    cls = find_op(token.text.strip('"')) if "." in token.text else None
    return (token, about_op(cls)) if cls else None


def fenced(text: str, language: str = "text") -> str:
    """Nothing in `text` can close the block, so none of it is read as Markdown."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def about_op(cls: type[Operation]) -> str:
    said = cls.__doc__ or ""
    if not said and issubclass(cls, Pointwise):  # a row in a table
        function = cls.name.partition(".")[2].removeprefix("broadcast_")
        said = f"`{function}`, element by element"
        said += f", of {cls.elements.description}." if cls.elements else "."
        said += " The operands are broadcast first." * ("broadcast_" in cls.name)
    return fenced("\n".join(usages_of(cls)), "mlir") + f"\n\n{inspect.cleandoc(said)}"


def _about_value(value: Value, facts: Facts | None, collectives: Collectives | None) -> str:
    if value.type is UNKNOWN_TYPE:
        return "Its type is not known, because of an error."
    parts = [fenced(f"%{value.name}: {value.type}", "mlir")]
    if (fact := _fact(value, facts)) and fact.story:
        parts.append(fenced(fact.story))
    position = value.location.position()
    if collectives and position and (lines := collectives.at.get((position.line, position.column))):
        more = len(lines) - _MOST_COLLECTIVES
        parts.append(
            fenced("\n".join(lines[:_MOST_COLLECTIVES] + [f"and {more} more"] * (more > 0)))
        )
    return "\n\n".join(parts)


def _fact(value: Value, facts: Facts | None) -> Fact | None:
    key = key_of(value)
    return facts.of.get(key) if facts and key else None


def _about_name(document: Document, name: Name) -> str:
    text, defined = document.text, name.defined
    if name.kind == "axis" and (mesh := mesh_of(mesh_meant_at(document, defined.start))):
        return fenced(
            f"an axis of {mesh.spell_body()}, {counted(mesh.device_count, 'device')}"[
                :_LONGEST_EXCERPT
            ]
        )
    statement = document.statement_at(defined.start) if name.kind == "symbol" else None
    if statement and (type := statement.op.attributes.get("function_type")):
        said = f"{defined.text} : {type}"
    else:
        start = statement.start if statement else defined.start
        said = text[start : start + _LONGEST_EXCERPT + 1].partition("\n")[0].rstrip()
    return fenced(said[:_LONGEST_EXCERPT] + "..." * (len(said) > _LONGEST_EXCERPT), "mlir")


def inlay_hints(document: Document, span: Span, facts: Facts | None) -> Iterator[tuple[int, str]]:
    """After a value's name: the type and the sharding that the text leaves out."""
    for offset, definition in sorted(document.parsed.definitions.items(), key=lambda pair: pair[0]):
        if span.start <= offset <= span.end and definition.values[0].type is not UNKNOWN_TYPE:
            end = offset + 1 + len(definition.name)
            if len(definition.values) > 1:
                end = token_from(document.text, token_from(document.text, end).end).end
            shows_type = _lacks_type(document, definition, end)
            hints = [
                " ".join(filter(None, [str(value.type) * shows_type, fact.hint if fact else ""]))
                for value in definition.values
                for fact in [_fact(value, facts)]
            ]
            if any(hints):
                yield end, (": " if shows_type else " ") + comma_separated(h or "-" for h in hints)


def _lacks_type(document: Document, definition: Definition, end: int) -> bool:
    statement = document.parsed.statements.get(definition.offset)
    if definition.values[0].op is None:
        following = token_from(document.text, end).text
        statement = document.statement_at(definition.offset) if following == "=" else None
        return is_short(statement) if statement else following != ":"
    statement = statement or document.statement_at(definition.offset)
    draft = statement and statement.draft
    has_arrow = draft and draft.omitted and draft.omitted.results is not None
    return bool(statement and is_short(statement) and not has_arrow)
