"""Named meshes."""

from __future__ import annotations

from meshir.dialects.sdy.base import MESH, SdyOp
from meshir.ir.diagnostics import did_you_mean
from meshir.ir.effects import ANNOTATES
from meshir.ir.fields import attribute
from meshir.ir.kinds import SYMBOL_NAME
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.spelling import quoted
from meshir.ir.symbols import SymbolTable


class MeshOp(SdyOp, mnemonic="mesh"):
    """Gives a mesh the name by which shardings refer to it."""

    __slots__ = ()
    sym_name: str = attribute(SYMBOL_NAME)
    mesh: Mesh = attribute(MESH)
    syntax = "$sym_name `=` $mesh attr-dict"
    effects = ANNOTATES

    def verify(self) -> None:
        if problem := mesh_problem(self.mesh):
            raise self.error(problem)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        if self.parent is not None and not self.parent.is_symbol_table:
            raise self.error(f"must be directly inside a module, not in '{self.parent.name}'")


def resolve_mesh(sharding: TensorSharding, symbols: SymbolTable) -> Mesh:
    """The mesh of a verified sharding, whether it is named or written inline."""
    mesh = sharding.mesh
    return mesh if isinstance(mesh, Mesh) else symbols.get(mesh.name, MeshOp).mesh


def mesh_problem(mesh: Mesh) -> str:
    """The rule that `mesh` breaks, or ""."""
    seen = set()
    for name, size in mesh.axes:
        if size < 1:
            return f"axis {quoted(name)} has size {size}, but an axis needs at least 1 device"
        if name in seen:
            return f"the mesh has two axes named {quoted(name)}"
        seen.add(name)
    return _device_problem(mesh) if mesh.device_ids else ""


def _device_problem(mesh: Mesh) -> str:
    ids, count = mesh.device_ids, mesh.device_count
    if min(ids) < 0:
        return f"device ids cannot be negative, but one is {min(ids)}"
    if not mesh.axes:
        return "" if len(ids) == 1 else f"a mesh without axes has one device id, not {len(ids)}"
    if len(ids) != count:
        sizes = " x ".join(str(size) for _, size in mesh.axes)
        return f"axes of size {sizes} need {count} device ids, not {len(ids)}"
    if missing := set(range(count)).difference(ids):
        return f"device_ids must list each of 0 to {count - 1} once, but {min(missing)} is missing"
    return ""


def unknown_axis_problem(name: str, mesh: Mesh, mesh_name: object) -> str:
    hint = did_you_mean(name, mesh.sizes, quoted)
    where = "its mesh" if isinstance(mesh_name, Mesh) else f"mesh {mesh_name}"
    return (
        f"{quoted(name)} is not an axis of {where} {mesh.replace(device_ids=()).spell_body()}"
        + hint
    )
