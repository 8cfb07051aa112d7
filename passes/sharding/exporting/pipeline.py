"""The passes that follow propagation, in order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meshir.ir.versions import shardy
from meshir.passes.base import Pass, Pipeline, option
from meshir.passes.pipeline_text import parse_pipeline
from meshir.passes.sharding.exporting.clean_up_collectives import CleanUpCollectives
from meshir.passes.sharding.exporting.close_shardings import CloseShardings
from meshir.passes.sharding.exporting.constraints_to_reshards import ConstraintsToReshards
from meshir.passes.sharding.exporting.divisible_boundaries import DivisibleBoundaries
from meshir.passes.sharding.exporting.drop_rules import DropRules
from meshir.passes.sharding.exporting.explicit_reshards import InsertExplicitReshards
from meshir.passes.sharding.exporting.merge_constants import MergeConstants
from meshir.passes.sharding.exporting.remove_barriers import RemoveBarriers
from meshir.passes.sharding.exporting.remove_groups import RemoveGroups
from meshir.passes.sharding.exporting.remove_sub_axes import RemoveSubAxes
from meshir.passes.sharding.exporting.sink_edges import SinkDataFlowEdges


class Export(Pipeline):
    """What follows propagation in its pipeline, where meshes keep their names."""

    keep_sharding_rules: bool = option(default=False, help="leave sdy.sharding_rule attributes")
    avoid_export_for_partitioning: bool = option(
        default=False, help="keep groups and constraints, and insert no reshards"
    )
    update_non_divisible_input_output_shardings: bool = option(
        default=True, help="cut boundary shardings to what divides evenly"
    )

    enable_insert_explicit_collectives: bool = option(
        default=False, help="reshard around every op, and turn the reshards into collectives"
    )

    def passes(self) -> Iterator[Pass[Any]]:
        for_partitioning = not self.avoid_export_for_partitioning
        yield MergeConstants()
        yield SinkDataFlowEdges()
        if for_partitioning:
            yield RemoveGroups()
            if not shardy().exports_barriers:
                yield RemoveBarriers()
            yield ConstraintsToReshards()
        if self.update_non_divisible_input_output_shardings:
            yield DivisibleBoundaries()
            yield RemoveSubAxes()
        yield CloseShardings()
        if for_partitioning:
            yield InsertExplicitReshards(
                enable_full_version=self.enable_insert_explicit_collectives
            )
            if self.enable_insert_explicit_collectives:
                # By name, since partitioning builds on this package.
                yield from parse_pipeline("sdy-reshard-to-collectives")
            yield CleanUpCollectives()
        if not self.keep_sharding_rules:
            yield DropRules()


class ExportPipeline(Export, name="sdy-export-pipeline"):
    """Turns a propagated module into one with closed shardings that XLA can partition."""
