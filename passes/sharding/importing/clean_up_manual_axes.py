"""Bringing manual computations, as JAX writes them, into their strict form."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import ManualComputation, resolve_mesh
from meshir.ir.attributes import SymbolRef
from meshir.ir.axes import without
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import AxisRef, Mesh, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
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
        shardings = (*op.in_shardings, *op.out_shardings)
        name = next(s.mesh for s in shardings if resolve_mesh(s, self.symbols) is mesh)
        complete = [
            _with_replicated(sharding, manual, mesh, name)
            if isinstance(value.type, TensorType)
            else sharding
            for sharding, value in zip(shardings, (*op.operands, *op.results))
        ]
        count = len(op.operands)
        op.update(manual_axes=manual, in_shardings=complete[:count], out_shardings=complete[count:])


def _with_replicated(
    sharding: TensorSharding, manual: Sequence[str], mesh: Mesh, mesh_name: SymbolRef | Mesh
) -> TensorSharding:
    """The pieces of manual axes that `sharding` does not name join its replicated axes."""
    if not (unnamed := without(tuple(map(AxisRef, manual)), sharding.all_axes, mesh)):
        return sharding
    replicated = mesh.merged(mesh.sorted(sharding.replicated + unnamed))
    return sharding.replace(mesh=mesh_name, replicated=replicated)
