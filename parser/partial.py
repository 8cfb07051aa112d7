"""Reading for an editor: as much of the module as can be read, and where its names are defined.

Uses are not recorded one by one. A `%name` or `@name` anywhere in the text, even in a statement
that cannot be read, is looked up in the scope around it.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from meshir.dialects.builtin import Module
from meshir.ir.blocks import Block, Region
from meshir.ir.diagnostics import Diagnostic, Error
from meshir.ir.limits import MAX_ERRORS, bulk_work
from meshir.ir.locations import Location, Source, TextLocation
from meshir.ir.operation import Operation
from meshir.ir.symbols import symbol_name
from meshir.ir.syntax import Argument, Draft, RegionHeader, ValueName
from meshir.ir.types import Type
from meshir.ir.unregistered import unregistered_op
from meshir.ir.values import Value
from meshir.parser import recovery
from meshir.parser.aliases import Aliases
from meshir.parser.files import read_module
from meshir.parser.reader import Body, Reader
from meshir.parser.scopes import ValueScopes
from meshir.parser.stamps import Line
from meshir.parser.surroundings import Surroundings
from meshir.parser.tables import TYPE
from meshir.parser.terms import FatalError

_VALUE = re.compile(r"%([\w$.-]+)(\s*:\s*(?=[a-z!]))?", re.ASCII)
_OPENS_REGION = re.compile(r"\{[ \t]*(?://.*)?\r?\n")


class Definition(NamedTuple):
    """`offset` is that of the `%`. A name stands for several values as in `%pair:2`."""

    name: str
    offset: int
    values: Sequence[Value]


class Statement(NamedTuple):
    """From the first result's name up to any `loc(...)`. Without a draft, it could not be read."""

    op: Operation
    start: int
    end: int
    draft: Draft | None = None


@dataclass(eq=False)
class NameScope:
    """A region from its `{` to just after its `}`, or the file. `owner` is where its op starts."""

    start: int
    end: int
    owner: int = 0
    parent: NameScope | None = None
    is_isolated: bool = True
    region: Region | None = None
    children: list[NameScope] = field(default_factory=list)
    values: dict[str, Definition] = field(default_factory=dict)
    symbols: dict[str, Statement] = field(default_factory=dict)

    def innermost(self, offset: int) -> NameScope:
        scope = self
        while index := bisect_right(scope.children, offset - 1, key=lambda child: child.start):
            if offset >= scope.children[index - 1].end:
                break
            scope = scope.children[index - 1]
        return scope

    def outwards(self) -> Iterator[NameScope]:
        scope: NameScope | None = self
        while scope:
            yield scope
            scope = scope.parent


class PartialModule(NamedTuple):
    """A statement that cannot be read is an unknown op in `module`, with results of unknown type.

    `statements` are by their start. They leave out the one-line ops in standard form that repeat.
    """

    module: Module
    faults: list[Diagnostic]
    file: NameScope
    scopes: list[NameScope]
    definitions: dict[int, Definition]  # by offset
    statements: dict[int, Statement]
    aliases: Aliases

    def value(self, name: str, offset: int) -> Definition | None:
        """What `%name` stands for where it is written."""
        around = (scope.values.get(name) for scope in self.file.innermost(offset).outwards())
        return self.definitions.get(offset) or next(filter(None, around), None)

    def symbol(self, name: str, offset: int) -> Statement | None:
        """An alias at the top of the file means the symbols of the module below it."""
        scopes = [*self.file.innermost(offset).outwards()]
        scopes += self.file.children if len(scopes) == 1 else ()
        around = (scope.symbols.get(name) for scope in scopes)
        return next(filter(None, around), None)


def parse_partial(source: Source, allow_unregistered: bool = False) -> PartialModule:
    """It raises nothing for a fault in the text."""
    readers: list[_Recorder] = []

    def new_reader(earlier: Surroundings | None) -> Reader:
        readers.append(_Recorder(source, allow_unregistered, earlier))
        return readers[-1]

    try:
        with bulk_work():
            module, faults = read_module(new_reader)
    except Error as error:
        module, faults = Module.create(regions=[Region(Block())]), error.diagnostics
    last = readers[-1]
    if last.unclosed:  # the verifier would only add what follows from that
        faults = last.faults + last.unclosed
    file = last.scopes[0]
    return PartialModule(
        module, faults, file, last.scopes, last.definitions, last.statements, last.aliases
    )


