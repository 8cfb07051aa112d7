"""The TOML form of a hardware description."""

from __future__ import annotations

import json
import math
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from typing import Any

from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.floats import FORMATS
from meshir.ir.locations import FileLocation, Source, TextLocation
from meshir.parser.decoding import decode, read_bounded, unzipped
from meshir.passes.planning.hardware import PRESETS, Hardware, Tuning
from meshir.passes.planning.topology import Link, Nodes, Torus

Path = tuple[str, ...]  # the keys that lead to an entry
_LARGEST_FILE = 1 << 20
_UNITS = {
    "flops": "flops per second",
    "memory_bandwidth": "bytes per second",
    "launch": "seconds",
    "memory": "bytes",
    "host_bandwidth": "bytes per second",
    "bandwidth": "bytes per second",
    "latency": "seconds",
}
_KEYS = (
    *("base", "name", "flops", "memory_bandwidth", "launch", "memory", "host_bandwidth", "tile"),
    *("flops_by_type", "f32_products", "link", "links", "nodes", "torus", "tuning"),
)
_PRECISIONS = ("default", "high", "highest")
_MOST_DEVICES = 1 << 24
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


def as_toml(hardware: Hardware) -> str:
    """A file that needs no base, and is read as the same figures."""
    entries = {key: getattr(hardware, key) for key in _KEYS if key in Hardware._fields[1:]}
    if isinstance(nodes := hardware.topology, Nodes):
        entries["nodes"] = {"size": nodes.size, **nodes.network._asdict()}
    elif hardware.topology:
        entries["torus"] = hardware.topology
    return "".join(line for key, entry in entries.items() for line in _lines(key, entry))


