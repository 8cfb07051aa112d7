"""What an op may ask of whatever runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from meshir.ir.arrays import Array, np
from meshir.ir.blocks import Region

if TYPE_CHECKING:
    from meshir.ir.operation import Operation
    from meshir.ir.symbols import SymbolTable


class Device(NamedTuple):
    """A process of StableHLO's grid. On a mesh, `partition` is the device id."""

    replica: int = 0
    partition: int = 0

    def __str__(self) -> str:
        return f"device {self.partition}" + (f" of replica {self.replica}" if self.replica else "")


class Grid(NamedTuple):
    """How many devices run the code at hand side by side."""

    replicas: int = 1
    partitions: int = 1

    @property
    def device_count(self) -> int:
        return self.replicas * self.partitions


def token() -> Array:
    """A token at run time: an array with no elements, as in JAX."""
    return np.zeros(0, bool)


class Machine(Protocol):
    """At run time a tensor is a NumPy array, which no op may write to, and a tuple is a tuple."""

    device: Device
    grid: Grid
    symbols: SymbolTable

    def run_region(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        """Run a region once and give what it returns."""
        ...

    def map_region(self, region: Region, arguments: Sequence[Array]) -> list[Array]:
        """Run a region of scalars at every position of arrays of one shape, vectorized."""
        ...

    def call(self, function: str, arguments: Sequence[Any]) -> list[Any]: ...

    def custom_call(self, op: Operation, operands: Sequence[Any]) -> list[Any]:
        """Run the Python function that is registered for the target of a custom call."""
        ...

    def random_generator(self) -> np.random.Generator:
        """The seeded source for ops that draw random numbers."""
        ...

    def run_manual(self, op: Operation, operands: Sequence[Any]) -> list[Any]:
        """Run the body of a manual computation on each device, and assemble its results."""
        ...

    def exchange(
        self,
        op: Operation,
        group: tuple[Device, ...],
        value: Any,
        combine: Callable[[list[Any]], Sequence[Any]],
    ) -> Any:
        """Wait until all of `group` reach `op`, and give this device's entry of the outcome.

        `combine` runs once for the group. It gets and gives one entry per device, in group order.
        """
        ...

    def send(self, channel: int | None, target: Device | None, values: Sequence[Array]) -> None:
        """Queue values for a device, or for the host. The outfeed is the host's channel None."""
        ...

    def receive(self, op: Operation, channel: int | None, source: Device | None) -> list[Array]:
        """The oldest values from a device, or from the host, for all but the last result."""
        ...
