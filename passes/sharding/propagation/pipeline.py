"""The whole job: import, propagation and export."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meshir.ir.versions import shardy
from meshir.passes.base import Pass, Pipeline, option
from meshir.passes.kernels import between_unfuse_and_fuse
from meshir.passes.optimize.symbol_dce import SymbolDce
from meshir.passes.sharding.exporting.call_reshards import InsertCallReshards
from meshir.passes.sharding.exporting.pipeline import Export
from meshir.passes.sharding.importing.apply_constraints import ApplyConstraints
from meshir.passes.sharding.importing.calls_to_computations import CallsToComputations
from meshir.passes.sharding.importing.computations_to_calls import ComputationsToCalls
from meshir.passes.sharding.importing.flatten_calls import FlattenCalls
from meshir.passes.sharding.importing.function_edges import AddFunctionEdges, SinkFunctionEdges
from meshir.passes.sharding.importing.import_groups import ImportGroups
from meshir.passes.sharding.importing.order_functions import OrderFunctions
from meshir.passes.sharding.importing.pipeline import ImportPipeline
from meshir.passes.sharding.importing.result_shardings import ShardFunctionResults
from meshir.passes.sharding.importing.unflatten_calls import UnflattenCalls
from meshir.passes.sharding.listener import TakesListener
from meshir.passes.sharding.propagation.propagate import UserPriorityPropagate


class PropagationPipeline(TakesListener, Pipeline, name="sdy-propagation-pipeline"):
    """Works out a sharding for every value from those that the module states."""

    dedup_functions_fully: bool = option(
        default=False, help="shard each function once for all its calls, rather than per call"
    )
    update_non_divisible_input_output_shardings: bool = option(
        default=True, help="cut boundary shardings to what divides evenly"
    )

    def passes(self) -> Iterator[Pass[Any]]:
        return between_unfuse_and_fuse(self.analyses, self._stages())

    def _stages(self) -> Iterator[Pass[Any]]:
        keeps_calls, per_call = shardy().propagates_in_callees, not self.dedup_functions_fully
        yield ImportPipeline()
        if per_call:
            yield FlattenCalls()
        if keeps_calls:
            yield from (AddFunctionEdges(), *self._annotations(), *self._propagation())
            yield from (SinkFunctionEdges(), ShardFunctionResults())
        elif per_call:
            yield from (CallsToComputations(), *self._annotations(), *self._propagation())
            yield from (ComputationsToCalls(), ShardFunctionResults())
        else:
            yield from (*self._annotations(), AddFunctionEdges(), *self._propagation())
            yield from (ShardFunctionResults(), SinkFunctionEdges())
        yield from (UnflattenCalls(), SymbolDce(), InsertCallReshards())
        cuts = self.update_non_divisible_input_output_shardings
        yield Export(update_non_divisible_input_output_shardings=cuts)

    def _annotations(self) -> list[Pass[Any]]:
        return [ApplyConstraints().with_listener(self.listener), ImportGroups()]

    def _propagation(self) -> list[Pass[Any]]:
        return [OrderFunctions(), UserPriorityPropagate().with_listener(self.listener)]
