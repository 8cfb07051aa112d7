"""Giving every mesh one name."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import MeshOp
from meshir.ir.attributes import (
    ArrayAttr,
    Attribute,
    Dictionary,
    IntegerAttr,
    StringAttr,
    SymbolRef,
)
from meshir.ir.dense import DenseElements
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I64, TensorType
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.editing import map_shardings


class LiftMeshes(Pass[Module], name="sdy-lift-inlined-meshes", preserves=(SymbolTable, CallGraph)):
    """Replaces inline meshes with references to sdy.mesh ops, and merges equal ones of those."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        meshes = _NamedMeshes(root, self.symbols)
        map_shardings(root, meshes.renamed)
        for op in meshes.ops.values():
            if "stablehlo.mesh" not in op.attributes:
                op.set_attribute("stablehlo.mesh", _as_dictionary(op.mesh))


class _NamedMeshes:
    def __init__(self, module: Module, symbols: SymbolTable) -> None:
        self.ops: dict[Mesh, MeshOp] = {}
        self._module = module
        self._symbols = symbols
        self._by_name: dict[str, Mesh] = {}
        for op in module.body.block:
            if isinstance(op, MeshOp):
                self._by_name[op.sym_name] = op.mesh
                if self.ops.setdefault(op.mesh, op) is not op:
                    self._symbols.erase(op)

    def renamed(self, sharding: TensorSharding) -> TensorSharding:
        mesh = sharding.mesh
        if isinstance(mesh, SymbolRef):
            if mesh.name not in self._by_name:  # it belongs to a module within this one
                return sharding
            mesh = self._by_name[mesh.name]
        name = SymbolRef((self.ops.get(mesh) or self._declare(mesh)).sym_name)
        return sharding if name is sharding.mesh else sharding.replace(mesh=name)

    def _declare(self, mesh: Mesh) -> MeshOp:
        stem = "empty_mesh" if mesh.is_empty else "mesh"
        op = MeshOp(f"maximal_mesh_{mesh.device_ids[0]}" if mesh.is_maximal else stem, mesh)
        op.location = self._module.location
        last = next(reversed(self.ops.values()), None)
        self._symbols.insert(op, last.next if last else self._module.body.block.first)
        self.ops[mesh] = op
        return op


def _as_dictionary(mesh: Mesh) -> Dictionary:
    """The mesh for readers that know StableHLO but not sdy."""
    axes = [{"name": StringAttr(name), "size": IntegerAttr(size)} for name, size in mesh.axes]
    entries: dict[str, Attribute] = {"axes": ArrayAttr(tuple(map(Dictionary.of, axes)))}
    if ids := mesh.device_ids:
        entries["device_ids"] = DenseElements.of(TensorType((len(ids),), I64), ids)
    return Dictionary.of(entries)
