"""What an op may ask of whatever runs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from meshir.ir.arrays import Array
from meshir.ir.blocks import Region


class Machine(Protocol):
    """At run time a tensor is a NumPy array, which no op may write to, and a tuple is a tuple."""

    def run_region(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        """Run a region once and give what it returns."""
        ...

    def map_region(self, region: Region, arguments: Sequence[Array]) -> list[Array]:
        """Run a region of scalars at every position of arrays of one shape, vectorized."""
        ...

    def call(self, function: str, arguments: Sequence[Any]) -> list[Any]: ...
