"""Which devices talk to each other: channels, replica groups and the modes of reading them."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import chain
from typing import TypeVar

from meshir.dialects.stablehlo.base import STABLEHLO
from meshir.ir.attributes import Attribute, StructAttr, SymbolRef
from meshir.ir.dense import DenseElements
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.dialect import read_struct
from meshir.ir.kinds import Kind, instance_of
from meshir.ir.machine import Device, Grid
from meshir.ir.sharding import AxisRef, Mesh
from meshir.ir.spelling import bracketed, counted, quoted
from meshir.ir.symbols import SymbolTable
from meshir.ir.syntax import StructField
from meshir.ir.types import I64, TensorType

T = TypeVar("T")
Groups = tuple[tuple[int, ...], ...]
PADDING = -1  # fills up the shorter groups of an all_reduce
_MOST_IDS = 1 << 24


class _Hashed(tuple[T, ...]):
    """A tuple that remembers its hash: each of many devices looks up the same long groups."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


@STABLEHLO.struct("channel_handle")
class ChannelHandle(StructAttr):
    """`handle` is the channel's id. `type` is 1 between devices, 2 to the host, 3 from it."""

    handle: int
    type: int


DEVICE_CHANNEL = ChannelHandle(1, 1)  # any channel makes ids those of partitions, not of replicas


@STABLEHLO.struct("mesh_axis")
class GroupMeshAxis(StructAttr):
    name: str
    size: int


class GroupMesh(Attribute):
    """A mesh written inside replica groups."""

    mesh: Mesh

    def spell(self) -> str:
        axes = bracketed(f"<name = {quoted(name)}, size = {size}>" for name, size in self.mesh.axes)
        ids = self.mesh.device_ids
        order = f", device_ids={DenseElements.of(TensorType((len(ids),), I64), ids)}" if ids else ""
        return f"#stablehlo.mesh<axes={axes}{order}>"


class GroupAxis(Attribute):
    axis: AxisRef

    def spell(self) -> str:
        sub = ", sub_axis_info = ({}){}".format(*self.axis.sub) if self.axis.sub else ""
        return f"#stablehlo.axis_ref<name = {quoted(self.axis.name)}{sub}>"


@STABLEHLO.struct("replica_group_mesh_axes")
class MeshAxesGroups(StructAttr):
    """The groups of devices that differ only along `axes` of a mesh."""

    mesh: Attribute
    axes: tuple[Attribute, ...]

    def verify(self, symbols: SymbolTable) -> None:
        if isinstance(self.mesh, GroupMesh):
            self.resolve(symbols)
        elif not isinstance(self.mesh, SymbolRef) or not isinstance(self.axes, tuple):
            raise Error.at(None, f"replica groups need a mesh and a list of axes, not {self}")
        elif self.mesh.name not in symbols.symbols:
            hint = did_you_mean(self.mesh.name, symbols.symbols, lambda name: f"@{name}")
            raise Error.at(None, f"replica groups are on {self.mesh}, which is not defined" + hint)

    def resolve(self, symbols: SymbolTable) -> Groups:
        mesh = self._find_mesh(symbols)
        if not isinstance(self.axes, tuple) or not all(isinstance(a, GroupAxis) for a in self.axes):
            raise Error.at(None, f"the axes of {self} must be a list of #stablehlo.axis_ref")
        axes = tuple(found.axis for found in self.axes if isinstance(found, GroupAxis))
        for axis in axes:
            if axis.name not in mesh.sizes:
                hint = did_you_mean(axis.name, mesh.sizes, quoted)
                raise Error.at(None, f"replica groups use {axis}, which their mesh lacks" + hint)
            if not is_part_of(axis, mesh):
                raise Error.at(None, f"replica groups use {axis}, which is no part of that axis")
        return groups_along(mesh, axes)

    def _find_mesh(self, symbols: SymbolTable) -> Mesh:
        if isinstance(self.mesh, GroupMesh):
            return self.mesh.mesh
        owner = symbols.symbols.get(self.mesh.name) if isinstance(self.mesh, SymbolRef) else None
        mesh = owner.attributes.get("mesh") if owner else None
        if not isinstance(mesh, Mesh):
            raise Error.at(None, f"replica groups are on {self.mesh}, which is not a mesh")
        return mesh


STABLEHLO.add_attribute("mesh", "group_mesh")
STABLEHLO.add_attribute("axis_ref", "group_axis")


