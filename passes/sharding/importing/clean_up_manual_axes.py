"""Bringing manual computations, as JAX writes them, into their strict form."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import ManualComputation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import AxisRef, Mesh, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph


class CleanUpManualAxes(
    Pass[Module], name="sdy-manual-axes-cleanup", preserves=(SymbolTable, CallGraph)
):
    """Sorts manual axes, and lists them as replicated in the shardings that leave them out."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for op in [op for op in root.walk() if type(op) is ManualComputation]:
            if op.manual_axes:
                self._clean_up(op)

    def _clean_up(self, op: ManualComputation) -> None:
        mesh = op.mesh(self.symbols)
        if mesh is None:
            if op.body.block.first is op.body.block.last:
                return
            raise op.error(
                "has manual axes and a body, but neither an operand nor a result whose sharding "
                "would say which mesh the axes belong to"
            )
        manual = sorted(op.manual_axes, key=mesh.order.__getitem__)
        op.update(
            manual_axes=manual,
            in_shardings=[_with_replicated(found, manual, mesh) for found in op.in_shardings],
            out_shardings=[_with_replicated(found, manual, mesh) for found in op.out_shardings],
        )


def _with_replicated(sharding: TensorSharding, manual: Sequence[str], mesh: Mesh) -> TensorSharding:
    named = {axis.name for axis in sharding.all_axes}
    missing = [AxisRef(name) for name in manual if name not in named]
    return sharding.replace(replicated=mesh.sorted((*sharding.replicated, *missing)))
