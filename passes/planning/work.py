"""What a cost is made of: kernels that a device runs, and transfers that it takes part in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from meshir.ir.operation import ProductShape
from meshir.ir.sharding import Axes, Mesh
from meshir.ir.types import TensorType, Type
from meshir.passes.planning.unknowns import Unknown

ATTENTION = "attention"  # the kind of a fused attention kernel


class Kernel(NamedTuple):
    """One launch, for the op called `kind`.

    Its arithmetic is done in the type called `element`, such as `bf16`, in so many `passes`. A
    product also has a `precision`: "default", "high" or "highest".
    """

    flops: int
    bytes_read: int
    bytes_written: int
    element: str = "f32"
    passes: int = 1
    kind: str = ""
    product: ProductShape | None = None
    precision: str = ""


class HostCopy(NamedTuple):
    """So many bytes move between a device and the memory of its host."""

    size: int


def ring_share(kind: str, size: int) -> float:
    """How many times its operand a device sends, in a ring of `size` devices."""
    match kind:
        case "all_gather":
            return size - 1
        case "all_reduce":  # a reduce-scatter, and then an all-gather
            return 2 * (size - 1) / size
        case "reduce_scatter" | "all_to_all":
            return (size - 1) / size
    return min(size - 1, 1)


class Transfer(NamedTuple):
    """One collective, as one device sees it.

    `kind` is the StableHLO mnemonic, and `payload` the bytes of the device's operands. `axes` of
    `mesh` say which links it crosses; there are none if its group follows no axes.
    """

    kind: str
    axes: Axes
    group_size: int
    payload: int
    mesh: Mesh | None = None

    @property
    def bytes_sent(self) -> int:
        return round(self.payload * ring_share(self.kind, self.group_size))

    @property
    def is_pairwise(self) -> bool:
        return self.kind in ("collective_permute", "send")

    @property
    def is_direct(self) -> bool:
        """Whether each byte is meant for one device, so that none on the way can use it."""
        return self.is_pairwise or self.kind == "all_to_all"

    @property
    def phases(self) -> int:
        return 2 if self.kind == "all_reduce" else 1

    @property
    def hops(self) -> int:
        """How many messages wait for one another in a ring."""
        others = self.group_size - 1
        return min(others, 1) if self.is_pairwise else self.phases * others


Part = Kernel | Transfer | HostCopy


class Cost:
    """How often each kernel and transfer runs on one device.

    `unknown` says in words what could not be counted. If it says anything, the figures are lower
    bounds.
    """

    __slots__ = ("counts", "unknown")

    def __init__(self, counts: Mapping[Part, int], unknown: Iterable[Unknown] = ()) -> None:
        self.counts = counts
        self.unknown = frozenset(unknown)

    @staticmethod
    def of(*parts: Part, unknown: Iterable[Unknown] = ()) -> Cost:
        return Cost(Counter(parts), unknown)

    @staticmethod
    def total(costs: Iterable[Cost]) -> Cost:
        counts: Counter[Part] = Counter()
        unknown: set[Unknown] = set()
        for cost, times in Counter(costs).items():  # like ops share one object
            unknown |= cost.unknown
            for part, count in cost.counts.items():
                counts[part] += count * times
        return Cost(counts, unknown)

    def __add__(self, other: Cost) -> Cost:
        return Cost.total((self, other))

    def __mul__(self, times: int) -> Cost:
        if not times:
            return FREE
        return Cost({part: count * times for part, count in self.counts.items()}, self.unknown)

    def only(self, *kinds: type[Part]) -> Cost:
        counts = {part: count for part, count in self.counts.items() if type(part) in kinds}
        return Cost(counts, self.unknown)

    @property
    def is_known(self) -> bool:
        return not self.unknown

    @property
    def kernels(self) -> dict[Kernel, int]:
        return {part: count for part, count in self.counts.items() if isinstance(part, Kernel)}

    @property
    def transfers(self) -> dict[Transfer, int]:
        return {part: count for part, count in self.counts.items() if isinstance(part, Transfer)}

    @property
    def host_copies(self) -> dict[HostCopy, int]:
        return {part: count for part, count in self.counts.items() if isinstance(part, HostCopy)}

    @property
    def launches(self) -> int:
        return sum(self.kernels.values())

    @property
    def flops(self) -> int:
        return sum(kernel.flops * count for kernel, count in self.kernels.items())

    @property
    def bytes_read(self) -> int:
        return sum(kernel.bytes_read * count for kernel, count in self.kernels.items())

    @property
    def bytes_written(self) -> int:
        return sum(kernel.bytes_written * count for kernel, count in self.kernels.items())

    @property
    def bytes_sent(self) -> int:
        return sum(transfer.bytes_sent * count for transfer, count in self.transfers.items())

    @property
    def bytes_copied(self) -> int:
        return sum(copy.size * count for copy, count in self.host_copies.items())

    def __repr__(self) -> str:
        names = ("flops", "bytes_read", "bytes_written", "bytes_sent", "launches")
        figures = [f"{name}={getattr(self, name)}" for name in names]
        unknown = [f"unknown={sorted(self.unknown)}"] if self.unknown else []
        return f"Cost({', '.join(figures + unknown)})"


FREE = Cost({})


def element_bytes(type: TensorType) -> int:
    """An element of unknown width counts as a byte."""
    return type.element_type.byte_width or 1


def packed(type: Type, size: int) -> int:
    """What `size` bytes with one element in each take on a device. Booleans are not packed."""
    width = type.element_type.bit_width if isinstance(type, TensorType) else 0
    return -(-size * width // 8) if width in (2, 4) else size
