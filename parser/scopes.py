"""The names of values and blocks while a file is being read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from meshir.ir.blocks import Block
from meshir.ir.diagnostics import Diagnostic, Error, did_you_mean
from meshir.ir.locations import Location
from meshir.ir.syntax import ValueName
from meshir.ir.types import Type
from meshir.ir.values import Value
from meshir.parser.recovery import UNKNOWN_TYPE, Abandon


class ValueScopes:
    """A faulty use is recorded and gets a stand-in, so that the rest can still be checked."""

    def __init__(self, faults: list[Diagnostic]) -> None:
        self.visible: dict[str, Value] = {}
        self.in_region: list[str] = []  # the names to forget when the innermost region ends
        self.stand_ins: list[Value] = []
        self._faults = faults
        self._outside: list[dict[str, Value]] = []  # beyond isolated ops, whose names may shadow
        self._forgotten: dict[str, Value] = {}
        self.awaited: dict[str, list[tuple[ValueName, Value]]] = {}  # used, not yet defined

    @contextmanager
    def region(self, is_isolated: bool) -> Iterator[None]:
        outer = self.in_region, self.awaited, self._forgotten
        self.in_region = []
        if is_isolated:
            self._outside.append(self.visible)
            self.visible, self.awaited, self._forgotten = {}, {}, {}
        try:
            yield
        finally:
            if is_isolated:
                self._report_awaited()
                self.visible = self._outside.pop()
            else:
                self._forgotten.update((name, self.visible.pop(name)) for name in self.in_region)
            self.in_region, self.awaited, self._forgotten = outer

    def define(self, written: ValueName, values: Sequence[Value]) -> None:
        """Bind `%name` to one value, or `%name#0`, `%name#1` and so on to several."""
        name = written.name
        if "#" in name:
            raise Error.at(written.location, f"a value cannot be defined as %{name}")
        if name in self.visible:
            error = Error.at(written.location, f"%{name} is defined a second time")
            self._faults += error.note(
                self.visible[name].location, "first defined here"
            ).diagnostics
            return
        self._bind(name, values[0])
        if len(values) > 1:
            for index, value in enumerate(values):
                self._bind(f"{name}#{index}", value)

    def define_results(self, written: ValueName, results: Sequence[Value]) -> None:
        for index, result in enumerate(results):
            result.name = f"{written.name}#{index}" if len(results) > 1 else written.name
        self.define(written, results)

    def _bind(self, name: str, value: Value) -> None:
        self.visible[name] = value
        self.in_region.append(name)
        for key in (name, f"{name}#0") if self.awaited else ():
            for use, placeholder in self.awaited.pop(key, ()):
                placeholder.replace_uses(self._checked(use, value, placeholder.type))

    def use(self, written: ValueName, type: Type | None) -> Value:
        for scope in (self.visible, *reversed(self._outside)):
            if value := _lookup(scope, written.name):
                return self._checked(written, value, type)
        if type is None:
            raise self._undefined(written)
        placeholder = self._stand_in(type)
        self.awaited.setdefault(written.name, []).append((written, placeholder))
        return placeholder

    def _checked(self, written: ValueName, value: Value, type: Type | None) -> Value:
        if value.type is UNKNOWN_TYPE:
            if type is None:
                raise Abandon
        elif type in (None, value.type):
            return value
        else:
            problem = f"%{written.name} is used as {type}, but has type {value.type}"
            error = Error.at(written.location, problem).note(value.location, "defined here")
            self._faults += error.diagnostics
        return self._stand_in(type or value.type)

    def _stand_in(self, type: Type) -> Value:
        self.stand_ins.append(Value(type, None, 0))
        return self.stand_ins[-1]

    def _report_awaited(self) -> None:
        for (first_use, _), *_ in list(self.awaited.values())[:_MOST_REPORTED]:
            self._faults += self._undefined(first_use).diagnostics

    def _undefined(self, written: ValueName) -> Error:
        name = written.name
        base, _, index = name.partition("#")
        if group := self.visible.get(base):
            count = sum(key.partition("#")[0] == base for key in self.visible)
            problem = f"%{base} has no result #{index}; it has {max(count - 1, 1)}"
            return Error.at(written.location, problem).note(group.location, "defined here")
        if inner := self._forgotten.get(name):
            error = Error.at(written.location, f"%{name} is not visible outside its region")
            return error.note(inner.location, "defined here")
        choices = (key for key in self.visible if not key[0].isdigit())
        hint = did_you_mean(name, choices, lambda key: f"%{key}")
        return Error.at(written.location, f"%{name} is not defined" + hint)


_MOST_REPORTED = 10


def _lookup(scope: dict[str, Value], name: str) -> Value | None:
    if found := scope.get(name):
        return found
    base, _, index = name.partition("#")
    found = scope.get(base)
    return found if found and (index == "0" or found.type is UNKNOWN_TYPE) else None


class BlockLabels:
    """The `^labels` of one region."""

    def __init__(self) -> None:
        self._blocks: dict[str, Block] = {}
        self._awaited: dict[str, Location] = {}

    def define(self, label: str) -> Block:
        if label in self._blocks and self._awaited.pop(label, None) is None:
            raise Error.at(None, f"the block {label} is defined a second time")
        return self._blocks.setdefault(label, Block())

    def use(self, label: str, location: Location) -> Block:
        if label not in self._blocks:
            self._blocks[label], self._awaited[label] = Block(), location
        return self._blocks[label]

    def check_all_defined(self) -> None:
        for label, location in self._awaited.items():
            raise Error.at(location, f"the block {label} is not defined in this region")
