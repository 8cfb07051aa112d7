"""Shardy's export pipeline, whose options lead on into partitioning."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meshir.ir.versions import shardy
from meshir.passes.base import Pass, option
from meshir.passes.partition.padding import PadForDivisibility
from meshir.passes.partition.per_op import IGNORED, PartitionEachOp, ResolveSingleDevice
from meshir.passes.partition.permutation_factors import ResolvePermutationFactors
from meshir.passes.partition.pipeline import Partition
from meshir.passes.partition.to_collectives import ReshardToCollectives
from meshir.passes.sharding.exporting.clean_up_collectives import CleanUpCollectives
from meshir.passes.sharding.exporting.collective_matmuls import LeaveCollectiveMatmuls
from meshir.passes.sharding.exporting.explicit_reshards import InsertExplicitReshards
from meshir.passes.sharding.exporting.pipeline import Export
from meshir.passes.sharding.importing.inline_meshes import InlineMeshes

_STAGES = (
    "unspecified",
    "resolve-permutation-factors",
    "reshard-to-collectives",
    "optimize-collectives",
    "pad-for-divisibility",
    "resolve-single-device-sharding",
    "convert-global-to-local",
)


class ExportPipeline(Export, name="sdy-export-pipeline"):
    """Turns a propagated module into one with closed shardings that XLA can partition."""

    enable_insert_explicit_collectives: bool = option(
        default=False, help="reshard around every op, and turn the reshards into collectives"
    )
    remove_all_gather_reduce_scatter_for_cmv1: bool = option(
        default=False, help="of those collectives, leave the ones next to a dot to XLA"
    )
    mark_partial_result_with_unreduced_axes: bool = option(
        default=False, help="let the operand of each new all_reduce say that it is unreduced"
    )
    partitioner_stage: str = option(
        default=_STAGES[0], choices=_STAGES, help="the last stage of partitioning to run"
    )
    enable_per_instruction_partitioning: bool = option(
        default=False, help="partition ops one by one instead"
    )
    per_instruction_partitioning_filter: tuple[str, ...] = option(default=(), help="which ops")
    inline_meshes: bool = option(default=True, help="end by inlining meshes, as Shardy 0.12 does")
    avoid_reshards_on_calls: bool = option(default=False, help=IGNORED)
    dump_directory: str = option(default="", help=IGNORED)
    replica_count: int = option(default=1, help=IGNORED)
    partition_count: int = option(default=1, help=IGNORED)
    rng_bit_generator_unsafe: bool = option(default=True, help=IGNORED)

    def passes(self) -> Iterator[Pass[Any]]:
        yield from super().passes()
        inlines = self.inline_meshes and shardy().exports_inline_meshes
        if inlines and not self.avoid_export_for_partitioning:
            yield InlineMeshes()

    def resharding(self) -> Iterator[Pass[Any]]:
        if self.enable_per_instruction_partitioning:
            yield PartitionEachOp(filter=self.per_instruction_partitioning_filter)
        elif self._reaches("convert-global-to-local"):
            yield Partition()
        else:
            yield from self._global_stages()

    def _global_stages(self) -> Iterator[Pass[Any]]:
        is_staged = self._reaches("resolve-permutation-factors")
        yield InsertExplicitReshards(
            enable_full_version=self.enable_insert_explicit_collectives or is_staged,
            mark_partial_result_with_unreduced_axes=self.mark_partial_result_with_unreduced_axes,
        )
        if is_staged:
            yield ResolvePermutationFactors()
        if self._reaches("resolve-single-device-sharding"):
            yield ResolveSingleDevice()
        lowers = self.enable_insert_explicit_collectives or self._reaches("reshard-to-collectives")
        if lowers:
            yield ReshardToCollectives()
        if self._reaches("pad-for-divisibility"):
            yield PadForDivisibility()
        yield CleanUpCollectives()
        if lowers and self.remove_all_gather_reduce_scatter_for_cmv1:
            yield LeaveCollectiveMatmuls()

    def _reaches(self, stage: str) -> bool:
        return _STAGES.index(self.partitioner_stage) >= _STAGES.index(stage)
