"""LALR tables, kept in the user's cache folder because Lark is slow to import and to run."""

from __future__ import annotations

import marshal
import os
import re
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any, Final

from meshir import __version__
from meshir.ir.dialect import read_lark

# A row of the table is keyed by a literal token's text, or by one of these numbers, or by the
# number of a named terminal's group in the scanner. It gives a state, or `~rule` to reduce by.
END = 0
TYPE: Final = -1
DICTIONARY: Final = -2
REGION: Final = -3
LOCATION: Final = -4
ATTRIBUTE: Final = -5
ISLANDS = {
    "TYPE": TYPE,
    "DICTIONARY": DICTIONARY,
    "REGION": REGION,
    "LOCATION": LOCATION,
    "ATTRIBUTE": ATTRIBUTE,
}
BLANKS = r"\s*+(?://[^\n]*+\s*+)*+"

TableData = tuple[str, dict[str, str], list[Any], list[Any], list[Any], dict[str, tuple[int, int]]]
_FORMAT = 3
_VERSIONS_KEPT = 8


class Tables:
    def __init__(self, data: TableData) -> None:
        scanner, self.patterns, self.rows, self.gotos, self.rules, self.entry_points = data
        self.scanner = re.compile(scanner, re.ASCII)


def bundled_grammar(filename: str) -> str:
    return read_lark(os.path.join(os.path.dirname(__file__), filename))


def load_tables(name: str, rules: str, starts: Sequence[str]) -> Tables:
    """The tables for `rules` together with common.lark. Any trouble with the cache is a miss."""
    grammar = f"{rules}\n{bundled_grammar('common.lark')}"
    key = f"{_makers()} {starts}\n{grammar}".encode()
    path = os.path.join(cache_folder(), f"{name}-{zlib.crc32(key):08x}.tables")
    data = _read(path, key)
    if data is None:
        from meshir.parser.table_builder import build_tables

        data = build_tables(name, grammar, starts)
        with suppress(OSError):
            _write(path, key, data)
            _prune(os.path.dirname(path), f"{name}-")
    return Tables(data)


@cache
def _makers() -> str:
    """The versions of all that makes the tables. Lark's is read, as importing it is slow."""
    lark, version = find_spec("lark"), []
    with suppress(OSError), open((lark and lark.origin) or "", "rb") as file:
        version = re.findall(rb"__version__.*", file.read())
    return f"{_FORMAT} {__version__} {sys.version_info[:2]} {version}"


def cache_folder() -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    default = os.path.join(base or os.path.expanduser("~/.cache"), "meshir")
    return os.environ.get("MESHIR_CACHE_DIR") or default


def _read(path: str, key: bytes) -> TableData | None:
    try:
        with open(path, "rb") as file:
            checksum, content = file.read(4), file.read()
    except OSError:
        return None
    if checksum != _checksum(content) or not content.startswith(key):
        return None
    data: TableData = marshal.loads(content[len(key) :])
    return data


def _write(path: str, key: bytes, data: TableData) -> None:
    content = key + marshal.dumps(data)
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    partial = f"{path}.{os.urandom(4).hex()}"
    with open(partial, "wb") as file:
        file.write(_checksum(content) + content)
    os.replace(partial, path)


def _prune(folder: str, prefix: str) -> None:
    versions = [entry for entry in os.scandir(folder) if entry.name.startswith(prefix)]
    for entry in sorted(versions, key=lambda entry: entry.stat().st_mtime)[:-_VERSIONS_KEPT]:
        os.remove(entry)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
