"""A description of the machine, which turns costs into times."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from meshir.passes.planning.work import Cost, Kernel, Transfer


class Link(NamedTuple):
    """Bytes per second that one device can send, and seconds per message."""

    bandwidth: float
    latency: float


class Hardware(NamedTuple):
    """One device and its links, in flops, bytes and seconds.

    `flops` holds for element types that `flops_by_type` lacks, and `link` for the mesh axes that
    `links` lacks. `memory` is the capacity, if it is known.
    """

    name: str
    flops: float
    memory_bandwidth: float
    launch: float
    link: Link
    memory: float | None = None
    flops_by_type: Mapping[str, float] = MappingProxyType({})
    links: Mapping[str, Link] = MappingProxyType({})

    def seconds(self, cost: Cost) -> float:
        """With nothing overlapped. It is a lower bound if `cost` has unknown parts."""
        return self.compute_seconds(cost) + self.transfer_seconds(cost)

    def compute_seconds(self, cost: Cost) -> float:
        return sum((self.kernel_seconds(k) * count for k, count in cost.kernels.items()), 0.0)

    def transfer_seconds(self, cost: Cost) -> float:
        return sum((self._one_transfer(t) * count for t, count in cost.transfers.items()), 0.0)

    def kernel_seconds(self, kernel: Kernel) -> float:
        """The roofline: the launch, and then the slower of arithmetic and memory."""
        arithmetic = (
            kernel.flops * kernel.passes / self.flops_by_type.get(kernel.element, self.flops)
        )
        memory = (kernel.bytes_read + kernel.bytes_written) / self.memory_bandwidth
        return self.launch + max(arithmetic, memory)

    def _one_transfer(self, transfer: Transfer) -> float:
        """A ring that crosses several axes goes at the pace of the worst."""
        links = [self.links.get(axis.name, self.link) for axis in transfer.axes] or [self.link]
        bandwidth = min(link.bandwidth for link in links)
        return transfer.hops * max(link.latency for link in links) + transfer.bytes_sent / bandwidth


def _halves(flops: float) -> dict[str, float]:
    return {"bf16": flops, "f16": flops}


# Nominal: rates and capacities are the vendors' dense peak figures, with links counted in one
# direction. Launch costs and latencies are round guesses, and so is all of "cpu".
# fmt: off
PRESETS: Mapping[str, Hardware] = {hardware.name: hardware for hardware in (
    Hardware("a100",    19.5e12, 2039e9, 5e-6, Link(300e9, 2e-6), 80e9, _halves(312e12)),
    Hardware("h100",    67e12,   3350e9, 5e-6, Link(450e9, 2e-6), 80e9, _halves(989e12)),
    Hardware("tpu-v4",  275e12,  1200e9, 1e-6, Link(100e9, 1e-6), 32 * 2**30),
    Hardware("tpu-v5e", 197e12,  819e9,  1e-6, Link(100e9, 1e-6), 16e9),
    Hardware("tpu-v5p", 459e12,  2765e9, 1e-6, Link(200e9, 1e-6), 95e9),
    Hardware("cpu",     1e12,    100e9,  1e-6, Link(10e9, 5e-6)),
)}
# fmt: on
DEFAULT_HARDWARE = "a100"
HARDWARE_HELP = f"a .toml file, or one of {', '.join(PRESETS)}"


def load_hardware(name_or_path: str = DEFAULT_HARDWARE) -> Hardware:
    """A preset by name, or the description in a TOML file."""
    if name_or_path in PRESETS:
        return PRESETS[name_or_path]
    from meshir.passes.planning.hardware_file import read_hardware

    return read_hardware(name_or_path)
