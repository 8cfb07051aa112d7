"""What XLA does with the program of a device."""

from __future__ import annotations

from typing import Any

from meshir.advice.predict.fusing import FuseAsXla
from meshir.passes.base import Pass


def compiling() -> list[Pass[Any]]:
    """For a program that either partitioner has made."""
    return [FuseAsXla()]
