"""Fused kernels: the composites that `fuse` makes, and how other passes get the ops back."""

from __future__ import annotations

from meshir.dialects.stablehlo.calls import Composite
from meshir.ir.operation import Operation

KERNEL_PREFIX = "meshir."


def is_kernel(op: Operation) -> bool:
    return isinstance(op, Composite) and op.composite_name.startswith(KERNEL_PREFIX)
