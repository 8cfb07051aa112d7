"""Small pieces of MLIR text that types, attributes and ops share."""

import re
from collections.abc import Iterable

_BARE = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
_NEEDS_ESCAPE = re.compile(r"[^ !#-\[\]-~]+")


def comma_separated(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def bracketed(items: Iterable[object]) -> str:
    return f"[{comma_separated(items)}]"


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 operand`, `2 operands`."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def spell_bytes(count: float) -> str:
    """`512 B`, `1.5 KiB`, `64 MiB`."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if abs(count) < 1024 or unit == "PiB":
            break
        count /= 1024
    return f"{count:.1f}".removesuffix(".0") + f" {unit}"


def quoted(text: str) -> str:
    """A string literal. Bytes that are not UTF-8 are held as surrogate escapes."""
    return f'"{_NEEDS_ESCAPE.sub(_escape, text)}"'


def _escape(match: re.Match[str]) -> str:
    data = match[0].encode("utf-8", "surrogateescape")
    return ("\\" + data.hex("\\").upper()).replace("\\5C", "\\\\")


def identifier(name: str) -> str:
    """`name`, in quotes if it needs them."""
    return name if _BARE.fullmatch(name) else quoted(name)


def snake_case(name: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).removeprefix("_")
