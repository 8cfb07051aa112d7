"""Collecting what a module's foreign attributes say about its values, and taking them off."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, entry_function
from meshir.dialects.stablehlo import CustomCall, GetTupleElement, Tuple
from meshir.ir.attributes import ArrayAttr, Attribute, Dictionary, StringAttr
from meshir.ir.diagnostics import Error
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import ShardingPerValue, TensorSharding
from meshir.ir.spelling import counted
from meshir.ir.types import TensorType, TupleType, Type
from meshir.ir.values import Value
from meshir.passes.sharding.foreign.entry import (
    DUMPED,
    FRONTEND,
    HLO_ATTRIBUTES,
    HLO_SHARDING,
    SPMD_ARGUMENTS,
    SPMD_RESULTS,
)
from meshir.passes.sharding.foreign.hlo_sharding import (
    AttributeT,
    HloSharding,
    Tiling,
    read_attribute,
    read_hlo_sharding,
)

T = TypeVar("T")


class Result(NamedTuple):
    """A result in the signature of a function."""

    function: Func
    position: int


class Annotation(NamedTuple):
    sharding: HloSharding
    type: Type
    location: Location


class Annotations:
    """`found` has the annotation of each tensor, and of each op that has no result."""

    def __init__(self, module: Module) -> None:
        self.found: dict[Value | Result | Operation, Annotation] = {}
        self._read_hlo = cache(read_hlo_sharding)
        self._read_attribute = cache(lambda text: read_attribute(text, Attribute))
        self.meshes = self.dumped(module, "meshes", Dictionary)
        for op in module.body.walk():
            if isinstance(op, Func):
                self._read_signature(op)
            elif HLO_SHARDING in op.attributes.entries or FRONTEND in op.attributes.entries:
                self._read_op(op)
        if entry := entry_function(module):
            self._read_module(module, entry)
        self._drop_fillers()

    def dumped(self, op: Operation, key: str, cls: type[AttributeT]) -> AttributeT | None:
        """The frontend attribute `xla.sdy.<key>`."""
        return self._dumped_in(op.attributes, key, cls, op.location)

    def _dumped_in(
        self, attributes: Dictionary, key: str, cls: type[AttributeT], location: Location
    ) -> AttributeT | None:
        def read(text: str) -> AttributeT:
            # Older dumps escape the text twice.
            is_escaped = '\\"' in text and not re.search(r'(?<!\\)"', text)
            found = self._read_attribute(text.replace('\\"', '"') if is_escaped else text)
            if not isinstance(found, cls):
                raise Error.at(None, f"it is not a {cls.__name__}")
            return found

        frontend = attributes.get(FRONTEND)
        stored = frontend.get(DUMPED + key) if isinstance(frontend, Dictionary) else None
        return None if stored is None else _located(read, DUMPED + key, stored, location)

    def _shardings(
        self, attributes: Dictionary, location: Location, is_source: bool
    ) -> list[HloSharding]:
        """Beside `xla.sdy.*`, XLA copies `mhlo.sharding` from its sources to other places."""
        match self._dumped_in(attributes, "sharding", Attribute, location):
            case TensorSharding() as sharding:
                return [HloSharding(sharding)]
            case ShardingPerValue(shardings):
                return [HloSharding(sharding) for sharding in shardings]
            case Attribute() as other:
                raise Error.at(location, f"{DUMPED}sharding must hold a sharding, not {other}")
        if (stored := attributes.get(HLO_SHARDING)) is None or (self.meshes and not is_source):
            return []
        return _located(self._read_hlo, HLO_SHARDING, stored, location.find(HLO_SHARDING))

    def _read_op(self, op: Operation) -> None:
        shardings = self._shardings(op.attributes, op.location, isinstance(op, CustomCall))
        if any(isinstance(leaf, TensorType) for r in op.results for leaf in _leaves(r.type)):
            self._assign(op.results, op.result_types, shardings, op.location)
        elif shardings and _is_on_one_device(shardings[0]):
            for holder in op.results or (op,):
                self.found[holder] = Annotation(shardings[0], TupleType(()), op.location)

    def _read_signature(self, function: Func) -> None:
        if function.is_declaration:
            return
        for argument, attributes in zip(function.arguments, function.argument_attributes()):
            location = argument.location if argument.location.position() else function.location
            shardings = self._shardings(attributes, location, is_source=True)
            self._assign([argument], [argument.type], shardings, location)
        for result, attributes in zip(_results(function), function.result_attributes()):
            location = function.location.find("->")
            shardings = self._shardings(attributes, location, is_source=False)
            type = function.function_type.results[result.position]
            self._assign([result], [type], shardings, location)

    def _read_module(self, module: Module, entry: Func) -> None:
        """A module may hold the shardings of its entry function's signature."""
        if entry.is_declaration:
            return
        signature = entry.function_type
        holders: Sequence[Value | Result]
        for name, key, holders, types in (
            (SPMD_ARGUMENTS, "tuple_args_shardings", entry.arguments, signature.inputs),
            (SPMD_RESULTS, "tuple_results_shardings", _results(entry), signature.results),
        ):
            shardings: list[HloSharding] = []
            if dumped := self.dumped(module, key, ShardingPerValue):
                shardings = [HloSharding(sharding) for sharding in dumped.shardings]
            elif stored := module.attributes.get(name):
                for item in stored.items if isinstance(stored, ArrayAttr) else (stored,):
                    shardings += _located(self._read_hlo, name, item, module.location.find(name))
            self._assign(holders, types, shardings, module.location)

    def _assign(
        self,
        holders: Sequence[Value | Result],
        types: Sequence[Type],
        shardings: Sequence[HloSharding],
        location: Location,
    ) -> None:
        if not shardings:
            return
        count = sum(1 for type in types for _ in _leaves(type))
        if len(shardings) != count:
            if len(set(shardings)) > 1:
                listed = counted(len(shardings), "sharding")
                raise Error.at(location, f"the tuple has {listed} for {counted(count, 'value')}")
            shardings = [shardings[0]] * count
        remaining = iter(shardings)
        for holder, type in zip(holders, types):
            members = [next(remaining) for _ in _leaves(type)]
            if isinstance(type, TupleType):
                self._assign_members(holder, type, members, location)
            elif isinstance(type, TensorType) or _is_on_one_device(members[0]):
                self.found[holder] = Annotation(members[0], type, location)

    def _assign_members(
        self, holder: Value | Result, type: TupleType, members: list[HloSharding], at: Location
    ) -> None:
        """A tuple has no sharding in sdy, so it goes to where members are put in or taken out."""
        value = holder.function.body.returned[holder[1]] if isinstance(holder, Result) else holder
        remaining = iter(members)
        parts = [[next(remaining) for _ in _leaves(member)] for member in type.members]
        pairs = [(u.result, u.index) for u in value.users if isinstance(u, GetTupleElement)]
        if isinstance(value.op, Tuple):
            pairs = [(operand, index) for index, operand in enumerate(value.op.operands)]
        for member, index in pairs:
            if member not in self.found:
                self._assign([member], [member.type], parts[index], at)

    def _drop_fillers(self) -> None:
        """Among shardings by mesh, XLA writes `{replicated}` for a result that has none."""
        layouts = {annotation.sharding.layout for annotation in self.found.values()}
        if any(isinstance(layout, TensorSharding) and layout.dims for layout in layouts):
            filler = HloSharding(Tiling(("replicated",)))
            for holder in [holder for holder in self.found if isinstance(holder, Result)]:
                if self.found[holder].sharding == filler:
                    del self.found[holder]


