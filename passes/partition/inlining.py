"""Calls are opened up, so that layouts can be chosen across them."""

from __future__ import annotations

from meshir.dialects.func import Call, Func
from meshir.dialects.sdy import ManualComputation
from meshir.dialects.stablehlo.calls import Composite
from meshir.ir.operation import Operation
from meshir.passes.inlining import Inliner, is_meant_to_stay


class InlineForPartitioning(Inliner, name="sdy-inline-for-partitioning"):
    """Inlines calls, and composites of sharded values, without fixing shardings at their borders.

    Within a manual computation even `no_inline` is ignored, as the callee runs on other axes there.
    """

    keeps_shardings = False

    def opens(self, call: Operation, callee: Func) -> bool:
        if isinstance(call, Composite):
            shardings = (value.sharding for value in (*call.operands, *call.results))
            return any(found and not found.is_fully_replicated for found in shardings)
        if not isinstance(call, Call):
            return False
        must = callee.is_public or call.enclosing(ManualComputation) is not None
        return must or not is_meant_to_stay(call, callee)
