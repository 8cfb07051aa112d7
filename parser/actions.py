"""The actions of the rules in common.lark."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from meshir.ir.attributes import NO_ATTRIBUTES, Dictionary
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_INTEGER_WIDTH
from meshir.ir.locations import Location
from meshir.ir.syntax import Argument, OmittedTypes, RegionHeader, StructField, ValueName
from meshir.ir.types import Type

T = TypeVar("T")
_ESCAPE = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|(.))", re.DOTALL)
_ESCAPED = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


class Head(list[Any]):
    """The children of an op's rule that stand before its region."""


def whole_number(text: str) -> int:
    """The value of a decimal or hexadecimal literal, with or without a sign."""
    if len(text) > MAX_INTEGER_WIDTH // 3:
        raise Error.at(None, f"a number of {len(text)} digits is too large")
    return int(text, 16 if "x" in text else 10)


def integer(text: str) -> int:
    value = whole_number(text)
    if not -(1 << 63) <= value < 1 << 63:
        raise Error.at(None, f"{text} does not fit in 64 bits")
    return value


def string(token: str) -> str:
    body = token[1:-1]
    if "\\" not in body:
        return body
    data = _ESCAPE.sub(_unescape, body.encode("utf-8", "surrogateescape"))
    return data.decode("utf-8", "surrogateescape")


def _unescape(match: re.Match[bytes]) -> bytes:
    if match[1]:
        return bytes.fromhex(match[1].decode())
    if match[2] not in _ESCAPED:
        known = r"\\, \", \n, \t and two hexadecimal digits"
        raise Error.at(None, f"a string has an unknown escape; the escapes are {known}")
    return _ESCAPED[match[2]]


def symbol(token: str) -> str:
    return string(token[1:]) if token[1] == '"' else token[1:]


def appended(items: list[T], item: T) -> list[T]:
    items.append(item)
    return items


def argument(
    value: ValueName, type: Type, attributes: Dictionary | None, origin: Location | None
) -> Argument:
    value.location.origin = origin
    return Argument(value, type, attributes or NO_ATTRIBUTES)


COMMON_ACTIONS: dict[str, Callable[..., Any]] = {
    **{action.__name__: action for action in (integer, string, symbol, appended, argument)},
    "keyword": lambda word: word,
    "negative_integer": lambda text: integer(f"-{text}"),
    "true": lambda: True,
    "false": lambda: False,
    "region_arguments": lambda *arguments: RegionHeader(arguments),
    "bare_argument": lambda value: Argument(value, None),
    "omitted_types": lambda located: OmittedTypes(*located),
    "no_types": lambda: None,
    "head": lambda *children: Head(children),
    "struct_field": lambda key, value: StructField(key[0], value, key[1]),
}
