"""From a program as it is written to the one that XLA runs."""

from __future__ import annotations

from typing import Any

from meshir.passes.base import Pass
from meshir.passes.partition.to_collectives import ReshardToCollectives
from meshir.passes.sharding.exporting.explicit_reshards import InsertExplicitReshards
from meshir.passes.sharding.propagation.pipeline import PropagationPipeline


def partitioning() -> list[Pass[Any]]:
    """For a prepared program. Types stay global, and every move becomes an `sdy` collective."""
    return [
        PropagationPipeline(),
        InsertExplicitReshards(enable_full_version=True),
        ReshardToCollectives(),
    ]
