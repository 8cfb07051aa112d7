"""The stages of partitioning, in order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meshir.ir.devices import check_device_limit
from meshir.passes.base import Pass, Pipeline
from meshir.passes.kernels import between_unfuse_and_fuse
from meshir.passes.partition.callbacks import InlinePieces, OutlinePieces
from meshir.passes.partition.inlining import InlineForPartitioning
from meshir.passes.partition.insert_reshards import InsertCheapestReshards
from meshir.passes.partition.padding import PadForDivisibility
from meshir.passes.partition.past_elementwise import PropagatePastElementwise
from meshir.passes.partition.rewriting import RewriteForPartitioning
from meshir.passes.partition.to_collectives import ReshardToCollectives
from meshir.passes.partition.to_local import ConvertGlobalToLocal
from meshir.passes.sharding.propagation.pipeline import PropagationPipeline


class Partition(Pipeline, name="partition"):
    """Turns a sharded program into the program of one device, with StableHLO collectives."""

    def passes(self) -> Iterator[Pass[Any]]:
        check_device_limit(self.analyses.module)
        passes = [*propagating(), OutlinePieces(), *_lowering(), InlinePieces()]
        return between_unfuse_and_fuse(self.analyses, passes)


def stages() -> list[Pass[Any]]:
    return [*propagating(), *_lowering()]


def propagating() -> list[Pass[Any]]:
    return [
        PropagationPipeline(),
        InlineForPartitioning(),
        PropagatePastElementwise(),
        RewriteForPartitioning(),
    ]


def _lowering() -> list[Pass[Any]]:
    return [
        InsertCheapestReshards(),
        ReshardToCollectives(),
        PadForDivisibility(),
        ConvertGlobalToLocal(),
    ]