class _RecordedValues(ValueScopes):
    reader: _Recorder

    @contextmanager
    def region(self, is_isolated: bool) -> Iterator[None]:
        with super().region(is_isolated):
            try:
                yield
            finally:
                for name in self.in_region:
                    if "#" not in name and name not in self.reader.scope.values:  # stamped out
                        self._record(name, self.visible[name].location, [self.visible[name]])

    def define(self, written: ValueName, values: Sequence[Value]) -> None:
        if written.name not in self.visible:
            self._record(written.name, written.location, values)
        super().define(written, values)

    def _record(self, name: str, near: Location, values: Sequence[Value]) -> None:
        """`near` is the name, or the op after it, or the start of an unreadable statement."""
        assert isinstance(near, TextLocation)
        text, offset = self.reader.text, near.offset
        if (op := values[0].op) and op.name == recovery.UNREADABLE:
            named = (found for found in _VALUE.finditer(text, offset) if found[1] == name)
            offset = next((found.start() for found in named), offset)
        elif text[offset] != "%":
            offset = text.rfind("%", 0, offset)
        definition = Definition(name, offset, values)
        self.reader.scope.values[name] = self.reader.definitions[offset] = definition


class _Recorder(Reader):
    most_faults = 10 * MAX_ERRORS
    value_scopes = _RecordedValues

    def __init__(
        self, source: Source, allow_unregistered: bool, earlier: Surroundings | None
    ) -> None:
        super().__init__(source, allow_unregistered, earlier=earlier)
        assert isinstance(self.values, _RecordedValues)
        self.values.reader = self
        self.scope = NameScope(0, len(source.text) + 1)
        self.scopes = [self.scope]
        self.definitions: dict[int, Definition] = {}
        self.statements: dict[int, Statement] = {}
        self.unclosed: list[Diagnostic] = []
        self._start = 0  # of the statement being read

    def _read_statement(self, body: Body, line: Line | None) -> None:
        outer, self._start = self._start, self.peek()[1]
        try:
            super()._read_statement(body, line)
        finally:
            self._start = outer

    def _read_rest(self, body: Body, draft: Draft, name: str) -> tuple[Operation, Sequence[Value]]:
        op, results = super()._read_rest(body, draft, name)
        statement = self.statements[self._start] = Statement(op, self._start, self.offset, draft)
        if (symbol := symbol_name(op)) is not None:
            self.scope.symbols.setdefault(symbol, statement)
        self._is_repeatable &= symbol is None and not draft.omitted
        return op, results

    def _read_region(self, header: RegionHeader) -> Region:
        outer, is_isolated = self.scope, self.around.open_ops[-1].cls.is_isolated
        scope = self.scope = NameScope(self.offset, outer.end, self._start, outer, is_isolated)
        outer.children.append(scope)
        self.scopes.append(scope)
        try:
            scope.region = super()._read_region(header)
        finally:
            self.scope = outer
            scope.end = self.offset + (self.text[self.offset - 1] != "}")
        return scope.region

    def _never_closed(self, error: FatalError) -> None:
        self.unclosed = self.unclosed or error.diagnostics

    def _stand_in_for(self, body: Body, start: int) -> None:
        lost = len(self.around.lost_symbols)
        super()._stand_in_for(body, start)
        self.statements[start] = Statement(self.skipped[-1], start, self.offset)
        for name in self.around.lost_symbols[lost:]:
            self.scope.symbols.setdefault(name, self.statements[start])

    def _skip_statement(self, body: Body, start: int) -> None:
        reached = max(self.offset, start)
        super()._skip_statement(body, start)
        self.statements[start] = self.statements[start]._replace(end=self.offset)
        has_region = self.scope.children and self.scope.children[-1].owner == start
        if not has_region and (opening := _OPENS_REGION.search(self.text, reached, self.offset)):
            self._read_lost_region(start, opening.start())

    def _read_lost_region(self, start: int, opening: int) -> None:
        """Learn the names in the body of an op whose heading is faulty. Its own faults can wait."""
        saved = self.text, self.offset, self._start, self.unclosed
        faults, self.text, self._start = len(self.faults), self.text[: self.offset], start
        draft = Draft(unregistered_op(recovery.UNREADABLE), self.at(start), self.around)
        self.around.open_ops.append(draft)
        arguments = {
            found[1]: Argument(ValueName(found[1], self.at(found.start())), self._type_after(found))
            for found in reversed(list(_VALUE.finditer(self.text, start, opening)))
            if found[1] not in self.values.visible
        }
        self.offset = opening
        with suppress(Error):
            self._read_region(RegionHeader(list(arguments.values())[::-1]))
        self.around.open_ops.pop()
        del self.faults[faults:]
        self.text, self.offset, self._start, self.unclosed = saved

    def _type_after(self, name: re.Match[str]) -> Type:
        self.offset = name.end()
        with suppress(Error):
            if name[2]:
                type: Type = self.read_island(TYPE, [])
                return type
        return recovery.UNKNOWN_TYPE
