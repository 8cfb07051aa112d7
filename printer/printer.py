"""Printing ops, blocks and regions."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from meshir.ir.attributes import NO_ATTRIBUTES, Dictionary
from meshir.ir.blocks import Block, Region
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.spelling import bracketed, comma_separated, quoted
from meshir.ir.types import spell_function_type
from meshir.ir.unregistered import PROPERTIES
from meshir.ir.values import Value
from meshir.printer.custom_form import custom_form
from meshir.printer.names import Names
from meshir.printer.templates import Templates
from meshir.printer.trailers import LocationAliases


class Printer:
    def __init__(
        self, scope: Operation, generic: bool, debug_info: bool, inline_locations: bool = False
    ) -> None:
        """Values are named as they would be if `scope` were printed."""
        names = Names(scope, generic)
        self._names, self._labels = names.values, names.blocks
        self._generic = generic
        self.locations = LocationAliases() if debug_info else None
        self._inline_locations = inline_locations
        self._indent = ""
        self._templates: dict[str, Templates] = {}  # by default dialect
        self._declared: set[Value] = set()  # arguments written by the op, not by a block label

    def value(self, value: Value) -> str:
        return self._names[value]

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self._names.__getitem__, values))

    def argument(self, argument: Value, attributes: Dictionary = NO_ATTRIBUTES) -> str:
        self._declared.add(argument)
        text = f"{self.value(argument)}: {argument.type}" + (f" {attributes}" if attributes else "")
        return text + self._location(argument.location)

    def newline(self) -> str:
        return f"\n{self._indent}"

    def op(self, op: Operation, default_dialect: str = "builtin") -> str:
        return (
            self._result_names(op) + self._body(op, default_dialect) + self._location(op.location)
        )

    def region(self, region: Region, arguments: bool = True) -> str:
        owner, outer = region.op, self._indent
        default_dialect = owner.default_dialect if owner else ""
        lines = ["{"]
        for index, block in enumerate(region.blocks):
            if index or (arguments and self._entry_needs_label(block, owner)):
                lines.append(outer + self._label(block, region))
            self._indent = outer + "  "
            self._add_ops(block, default_dialect, lines)
            self._indent = outer
        lines.append(outer + "}")
        return "\n".join(lines)

    def _add_ops(self, block: Block, default_dialect: str, lines: list[str]) -> None:
        indent, names = self._indent, self._names
        if (templates := self._templates.get(default_dialect)) is None:
            write = partial(self._body, default_dialect=default_dialect)
            templates = self._templates[default_dialect] = Templates(write, names)
        known = templates.by_signature
        for op in block:
            if op.regions or op.successors:
                template = None
            elif (template := known.get(signature := op.signature())) is None:
                template = known[signature] = templates.add(op)
            if not template:
                lines.append(indent + self.op(op, default_dialect))
                continue
            template[1::2] = map(names.__getitem__, op.operands)
            if len(op.results) == 1:
                line = f"{indent}{names[op.results[0]]} = {''.join(template)}"
            else:
                line = f"{indent}{self._result_names(op)}{''.join(template)}"
            lines.append(line + self._location(op.location) if self.locations else line)

    def _result_names(self, op: Operation) -> str:
        if len(op.results) == 1:
            return f"{self._names[op.results[0]]} = "
        counts: dict[str, int] = {}
        for result in op.results:
            name = self.value(result).partition("#")[0]
            counts[name] = counts.get(name, 0) + 1
        groups = [f"{name}:{count}" if count > 1 else name for name, count in counts.items()]
        return f"{comma_separated(groups)} = " if groups else ""

    def _body(self, op: Operation, default_dialect: str) -> str:
        if self._generic or not op.has_custom_form:
            return self._generic_form(op)
        prefix, _, mnemonic = op.name.partition(".")
        return (mnemonic if prefix == default_dialect else op.name) + custom_form(op, self)

    def _generic_form(self, op: Operation) -> str:
        text = f"{quoted(op.name)}({self.values(op.operands)})"
        if op.successors:
            text += bracketed(self._labels.get(block, "^<unknown>") for block in op.successors)
        others = op.attributes.without({*op.layout.attributes, PROPERTIES})
        properties = op.attributes.get(PROPERTIES) or op.attributes.without(others.entries)
        if properties:
            text += f" <{properties}>"
        if op.regions:
            text += f" ({comma_separated(map(self.region, op.regions))})"
        if others:
            text += f" {others}"
        return f"{text} : {spell_function_type(op.operand_types, op.result_types)}"

    def _entry_needs_label(self, block: Block, owner: Operation | None) -> bool:
        if self._generic or owner is None or not owner.has_custom_form:
            return bool(block.arguments) or block.first is None
        if owner.shares_argument_names:
            return False
        return bool(block.arguments) and block.arguments[0] not in self._declared

    def _label(self, block: Block, region: Region) -> str:
        arguments = comma_separated(map(self.argument, block.arguments))
        label = f"{self._labels[block]}({arguments}):" if arguments else f"{self._labels[block]}:"
        if block is region.block:
            return label
        sources = [
            self._labels[other]
            for other in region.blocks
            for target in (other.last.successors if other.last else ())
            if target is block
        ]
        counted = {0: "no predecessors", 1: "pred: "}.get(len(sources), f"{len(sources)} preds: ")
        return f"{label}  // {counted}{comma_separated(sources)}"

    def _location(self, location: Location) -> str:
        if self.locations is None:
            return ""
        spell = Location.spell_inline if self._inline_locations else self.locations.alias
        return f" loc({spell(location)})"
