"""An axis of size 1 splits nothing, but could still win a conflict."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import MeshOp, resolve_mesh
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import Axes, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.editing import map_shardings


class RemoveSizeOneAxes(
    Pass[Module], name="sdy-remove-size-one-axes", preserves=(SymbolTable, CallGraph)
):
    """Removes the axes of size 1 from all shardings. They stay in their meshes."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        if any(1 in op.mesh.sizes.values() for op in self.symbols.all(MeshOp)):
            map_shardings(root, self._without_size_one_axes)

    def _without_size_one_axes(self, sharding: TensorSharding) -> TensorSharding:
        mesh = resolve_mesh(sharding, self.symbols)
        if 1 not in mesh.sizes.values():
            return sharding

        def kept(axes: Axes) -> Axes:
            return mesh.merged(axis for axis in axes if axis.size_in(mesh) > 1)

        dims = tuple(dim.with_axes(kept(dim.axes)) for dim in sharding.dims)
        return sharding.replace(
            dims=dims, replicated=kept(sharding.replicated), unreduced=kept(sharding.unreduced)
        )
