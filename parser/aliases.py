"""What a file defines for itself: `#attribute` and `!type` aliases, and resources."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from meshir.ir.attributes import Attribute, LocationAttr
from meshir.ir.dense import DenseResource, Resource
from meshir.ir.diagnostics import Diagnostic, Error, did_you_mean, report
from meshir.ir.limits import MAX_ALIAS_EXPANSION, MAX_NESTING
from meshir.ir.locations import Location, TextLocation
from meshir.ir.types import Type
from meshir.parser.literals import constant_type, hex_bytes

_MOST_INLINE_LOCATIONS = 10_000


class DeferredLocation(Location):
    """`loc(#name)` before `#name` is defined, as MLIR prints it."""

    __slots__ = ("alias",)

    def __init__(self, alias: str) -> None:
        self.alias = alias

    def spell(self, child: Callable[[Location], str]) -> str:
        return self.alias


class Aliases:
    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._depths: dict[str, int] = {}  # how deeply other aliases nest within each
        self._deepest = 0
        self._resources: dict[str, Resource] = {}
        self._expansion: int | None = None  # characters so far, while an alias is being defined
        self.deferred: list[TextLocation] = []  # places whose origin may be a DeferredLocation

    def actions(self) -> dict[str, Callable[..., Any]]:
        return {
            "deferred_location": self.location_or_deferred,
            "aliased_location": self.location,
            "location_attribute": self.location_attribute,
            "dense_resource": self.dense_resource,
        }

    def start_definition(self) -> None:
        self._expansion = self._deepest = 0

    def end_definition(self) -> None:
        self._expansion = None

    def define(self, name: str, value: Attribute | Type) -> None:
        if "." in name:
            raise Error.at(None, f"an alias cannot have a '.' in its name, as {name} does")
        if name in self._values:
            raise Error.at(None, f"the alias {name} is defined a second time")
        self._values[name], self._depths[name] = value, self._deepest

    def lookup(self, name: str, depth: int) -> Any:
        """`depth` is how deeply the use is nested."""
        value = self._defined(name)
        self._deepest = max(self._deepest, depth := depth + self._depths[name])
        if depth > MAX_NESTING:
            raise Error.at(None, f"with {name} this nests deeper than the limit of {MAX_NESTING}")
        if isinstance(value, LocationAttr):
            return self._checked_inline(value.location)
        if self._expansion is not None:
            self._expansion += len(str(value))
            if self._expansion > MAX_ALIAS_EXPANSION:
                limit = f"{MAX_ALIAS_EXPANSION >> 20} MiB"
                raise Error.at(None, f"this alias expands to more than the limit of {limit}")
        return value

    def _defined(self, name: str) -> Any:
        if name not in self._values:
            hint = did_you_mean(name, self._values, str)
            raise Error.at(None, f"the alias {name} is not defined" + hint)
        return self._values[name]

    def location(self, name: str) -> Location:
        value = self._defined(name)
        if not isinstance(value, LocationAttr):
            raise Error.at(None, f"{name} must be a location, but is {value}")
        return value.location

    def location_or_deferred(self, name: str) -> Location:
        return self.location(name) if name in self._values else DeferredLocation(name)

    def location_attribute(self, location: Location) -> LocationAttr:
        if isinstance(location, DeferredLocation):
            location = self.location(location.alias)
        return self._checked_inline(location) if self._expansion is None else LocationAttr(location)

    def _checked_inline(self, location: Location) -> LocationAttr:
        """As the value of an attribute, a location is printed in full, without aliases."""
        level, size = [location], 0
        for _ in range(MAX_NESTING):
            level = [child for parent in level for child in parent.children()]
            if not level:
                return LocationAttr(location)
            if (size := size + len(level)) > _MOST_INLINE_LOCATIONS:
                break
        raise Error.at(None, "this location is too large to be the value of an attribute")

    def resolve_deferred(self) -> list[Diagnostic]:
        faults: dict[str, Diagnostic] = {}
        for place in self.deferred:
            if isinstance(origin := place.origin, DeferredLocation):
                place.origin = None
                if origin.alias not in faults:
                    try:
                        place.origin = self.location(origin.alias)
                    except Error as error:
                        faults[origin.alias] = error.locate(place.find("loc(")).diagnostics[0]
        return list(faults.values())

    def dense_resource(self, name: str, type: Type) -> DenseResource:
        return DenseResource(constant_type(type), self._resource(name))

    def define_resources(self, sections: list[list[Any]], location: Location) -> None:
        """`sections` is nested lists of `[key, value]`, from `{-# ... #-}`."""
        for section, groups in sections:
            for group, blobs in _entries(section, groups):
                if (section, group) != ("dialect_resources", "builtin"):
                    message = f"the resources '{group}' in '{section}' are not kept"
                    report(Diagnostic("warning", location, message))
                    continue
                for name, text in _entries(group, blobs):
                    blob = hex_bytes(text if isinstance(text, str) else "")
                    if len(blob) < 4:
                        raise Error.at(None, f"resource '{name}' lacks its 4 bytes of alignment")
                    resource = self._resource(name)
                    resource.alignment, resource.data = int.from_bytes(blob[:4], "little"), blob[4:]

    def _resource(self, name: str) -> Resource:
        return self._resources.setdefault(name, Resource(name))


def _entries(key: str, value: object) -> list[Any]:
    if not isinstance(value, list):
        raise Error.at(None, f"'{key}' must be followed by entries in '{{...}}'")
    return value
