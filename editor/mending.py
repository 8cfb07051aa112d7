"""The fix of a finding about cost, as changes to the text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from meshir.advice.check.fixes import Fix
from meshir.advice.search.edits import After, Before, Constraint
from meshir.dialects.func import Func
from meshir.editor.document import Document
from meshir.editor.names import mentions, name_at
from meshir.editor.tokens import (
    Change,
    Token,
    line_around,
    listed_in,
    outside_brackets,
    token_before,
    tokens,
)
from meshir.ir.attributes import Dictionary
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.parser.partial import Statement

_SHARDING = re.compile(r"<\s*(?:@|mesh\s*<)")


class _NotInText(Exception):
    """What the fix changes is written in some way that is not edited here, such as an alias."""


def changes_for(document: Document, fix: Fix) -> list[Change]:
    """All of the fix, or nothing."""
    try:
        return _Mender(document, fix).changes()
    except _NotInText:
        return []


class _Mender:
    def __init__(self, document: Document, fix: Fix) -> None:
        self._document, self._text, self._fix = document, document.text, fix
        self._taken: set[str] = set()
        self._uses: dict[Token, str] = {}  # the new name at each use that changes
        self._standing_for: dict[Value, str] = {}

    def changes(self) -> list[Change]:
        found = list(self._signature())
        slots = self._fix.edit.shardings.items()
        for slot, sharding in slots:
            if isinstance(slot, Constraint) and sharding:
                found.append(self._resharded(slot.op, sharding))
            elif isinstance(slot, After) and sharding:
                found.append(self._constrained_result(slot.op.results[slot.index], sharding))
        removed = [slot.op for slot, new in slots if isinstance(slot, Constraint) and not new]
        found += map(self._removed, sorted(removed, key=lambda op: self._statement(op).start))
        for slot, sharding in slots:
            if isinstance(slot, Before) and sharding:
                found.append(self._constrained_use(slot.op, slot.index, sharding))
        renames = (Change(use.start, use.end, name) for use, name in self._uses.items())
        return found + [
            new for new in renames if not any(c.start <= new.start < c.end for c in found)
        ]

    def _statement(self, op: Operation | None) -> Statement:
        statement = self._document.statement_of(op) if op else None
        if statement is None or statement.op is not op:
            raise _NotInText
        return statement

    def _signature(self) -> Iterator[Change]:
        module, entry = self._document.parsed.module, self._fix.entry
        old = SymbolTable(module).get(entry, Func)
        new = SymbolTable(self._fix.edit.applied(module, entry)).get(entry, Func)
        if old.attributes is new.attributes:
            return
        if self._text.startswith('"', start := self._statement(old).start):
            raise _NotInText
        heading = outside_brackets(self._text, start)
        arguments = next(token for token in heading if token.text == "(")
        items = listed_in(self._text, arguments.start)
        yield from map(
            self._attributed,
            *_differing(items, old.argument_attributes(), new.argument_attributes()),
        )
        if old.result_attributes() == new.result_attributes():
            return
        _, first = next(heading), next(heading)
        if first.text == "(":
            items = listed_in(self._text, first.start)
            yield from map(
                self._attributed,
                *_differing(items, old.result_attributes(), new.result_attributes()),
            )
        else:
            end = first.end if first.text[0] == "!" else next(heading).end
            yield Change(
                first.start, end, f"({self._text[first.start : end]} {new.result_attributes()[0]})"
            )

    def _attributed(self, item: list[Token], attributes: Dictionary) -> Change:
        """`item` is a type, perhaps with a name before it, and attributes and a location after."""
        written = next((token for token in item if token.text in ("{", "loc")), None)
        start = token_before(self._text, written.start).end if written else item[-1].end
        end = written.end if written and written.text == "{" else start
        return Change(start, end, f" {attributes}" if attributes else "")

    def _resharded(self, op: Operation, sharding: TensorSharding) -> Change:
        statement = self._statement(op)
        if not (found := _SHARDING.search(self._text, statement.start, statement.end)):
            raise _NotInText
        old = next(outside_brackets(self._text, found.start()))
        return Change(old.start, old.end, sharding.spell_body())

    def _removed(self, op: Operation) -> Change:
        statement, text = self._statement(op), self._text
        self._redirect(op.result, self._name(op.operands[0]))
        start, end = statement.start, self._end(statement)
        first, last = line_around(text, start).start, line_around(text, end).end
        is_alone = not text[first:start].strip() and not text[end:last].strip()
        return Change(first, last + 1, "") if is_alone else Change(start, end, "")

    def _constrained_result(self, value: Value, sharding: TensorSharding) -> Change:
        statement = self._statement(value.op)
        name, line = self._constraint(value, sharding)
        self._redirect(value, name)
        end = self._end(statement)
        rest = self._text[end : line_around(self._text, end).end].rstrip("\r")
        end += len(rest) if rest.lstrip().startswith("//") else 0
        return Change(end, end, self._document.line_break(statement.start) + line)

    def _constrained_use(self, op: Operation, index: int, sharding: TensorSharding) -> Change:
        statement, value = self._statement(op), op.operands[index]
        uses = [use for use in self._uses_of(value) if statement.start <= use.start < statement.end]
        if (nth := op.operands[:index].count(value)) >= len(uses):
            raise _NotInText
        self._uses[uses[nth]], line = self._constraint(value, sharding)
        return Change(
            statement.start, statement.start, line + self._document.line_break(statement.start)
        )

    def _constraint(self, value: Value, sharding: TensorSharding) -> tuple[str, str]:
        stem = (value.authored_name or "value").partition("#")[0]
        name = self._document.new_name(f"{stem}_sharded", self._taken)
        constraint = f"sdy.sharding_constraint {self._name(value)} {sharding.spell_body()}"
        return name, f"{name} = {constraint} : {value.type}"

    def _name(self, value: Value) -> str:
        if value.name is None:
            raise _NotInText
        return self._standing_for.get(value, f"%{value.name}")

    def _redirect(self, value: Value, name: str) -> None:
        self._standing_for[value] = name
        self._uses.update(dict.fromkeys(self._uses_of(value), name))

    def _uses_of(self, value: Value) -> list[Token]:
        """With any `#1` after the name."""
        definitions = self._document.parsed.definitions.values()
        defined = next((found for found in definitions if value in found.values), None)
        if not (defined and (name := name_at(self._document, defined.offset))):
            raise _NotInText
        uses = (next(tokens(self._text, use.start)) for use in mentions(self._document, name))
        index = defined.values.index(value)
        return [
            use
            for use in uses
            if use.start != defined.offset and int(use.text.partition("#")[2] or 0) == index
        ]

    def _end(self, statement: Statement) -> int:
        following = outside_brackets(
            self._text, statement.end, line_around(self._text, statement.end).end
        )
        has_location = next(following, Token(0, 0, "")).text == "loc"
        return next(following).end if has_location else statement.end


def _differing(
    items: list[list[Token]], old: Sequence[Dictionary], new: Sequence[Dictionary]
) -> tuple[list[list[Token]], list[Dictionary]]:
    indices = [index for index in range(len(items)) if old[index] is not new[index]]
    return [items[index] for index in indices], [new[index] for index in indices]
