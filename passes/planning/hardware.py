"""A description of the machine, which turns costs into times."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.locations import Location
from meshir.passes.planning.topology import Link, Nodes, Torus
from meshir.passes.planning.work import ATTENTION, Cost, HostCopy, Kernel, Transfer


class Tuning(NamedTuple):
    """How near real programs come to the peak figures. The defaults reach them all.

    `error` is the mean relative error of step times on measured `runs` that the fit had not seen.
    """

    products: float = 1.0  # the share of peak flops that a large product reaches
    attention: float = 1.0  # the share of that which a fused attention kernel reaches
    memory: float = 1.0  # the share of the memory bandwidth that a kernel reaches
    link: float = 1.0  # the share of the bandwidth of `Hardware.link` that a collective reaches
    overlap: float = 0.0  # the share that is hidden, of the transfers that compute could hide
    dispatch: float = 0.0  # seconds that the host needs to queue a kernel, while others run
    error: float | None = None
    runs: int = 0


class ComputeParts(NamedTuple):
    """The seconds of kernels bound by arithmetic, of those bound by memory, and of launches."""

    arithmetic: float
    memory: float
    launches: float


class Hardware(NamedTuple):
    """One device and its links, in flops, bytes and seconds.

    `flops` holds for element types that `flops_by_type` lacks, and `f32_products` for products of
    f32 by their precision. Products are done in whole squares of `tile` elements a side. Without a
    `topology`, `link` joins any two devices; `links` has mesh axes that are joined otherwise.
    `memory` is the capacity, if it is known. Without a `host_bandwidth`, copies take no time.
    """

    name: str
    flops: float
    memory_bandwidth: float
    launch: float
    link: Link
    memory: float | None = None
    flops_by_type: Mapping[str, float] = MappingProxyType({})
    links: Mapping[str, Link] = MappingProxyType({})
    f32_products: Mapping[str, float] = MappingProxyType({})
    tile: int = 1
    host_bandwidth: float | None = None
    topology: Nodes | Torus | None = None
    tuning: Tuning = Tuning()
    link_locations: Mapping[str, Location] = MappingProxyType({})  # where a file names the axes

    def check_axes(self, axes: Collection[str]) -> None:
        """Refuse a link for an axis that is not among those of the mesh."""
        for axis in self.links:
            if axis not in axes:
                known = f"; its axes are {', '.join(axes)}" if axes else ""
                problem = f"the hardware has a link for the axis '{axis}', which the mesh lacks"
                hint = did_you_mean(axis, axes) or known
                raise Error.at(self.link_locations.get(axis), problem + hint)

    def seconds(self, cost: Cost) -> float:
        """With nothing overlapped. It is a lower bound if `cost` has unknown parts."""
        return self.compute_seconds(cost) + self.transfer_seconds(cost)

    def compute_seconds(self, cost: Cost) -> float:
        return sum((self.kernel_seconds(k) * count for k, count in cost.kernels.items()), 0.0)

    def transfer_seconds(self, cost: Cost) -> float:
        """Of collectives, and of copies to and from the host."""
        total = 0.0
        for part, count in cost.counts.items():
            if isinstance(part, Transfer):
                total += self._one_transfer(part) * count
            elif isinstance(part, HostCopy) and self.host_bandwidth:
                total += part.size / self.host_bandwidth * count
        return total

    def peak_seconds(self, cost: Cost) -> float:
        """The arithmetic alone, at the peak rate for its type."""
        return sum((self._at_peak(k) * count for k, count in cost.kernels.items()), 0.0)

    def kernel_seconds(self, kernel: Kernel) -> float:
        """The roofline: the launch, and then the slower of arithmetic and memory."""
        return self.launch + max(self._roofs(kernel))

    def compute_parts(self, cost: Cost) -> ComputeParts:
        arithmetic = memory = 0.0
        for kernel, count in cost.kernels.items():
            computing, moving = self._roofs(kernel)
            arithmetic += computing * count * (computing >= moving)
            memory += moving * count * (computing < moving)
        return ComputeParts(arithmetic, memory, self.launch * cost.launches)

    def _roofs(self, kernel: Kernel) -> tuple[float, float]:
        arithmetic = self._at_peak(kernel) / self.tuning.products
        if kernel.kind == ATTENTION:
            arithmetic /= self.tuning.attention
        elif kernel.product and arithmetic:
            _, rows, columns, depth = kernel.product
            for side in (max(rows, columns), depth):  # the third side streams through the tiles
                arithmetic *= 1 + -side % self.tile / max(side, 1)
        moved = kernel.bytes_read + kernel.bytes_written
        return arithmetic, moved / (self.memory_bandwidth * self.tuning.memory)

    def _at_peak(self, kernel: Kernel) -> float:
        rate = self.flops_by_type.get(kernel.element, self.flops)
        if kernel.element == "f32":
            rate = self.f32_products.get(kernel.precision, rate)
        return kernel.flops * kernel.passes / rate

    def _one_transfer(self, transfer: Transfer) -> float:
        if transfer.group_size < 2:
            return 0.0
        usual = Link(self.link.bandwidth * self.tuning.link, self.link.latency)
        if self.topology and not any(axis.name in self.links for axis in transfer.axes):
            return _seconds_on(self.topology, transfer, usual)
        # One ring, which goes at the pace of the worst axis that it crosses.
        links = [self.links.get(axis.name, usual) for axis in transfer.axes] or [usual]
        bandwidth = min(link.bandwidth for link in links)
        return transfer.hops * max(link.latency for link in links) + transfer.bytes_sent / bandwidth


@lru_cache(maxsize=1 << 14)
def _seconds_on(topology: Nodes | Torus, transfer: Transfer, link: Link) -> float:
    return topology.seconds(transfer, link)


def _of_8_bits(f8: float | None, i8: float | None) -> dict[str, float]:
    rates = {"f8E4M3FN": f8, "f8E5M2": f8, "i8": i8, "ui8": i8}
    return {name: rate for name, rate in rates.items() if rate}


def _gpu(
    name: str, tflops: tuple[float, ...], gib: float, gb_per_s: tuple[float, ...], tuning: Tuning
) -> Hardware:
    """A type that the matrix units lack is widened to 16 bits."""
    f32, tf32, bf16, f8, i8 = (rate * 1e12 for rate in tflops)
    memory, link, network, host = (rate * 1e9 for rate in gb_per_s)
    rates = {"tf32": tf32, "bf16": bf16, "f16": bf16} | _of_8_bits(f8 or bf16, i8)
    return Hardware(
        *(name, f32, memory, 5e-6, Link(link, 5e-6), gib * 2**30, rates),
        f32_products={"default": tf32, "high": tf32},
        tile=64,
        host_bandwidth=host,
        topology=Nodes(8, Link(network, 10e-6)),
        tuning=tuning,
    )


def _tpu(
    name: str,
    tflops: tuple[float, ...],
    gib: float,
    gb_per_s: tuple[float, ...],
    tile: int,
    torus: Torus,
    tuning: Tuning,
) -> Hardware:
    """From the figures of a chip. A product of f32 takes 1, 3 or 6 passes in bf16."""
    share = 1 / torus.devices_per_chip
    bf16, f8, i8 = (rate * 1e12 * share for rate in tflops)
    memory, link, host = (rate * 1e9 for rate in gb_per_s)
    return Hardware(
        *(name, bf16, memory * share, 1e-6, Link(link, 1e-6), gib * 2**30 * share),
        flops_by_type=_of_8_bits(f8, i8),
        f32_products={"high": bf16 / 3, "highest": bf16 / 6},
        tile=tile,
        host_bandwidth=host,
        topology=torus,
        tuning=tuning,
    )


# Rates and capacities are published dense peaks, with links counted in one direction; 0 is a type
# that the device lacks. Launches, latencies, host links and all of "cpu" are round guesses.
# The tunings are from benchmarks/fit_hardware.py.
# fmt: off
#           products attention memory link overlap dispatch
_AMPERE  = Tuning(0.76, 0.44, 1.0,  0.53, 0.95, 27e-6, error=0.148, runs=21)
_HOPPER  = Tuning(0.63, 0.49, 0.72, 0.75, 0.71, 5e-6,  error=0.166, runs=4)
_TPU_128 = Tuning(0.9,  0.62, 1.0,  0.95, 0.67,        error=0.086, runs=6)
_TPU_256 = Tuning(0.66, 0.87, 0.98, 0.76, 0.91,        error=0.104, runs=4)
_BLACKWELL = _HOPPER._replace(error=None, runs=0)  # no run of its own was measured
PRESETS: Mapping[str, Hardware] = {hardware.name: hardware for hardware in (
    #                  f32   tf32  bf16  f8    i8     GiB     HBM   link network host
    _gpu("a100",      (19.5, 156,  312,  0,    624),  80,    (2039, 300, 25, 32), _AMPERE),
    _gpu("a100-40gb", (19.5, 156,  312,  0,    624),  40,    (1555, 300, 25, 32), _AMPERE),
    _gpu("h100",      (67,   495,  989,  1979, 1979), 79.6,  (3350, 450, 50, 64), _HOPPER),
    _gpu("h200",      (67,   495,  989,  1979, 1979), 140.4, (4800, 450, 50, 64), _HOPPER),
    _gpu("b200",      (75,   1100, 2250, 4500, 4500), 179,   (8000, 900, 50, 64), _BLACKWELL),
    #                bf16  f8    i8     GiB   HBM   link host tile
    _tpu("tpu-v4",  (275,  0,    275),  32,  (1200, 45,  16), 128, Torus(3, 4),    _TPU_128),
    _tpu("tpu-v5e", (197,  0,    393),  16,  (819,  50,  16), 128, Torus(2, 16),   _TPU_128),
    _tpu("tpu-v5p", (459,  459,  918),  95,  (2765, 100, 16), 128, Torus(3, 4),    _TPU_128),
    _tpu("tpu-v6e", (918,  918,  1840), 32,  (1638, 100, 32), 256, Torus(2, 16),   _TPU_256),
    _tpu("tpu-v7x", (2307, 4614, 0),    192, (7380, 100, 32), 256, Torus(3, 4, 2), _TPU_256),
    Hardware("cpu", 1e12, 100e9, 1e-6, Link(10e9, 5e-6)),
)}
# fmt: on
DEFAULT_HARDWARE = "a100"
HARDWARE_HELP = f"a .toml file, or one of {', '.join(PRESETS)}"


def load_hardware(name_or_path: str | Hardware = DEFAULT_HARDWARE) -> Hardware:
    """A preset by name, or the description in a TOML file. A `Hardware` is itself."""
    if isinstance(name_or_path, Hardware):
        return name_or_path
    if name_or_path in PRESETS:
        return PRESETS[name_or_path]
    from meshir.passes.planning.hardware_file import read_hardware

    return read_hardware(name_or_path)
