"""The longer derivative and batching rules. The ops call them from their own hooks."""

from typing import TYPE_CHECKING

from meshir.ir.arrays import LazyModule

if not TYPE_CHECKING:  # most commands derive nothing, and need not wait for these to load
    communicating, convolving, indexed, matrices, reducing = (
        LazyModule(f"{__name__}.{name}")
        for name in ("communicating", "convolving", "indexed", "matrices", "reducing")
    )
