"""What a short form may ask about the text around it, which is only partly read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from meshir.ir.attributes import NO_ATTRIBUTES, Dictionary
from meshir.ir.blocks import Region
from meshir.ir.diagnostics import Diagnostic, Error
from meshir.ir.invariants import check_attributes, check_fields, check_regions
from meshir.ir.layout import Scope
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted
from meshir.ir.symbols import OpT, SymbolTable, symbol_name
from meshir.ir.syntax import Argument, Draft, ValueName
from meshir.ir.types import Type
from meshir.ir.values import Value
from meshir.parser import drafts
from meshir.parser.actions import Head
from meshir.parser.recovery import UNKNOWN_TYPE, Abandon
from meshir.parser.scopes import ValueScopes

T = TypeVar("T")
# What `infer` may run into on an op that `verify` would refuse, or `verify` on one without results.
_STUMBLES = (ArithmeticError, AssertionError, LookupError, ValueError)


class Surroundings:
    """A symbol may be defined after its use. If a short form needs one such, `looked_ahead` is
    set, and the text must be read again with this reading's `modules` as the `earlier` ones.
    """

    def __init__(
        self, values: ValueScopes, faults: list[Diagnostic], earlier: Surroundings | None
    ) -> None:
        self.modules: dict[int, Region] = {}  # by where they open
        self.bare_meshes: list[Operation] = []
        self.lost_symbols: list[str] = []
        self.looked_ahead = False
        self.lookups = 0
        self.earlier = earlier
        self.open_ops: list[Draft] = []
        self._values = values
        self._faults = faults
        self._tables: list[_Symbols] = []

    @contextmanager
    def module(self, offset: int, region: Region) -> Iterator[None]:
        self.modules[offset] = region
        self._tables.append(_Symbols(self, (self.earlier or self).modules.get(offset, region)))
        try:
            yield
        finally:
            self._tables.pop()

    def value(self, name: ValueName) -> Value:
        return self._values.use(name, None)

    def scope(self) -> Scope | None:
        found: Scope | None = None
        for draft in self.open_ops[:-1]:
            if draft.cls.manual_scope is not Operation.manual_scope and (
                inner := self._ask(draft, lambda head: head.manual_scope(self._tables[-1]))
            ):
                outer_axes = found.manual_axes if found else frozenset()
                found = inner.replace(manual_axes=inner.manual_axes | outer_axes)
        return found

    def argument_types(self, arguments: Sequence[Argument]) -> list[Type]:
        """The types of the arguments of the region that opens; unknown ones after a fault."""
        draft = self.open_ops[-1]
        draft.is_short = True

        def types(head: Operation) -> list[Type]:
            given = [a.type or (a.like and self.value(a.like).type) for a in arguments]
            if None in given:
                defaults = head.default_argument_types(self._tables[-1])
                if defaults is None:
                    raise head.error("needs the types of its body's arguments, which do not follow")
                if len(defaults) != len(given):
                    taken = f"its body {counted(len(given), 'argument')}"
                    raise head.error(f"has {counted(len(defaults), 'operand')}, but {taken}")
                return [type or default for type, default in zip(given, defaults)]
            return list(filter(None, given))

        try:
            return self._ask(draft, types, with_operands=True)
        except Abandon:
            return [argument.type or UNKNOWN_TYPE for argument in arguments]

    def _ask(
        self, draft: Draft, question: Callable[[Operation], T], with_operands: bool = False
    ) -> T:
        """Ask an op whose region is being read, as far as it is written before that."""
        if draft.is_lost:
            raise Abandon
        try:
            head = Draft(draft.cls, draft.location, self)
            is_written = _fill_head(head, draft.read_so_far)
            operands = map(self.value, head.operands if with_operands else ())
            op = draft.cls.create(operands, (), Dictionary.of(head.attributes), (), draft.location)
            if is_written:
                check_attributes(op)
            return question(op)
        except (Error, Abandon) as failure:
            if isinstance(failure, Error):
                self._faults += failure.locate(draft.location).diagnostics
            draft.is_lost = True
            raise Abandon from None

    def infer_results(self, op: Operation) -> bool:
        """Give the op its default results, if it has such."""
        if op.is_registered:
            check_fields(op, with_results=False)
            check_regions(op)
        try:
            types = op.default_types(self._tables[-1])
        except _STUMBLES:
            with suppress(*_STUMBLES):
                op.verify()
            return False
        if types is not None:
            op.results = [Value(type, op, index) for index, type in enumerate(types)]
            op.verify()  # now, as faults that come of a wrong type would be reported first
        return types is not None


def _fill_head(head: Draft, stack: Sequence[Any]) -> bool:
    """Whether the parser's stack holds the op's attributes."""
    if stack[1] == "(":
        properties = next((x for x in stack if isinstance(x, Dictionary)), NO_ATTRIBUTES)
        drafts.add_attributes(head, properties)
    elif isinstance(stack[1], Head):
        drafts.fill_custom(head, stack[1])
    else:
        return False
    return True


class _Symbols(SymbolTable):
    def __init__(self, around: Surroundings, region: Region) -> None:
        self.symbols = {}
        self._around = around
        self._region = region
        self._last: Operation | None = None

    def lookup(self, name: str, cls: type[OpT]) -> OpT | None:
        around = self._around
        around.lookups += 1
        if name not in self.symbols:
            self._catch_up()
        if name not in self.symbols:
            if around.earlier is None:
                around.looked_ahead = True
                raise Abandon
            if name in around.earlier.lost_symbols:
                raise Abandon
        if found := super().lookup(name, cls):
            try:
                check_attributes(found)
            except Error:
                raise Abandon from None  # the verifier reports it
        return found

    def _catch_up(self) -> None:
        around, blocks = self._around, self._region.blocks
        added = list((around.earlier or around).bare_meshes)
        op = self._last.next if self._last else blocks[0].first if blocks else None
        while op is not None:
            added.append(op)
            self._last, op = op, op.next
        for op in added:
            if (name := symbol_name(op)) is not None:
                self.symbols.setdefault(name, op)
