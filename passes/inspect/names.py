"""What the values of a module are called, and finding the ones that a user means."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, entry_functions, functions
from meshir.dialects.sdy import IdentityOp
from meshir.dialects.stablehlo import (
    BroadcastInDim,
    Convert,
    DynamicSlice,
    Reshape,
    Slice,
    Transpose,
)
from meshir.ir.attributes import StringAttr
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.locations import Location, NameLocation, TextLocation
from meshir.ir.operation import Operation
from meshir.ir.spelling import comma_separated
from meshir.ir.values import Value
from meshir.passes.origins import CallStacks
from meshir.passes.sharding.data_flow import definer
from meshir.passes.sharding.listener import FunctionResult
from meshir.printer.names import Names

_MOST_LISTED = 8
_REARRANGING = (IdentityOp, Convert, Reshape, Transpose, BroadcastInDim, Slice, DynamicSlice)


def values_in(root: Operation) -> Iterator[Value]:
    """The results and block arguments of `root` and all ops in it, in the order of the text."""
    for op in root.walk():
        yield from op.results
        for block in op.inner_blocks():
            yield from block.arguments


def holder_of(value: Value) -> Operation:
    """The op that defines `value`, or the function whose result it is."""
    return value.function if isinstance(value, FunctionResult) else definer(value)


def function_of(value: Value) -> Func | None:
    op = holder_of(value)
    return op if isinstance(op, Func) else op.enclosing(Func)


def location_of(value: Value) -> Location:
    """An argument that has no place of its own is where its op is."""
    if value.op or isinstance(value, FunctionResult) or value.location.position():
        return value.location
    return definer(value).location


def jax_name(value: Value) -> str | None:
    """The name that an argument or result of a function has in Python, as in `params['up']`."""
    if isinstance(value, FunctionResult):
        info = value.function.result_attributes()[value.index].get("jax.result_info")
        return info.value or None if isinstance(info, StringAttr) else None
    if value.op is None and isinstance(definer(value), Func):
        location = value.location.exported()
        return location.name if isinstance(location, NameLocation) else None
    return None


def python_name(value: Value) -> str | None:
    """The name of the argument that `value` is, or is a slice, a cast or a moved copy of.

    It looks through loops but not through calls, so it is for a program that has been inlined.
    """
    while (name := jax_name(value)) is None:
        if (source := _same_data(value)) is None:
            return None
        value = source
    return name


def _same_data(value: Value) -> Value | None:
    if isinstance(value, FunctionResult):
        return None
    op = definer(value)
    if value.op and isinstance(op, _REARRANGING):
        return op.operands[0]
    for sources, targets in op.data_flow_edges():
        if value in targets:
            first, *fed_back = (user.operands[index] for user, index in sources)
            return first if all(_unconstrained(v) in targets for v in fed_back) else None
    return None


def _unconstrained(value: Value) -> Value:
    while isinstance(value.op, IdentityOp):
        value = value.op.operands[0]
    return value


class _WrittenResult(FunctionResult):
    """It is where its type stands in the signature, which may be lines below the `func`."""

    __slots__ = ("_location",)

    def __init__(self, function: Func, index: int, location: Location) -> None:
        super().__init__(function, index)
        self._location = location

    @property
    def location(self) -> Location:
        return self._location


def _results_of(function: Func) -> Iterator[FunctionResult]:
    start = location = function.location
    rest = start.find("->") if function.function_type.results else start
    for index, type in enumerate(function.function_type.results):
        found = rest if rest is start else rest.find(str(type))
        if found is not rest and isinstance(found, TextLocation):
            location, rest = found, TextLocation(found.source, found.offset + 1)
        else:
            rest = start  # the types are spelled another way, so look no further
        yield _WrittenResult(function, index, location)


class ValueNames:
    """Values keep their names in the text. One that was never text is called what it prints as."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.stacks = CallStacks(module)
        self.results = {found: list(_results_of(found)) for found in functions(module)}

    @cached_property
    def values(self) -> list[Value]:
        """Those in the text, and then the results of the entry function."""
        entries = entry_functions(self.module)
        return [*values_in(self.module), *(v for entry in entries for v in self.results[entry])]

    @cached_property
    def _printed(self) -> dict[Value, str]:
        is_all_text = all(value.name or isinstance(value, FunctionResult) for value in self.values)
        return {} if is_all_text else Names(self.module, generic=False).values

    def label(self, value: Value) -> str:
        """`%x`, or `result 0 of @main`."""
        if isinstance(value, FunctionResult):
            return f"result {value.index} of @{value.function.sym_name}"
        return self._printed.get(value) or f"%{value.name}"

    def title(self, value: Value) -> str:
        """What a sentence calls it: its name in Python, if it has one."""
        return jax_name(value) or self.label(value)

    def find(self, query: str | int) -> list[Value]:
        """By line number, or by name: `x`, `%x`, `@f:%x`, `%x:LINE`, `result0` or JAX's name.

        Failing that, by part of JAX's name, in any case and with any punctuation.
        """
        query = str(query).strip()
        if _is_number(query):
            return self._on_line(int(query))
        function, name, line = self._parts(query)
        table = self._by_name
        if name not in table:
            name = f"%{name}" if f"%{name}" in table else name.removeprefix("%")
        found = [v for v in table.get(name, ()) if function in (None, function_of(v))]
        found = [value for value in found if line in (None, _line_of(value))]
        is_unknown = name not in table and not query.startswith(("%", "@"))
        if is_unknown and (found := self._partly_named(query)):
            return found
        if not found:
            raise self._unknown(query, name, function)
        if len({function_of(value) for value in found}) > 1:
            entries = entry_functions(self.module)
            in_entry = [value for value in found if function_of(value) in entries]
            if len({function_of(value) for value in in_entry}) != 1:
                raise self._ambiguous(name, found)
            return in_entry
        return found

    def _partly_named(self, query: str) -> list[Value]:
        """The arguments, or else the results, whose Python names have these words in order."""
        words = _words(query)
        named = [(v, _words(name)) for v in self.values if words and (name := jax_name(v))]
        for fits in (str.__eq__, str.__contains__):
            found = [value for value, own in named if _has_in_order(own, words, fits)]
            if found:
                return [v for v in found if not isinstance(v, FunctionResult)] or found
        return []

    def _parts(self, query: str) -> tuple[Func | None, str, int | None]:
        if query in self._by_name:
            return None, query, None
        name, colon, end = query.rpartition(":")
        is_qualified = name.startswith("@") and ":" not in name
        has_line = bool(colon) and _is_number(end) and not is_qualified
        query, line = (name, int(end)) if has_line else (query, None)
        prefix, colon, name = query.partition(":")
        if not colon:
            return None, query, line
        by_name = {function.sym_name: function for function in self.results}
        if (prefix := prefix.removeprefix("@")) not in by_name:
            hint = did_you_mean(prefix, by_name, "@{}".format)
            raise Error.at(None, f"there is no function @{prefix}{hint}")
        return by_name[prefix], name, line

    @cached_property
    def _findable(self) -> list[Value]:
        """A loop's regions share their arguments in the text, so the last stands for all."""
        twins = {
            value
            for op in self.module.walk()
            if op.shares_argument_names
            for region in op.regions[:-1]
            for value, model in zip(region.arguments, op.regions[-1].arguments)
            if self.label(value) == self.label(model)
        }
        return [value for value in self.values if value not in twins]

    @cached_property
    def _by_name(self) -> dict[str, list[Value]]:
        table = defaultdict(list)
        for value in self._findable:
            if isinstance(value, FunctionResult):
                names = [f"result{value.index}"]
            else:
                names = [self.label(value), self.label(value).partition("#")[0]]
            for name in dict.fromkeys(filter(None, [*names, jax_name(value)])):
                table[name].append(value)
        return dict(table)

    def _unknown(self, query: str, name: str, function: Func | None) -> Error:
        near = [
            known
            for known, values in self._by_name.items()
            if function is None or any(function_of(value) is function for value in values)
        ]
        spelled = {known.removeprefix("%"): known for known in near}
        hint = did_you_mean(name.removeprefix("%"), spelled, spelled.__getitem__)
        if name in self._by_name:
            hint = f"; there is {self._choices(name, self._by_name[name])}"
        return Error.at(None, f"no value is called {query}{hint}")

    def _ambiguous(self, name: str, found: Sequence[Value]) -> Error:
        return Error.at(None, f"several functions have {name}; write {self._choices(name, found)}")

    def _choices(self, name: str, found: Sequence[Value]) -> str:
        owners = dict.fromkeys(filter(None, map(function_of, found)))
        if len(owners) == 1 and all(map(_line_of, found)):
            choices = [f"{name}:{line}" for line in dict.fromkeys(map(_line_of, found))]
        else:
            choices = [f"@{function.sym_name}:{name}" for function in owners]
        return comma_separated(choices[:_MOST_LISTED]) + ", ..." * (len(choices) > _MOST_LISTED)

    def _on_line(self, line: int) -> list[Value]:
        """The values defined there, or else those that the op there takes."""
        defined = [v for v in self._findable if not isinstance(v, FunctionResult)]
        if found := [value for value in defined if _line_of(value) == line]:
            return found
        for op in self.module.walk():
            if op.operands and (position := op.location.position()) and position.line == line:
                parent = op.parent
                if parent in entry_functions(self.module) and op in parent.exits():
                    return list(self.results[parent])
                return list(dict.fromkeys(op.operands))
        hint = ""
        if f"%{line}" in self._by_name:
            hint = f"; for the value of that name, write %{line}"
        elif lines := set(map(_line_of, defined)) - {0}:
            hint = f"; the nearest is line {min(lines, key=lambda n: (abs(n - line), n))}"
        raise Error.at(None, f"no value is defined on line {line}{hint}")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _has_in_order(own: list[str], words: list[str], fits: Callable[[str, str], bool]) -> bool:
    rest = iter(own)
    return all(any(fits(ours, word) for ours in rest) for word in words)


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 20


def _line_of(value: Value) -> int:
    position = location_of(value).position()
    return position.line if position else 0
