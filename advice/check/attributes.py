"""Attributes that were meant for propagation, but under a name that it does not read."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.advice.check.findings import Finding
from meshir.dialects.func import Func
from meshir.dialects.sdy import SDY
from meshir.ir.attributes import Attribute, Dictionary
from meshir.ir.diagnostics import Hint, did_you_mean
from meshir.ir.locations import Location, TextLocation
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, SHARDING_RULE, ShardingPerValue, TensorSharding
from meshir.ir.sharding_rule import ShardingRule
from meshir.passes.inspect.names import ValueNames, location_of

# Shardy's passes leave these for each other and for debugging. No verifier looks at them.
_UNVERIFIED = (
    *("sdy.original_func_name", "sdy.func_manual_axes", "sdy.sharding_origin_name"),
    *("sdy.sharding_origins", "sdy.block_arg_sharding_origins", "sdy.result_sharding_origins"),
)


def attribute_findings(names: ValueNames) -> Iterator[Finding]:
    harmless: set[tuple[type, Dictionary]] = set()
    for op in names.module.walk():
        if (key := (type(op), op.attributes)) not in harmless:
            own = op.layout.attributes
            found = list(_strays(op, op.attributes.without(own), op.name, op.location))
            yield from found
            harmless.update([] if found else [key])
        if isinstance(op, Func) and op in names.results:
            yield from _in_signature(op, names)


def _in_signature(function: Func, names: ValueNames) -> Iterator[Finding]:
    for index, attributes in enumerate(function.argument_attributes()):
        if attributes and function.is_declaration:
            yield from _strays(function, attributes, f"argument {index}", function.location)
        elif attributes:
            value = function.arguments[index]
            yield from _strays(function, attributes, names.title(value), location_of(value))
    for result, attributes in zip(names.results[function], function.result_attributes()):
        yield from _strays(function, attributes, names.title(result), result.location)


def _strays(op: Operation, attributes: Dictionary, owner: str, at: Location) -> Iterator[Finding]:
    known = (*SDY.op_checks, *_UNVERIFIED)
    for name, value in attributes.items:
        if name in known or name.startswith("meshir."):
            continue
        meant = _name_for(value) if op.is_registered else None
        if meant or name.lower().startswith("sdy."):
            hint = did_you_mean(name, known, str)
            if meant:
                hint = Hint.of(f"; did you mean {meant}?", name, meant)
            message = f"{owner} has the attribute {name}, which propagation does not read" + hint
            yield Finding("misspelt-attribute", op, message, _at_name(at, name))


def _name_for(value: Attribute) -> str | None:
    if isinstance(value, TensorSharding | ShardingPerValue):
        return SHARDING
    return SHARDING_RULE if isinstance(value, ShardingRule) else None


def _at_name(location: Location, name: str) -> Location:
    found = location.find(name)
    if isinstance(found, TextLocation) and isinstance(location, TextLocation):
        return TextLocation(found.source, found.offset, location.origin)
    return found
