"""The passes that follow propagation, in order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meshir.ir.versions import shardy
from meshir.passes.base import Pass, Pipeline, option
from meshir.passes.sharding.exporting.clean_up_collectives import CleanUpCollectives
from meshir.passes.sharding.exporting.close_shardings import CloseShardings
from meshir.passes.sharding.exporting.divisible_boundaries import DivisibleBoundaries
from meshir.passes.sharding.exporting.explicit_reshards import InsertExplicitReshards
from meshir.passes.sharding.exporting.leftovers import (
    ConstraintsToReshards,
    DropRules,
    RemoveBarriers,
    RemoveGroups,
)
from meshir.passes.sharding.exporting.merge_constants import MergeConstants
from meshir.passes.sharding.exporting.remove_sub_axes import RemoveSubAxes
from meshir.passes.sharding.exporting.sink_edges import SinkDataFlowEdges


class Export(Pipeline):
    """What follows propagation in its pipeline. `sdy-export-pipeline` can go on to partition."""

    keep_sharding_rules: bool = option(default=False, help="leave sdy.sharding_rule attributes")
    avoid_export_for_partitioning: bool = option(
        default=False, help="keep groups and constraints, and insert no reshards"
    )
    update_non_divisible_input_output_shardings: bool = option(
        default=True, help="cut boundary shardings to what divides evenly"
    )
    dump_sharding_origins: bool = option(default=False, help="keep edges' sdy.sharding_origins")
    dump_propagation_edges: bool = option(default=False, help="keep edges' sdy.propagation_edges")

    def passes(self) -> Iterator[Pass[Any]]:
        for_partitioning = not self.avoid_export_for_partitioning
        yield MergeConstants()
        yield SinkDataFlowEdges(
            sink_debug_sharding_origins=self.dump_sharding_origins,
            sink_debug_propagation_edge_sharding=self.dump_propagation_edges,
        )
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
            yield from self.resharding()
        if not self.keep_sharding_rules:
            yield DropRules()

    def resharding(self) -> Iterator[Pass[Any]]:
        yield from (InsertExplicitReshards(), CleanUpCollectives())
