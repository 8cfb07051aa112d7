"""Which op of the user's module an op came from, whatever passes have run on a copy.

Passes keep locations, and give an op that they add the location of its cause. So in the copy each
location is made to name its op, and the map needs no other care.
"""

from __future__ import annotations

from collections.abc import Callable

from meshir.ir.blocks import OpT
from meshir.ir.locations import FileLocation, Location, TextLocation
from meshir.ir.operation import Operation
from meshir.ir.values import Value

Original = Operation | Value  # a value here is the argument of a block


class _Origin(Location):
    """Reads as the location of `original`, which other ops may share."""

    __slots__ = ("original",)

    def __init__(self, original: Original) -> None:
        self.original = original

    def children(self) -> tuple[Location, ...]:
        return (self.original.location,)

    def spell(self, child: Callable[[Location], str]) -> str:
        return self.original.location.spell(child)

    def position(self) -> FileLocation | None:
        return self.original.location.position()


def tracked_copy(module: OpT) -> OpT:
    copy = module.clone()
    for op, twin in zip(module.walk(), copy.walk()):
        twin.location = _Origin(op)
        for region, twin_region in zip(op.regions, twin.regions):
            for block, twin_block in zip(region.blocks, twin_region.blocks):
                for argument, twin_argument in zip(block.arguments, twin_block.arguments):
                    twin_argument.relocate(_Origin(argument))
    return copy


def origin_of(made: Operation | Value) -> Original | None:
    """What an op or a value of a tracked copy is, or was made for."""
    location = made.location
    if isinstance(location, _Origin):
        return location.original
    return next((found.original for found in location.walk() if isinstance(found, _Origin)), None)


def python_position(location: Location) -> FileLocation | None:
    """The line that a `loc(...)` in the text names: for JAX, the innermost Python frame."""
    text = next((found for found in location.walk() if isinstance(found, TextLocation)), None)
    return text.origin.position() if text and text.origin else None
