"""Checking a sharding against its mesh, its type and the manual computations around it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from meshir.dialects.sdy.base import SdyOp
from meshir.dialects.sdy.mesh import MeshOp, unknown_axis_problem
from meshir.ir.attributes import SymbolRef
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, AxisRef, Mesh, TensorSharding, spell_axes
from meshir.ir.spelling import counted, quoted
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import OpaqueType, TensorType, TupleType, Type, UnrankedTensorType

_OPAQUE_SHAPE = r"(?:vector|memref)<((?:[0-9?]+x)*)"


class Fault(NamedTuple):
    """`token` is the text to point at. A misspelt one is wrong wherever it stands."""

    problem: str
    token: str = ""
    is_misspelt: bool = False

    def error(self, op: Operation, subject: str, context: str = "") -> Error:
        """The error on `op`. `context` is text around the token, which tells it from its twins."""
        error = op.error(f"{subject}: " + self.problem)
        start = op.location if self.is_misspelt else op.location.find(context)
        if self.is_misspelt or (context and start is not op.location):
            note_token(error, op, start, self.token)
        return error


def note_token(error: Error, op: Operation, start: Location, token: str) -> Error:
    if (place := start.find(token)) is not op.location:
        error.note_token(place, token or "the sharding")
    return error


def check_sharding(
    op: Operation, subject: str, sharding: TensorSharding, type: Type | None, symbols: SymbolTable
) -> Mesh:
    """Raise on `op` unless `sharding` suits `type`, and give its mesh."""
    mesh = checked_mesh(op, subject, sharding, symbols)
    if fault := sharding_fault(sharding, mesh, type):
        raise fault.error(op, subject, sharding.spell_body())
    check_unbound(op, subject, (axis.name for axis in sharding.all_axes))
    return mesh


def check_shardings(
    op: Operation,
    label: str,
    shardings: Sequence[TensorSharding],
    noun: str,
    types: Sequence[Type],
    symbols: SymbolTable,
) -> None:
    """`label` is the attribute, which must hold a sharding for each operand or result."""
    if len(shardings) != len(types):
        raise op.error(
            f"has {counted(len(types), noun)}, but {label} lists "
            f"{counted(len(shardings), 'sharding')}; it needs one for each"
        )
    for index, (sharding, type) in enumerate(zip(shardings, types)):
        check_sharding(op, f"sharding of {noun} {index}", sharding, type, symbols)


def check_kept_reduction(op: Operation, source: TensorSharding, target: TensorSharding) -> None:
    """Partial results of one kind cannot pass for those of another."""
    kept = [axis for axis in target.unreduced if any(map(axis.overlaps, source.unreduced))]
    if kept and source.reduction != target.reduction:
        raise op.error(
            f"leaves {spell_axes(kept)} unreduced, so it cannot change their reduction from "
            f"{source.reduction} to {target.reduction}"
        )


def checked_mesh(
    op: Operation, subject: str, sharding: TensorSharding, symbols: SymbolTable
) -> Mesh:
    if isinstance(sharding.mesh, Mesh):
        return sharding.mesh
    name = sharding.mesh.name
    if definition := symbols.lookup(name, MeshOp):
        if not isinstance(mesh := definition.attributes.get("mesh"), Mesh):
            raise op.error(f"{subject}: the definition of {sharding.mesh} holds no #sdy.mesh")
        return mesh
    known = symbols.names(MeshOp)
    hint = did_you_mean(name, known, lambda near: str(SymbolRef(near)))
    if name in symbols.symbols:
        problem = f"{sharding.mesh} is a '{symbols.symbols[name].name}', not a mesh"
    elif known:
        problem = f"there is no mesh {sharding.mesh}"
        hint = hint or f"; the module has {', '.join(str(SymbolRef(k)) for k in known)}"
    else:
        problem = f"there is no mesh {sharding.mesh}"
        hint = f'; declare it, as in `sdy.mesh {sharding.mesh} = <["x"=2]>`'
    raise Fault(problem + hint, str(sharding.mesh), True).error(op, subject)


def check_unbound(op: Operation, subject: str, names: Iterable[str]) -> None:
    """Inside a manual computation its manual axes are gone: values are already local."""
    if owners := _axis_owners(op):
        for name in names:
            if owner := owners.get(name):
                raise op.error(
                    f"{subject}: axis {quoted(name)} is already manual here, so only the other "
                    "axes of the mesh can be used"
                ).note(owner.location, f"this computation makes {quoted(name)} manual")


def _axis_owners(op: Operation) -> Mapping[str, Operation]:
    owners: dict[str, Operation] = {}
    for outer in op.ancestors():
        if isinstance(outer, SdyOp):
            owners.update(dict.fromkeys(outer.bound_axes(), outer))
    return owners


def sharding_fault(sharding: TensorSharding, mesh: Mesh, type: Type | None) -> Fault | None:
    if isinstance(type, TensorType) and type.rank == len(sharding.dims) and mesh.axes:
        return _own_fault(sharding, mesh)
    is_bare = not sharding.dims and not sharding.all_axes
    bare = TensorSharding(sharding.mesh, ()).spell_body()
    if mesh.is_maximal:
        return None if is_bare else Fault(f"a mesh of one device splits nothing, so write {bare}")
    if isinstance(type, TupleType):
        if len(type.members) != 1:
            return Fault(f"only a tuple of one member can have a sharding, and this is {type}")
        type = type.members[0]
    if isinstance(type, UnrankedTensorType):
        return Fault(f"only a tensor of known rank can have a sharding, and this is {type}")
    if (rank := _rank(type)) is None:
        reason = f"{type} is not a tensor" if type else "there is no result"
        return None if is_bare else Fault(f"{reason} to split, so write {bare}")
    if len(sharding.dims) != rank:
        return Fault(
            f"{sharding.spell_body()} describes {counted(len(sharding.dims), 'dimension')}, but "
            f"{type} has {rank}; write one {{...}} for each"
        )
    return _own_fault(sharding, mesh)


@lru_cache(maxsize=4096)
def _own_fault(sharding: TensorSharding, mesh: Mesh) -> Fault | None:
    """What is wrong with the sharding on any tensor of its rank."""
    for index, dim in enumerate(sharding.dims):
        if dim.priority is not None and dim.is_closed and not dim.axes:
            problem = f"dimension {index} is closed and has no axes, so it cannot have a priority"
            return Fault(f"{problem}; write {{}} or {{?}}p{dim.priority}", str(dim))
    lists = {f"dimension {index}": axes for index, axes in enumerate(sharding.dim_axes)}
    unordered = {"replicated": sharding.replicated, "unreduced": sharding.unreduced}
    return axes_fault(lists, unordered, mesh, sharding.mesh)


def _rank(type: Type | None) -> int | None:
    if isinstance(type, OpaqueType) and (sizes := re.match(_OPAQUE_SHAPE, type.text)):
        return sizes[1].count("x")
    return type.rank if isinstance(type, TensorType) else None


def axes_fault(
    lists: Mapping[str, Axes], sets: Mapping[str, Axes], mesh: Mesh, mesh_name: SymbolRef | Mesh
) -> Fault | None:
    """Check named groups of axes that may use each part of the mesh once between them.

    Order means something in `lists`; `sets` must be written in mesh order.
    """
    places: dict[str, list[tuple[AxisRef, str]]] = {}
    for place, axes in {**lists, **sets}.items():
        for axis in axes:
            if axis.name not in mesh.sizes:
                problem = unknown_axis_problem(axis.name, mesh, mesh_name)
                return Fault(problem, quoted(axis.name), True)
            if problem := _sub_axis_problem(axis, mesh):
                return Fault(problem, str(axis))
            for earlier, earlier_place in places.setdefault(axis.name, []):
                if earlier.overlaps(axis):
                    return Fault(_reuse_problem(earlier, earlier_place, axis, place), str(axis))
            places[axis.name].append((axis, place))
        for major, minor in pairwise(axes):
            if major.touches(minor) and not _sub_axis_problem(minor, mesh):
                (whole,) = mesh.merged((major, minor))
                problem = f"{major}, {minor} in {place} are adjacent parts of one axis"
                return Fault(f"{problem}; write {whole}", str(major))
    for place, axes in sets.items():
        if axes != mesh.sorted(axes):
            right = spell_axes(mesh.merged(mesh.sorted(axes)))
            problem = f"the {place} axes {spell_axes(axes)} must be in the order of the mesh"
            return Fault(f"{problem}; write {right}", spell_axes(axes))
    return None


def _sub_axis_problem(axis: AxisRef, mesh: Mesh) -> str:
    if axis.sub is None:
        return ""
    (before, size), name, whole = axis.sub, quoted(axis.name), mesh.sizes[axis.name]
    if before < 1:
        return f"sub-axis {axis} has pre-size {before}, but the first part of an axis has 1"
    if size < 2:
        return f"sub-axis {axis} has size {size}, but a sub-axis needs at least 2"
    if whole % math.prod(axis.sub):
        return (
            f"sub-axis {axis} does not fit: {before} x {size} = {before * size} must divide "
            f"the size of {name}, which is {whole}"
        )
    return f"sub-axis {axis} is the whole axis; write {name}" if size == whole else ""


def _reuse_problem(first: AxisRef, first_place: str, second: AxisRef, second_place: str) -> str:
    if first is not second:
        clash = f"{first} in {first_place} overlaps {second} in {second_place}"
    elif first_place == second_place:
        clash = f"{first} stands twice in {first_place}"
    else:
        clash = f"{first} is in both {first_place} and {second_place}"
    return f"{clash}, but each part of the mesh can be used only once"
