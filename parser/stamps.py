"""Real programs repeat a few statements with other value names. Those are parsed once."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from meshir.ir.attributes import Dictionary
from meshir.ir.blocks import Region
from meshir.ir.locations import Source, TextLocation
from meshir.ir.operation import Operation
from meshir.ir.syntax import ValueName
from meshir.ir.types import Type
from meshir.ir.values import Value
from meshir.parser.tables import BLANKS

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


class Stamps:
    """A stamp is used only where parsing would succeed with the same outcome."""

    def __init__(self, source: Source, value_pattern: str) -> None:
        self._source = source
        self._value = re.compile(f"%({value_pattern.removeprefix('%')})")
        self._stamps: dict[tuple[str, ...], Stamp] = {}

    def line_at(self, start: int, context: str) -> Line | None:
        """`context` is whatever else decides how the line reads."""
        match = _LINE.match(self._source.text, start)
        if match is None:
            return None
        text, following = match.groups()
        next_token = match.end()
        if text[-1] == ")" and (cut := text.rfind(" loc(")) > 0:
            text, following, next_token = text[:cut], "loc", start + cut + 1
        parts = self._value.split(text)
        return Line(start, parts, (context, following, *parts[::2]), next_token)

    def stamp(self, line: Line, visible: dict[str, Value]) -> Operation | None:
        stamp = self._stamps.get(line.key)
        if stamp is None:
            return None
        cls, attributes, result_types, operand_parts, regions, name_offset = stamp
        parts, operands = line.parts, []
        for part, type in operand_parts:
            value = visible.get(parts[part])
            if value is None or value.type is not type:
                return None
            operands.append(value)
        if name_offset:
            if parts[1] in visible or "#" in parts[1]:
                return None
            name_offset += len(parts[1])
        location = TextLocation(self._source, line.start + name_offset)
        if regions:
            regions = [_relocated(region, location) for region in regions]
        return cls.create(operands, result_types, attributes, regions, location)

    def remember(
        self, line: Line, op: Operation, result: ValueName | None, operands: Sequence[ValueName]
    ) -> None:
        """`op` was parsed from exactly this line."""
        part_at, offset = {}, line.start
        for index, part in enumerate(line.parts):
            if index % 2:
                part_at[offset] = index
            offset += len(part) + index % 2
        named = [*operands, result] if result else operands
        if part_at.keys() != {name.location.offset for name in named}:
            return  # a `%` in a string or a comment
        assert isinstance(op.location, TextLocation)
        self._stamps[line.key] = Stamp(
            type(op),
            op.attributes,
            op.result_types,
            [(part_at[name.location.offset], v.type) for name, v in zip(operands, op.operands)],
            op.regions,
            op.location.offset - line.start - len(result.name) if result else 0,
        )


def _relocated(region: Region, location: TextLocation) -> Region:
    copy = region.clone()
    for argument in copy.arguments:
        argument.relocate(location)
    for op in copy.block:
        op.location = location
    return copy
