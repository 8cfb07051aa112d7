"""Giving every mesh one name."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import MeshOp
from meshir.dialects.stablehlo.process_groups import GroupMesh, MeshAxesGroups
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
from meshir.ir.versions import shardy
from meshir.passes.base import Pass, option, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.editing import map_shardings

GROUPS = "replica_groups"  # of a StableHLO collective, which may be given as axes of a mesh


class LiftMeshes(Pass[Module], name="sdy-lift-inlined-meshes", preserves=(SymbolTable, CallGraph)):
    """Replaces inline meshes with references to sdy.mesh ops, and merges equal ones of those."""

    use_single_device_mesh_names: bool = option(
        default=True, help="if false, call a mesh of one device maximal_mesh_N, as Shardy 0.10 does"
    )
    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        stem = shardy().single_device_mesh if self.use_single_device_mesh_names else "maximal_mesh"
        meshes = _NamedMeshes(root, self.symbols, stem)
        map_shardings(root, meshes.name_in_sharding)
        for op in [op for op in root.walk() if GROUPS in op.attributes.entries]:
            if isinstance(groups := op.attributes[GROUPS], MeshAxesGroups):
                op.set_attribute(GROUPS, groups.replace(mesh=meshes.name_of(groups.mesh)))
        for op in meshes.ops.values():
            if "stablehlo.mesh" not in op.attributes:
                op.set_attribute("stablehlo.mesh", _as_dictionary(op.mesh))


class _NamedMeshes:
    def __init__(self, module: Module, symbols: SymbolTable, single_device_stem: str) -> None:
        self._single_device_stem = single_device_stem
        self.ops: dict[Mesh | GroupMesh, MeshOp] = {}
        self._module = module
        self._symbols = symbols
        self._names: dict[Attribute, SymbolRef] = {}
        for op in symbols.all(MeshOp):
            first = self.ops.setdefault(op.mesh, op)
            name = self._names.setdefault(op.mesh, SymbolRef(first.sym_name))
            self._names[SymbolRef(op.sym_name)] = name
            if first is not op:
                symbols.erase(op)

    def name_in_sharding(self, sharding: TensorSharding) -> TensorSharding:
        name = self.name_of(sharding.mesh)
        return sharding if name is sharding.mesh else sharding.replace(mesh=name)

    def name_of(self, mesh: Attribute) -> Attribute:
        if isinstance(mesh, Mesh | GroupMesh) and mesh not in self._names:
            self._names[mesh] = self._declare(mesh)
        return self._names.get(mesh, mesh)

    def _declare(self, written: Mesh | GroupMesh) -> SymbolRef:
        mesh = written.mesh if isinstance(written, GroupMesh) else written
        name = "empty_mesh" if mesh.is_empty else "mesh"
        if mesh.is_maximal:
            name = f"{self._single_device_stem}_{mesh.device_ids[0]}"
        op = MeshOp(name, mesh)
        op.location = self._module.location
        last = next(reversed(self.ops.values()), None)
        self.ops[written] = op
        following = last.next if last else self._module.body.block.first
        return SymbolRef(self._symbols.insert(op, following))


def _as_dictionary(mesh: Mesh) -> Dictionary:
    """The mesh for readers that know StableHLO but not sdy."""
    axes = [{"name": StringAttr(name), "size": IntegerAttr(size)} for name, size in mesh.axes]
    entries: dict[str, Attribute] = {"axes": ArrayAttr(tuple(map(Dictionary.of, axes)))}
    if ids := mesh.device_ids:
        entries["device_ids"] = DenseElements.of(TensorType((len(ids),), I64), ids)
    return Dictionary.of(entries)
