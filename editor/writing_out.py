"""Turning short forms into standard ones, with the rest of the text left as it is."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.editor.document import Document
from meshir.editor.tokens import (
    Change,
    outside_brackets,
    token_before,
    token_from,
    tokens,
)
from meshir.ir.blocks import Region
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.parser.partial import Statement
from meshir.parser.recovery import UNKNOWN_TYPE
from meshir.printer.printer import Printer

_WRITTEN = "{\1}"  # stands for a region that is in the text already


def is_short(statement: Statement) -> bool:
    draft, op = statement.draft, statement.op
    return bool(draft and (draft.is_short or (draft.omitted and (op.operands or op.results))))


def written_out(document: Document) -> list[Change]:
    return list(_Writer(document).changes())


class _Names(dict[Value, str]):
    """The names in the text, and new ones for the values that have none."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._taken: set[str] = set()

    def __missing__(self, value: Value) -> str:
        owner = value.block.parent_op if value.block and not value.op else None
        if value.name:
            name = f"%{value.name}"
        elif owner and owner.shares_argument_names and value not in owner.regions[-1].arguments:
            name = self[owner.regions[-1].arguments[value.index]]
        else:
            stem = value.op.name.partition(".")[2] if value.op else "element"
            name = self._document.new_name(value.suggested_name() or stem, self._taken)
        self[value] = name
        return name


class _InPlace(Printer):
    def __init__(self, op: Operation, names: _Names, written: set[Region], generic: bool) -> None:
        super().__init__(op.create(), generic, debug_info=False)
        self._names, self._written = names, written
        self._labels.update((block, "^bb0") for block in op.walk_blocks())

    def region(self, region: Region, arguments: bool = True) -> str:
        return _WRITTEN if region in self._written else super().region(region, arguments)


class _Writer:
    def __init__(self, document: Document) -> None:
        self._document, self._text = document, document.text
        self._names = _Names(document)
        self._scopes = {scope.region: scope for scope in document.parsed.scopes if scope.region}
        self._regions = set(self._scopes)

    def changes(self) -> Iterator[Change]:
        parsed, text = self._document.parsed, self._text
        for offset, definition in parsed.definitions.items():
            value, end = definition.values[0], offset + 1 + len(definition.name)
            is_bare = value.op is None and token_from(text, end).text in (",", ")")
            if is_bare and value.type is not UNKNOWN_TYPE:
                yield Change(end, end, f": {value.type}")
        for statement in parsed.statements.values():
            if statement.draft and not self._ends_expansion(statement.op):
                if statement.draft.is_expanded:
                    yield from self._expanded(statement)
                else:
                    yield from self._completed(statement)

    def _ends_expansion(self, op: Operation) -> bool:
        owner = self._document.statement_of(op.parent) if op.is_terminator and op.parent else None
        return bool(owner and owner.draft and owner.draft.is_expanded)

    def _completed(self, statement: Statement) -> Iterator[Change]:
        """Give the op its dialect and its types."""
        op, draft, text = statement.op, statement.draft, self._text
        assert draft is not None
        name = token_from(text, draft.location.offset)
        dialect, _, mnemonic = op.name.partition(".")
        if name.text == mnemonic and dialect not in ("builtin", _default_dialect(op)):
            yield Change(name.start, name.start, f"{dialect}.")
        if draft.omitted and (op.operands or op.results or name.text[0] == '"'):
            start = end = token_before(text, draft.omitted.location.offset).end
            if draft.omitted.results is not None:
                following = outside_brackets(text, draft.omitted.location.offset + len("->"))
                end = next(following).end
                end = next(following).end if text.startswith("<", end) else end
            yield Change(start, end, _types_in(self._printed(op, generic=name.text[0] == '"')))

    def _expanded(self, statement: Statement) -> Iterator[Change]:
        """Print all the ops that it stands for. A body stays, but for how it ends."""
        op = statement.op
        before, _, after = self._lines(statement, op).partition(_WRITTEN)
        if not (body := next(filter(None, map(self._scopes.get, op.regions)), None)):
            yield self._replaced(statement.start, statement.end, before)
            return
        yield self._replaced(statement.start, body.start, before)
        yield Change(body.end, statement.end, after)
        assert body.region is not None
        if end := self._document.statement_of(body.region.block.terminator):
            yield self._replaced(end.start, end.end, self._lines(end, op))

    def _lines(self, statement: Statement, maker: Operation) -> str:
        """The statement's op, after those just before it that `maker`'s short form has made."""
        ops = [statement.op]
        while (earlier := ops[-1].prev) and earlier.location is maker.location:
            ops.append(earlier)
        text = "\n".join(map(self._printed, reversed(ops)))
        return text.replace("\n", self._document.line_break(statement.start))

    def _printed(self, op: Operation, generic: bool = False) -> str:
        return _InPlace(op, self._names, self._regions, generic).op(op, _default_dialect(op))

    def _replaced(self, start: int, end: int, new: str) -> Change:
        """Comments within go on lines of their own, in front."""
        inside = tokens(self._text, start, end, comments=True)
        comments = (token.text for token in inside if token.text.startswith("//"))
        return Change(start, end, self._document.line_break(start).join([*comments, new]))


def _default_dialect(op: Operation) -> str:
    return op.parent.default_dialect if op.parent else ""


def _types_in(printed: str) -> str:
    """From the op's last ` : ` to the end of its types."""
    parts = list(outside_brackets(printed, 0))
    colon = max(index for index, token in enumerate(parts) if token.text == ":")
    end = parts[colon].end
    for token in parts[colon:]:
        if token.text in ("{", "attributes") or "\n" in printed[end : token.start]:
            break
        end = token.end
    return f" {printed[parts[colon].start : end]}"
