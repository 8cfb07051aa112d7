"""Real programs repeat a few statements with other value names. Those are parsed once."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from meshir.ir.attributes import Dictionary
from meshir.ir.blocks import Block, Region
from meshir.ir.diagnostics import Error
from meshir.ir.locations import TextLocation
from meshir.ir.operation import Operation
from meshir.ir.syntax import Draft, ValueName
from meshir.ir.types import Shape, Type
from meshir.parser.resizing import Sizes
from meshir.parser.scopes import ValueScopes
from meshir.parser.tables import BLANKS
from meshir.parser.terms import TermReader

_LINE = re.compile(rf"([^\n]{{1,2000}}+)\n{BLANKS}(?=([A-Za-z_][\w$.]*|\{{-#|[\s\S]|\Z))", re.ASCII)


class Stamp(NamedTuple):
    cls: type[Operation]
    attributes: Dictionary
    result_types: Sequence[Type]
    operands: Sequence[tuple[int, Type]]  # which part of the line names each, and its type
    regions: Sequence[Region]  # only those that the syntax implies
    name_offset: int  # of the op's name, were the result's name empty; 0 without a result


class Line(NamedTuple):
    """A line without its trailing location, cut into `parts`: text, value name, text, ..."""

    start: int
    parts: list[str]
    key: tuple[str, ...]  # the text parts, and the token after them, which may continue the op
    next_token: int
    sizes: Sizes


class Stamps:
    """A stamp is used only where parsing would succeed with the same outcome."""

    def __init__(self, reader: TermReader, values: ValueScopes) -> None:
        self._reader = reader
        self._values = values
        self._value = re.compile(f"%({reader.core.tables.patterns['VALUE'].removeprefix('%')})")
        self._stamps: dict[tuple[str, ...], Stamp] = {}
        self._by_outline: dict[Hashable, tuple[Stamp, Sequence[Shape]]] = {}

    def stamp_out(self, start: int, context: str, block: Block) -> tuple[int, Line | None]:
        """Append the lines from `start` on that have been seen. Gives the first other line.

        `context` is whatever else decides how a line reads. Most of a large file goes through
        this loop, which is why it is written out flat.
        """
        reader, values, stamps, split = self._reader, self._values, self._stamps, self._value.split
        source, text, visible = reader.source, reader.text, values.visible
        while match := _LINE.match(text, start):
            content, following = match.groups()
            next_token = match.end()
            if content[-1] == ")" and (cut := content.rfind(" loc(")) > 0:
                content, following, next_token = content[:cut], "loc", start + cut + 1
            parts = split(content)
            key = (context, following, *parts[::2])
            if (stamp := stamps.get(key)) is None:
                if (stamp := self._resized(sizes := Sizes(key))) is None:
                    return start, Line(start, parts, key, next_token, sizes)
                stamps[key] = stamp
            cls, attributes, result_types, operand_parts, regions, name_offset = stamp
            operands = []
            for part, type in operand_parts:
                value = visible.get(parts[part])
                if value is None or value.type is not type:
                    return start, None
                operands.append(value)
            name = parts[1] if result_types else ""
            if name in visible or "#" in name:
                return start, None
            if values.awaited and (name in values.awaited or f"{name}#0" in values.awaited):
                return start, None
            location = TextLocation(source, start + name_offset + len(name))
            if following == "loc":
                reader.offset = next_token
                try:
                    reader.read_origin(location)
                except Error:
                    return start, None
                next_token = reader.peek()[1]
            if regions:
                regions = [_relocated(region, location) for region in regions]
            op = block.insert(
                cls.create(operands, result_types, attributes, regions, location), None
            )
            if len(result_types) == 1:
                result = visible[name] = op.results[0]
                result.name = name
                values.in_region.append(name)
            elif name:
                values.define_results(ValueName(name, location), op.results)
            start = next_token
        return start, None

    def _resized(self, sizes: Sizes) -> Stamp | None:
        if (found := self._by_outline.get(sizes.outline)) is None:
            return None
        (cls, attributes, result_types, operands, regions, name_offset), shapes = found
        resized = sizes.in_place_of(shapes)
        result_types = list(map(resized, result_types))
        operands = [(part, resized(type)) for part, type in operands]
        return Stamp(cls, attributes, result_types, operands, regions, name_offset)

    def remember(self, line: Line, op: Operation, result: ValueName | None, draft: Draft) -> None:
        """`op` was parsed from exactly this line."""
        operands, part_at, offset = draft.operands, {}, line.start
        for index, part in enumerate(line.parts):
            if index % 2:
                part_at[offset] = index
            offset += len(part) + index % 2
        named = [*operands, result] if result else operands
        if part_at.keys() != {name.location.offset for name in named}:
            return  # a `%` in a string or a comment
        assert isinstance(op.location, TextLocation)
        stamp = self._stamps[line.key] = Stamp(
            type(op),
            op.attributes,
            op.result_types,
            [(part_at[name.location.offset], v.type) for name, v in zip(operands, op.operands)],
            op.regions,
            op.location.offset - line.start - len(result.name) if result else 0,
        )
        has_types = draft.result_types is not None and not draft.omitted
        if has_types and line.sizes.shapes and line.sizes.are_only_in_types(op):
            self._by_outline[line.sizes.outline] = stamp, line.sizes.shapes


def _relocated(region: Region, location: TextLocation) -> Region:
    copy = region.clone()
    for argument in copy.arguments:
        argument.relocate(location)
    for op in copy.block:
        op.location = location
    return copy
