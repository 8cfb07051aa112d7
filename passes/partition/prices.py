"""What the search minimizes: seconds on a plain machine, by the shared cost model."""

from __future__ import annotations

from functools import lru_cache

from meshir.ir.layout import Layout
from meshir.ir.types import Type
from meshir.passes.planning.hardware import Hardware
from meshir.passes.planning.routes import reshard_cost
from meshir.passes.planning.topology import Link
from meshir.passes.planning.work import Cost, Kernel, Transfer

# The program may run anywhere, so all links are alike, and only bytes count on them. Arithmetic is
# far slower than on any accelerator, so that work which the author shared out is rarely repeated.
MACHINE = Hardware("plain", flops=160e9, memory_bandwidth=1e12, launch=0, link=Link(100e9, 0))


@lru_cache(maxsize=1 << 16)
def reshard_seconds(type: Type, source: Layout, target: Layout) -> float:
    return MACHINE.seconds(reshard_cost(type, source, target))


@lru_cache(maxsize=1 << 10)
def sending_seconds(size: int) -> float:
    return MACHINE.seconds(Cost.of(Transfer("send", (), 2, size)))


@lru_cache(maxsize=1 << 10)
def work_seconds(flops: int) -> float:
    return MACHINE.kernel_seconds(Kernel(flops, 0, 0))


ONE_BYTE = sending_seconds(1)
WASTEFUL = sending_seconds(1 << 46)  # more than any program sends
