"""The passes that come before propagation however it treats calls, in order."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meshir.passes.base import Pass, Pipeline, option
from meshir.passes.optimize.symbol_dce import SymbolDce
from meshir.passes.sharding.foreign.entry import ImportShardings
from meshir.passes.sharding.importing.add_edges import AddDataFlowEdges
from meshir.passes.sharding.importing.apply_constraints import ApplyConstraints
from meshir.passes.sharding.importing.call_shardings import ShardCalls
from meshir.passes.sharding.importing.clean_up_manual_axes import CleanUpManualAxes
from meshir.passes.sharding.importing.import_groups import ImportGroups
from meshir.passes.sharding.importing.lift_meshes import LiftMeshes
from meshir.passes.sharding.importing.remove_size_one_axes import RemoveSizeOneAxes
from meshir.passes.sharding.importing.split_constants import SplitConstants


class ImportPipeline(Pipeline, name="sdy-import-pipeline"):
    """Prepares a module for propagation: one name per mesh, split constants, data-flow edges."""

    dedup_functions_fully: bool = option(
        default=False, help="calls will not be flattened, so apply constraints and groups now"
    )

    def passes(self) -> Iterator[Pass[Any]]:
        yield ImportShardings()
        yield SymbolDce()
        yield LiftMeshes()
        yield RemoveSizeOneAxes()
        yield ShardCalls()
        yield SplitConstants()
        yield SymbolDce()
        yield CleanUpManualAxes()
        yield AddDataFlowEdges()
        if self.dedup_functions_fully:
            yield from (ApplyConstraints(), ImportGroups())
