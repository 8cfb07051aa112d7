"""Writing each mesh where it is used, so that a function means the same in any module."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import MeshOp, resolve_mesh
from meshir.dialects.stablehlo.process_groups import GroupMesh, MeshAxesGroups
from meshir.ir.attributes import SymbolRef
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.editing import map_shardings
from meshir.passes.sharding.importing.lift_meshes import GROUPS


class InlineMeshes(Pass[Module], name="sdy-inline-meshes", preserves=(SymbolTable, CallGraph)):
    """Replaces references to sdy.mesh ops with the meshes themselves, and removes those ops."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        symbols = self.symbols
        map_shardings(root, lambda sharding: sharding.replace(mesh=resolve_mesh(sharding, symbols)))
        for op in root.walk():
            match op.attributes.get(GROUPS):
                case MeshAxesGroups(mesh=SymbolRef(name)) as groups:
                    mesh = GroupMesh(symbols.get(name, MeshOp).mesh)
                    op.set_attribute(GROUPS, groups.replace(mesh=mesh))
        for op in symbols.all(MeshOp):
            symbols.erase(op)
