"""From a program as it is written to the one that XLA runs."""

from __future__ import annotations

from typing import Any

from meshir.advice.predict.hoisting import HoistInvariants
from meshir.advice.predict.partitioner import PartitionAsXla
from meshir.passes.base import Pass
from meshir.passes.sharding.preparation import PropagateAsXla


def partitioning() -> list[Pass[Any]]:
    """For a prepared program. Types stay global, and every move becomes an `sdy` collective."""
    return [PropagateAsXla(), PartitionAsXla(), HoistInvariants()]
