"""The TOML form of a hardware description."""

from __future__ import annotations

import math
import os
import re
import tomllib
from collections.abc import Collection
from typing import Any

from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.floats import FORMATS
from meshir.ir.locations import FileLocation, Source, TextLocation
from meshir.parser.decoding import decode, read_bounded, unzipped
from meshir.passes.planning.hardware import PRESETS, Hardware, Link

Path = tuple[str, ...]  # the keys that lead to an entry
_LARGEST_FILE = 1 << 20
_UNITS = {
    "flops": "flops per second",
    "memory_bandwidth": "bytes per second",
    "launch": "seconds",
    "memory": "bytes",
    "bandwidth": "bytes per second",
    "latency": "seconds",
}
_ELEMENT_TYPES = (*FORMATS, *(f"{u}i{bits}" for u in ("", "u") for bits in (4, 8, 16, 32, 64)))


def read_hardware(path: str) -> Hardware:
    try:
        with open(path, "rb") as file:
            text = decode(unzipped(read_bounded(file, _LARGEST_FILE), _LARGEST_FILE))
    except Error as error:
        raise error.locate(FileLocation(path, 1, 1)) from None
    except (OSError, ValueError) as error:
        if path.endswith(".toml") or os.path.exists(path):
            reason = error.strerror if isinstance(error, OSError) else error
            raise Error.at(None, f"cannot read {path}: {reason}") from None
        problem = f"hardware '{path}' is neither a file nor one of {', '.join(PRESETS)}"
        raise Error.at(None, problem + did_you_mean(path, PRESETS)) from None
    return parse_hardware(text, path)


def parse_hardware(text: str, filename: str = "<hardware>") -> Hardware:
    return _Reader(Source(text, filename)).hardware()


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            self.document = tomllib.loads(source.text)
        except (ValueError, RecursionError) as error:
            raise self._syntax_error(str(error)) from None

    def hardware(self) -> Hardware:
        given = self._table((), ("base", *Hardware._fields))
        base = self._base()
        fields: dict[str, Any] = base._asdict() if base else {}
        stem = os.path.splitext(os.path.basename(self.source.filename))[0]
        fields["name"] = self._text("name") or stem
        fields |= {key: self._number((key,), key) for key in given if key in _UNITS}
        if missing := [key for key in ("flops", "memory_bandwidth", "launch") if key not in fields]:
            raise self._error((), self._lacks("the hardware", missing[0]))
        link = fields["link"] = self._link(("link",), fields.get("link"))
        fields["links"] = {
            axis: self._link(("links", axis), link) for axis in self._table(("links",))
        }
        fields["flops_by_type"] = {
            **(base.flops_by_type if base else {}),
            **{
                name: self._number(("flops_by_type", name), "flops")
                for name in self._table(("flops_by_type",), _ELEMENT_TYPES)
            },
        }
        return Hardware(**fields)

    def _base(self) -> Hardware | None:
        name = self._text("base")
        if name is not None and name not in PRESETS:
            problem = f"base must be one of {', '.join(PRESETS)}, not '{name}'"
            raise self._error(("base",), problem + did_you_mean(name, PRESETS))
        return None if name is None else PRESETS[name]

    def _link(self, path: Path, default: Link | None) -> Link:
        fields = default._asdict() if default else {}
        fields |= {key: self._number((*path, key), key) for key in self._table(path, Link._fields)}
        if missing := [key for key in Link._fields if key not in fields]:
            raise self._error(path, self._lacks(f"[{'.'.join(path)}]", missing[0]))
        return Link(**fields)

    def _lacks(self, owner: str, key: str) -> str:
        return (
            f"{owner} needs '{key}', in {_UNITS[key]}, or a preset to start from: base = \"a100\""
        )

    def _entry(self, path: Path) -> Any:
        entry: Any = self.document
        for key in path:
            entry = entry.get(key, {})
        return entry

    def _table(self, path: Path, keys: Collection[str] | None = None) -> dict[str, Any]:
        table = self._entry(path)
        if not isinstance(table, dict):
            raise self._error(path, f"'{'.'.join(path)}' must be a table, not {table!r}")
        for key in table:
            if keys is not None and key not in keys:
                hint = did_you_mean(key, keys) or f"; the keys are {', '.join(keys)}"
                raise self._error((*path, key), f"unknown key '{'.'.join((*path, key))}'{hint}")
        return table

    def _text(self, key: str) -> str | None:
        text = self.document.get(key)
        if text is not None and not isinstance(text, str):
            raise self._error((key,), f"'{key}' must be a string, not {text!r}")
        return text

    def _number(self, path: Path, quantity: str) -> float:
        number, unit = self._entry(path), _UNITS[quantity]
        is_time = unit == "seconds"
        is_number = type(number) in (int, float) and abs(number) < 1e100 and math.isfinite(number)
        if not is_number or number < (0 if is_time else 1):
            wanted = (
                f"a number of {unit}, at least {'0, as in 5e-6' if is_time else '1, as in 3e11'}"
            )
            raise self._error(path, f"'{'.'.join(path)}' must be {wanted}, not {number!r}")
        return float(number)

    def _error(self, path: Path, message: str) -> Error:
        """tomllib keeps no positions, so look for each key after the one before."""
        offset = 0
        for key in path:
            spelling = rf"(?m)^[^#\n]*?(?<![\w-])({re.escape(key)})[\"']?\s*[=.\]]"
            line_start = self.source.text.rfind("\n", 0, offset) + 1
            if found := re.compile(spelling).search(self.source.text, line_start):
                offset = found.start(1)
        return Error.at(TextLocation(self.source, offset), message)

    def _syntax_error(self, message: str) -> Error:
        text, offset = self.source.text, len(self.source.text.rstrip())
        if place := re.search(r"\(at line (\d+), column (\d+)\)$", message):
            before = text.split("\n")[: int(place[1]) - 1]
            offset = sum(len(line) + 1 for line in before) + int(place[2]) - 1
        problem = message.rpartition(" (at ")[0] or message
        return Error.at(TextLocation(self.source, offset), f"this is not valid TOML: {problem}")
