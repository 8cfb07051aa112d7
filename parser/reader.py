"""Reading statements into blocks and regions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from meshir.ir.attributes import Attribute, Dictionary
from meshir.ir.blocks import Block, Region
from meshir.ir.diagnostics import Diagnostic, Error
from meshir.ir.invariants import check_fields
from meshir.ir.limits import MAX_ERRORS
from meshir.ir.locations import Source, TextLocation
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted
from meshir.ir.syntax import Argument, Draft, RegionHeader, ValueName
from meshir.ir.types import Type
from meshir.ir.unregistered import PROPERTIES
from meshir.parser import drafts, op_names, recovery
from meshir.parser.actions import string
from meshir.parser.dialect_grammar import grammar_of
from meshir.parser.scopes import BlockLabels, ValueScopes
from meshir.parser.stamps import Line, Stamps
from meshir.parser.syntax_errors import UnexpectedToken, describe_token, not_a_statement, usage_of
from meshir.parser.tables import REGION
from meshir.parser.terms import FatalError, TermReader


class OpHead(NamedTuple):
    results: list[tuple[ValueName, int | None]] | None
    name: str


class BlockLabel(NamedTuple):
    label: str
    header: RegionHeader | None


class Alias(NamedTuple):
    name: str
    value: Attribute | Type


class Resources(NamedTuple):
    sections: list[Any] | None


_STATEMENTS = {"op_head": OpHead, "block_label": BlockLabel, "alias": Alias, "resources": Resources}


class _Body:
    """The region being read, and the class of the op that it belongs to."""

    def __init__(self, owner: type[Operation] | None) -> None:
        self.owner = owner
        self.dialect = owner.name.partition(".")[0] if owner else ""
        self.region = Region()
        self.labels = BlockLabels()

    def block(self) -> Block:
        return self.region.blocks[-1] if self.region.blocks else self.region.append(Block())


class Reader(TermReader):
    """After `read_file`, the IR is complete only if there are no `faults`."""

    def __init__(self, source: Source, allow_unregistered: bool, use_caches: bool = True) -> None:
        super().__init__(source, _STATEMENTS, use_caches)
        self.faults: list[Diagnostic] = []
        self.skipped: list[Operation] = []
        self.lost_symbols: list[str] = []
        self.unimplemented: list[Diagnostic] = []
        self.bare_meshes: list[Operation] = []
        self.values = ValueScopes(self.faults)
        self._allow_unregistered = allow_unregistered
        self._stamps = Stamps(self, self.values) if use_caches else None
        self._open_ops: list[type[Operation]] = []
        self._is_repeatable = False  # whether the op being read could be stamped out again

    def read_file(self) -> Block:
        body = _Body(None)
        with self.values.region(is_isolated=True):
            self._read_statements(body, closer="")
        self.faults += self.aliases.resolve_deferred()
        return body.block()

    def read_island(self, island: int, stack: list[Any]) -> Any:
        if island != REGION:
            return super().read_island(island, stack)
        header = next((found for found in reversed(stack) if isinstance(found, RegionHeader)), None)
        return self._read_region(header.arguments if header else ())

    def _read_region(self, arguments: Sequence[Argument]) -> Region:
        owner, opening = self._open_ops[-1], self.at(self.offset)
        body = _Body(owner)
        self.take("{")
        self.descend()
        try:
            with self.values.region(owner.is_isolated):
                if arguments:
                    self._add_arguments(body.block(), arguments)
                self._read_statements(body, closer="}")
        finally:
            self.depth -= 1
        if not self.take():
            end = self.at(len(self.text.rstrip()))
            error = FatalError.at(end, "the file ends before a '}'")
            raise error.note(opening, "to close this '{'")
        body.labels.check_all_defined()
        if owner.is_symbol_table:
            body.block()
        self._is_repeatable = False
        return body.region

    def _add_arguments(self, block: Block, arguments: Sequence[Argument]) -> None:
        for written, type, _ in arguments:
            argument = block.add_argument(type, written.location)
            argument.name = written.name
            self.aliases.deferred.append(written.location)
            self.values.define(written, [argument])

    def _read_statements(self, body: _Body, closer: str) -> None:
        while True:
            token, start = self.peek()
            if token in (closer, ""):
                return
            line = None
            try:
                if self._stamps is not None and body.region.blocks:
                    start, line = self._stamps.stamp_out(start, body.dialect, body.block())
                    self.offset = start
                    if self.text[start : start + 1] in (closer, ""):
                        return
                self._read_statement(body, line)
            except FatalError:
                raise
            except Error as error:
                self.faults += error.locate(self.at(start)).diagnostics
                self._skip_statement(body, start)
            except recovery.Abandon:
                self._skip_statement(body, start)
            if len(self.faults) >= MAX_ERRORS:
                raise FatalError([])

    def _read_statement(self, body: _Body, line: Line | None) -> None:
        token, start = self.peek()
        if token.startswith("@") and body.dialect in ("", "builtin"):
            # Shardy's guides declare a mesh as `@mesh = <[...]>`.
            self.bare_meshes.append(self._read_op(body, OpHead(None, "sdy.mesh"), start, None))
            return
        if not self.can_start(self.core, "statement"):
            raise not_a_statement(self.at(start), token)
        if token[0] in "#!":
            self.aliases.start_definition()
        try:
            statement = self.read(self.core, "statement")
        finally:
            self.aliases.end_definition()
        match statement:
            case OpHead(_, name):
                self._read_op(body, statement, self.offset - len(name), line)
            case BlockLabel(label, header) if body.owner:
                block = body.region.append(body.labels.define(label))
                self._add_arguments(block, header.arguments if header else ())
            case Alias(name, value) if not body.owner:
                self.aliases.define(name, value)
            case Resources(sections) if not body.owner:
                self.aliases.define_resources(sections or [], self.at(start))
            case _:
                place = "only at the top of the file" if body.owner else "only inside a region"
                raise Error.at(None, f"{describe_token(token)} can be defined {place}")

    def _read_op(self, body: _Body, head: OpHead, name_offset: int, line: Line | None) -> Operation:
        location = self.at(name_offset)
        self._is_repeatable = True
        faults_before = len(self.faults), len(self.values.stand_ins)
        try:
            draft, written_types, successors = self._read_draft(body, head.name, location)
            op = self._build(draft, written_types)
            op.successors = successors
            _check_result_names(op, head.results or [])
        except Error as error:
            raise error.locate(location) from None
        body.block().append(op)
        if not op.is_registered and not self._allow_unregistered:
            self._is_repeatable = False
            self.unimplemented += op_names.unimplemented(op).diagnostics
        self._name_results(op, head.results or [])
        following, next_token = self.peek()
        if (
            self._stamps is not None
            and line is not None
            and self._is_repeatable
            and next_token == line.next_token
            and faults_before == (len(self.faults), len(self.values.stand_ins))
            and len(head.results or ()) == bool(op.results)
        ):
            self._stamps.remember(
                line, op, head.results[0][0] if head.results else None, draft.operands
            )
        if following == "loc":
            self.offset = next_token
            self.read_origin(location)
        return op

    def _read_draft(
        self, body: _Body, name: str, location: TextLocation
    ) -> tuple[Draft, drafts.OperandTypes, Sequence[Block]]:
        is_generic = name[0] == '"'
        if is_generic:
            cls = op_names.generic_op(string(name), self._allow_unregistered)
        else:
            cls = op_names.custom_op(name, body.dialect)
        draft = Draft(cls, location)
        self._open_ops.append(cls)
        try:
            if is_generic:
                return draft, *self._fill_generic(body, draft, *self.read(self.core, "generic_op"))
            grammar = grammar_of(cls.dialect)
            return draft, drafts.fill_custom(draft, self.read(grammar, grammar.op_rules[cls])), ()
        except UnexpectedToken as error:
            if not is_generic and not cls.layout.regions and (usage := usage_of(cls)):
                error.note(None, f"the op is written: {usage}")
            raise
        finally:
            self._open_ops.pop()

    def _fill_generic(
        self,
        body: _Body,
        draft: Draft,
        operands: list[ValueName] | None,
        labels: list[str] | None,
        properties: Dictionary | None,
        regions: list[Region] | None,
        attributes: Dictionary | None,
        located_type: tuple[Type, TextLocation],
    ) -> tuple[drafts.OperandTypes, Sequence[Block]]:
        function = drafts.function_type(*located_type)
        draft.operands, draft.regions = operands or [], regions or []
        draft.result_types = function.results
        if properties is not None and not draft.cls.is_registered:
            draft.attributes[PROPERTIES] = properties
        elif properties is not None:
            drafts.add_properties(draft, properties)
        drafts.add_attributes(draft, attributes)
        self._is_repeatable &= not labels
        successors = tuple(body.labels.use(label, draft.location) for label in labels or ())
        return drafts.pair_types(draft, draft.operands, function.inputs), successors

    def _build(self, draft: Draft, written_types: drafts.OperandTypes) -> Operation:
        op = draft.cls.create(
            [self.values.use(name, written_types.get(name)) for name in draft.operands],
            draft.result_types or (),
            Dictionary.of(draft.attributes),
            draft.regions or (),
            draft.location,
        )
        if draft.result_types is None and type(op).infer is not Operation.infer:
            check_fields(op)
            op.infer_results()
        return op

    def _name_results(self, op: Operation, names: Sequence[tuple[ValueName, int | None]]) -> None:
        if names and not op.results:
            self._is_repeatable = False
            self.values.define(names[0][0], op.operands[:1])
            return
        first = 0
        for written, count in names:
            self.values.define_results(written, op.results[first : (first := first + (count or 1))])

    def _skip_statement(self, body: _Body, start: int) -> None:
        names = [
            n for n in recovery.names_defined_at(self.text, start) if n not in self.values.visible
        ]
        op = recovery.unreadable([recovery.UNKNOWN_TYPE] * len(names), self.at(start))
        self.skipped.append(body.block().append(op))
        for name, result in zip(names, op.results):
            self.values.define(ValueName(name, self.at(start)), [result])
        if body.dialect in ("", "builtin") and (
            symbol := recovery.symbol_defined_at(self.text, start)
        ):
            self.lost_symbols.append(symbol)
        self.offset = recovery.next_statement(self.text, start, self.offset)


def _check_result_names(op: Operation, names: Sequence[tuple[ValueName, int | None]]) -> None:
    counts = [1 if count is None else count for _, count in names]
    if any(count < 1 for count in counts):
        raise op.error("must give each name at least one result")
    expected = 1 if op.result_name_aliases_operand and op.operands else len(op.results)
    if names and sum(counts) != expected:
        raise op.error(f"has {counted(len(op.results), 'result')}, but names {sum(counts)}")