def remove_annotations(module: Module) -> None:
    @cache
    def cleaned(attributes: Dictionary) -> Dictionary:
        kept = dict(attributes.without(HLO_ATTRIBUTES).entries)
        if isinstance(frontend := kept.get(FRONTEND), Dictionary):
            kept[FRONTEND] = frontend.without([k for k in frontend.entries if k.startswith(DUMPED)])
            if not kept[FRONTEND]:
                del kept[FRONTEND]
        for name in ("arg_attrs", "res_attrs"):
            if isinstance(array := kept.get(name), ArrayAttr):
                items = tuple(cleaned(item) for item in array.items if isinstance(item, Dictionary))
                kept[name] = ArrayAttr(items)
                if not any(items):
                    del kept[name]
        return Dictionary.of(kept)

    for op in module.walk():
        op.set_attributes(cleaned(op.attributes))


def _located(read: Callable[[str], T], name: str, stored: Attribute, location: Location) -> T:
    if not isinstance(stored, StringAttr):
        raise Error.at(location, f"{name} must be a string, not {stored}")
    try:
        return read(stored.value)
    except Error as error:
        problem = error.diagnostics[0].message
        raise Error.at(location, f"cannot read {name} = {stored}: {problem}") from None


def _results(function: Func) -> list[Result]:
    return [Result(function, index) for index in range(len(function.function_type.results))]


def _leaves(type: Type) -> Iterator[Type]:
    if isinstance(type, TupleType):
        for member in type.members:
            yield from _leaves(member)
    else:
        yield type


def _is_on_one_device(sharding: HloSharding) -> bool:
    return isinstance(sharding.layout, TensorSharding) and not sharding.layout.dims
