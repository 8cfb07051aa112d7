"""What is printed around a module: aliases of locations, and resources."""

from __future__ import annotations

from collections.abc import Iterable

from meshir.ir.attributes import Attribute
from meshir.ir.dense import DenseResource, Resource
from meshir.ir.locations import Location
from meshir.ir.spelling import identifier

_RESOURCE_SECTION = """
{-#
  dialect_resources: {
    builtin: {
%s
    }
  }
#-}
"""


class LocationAliases:
    def __init__(self) -> None:
        self._aliases: dict[Location, str] = {}
        self.definitions: list[str] = []

    def alias(self, location: Location) -> str:
        """Call stacks nest deeply, so inner locations are defined by a loop."""
        pending = [location := location.exported()]
        while pending:
            current = pending[-1]
            inner = [child.exported() for child in current.children()]
            if missing := [child for child in inner if child not in self._aliases]:
                pending += reversed(missing)
            elif pending.pop() not in self._aliases:
                alias = self._aliases[current] = f"#loc{len(self._aliases) or ''}"
                self.definitions.append(f"{alias} = loc({current.spell(self.alias)})")
        return self._aliases[location]


def resource_section(attributes: Iterable[Attribute]) -> str:
    """The `{-# ... #-}` that holds the data of the resources within `attributes`, or ""."""
    resources: dict[Resource, None] = {}
    pending, seen = list(attributes)[::-1], set()
    while pending:
        if (attribute := pending.pop()) not in seen:
            seen.add(attribute)
            pending += reversed(list(attribute.children()))
            if isinstance(attribute, DenseResource):
                resources[attribute.resource] = None
    entries = ",\n".join(filter(None, map(_resource_entry, resources)))
    return entries and _RESOURCE_SECTION % entries


def _resource_entry(resource: Resource) -> str:
    if resource.data is None:
        return ""
    blob = resource.alignment.to_bytes(4, "little") + resource.data
    return f'      {identifier(resource.name)}: "0x{blob.hex().upper()}"'