@STABLEHLO.action
def group_mesh(axes: list[GroupMeshAxis], device_ids: Attribute | None) -> GroupMesh:
    mesh = Mesh(tuple((axis.name, axis.size) for axis in axes))
    check_device_count(mesh)
    if device_ids is None:
        return GroupMesh(mesh)
    wanted = TensorType((mesh.device_count,), I64)
    if not isinstance(device_ids, DenseElements) or device_ids.type is not wanted:
        raise Error.at(None, f"the device_ids of this mesh must be a dense {wanted}")
    return GroupMesh(mesh.replace(device_ids=tuple(device_ids.values())))


@STABLEHLO.action
def group_mesh_axis(name: str | None, fields: list[StructField]) -> GroupMeshAxis:
    if name is not None and name.lstrip("#") != GroupMeshAxis.qualified_name:
        raise Error.at(None, f"an axis of a mesh is a #stablehlo.mesh_axis, not {name}")
    axis: GroupMeshAxis = read_struct(GroupMeshAxis, fields)
    return axis


@STABLEHLO.action
def group_axis(name: str, pre_size: int | None, size: int) -> GroupAxis:
    return GroupAxis(AxisRef(name, None if pre_size is None else (pre_size, size)))


def check_device_count(mesh: Mesh) -> None:
    if min(mesh.sizes.values(), default=1) < 1 or mesh.device_count > _MOST_IDS:
        raise Error.at(None, f"a mesh must have between 1 and {_MOST_IDS} devices")


def is_part_of(axis: AxisRef, mesh: Mesh) -> bool:
    start, end = axis.span(mesh)
    return 1 <= start <= end and mesh.sizes[axis.name] % end == 0


def id_table(rows: Iterable[Iterable[int]], width: int = 0) -> DenseElements:
    """The attribute for replica groups or pairs. `width` counts only if there are no rows."""
    table = [tuple(row) for row in rows]
    width = max(map(len, table), default=width)
    padded = (row + (PADDING,) * (width - len(row)) for row in table)
    data = struct.pack(f"<{len(table) * width}q", *chain.from_iterable(padded))
    return DenseElements.from_bytes(TensorType((len(table), width), I64), data)


def _is_id_table(found: Attribute) -> bool:
    return isinstance(found, DenseElements) and found.type.element_type is I64


ID_TABLE: Kind[DenseElements] = Kind("a dense tensor of i64", _is_id_table)
REPLICA_GROUPS: Kind[DenseElements | MeshAxesGroups] = Kind(
    "a dense tensor of i64 or a #stablehlo.replica_group_mesh_axes",
    lambda found: _is_id_table(found) or isinstance(found, MeshAxesGroups),
)
CHANNEL = instance_of(ChannelHandle, "a #stablehlo.channel_handle")


@lru_cache(maxsize=256)
def rows_of(table: DenseElements, what: str = "replica_groups") -> Groups:
    if table.type.rank != 2:
        raise Error.at(None, f"{what} must have rank 2, but is a {table.type}")
    if table.type.element_count > _MOST_IDS:
        raise Error.at(None, f"{what} may hold at most {_MOST_IDS} ids, but is a {table.type}")
    count, width = table.type.element_count, table.type.shape[1]
    ids = table.values() if table.is_splat else struct.unpack(f"<{count}q", table.data)
    return _Hashed(tuple(ids[start : start + width]) for start in range(0, len(ids), width or 1))


@lru_cache(maxsize=256)
def unpadded_rows_of(table: DenseElements) -> Groups:
    return _Hashed(tuple(number for number in row if number != PADDING) for row in rows_of(table))


@lru_cache(maxsize=256)
def everyone_in(pairs: DenseElements) -> Groups:
    """One group of all the sources and targets."""
    return _Hashed([tuple(sorted(set(chain(*rows_of(pairs)))))])


def check_distinct(ids: Iterable[int], what: str) -> None:
    for number, count in Counter(ids).items():
        if number < 0:
            raise Error.at(None, f"{what} hold {number}, but ids cannot be negative")
        if count > 1:
            raise Error.at(None, f"{what} hold {number} more than once")


def checked_pairs(table: DenseElements) -> Groups:
    """The rows of `source_target_pairs`."""
    pairs = rows_of(table, "source_target_pairs")
    if table.type.shape[1] != 2:
        raise Error.at(None, f"source_target_pairs must have two columns, but is a {table.type}")
    check_distinct((source for source, _ in pairs), "the sources of source_target_pairs")
    check_distinct((target for _, target in pairs), "the targets of source_target_pairs")
    return pairs