def _lines(key: str, entry: object) -> list[str]:
    if isinstance(entry, Link | Torus | Tuning):
        entry = entry._asdict()
    if not isinstance(entry, Mapping):
        return [] if entry in (None, ()) else [f"{key} = {json.dumps(entry)}\n"]
    names = (name if name.isidentifier() and name.isascii() else json.dumps(name) for name in entry)
    return [line for n, inner in zip(names, entry.values()) for line in _lines(f"{key}.{n}", inner)]


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            self.document = tomllib.loads(source.text)
        except (ValueError, RecursionError) as error:
            raise self._syntax_error(str(error)) from None

    def hardware(self) -> Hardware:
        given = self._table((), _KEYS)
        base = self._base()
        base = base and self._kept_of(base)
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
        fields["link_locations"] = {a: self._location(("links", a)) for a in fields["links"]}
        for table, keys in (("flops_by_type", _ELEMENT_TYPES), ("f32_products", _PRECISIONS)):
            rates = {
                key: self._number((table, key), "flops") for key in self._table((table,), keys)
            }
            fields[table] = {**fields.get(table, {}), **rates}
        if "tile" in given:
            fields["tile"] = self._whole(("tile",), given["tile"])
        fields["topology"] = self._topology(fields.get("topology"))
        fields["tuning"] = self._tuning(fields.get("tuning", Tuning()))
        return Hardware(**fields)

    def _kept_of(self, base: Hardware) -> Hardware:
        """A figure that a file states is what the device reaches, unless it has a [tuning] too.

        Likewise its link joins any two devices, unless it has a topology too.
        """
        given, tuning = self.document.keys(), base.tuning
        if "flops" in given or "f32" in self._table(("flops_by_type",)):
            base = base._replace(f32_products={})
        if "bandwidth" in self._table(("link",)):
            tuning = tuning._replace(link=1.0)
            base = base if given & {"nodes", "torus"} else base._replace(topology=None)
        if "tuning" in given:
            return base
        if given & {"flops", "flops_by_type", "f32_products"}:
            base, tuning = base._replace(tile=1), tuning._replace(products=1.0)
        if "launch" in given:
            tuning = tuning._replace(dispatch=0.0)
        if "memory_bandwidth" in given:
            tuning = tuning._replace(memory=1.0)
        return base._replace(tuning=tuning)

    def _tuning(self, base: Tuning) -> Tuning:
        fields: dict[str, Any] = base._asdict()
        given = self._table(("tuning",), Tuning._fields)
        if given or base not in (preset.tuning for preset in PRESETS.values()):
            fields |= {"error": None, "runs": 0}  # they were measured with other constants
        for key, number in given.items():
            path = "tuning", key
            if key == "runs":
                fields[key] = self._whole(path, number, least=0)
            elif key == "dispatch":
                fields[key] = self._number(path, "launch")
            elif key == "error":
                fields[key] = self._share(path, 0, 100)
            else:
                fields[key] = self._share(path, 0 if key == "overlap" else 0.001)
        return Tuning(**fields)

    def _topology(self, base: Nodes | Torus | None) -> Nodes | Torus | None:
        if "torus" in self.document:
            if "nodes" in self.document:
                raise self._error(
                    ("torus",), "devices are joined as [nodes] or a [torus], not both"
                )
            return self._torus(base if isinstance(base, Torus) else None)
        if "nodes" not in self.document:
            return base
        size, network = base if isinstance(base, Nodes) else (None, None)
        network = self._link(("nodes",), network, "size")
        if (size := self._table(("nodes",)).get("size", size)) is None:
            raise self._error(("nodes",), "[nodes] needs 'size', the devices in one node")
        return Nodes(self._whole(("nodes", "size"), size), network)

    def _torus(self, base: Torus | None) -> Torus:
        fields: dict[str, Any] = base._asdict() if base else {}
        given = self._table(("torus",), Torus._fields)
        limits = {"rank": (1, 8), "wraps_at": (0,), "devices_per_chip": (1,)}
        for key in filter(limits.__contains__, given):
            fields[key] = self._whole(("torus", key), given[key], *limits[key])
        if "shape" in given:
            path, sides = ("torus", "shape"), given["shape"]
            if not (isinstance(sides, list) and sides and given.get("rank") in (None, len(sides))):
                wanted = "the chips along each of its dimensions, as in [4, 4, 8]"
                raise self._error(path, f"'torus.shape' must list {wanted}, not {sides!r}")
            fields |= {"rank": len(sides), "shape": tuple(self._whole(path, n) for n in sides)}
        if "rank" not in fields:
            raise self._error(
                ("torus",), "[torus] needs 'rank' or 'shape', as in shape = [4, 4, 8]"
            )
        return Torus(**fields)

    def _base(self) -> Hardware | None:
        name = self._text("base")
        if name is not None and name not in PRESETS:
            problem = f"base must be one of {', '.join(PRESETS)}, not '{name}'"
            raise self._error(("base",), problem + did_you_mean(name, PRESETS))
        return None if name is None else PRESETS[name]

    def _link(self, path: Path, default: Link | None, *other_keys: str) -> Link:
        fields = default._asdict() if default else {}
        given = self._table(path, (*other_keys, *Link._fields))
        fields |= {key: self._number((*path, key), key) for key in given if key in Link._fields}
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

    def _whole(self, path: Path, number: object, least: int = 1, most: int = _MOST_DEVICES) -> int:
        if type(number) is not int or not least <= number <= most:
            wanted = f"a whole number from {least} to {most}"
            raise self._error(path, f"'{'.'.join(path)}' must be {wanted}, not {number!r}")
        return number

    def _share(self, path: Path, least: float, most: float = 1) -> float:
        number = self._entry(path)
        if type(number) not in (int, float) or not least <= number <= most:
            wanted = f"a share from {least} to {most}, as in 0.8"
            raise self._error(path, f"'{'.'.join(path)}' must be {wanted}, not {number!r}")
        return float(number)

    def _error(self, path: Path, message: str) -> Error:
        return Error.at(self._location(path), message)

    def _location(self, path: Path) -> TextLocation:
        """tomllib keeps no positions, so look for each key after the one before."""
        offset = 0
        for key in path:
            spelling = rf"(?m)^[^#\n]*?(?<![\w-])({re.escape(key)})[\"']?\s*[=.\]]"
            line_start = self.source.text.rfind("\n", 0, offset) + 1
            if found := re.compile(spelling).search(self.source.text, line_start):
                offset = found.start(1)
        return TextLocation(self.source, offset)

    def _syntax_error(self, message: str) -> Error:
        text, offset = self.source.text, len(self.source.text.rstrip())
        if place := re.search(r"\(at line (\d+), column (\d+)\)$", message):
            before = text.split("\n")[: int(place[1]) - 1]
            offset = sum(len(line) + 1 for line in before) + int(place[2]) - 1
        problem = message.rpartition(" (at ")[0] or message
        return Error.at(TextLocation(self.source, offset), f"this is not valid TOML: {problem}")
