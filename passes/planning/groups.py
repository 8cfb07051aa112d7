"""The transfer behind a collective: which axes of a mesh its groups of devices run along."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from meshir.dialects.stablehlo.calls import CustomCall
from meshir.dialects.stablehlo.collectives import Collective, CollectivePermute, CrossReplicaSum
from meshir.dialects.stablehlo.process_groups import GroupMode, Groups, groups_along, rows_of
from meshir.ir.attributes import Dictionary
from meshir.ir.dense import DenseElements
from meshir.ir.diagnostics import Error
from meshir.ir.layout import Scope
from meshir.ir.sharding import Axes, AxisRef, Mesh
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I64
from meshir.passes.planning.work import Transfer


def collective_transfer(
    op: Collective, payload: int, meshes: Sequence[Mesh], symbols: SymbolTable
) -> Transfer | None:
    """None if the group is "everybody" and no mesh says how many that is.

    `meshes` are those that the op may run on, the likeliest first.
    """
    kind = "all_reduce" if isinstance(op, CrossReplicaSum) else op.name.partition(".")[2]
    groups = op.groups(symbols)
    names_devices = op.mode in (GroupMode.CROSS_PARTITION, GroupMode.FLATTENED_IDS)
    if isinstance(op, CollectivePermute):
        moves = tuple(pair for pair in op.pairs if pair[0] != pair[1])
        mesh = next((mesh for mesh in meshes if names_devices and _holds(mesh, moves)), None)
        axes = _crossed_axes(moves, mesh) if mesh else ()
        return Transfer(kind, axes, 2 if moves else 1, payload, mesh)
    size = max(map(len, groups), default=0)
    spans_partitions = op.mode is GroupMode.CROSS_REPLICA_AND_PARTITION
    if meshes and (spans_partitions or (names_devices and not groups)):
        mesh = meshes[0]
        everything = Scope(mesh, mesh).free_axes
        return Transfer(kind, everything, max(size, 1) * mesh.device_count, payload, mesh)
    return _in_groups(kind, groups, payload, meshes if names_devices else ())


def custom_transfer(op: CustomCall, payload: int, meshes: Sequence[Mesh]) -> Transfer | None:
    """Of a target that is a collective. With a channel, its groups name devices."""
    config = op.backend_config.entries if isinstance(op.backend_config, Dictionary) else {}
    table = config.get("replica_groups")
    if not (
        isinstance(table, DenseElements) and table.type.rank == 2 and table.type.element_type is I64
    ):
        return None
    candidates = meshes if "channel_id" in config else ()
    return _in_groups(op.target.collective, rows_of(table), payload, candidates)


def _in_groups(kind: str, groups: Groups, payload: int, meshes: Sequence[Mesh]) -> Transfer | None:
    size = max(map(len, groups), default=0)
    for mesh in meshes:
        if found := axes_of_groups(groups, mesh):
            return Transfer(kind, found, size, payload, mesh)
    return Transfer(kind, (), size, payload) if size else None


@lru_cache(maxsize=256)
def axes_of_groups(groups: Groups, mesh: Mesh) -> Axes | None:
    """The axes along which the devices of each group differ, major first, if there are such."""
    if not groups or sum(map(len, groups)) != mesh.device_count or not _holds(mesh, groups):
        return None
    wanted = set(map(frozenset, groups))
    positions = [_coordinates(mesh, device) for device in groups[0]]
    axes: list[AxisRef] = []
    for (name, size), taken in zip(mesh.axes, zip(*positions)):
        axes += _pieces(mesh, name, size, sorted(set(taken)))
    try:
        found = groups_along(mesh, tuple(axes))
    except Error:
        return None
    if set(map(frozenset, found)) != wanted:
        return None
    # The further on in a group an axis first changes, the more major it is.
    offsets = [mesh.position(device) - mesh.position(groups[0][0]) for device in groups[0]]
    first_change = {offset: index for index, offset in enumerate(offsets)}
    return tuple(sorted(axes, key=lambda axis: -first_change.get(mesh.stride(axis), 0)))


def _pieces(mesh: Mesh, name: str, size: int, indices: list[int]) -> list[AxisRef]:
    """The parts of an axis that these indices along it run through."""
    pieces = []
    while len(indices) > 1:
        step = indices[1] - indices[0]
        gaps = (at + 1 for at, (a, b) in enumerate(pairwise(indices)) if b - a != step)
        count = next(gaps, len(indices))
        if size % (step * count):
            return []
        pieces.append(mesh.piece(name, size // (step * count), size // step))
        indices = indices[::count]
    return pieces[::-1]


def _crossed_axes(moves: Groups, mesh: Mesh) -> Axes:
    ends = [(_coordinates(mesh, source), _coordinates(mesh, target)) for source, target in moves]
    names = enumerate(mesh.sizes)
    return tuple(AxisRef(name) for at, name in names if any(a[at] != b[at] for a, b in ends))


def _holds(mesh: Mesh, groups: Groups) -> bool:
    count = 0 if mesh.is_maximal else mesh.device_count
    return all(device < count for group in groups for device in group)


def _coordinates(mesh: Mesh, device: int) -> list[int]:
    position = mesh.position(device)
    return [position // mesh.stride(AxisRef(name)) % size for name, size in mesh.axes]
