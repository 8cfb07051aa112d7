"""What XLA does with the program of a device: it fuses, and orders the kernels."""

from __future__ import annotations

from typing import Any

from meshir.passes.base import Pass
from meshir.passes.planning.fusion.fuse import Fuse


def compiling() -> list[Pass[Any]]:
    """For a program that either partitioner has made."""
    return [Fuse()]
