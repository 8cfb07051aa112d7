"""Reading statements into blocks and regions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from meshir.ir.attributes import Attribute, Dictionary
from meshir.ir.blocks import Block, Region
from meshir.ir.builder import Builder
from meshir.ir.diagnostics import Diagnostic, Error
from meshir.ir.invariants import check_fields
from meshir.ir.limits import MAX_ERRORS
from meshir.ir.locations import Source, TextLocation
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted
from meshir.ir.syntax import Argument, Draft, Expansion, OmittedTypes, RegionHeader, ValueName
from meshir.ir.types import Type
from meshir.ir.unregistered import PROPERTIES
from meshir.ir.values import Value
from meshir.parser import drafts, op_names, recovery
from meshir.parser.actions import string
from meshir.parser.dialect_grammar import grammar_of
from meshir.parser.scopes import BlockLabels, ValueScopes
from meshir.parser.stamps import Line, Stamps
from meshir.parser.surroundings import Surroundings
from meshir.parser.syntax_errors import UnexpectedToken, describe_token, not_a_statement, usages_of
from meshir.parser.tables import REGION
from meshir.parser.terms import FatalError, TermReader


class OpHead(NamedTuple):
    results: Sequence[tuple[ValueName, int | None]] | None
    name: str


class BlockLabel(NamedTuple):
    label: str
    header: RegionHeader | None


class Alias(NamedTuple):
    name: str
    value: Attribute | Type


class Resources(NamedTuple):
    sections: list[Any] | None


# How most statements start, which spares them a run of the grammar.
_PLAIN_HEAD = re.compile(r'(?:%([0-9]+|[a-z]\w*) = )?((?!tensor)[a-z][\w$.]*|"[\w.]+")', re.ASCII)
_STATEMENTS = {"op_head": OpHead, "block_label": BlockLabel, "alias": Alias, "resources": Resources}
_STARTS_STATEMENT = (
    "VALUE",
    "NAME",
    "STRING",
    "BLOCK",
    "SYMBOL",
    "HASH_NAME",
    "BANG_NAME",
    "STRAY",
)
ResultNames = Sequence[tuple[ValueName, int | None]]


class Body:
    """The region being read, and the class of the op that it belongs to."""

    def __init__(self, owner: type[Operation] | None, is_short: bool = False) -> None:
        self.owner = owner
        self.is_short = is_short
        self.dialect = owner.name.partition(".")[0] if owner else ""
        self.region = Region()
        self.labels = BlockLabels()

    def block(self) -> Block:
        return self.region.blocks[-1] if self.region.blocks else self.region.append(Block())


class Reader(TermReader):
    """After `read_file`, the IR is complete only if there are no `faults`."""

    most_faults = MAX_ERRORS
    value_scopes = ValueScopes

    def __init__(
        self,
        source: Source,
        allow_unregistered: bool,
        use_caches: bool = True,
        earlier: Surroundings | None = None,
    ) -> None:
        super().__init__(source, _STATEMENTS, use_caches)
        self.faults: list[Diagnostic] = []
        self.skipped: list[Operation] = []
        self.unimplemented: list[Diagnostic] = []
        self.short_forms: list[Draft] = []  # not counting repeats of a line
        self.values = self.value_scopes(self.faults)
        self.around = Surroundings(self.values, self.faults, earlier)
        self._allow_unregistered = allow_unregistered
        self._stamps = Stamps(self, self.values) if use_caches else None
        self._is_repeatable = False  # whether the op being read could be stamped out again

    def read_file(self) -> Block:
        body = Body(None)
        with self.values.region(is_isolated=True), self.around.module(-1, body.region):
            self._read_statements(body, closer="")
        self.faults += self.aliases.resolve_deferred()
        return body.block()

    def read_island(self, island: int, stack: list[Any]) -> Any:
        if island != REGION:
            return super().read_island(island, stack)
        header = next((found for found in reversed(stack) if isinstance(found, RegionHeader)), None)
        self.around.open_ops[-1].read_so_far = stack
        return self._read_region(header or RegionHeader(()))

    def ends_op(self, match: re.Match[str]) -> bool:
        kind = match.lastgroup or ""
        is_on_next_line = "\n" in self.text[self.offset : match.start(kind)]
        return match[kind] in ("}", "", "loc") or (is_on_next_line and kind in _STARTS_STATEMENT)

    def _read_region(self, header: RegionHeader) -> Region:
        draft, opening = self.around.open_ops[-1], self.at(self.offset)
        owner, arguments = draft.cls, header.arguments
        body = Body(owner, header.is_short)
        types = self._argument_types(arguments)
        symbols = self.around.module(self.offset, body.region) if owner.is_symbol_table else None
        self.take("{")
        self.descend()
        try:
            with self.values.region(owner.is_isolated), symbols or nullcontext():
                if arguments:
                    self._add_arguments(body.block(), arguments, types)
                self._read_statements(body, closer="}")
        finally:
            self.depth -= 1
        if not self.take():
            end = self.at(len(self.text.rstrip()))
            error = FatalError.at(end, "the file ends before a '}'")
            self._never_closed(error.note(opening, "to close this '{'"))
        body.labels.check_all_defined()
        if owner.is_symbol_table:
            body.block()
        self._is_repeatable = False
        return body.region

    def _never_closed(self, error: FatalError) -> None:
        raise error

    def _argument_types(self, arguments: Sequence[Argument]) -> list[Type]:
        written = [argument.type for argument in arguments if argument.type]
        return written if len(written) == len(arguments) else self.around.argument_types(arguments)

    def _add_arguments(
        self, block: Block, arguments: Sequence[Argument], types: Sequence[Type]
    ) -> None:
        for (written, *_), type in zip(arguments, types):
            argument = block.add_argument(type, written.location)
            argument.name = written.name
            self.aliases.deferred.append(written.location)
            self.values.define(written, [argument])

    def _read_statements(self, body: Body, closer: str) -> None:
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
            except recovery.Abandon:  # only once the op is read to its end
                self._stand_in_for(body, start)
            if len(self.faults) >= self.most_faults:
                raise FatalError([])

    def _read_statement(self, body: Body, line: Line | None) -> None:
        if self._stamps and (plain := _PLAIN_HEAD.match(self.text, self.offset)):
            self.offset = plain.end()
            names = [(ValueName(plain[1], self.at(plain.start())), None)] if plain[1] else None
            self._read_op(body, OpHead(names, plain[2]), plain.start(2), line)
            return
        token, start = self.peek()
        if token.startswith("@") and body.dialect in ("", "builtin"):
            # Shardy's guides declare a mesh as `@mesh = <[...]>`.
            mesh = self._read_op(body, OpHead(None, "sdy.mesh"), start, None)
            self.around.bare_meshes.append(mesh)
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
                arguments = header.arguments if header else ()
                self._add_arguments(block, arguments, self._argument_types(arguments))
            case Alias(name, value) if not body.owner:
                self.aliases.define(name, value)
            case Resources(sections) if not body.owner:
                self.aliases.define_resources(sections or [], self.at(start))
            case _:
                place = "only at the top of the file" if body.owner else "only inside a region"
                raise Error.at(None, f"{describe_token(token)} can be defined {place}")

    def _read_op(self, body: Body, head: OpHead, name_offset: int, line: Line | None) -> Operation:
        location, names = self.at(name_offset), head.results or ()
        self._is_repeatable = True
        before = len(self.faults), len(self.values.stand_ins), self.around.lookups
        try:
            draft = Draft(self._op_class(body, head.name), location, self.around)
            self.around.open_ops.append(draft)
            try:
                op, results = self._read_rest(body, draft, head.name)
            finally:
                self.around.open_ops.pop()
            _check_result_names(op, results, names)
        except Error as error:
            raise error.locate(location) from None
        except recovery.Abandon:
            self._read_origin(location)
            raise
        if op.block is None:
            body.block().append(op)
        if draft.is_short or (draft.omitted and (op.operands or results or head.name[0] == '"')):
            self.short_forms.append(draft)
        if not op.is_registered and not self._allow_unregistered:
            self._is_repeatable = False
            self.unimplemented += op_names.unimplemented(op).diagnostics
        self._name_results(op, results, names)
        following, next_token = self.peek()
        if (
            self._stamps is not None
            and line is not None
            and self._is_repeatable
            and next_token == line.next_token
            and before == (len(self.faults), len(self.values.stand_ins), self.around.lookups)
            and len(names) == bool(results)
        ):
            self._stamps.remember(line, op, names[0][0] if names else None, draft)
        if following == "loc":
            self._read_origin(location)
        return op

    def _read_origin(self, location: TextLocation) -> None:
        following, next_token = self.peek()
        if following == "loc":
            self.offset = next_token
            self.read_origin(location)

    def _op_class(self, body: Body, name: str) -> type[Operation]:
        if name[0] == '"':
            return op_names.generic_op(string(name), self._allow_unregistered)
        if name == "return" and body.is_short:
            self._is_repeatable = False
            return op_names.own_return(body.dialect)
        return op_names.custom_op(name, body.dialect)

    def _read_rest(self, body: Body, draft: Draft, name: str) -> tuple[Operation, Sequence[Value]]:
        """Read what follows an op's name. Gives the op, and the values that the text may name."""
        cls = draft.cls
        if name[0] == '"':
            types, successors = self._fill_generic(body, draft, *self.read(self.core, "generic_op"))
            op = self._build(draft, types)
            op.successors = successors
            return op, op.results
        grammar = grammar_of(cls.dialect)
        try:
            children = self.read(grammar, grammar.op_rules[cls])
        except UnexpectedToken as error:
            if not cls.layout.regions or cls.name in cls.dialect.short_forms:
                error.note(None, f"the op is written: {usages_of(cls)[0]}")
            raise
        if children and type(children[0]) is Expansion:
            return self._expand(body, draft, *children)
        types = drafts.fill_custom(draft, children)
        if name == "return" and draft.omitted:
            draft.cls = op_names.own_return(body.dialect)
        op = self._build(draft, types)
        return op, op.results

    def _expand(
        self,
        body: Body,
        draft: Draft,
        expansion: Expansion,
        attributes: Dictionary | None,
        written: Type | OmittedTypes,
    ) -> tuple[Operation, Sequence[Value]]:
        draft.is_short = draft.is_expanded = True
        self._is_repeatable = False
        self._check_whole(draft, [x for x in expansion.children if isinstance(x, Region)])
        built = expansion.build(draft, *expansion.children)
        op, results = (built, ()) if isinstance(built, Operation) else (built[0].op, built)
        assert op is not None
        drafts.check_written_types(draft, written, op.operand_types, [v.type for v in results])
        draft.attributes.update(op.attributes.entries)
        drafts.add_attributes(draft, attributes)
        op.set_attributes(Dictionary.of(draft.attributes))
        return Builder(body.block(), None, draft.location).insert(op), results

    def _check_whole(self, draft: Draft, regions: Sequence[Region]) -> None:
        """Nothing follows from a region whose arguments or terminator are unknown."""
        ends = (block.last for region in regions for block in region.blocks)
        if draft.is_lost or any(end and end.name == recovery.UNREADABLE for end in ends):
            raise recovery.Abandon

    def _fill_generic(
        self,
        body: Body,
        draft: Draft,
        operands: list[ValueName] | None,
        labels: list[str] | None,
        properties: Dictionary | None,
        regions: list[Region] | None,
        attributes: Dictionary | None,
        located_type: tuple[Type, TextLocation] | OmittedTypes,
    ) -> tuple[drafts.OperandTypes, Sequence[Block]]:
        draft.operands, draft.regions = operands or [], regions or []
        if isinstance(located_type, OmittedTypes):
            draft.omit(located_type)
            types = {}
        else:
            function = drafts.function_type(*located_type)
            draft.result_types = function.results
            types = drafts.pair_types(draft, draft.operands, function.inputs)
        if properties is not None and not draft.cls.is_registered:
            draft.attributes[PROPERTIES] = properties
        elif properties is not None:
            drafts.add_properties(draft, properties)
        drafts.add_attributes(draft, attributes)
        self._is_repeatable &= not labels
        successors = tuple(body.labels.use(label, draft.location) for label in labels or ())
        return types, successors

    def _build(self, draft: Draft, written_types: drafts.OperandTypes) -> Operation:
        if draft.is_lost or (draft.omitted and draft.result_types is None):
            self._check_whole(draft, draft.regions)
        op = draft.cls.create(
            [self.values.use(name, written_types.get(name)) for name in draft.operands],
            draft.result_types or (),
            Dictionary.of(draft.attributes),
            draft.regions or (),
            draft.location,
        )
        if draft.result_types is not None:
            return op
        if draft.omitted and not self.around.infer_results(op):
            problem = "its result type does not follow from the rest; add `-> tensor<...>`"
            raise Error.at(self.at(self.offset), f"'{op.name}' op needs a type: {problem}")
        if not draft.omitted and type(op).infer is not Operation.infer:
            check_fields(op)
            op.infer_results()
        return op

    def _name_results(self, op: Operation, results: Sequence[Value], names: ResultNames) -> None:
        if names and not results:
            self._is_repeatable = False
            self.values.define(names[0][0], op.operands[:1])
            return
        first = 0
        for written, count in names:
            self.values.define_results(written, results[first : (first := first + (count or 1))])

    def _skip_statement(self, body: Body, start: int) -> None:
        self._stand_in_for(body, start)
        self.offset = recovery.next_statement(self.text, start, self.offset)

    def _stand_in_for(self, body: Body, start: int) -> None:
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
            self.around.lost_symbols.append(symbol)


def _check_result_names(op: Operation, results: Sequence[Value], names: ResultNames) -> None:
    counts = [1 if count is None else count for _, count in names]
    if any(count < 1 for count in counts):
        raise op.error("must give each name at least one result")
    expected = 1 if op.result_name_aliases_operand and op.operands else len(results)
    if names and sum(counts) != expected:
        raise op.error(f"has {counted(len(results), 'result')}, but names {sum(counts)}")