@lru_cache(maxsize=256)
def groups_along(mesh: Mesh, axes: tuple[AxisRef, ...]) -> Groups:
    """The ids of devices that differ only along `axes`, each group ordered major axis first."""
    steps = [(mesh.stride(axis), axis.size_in(mesh)) for axis in axes]
    offsets = [0]
    for stride, size in steps:
        offsets = [offset + stride * index for offset in offsets for index in range(size)]
    if len(set(offsets)) != len(offsets):
        raise Error.at(None, f"the axes {bracketed(axes)} of replica groups overlap")
    ids = mesh.device_ids or range(mesh.device_count)
    firsts = (at for at in range(len(ids)) if not any(at // by % size for by, size in steps))
    return _Hashed(tuple(ids[first + offset] for offset in offsets) for first in firsts)


def pairs_within(groups: Groups, pairs: Sequence[Sequence[int]], what: str) -> DenseElements:
    """`source_target_pairs`, from pairs of positions in a group."""
    positions = range(len(groups[0]))
    is_valid = all(len(pair) == 2 and all(at in positions for at in pair) for pair in pairs)
    if not is_valid or any(len(set(side)) < len(pairs) for side in zip(*pairs)):
        raise Error.at(
            None,
            f"{what} must pair positions from 0 to {positions[-1]}, each at most once as a source "
            f"and once as a target, but is {pairs}",
        )
    return id_table(([group[at] for at in pair] for group in groups for pair in pairs), 2)


class GroupMode(Enum):
    """What the ids in replica groups stand for."""

    CROSS_REPLICA = auto()  # replicas; each partition has its own groups
    CROSS_PARTITION = auto()  # partitions; each replica has its own groups
    CROSS_REPLICA_AND_PARTITION = auto()  # replicas, each with all of its partitions
    FLATTENED_IDS = auto()  # `replica * partitions + partition`

    def id_count(self, grid: Grid) -> int:
        if self is GroupMode.FLATTENED_IDS:
            return grid.replicas * grid.partitions
        return grid.partitions if self is GroupMode.CROSS_PARTITION else grid.replicas

    def devices(self, ids: Sequence[int], grid: Grid) -> list[tuple[Device, ...]]:
        """The groups of devices that one group of ids stands for."""
        if max(ids, default=0) >= self.id_count(grid):
            raise Error.at(None, self._out_of_range(max(ids), grid))
        replicas, partitions = map(range, grid)
        match self:
            case GroupMode.CROSS_REPLICA:
                return [tuple(Device(r, p) for r in ids) for p in partitions]
            case GroupMode.CROSS_PARTITION:
                return [tuple(Device(r, p) for p in ids) for r in replicas]
            case GroupMode.CROSS_REPLICA_AND_PARTITION:
                return [tuple(Device(r, p) for p in partitions for r in ids)]
        return [tuple(Device(*divmod(number, grid.partitions)) for number in ids)]

    def _out_of_range(self, number: int, grid: Grid) -> str:
        if grid == Grid():
            return (
                f"id {number} is out of range: outside an sdy.manual_computation "
                "the program runs on one device"
            )
        if self in (GroupMode.CROSS_PARTITION, GroupMode.FLATTENED_IDS):
            return f"id {number} is out of range for {counted(self.id_count(grid), 'device')}"
        return (
            f"id {number} is out of range for {counted(grid.replicas, 'replica')}; ids name "
            "devices only with a channel_handle above 0 and, where the op has it, "
            "use_global_device_ids"
        )


@lru_cache(maxsize=256)
def groups_by_device(
    groups: Groups, mode: GroupMode, grid: Grid
) -> Mapping[Device, tuple[Device, ...]]:
    """The group of each device that is in one. No groups at all stand for one of everybody."""
    listed = groups or [range(mode.id_count(grid))]
    expanded = (_Hashed(group) for ids in listed for group in mode.devices(ids, grid))
    return {device: group for group in expanded for device in group}


@lru_cache(maxsize=256)
def sources_by_target(pairs: Groups, mode: GroupMode, grid: Grid) -> Mapping[Device, Device]:
    return {target: source for pair in pairs for source, target in mode.devices(pair, grid)}
