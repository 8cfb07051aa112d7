"""Manual computations: cutting global values into shards, and putting shards together again.

The outermost computation starts every device of the mesh. Along an axis that is still free, the
devices hold equal copies of the whole, so a nested computation only has to cut its own axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from meshir.dialects.sdy import ManualComputation, MeshOp
from meshir.dialects.stablehlo.process_groups import (
    GroupMode,
    Groups,
    groups_along,
    groups_by_device,
)
from meshir.ir.diagnostics import Error
from meshir.ir.layout import Layout, Scope
from meshir.ir.machine import Grid
from meshir.ir.sharding import AxisRef, Mesh, TensorSharding
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.runtime.scheduler import Work

if TYPE_CHECKING:
    from meshir.runtime.process import Process

_COMBINERS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}


@lru_cache(maxsize=1024)
def _manual_part(mesh: Mesh, sharding: TensorSharding, names: Sequence[str]) -> Layout:
    free = frozenset(mesh.sizes).difference(names)
    return Scope(mesh, mesh, free).nearest(sharding, mesh)


def _shard(layout: Layout, whole: Any, device_id: int) -> Any:
    """Of an unreduced sum the first device gets the value, and the others zeros."""
    if layout.is_replicated:
        return whole
    for dim, (size, count) in enumerate(zip(whole.shape, layout.counts)):
        if size % count:
            raise Error.at(None, f"cannot split dimension {dim} of size {size} {count} ways")
    shard = whole[(*layout.slices(whole.shape, layout.block_on(device_id)), ...)]
    is_later_term = layout.scope.mesh.index_along(layout.unreduced, device_id)
    return np.zeros_like(shard) if is_later_term and layout.reduction == "sum" else shard


def _groups(layout: Layout) -> Groups:
    """The sets of devices whose shards make up the whole once."""
    return groups_along(layout.scope.mesh, layout.axes + layout.unreduced)


def _assemble(layout: Layout, shards: Sequence[Any]) -> Any:
    """The whole, from the shards of a group in its order."""
    if len(shards) == 1:
        return shards[0]
    if len(shapes := {shard.shape for shard in shards}) > 1:
        raise Error.at(None, f"the devices return shards of unlike shapes: {sorted(shapes)}")
    terms, combine = layout.scope.mesh.size_of(layout.unreduced), _COMBINERS[layout.reduction]
    blocks = [reduce(combine, shards[at : at + terms]) for at in range(0, len(shards), terms)]
    for dim, count in reversed(list(enumerate(layout.counts))):
        if count > 1:
            starts = range(0, len(blocks), count)
            blocks = [np.concatenate(blocks[at : at + count], dim) for at in starts]
    return np.asarray(blocks[0])


def spread_over_mesh(
    process: Process, op: ManualComputation, operands: Sequence[Any]
) -> Work[list[Any]]:
    mesh = _mesh_of(op, process.symbols)
    if mesh is None or not op.manual_axes:
        return (yield from process.enter_region(op.body, operands))
    names = op.manual_axes
    ins = [_manual_part(mesh, sharding, names) for sharding in op.in_shardings]
    outs = [_manual_part(mesh, sharding, names) for sharding in op.out_shardings]
    seed = int(process.random_generator().integers(2**63))

    def run_body(local: Process) -> Work[list[Any]]:
        device_id = local.device.partition
        shards = [_shard(layout, whole, device_id) for layout, whole in zip(ins, operands)]
        # Devices that hold copies of one shard must draw the same random numbers.
        with local.seeded(seed, mesh.index_along(tuple(map(AxisRef, names)), device_id)):
            return (yield from local.enter_region(op.body, shards))

    if process.grid.partitions == mesh.device_count:
        wholes = []
        for layout, shard in zip(outs, (yield from run_body(process))):
            wholes.append((yield from _gather(process, op, layout, shard)))
        return wholes
    if process.grid.partitions != 1:
        raise op.error(
            f"is on a mesh of {counted(mesh.device_count, 'device')}, "
            f"but runs inside a computation on {process.grid.partitions}"
        )
    returned = yield from process.fork(Grid(process.grid.replicas, mesh.device_count), run_body)
    return [
        _assemble(layout, [returned[device_id][index] for device_id in _groups(layout)[0]])
        for index, layout in enumerate(outs)
    ]


def _gather(process: Process, op: ManualComputation, layout: Layout, shard: Any) -> Work[Any]:
    """The whole of a nested computation's result, for a device that goes on running."""
    groups = groups_by_device(_groups(layout), GroupMode.CROSS_PARTITION, process.grid)
    group = groups[process.device]
    return process.scheduler.exchange(
        op, process.device, group, shard, lambda shards: [_assemble(layout, shards)] * len(group)
    )


def _mesh_of(op: ManualComputation, symbols: SymbolTable) -> Mesh | None:
    """A computation without operands and results names no mesh, so go by its axes."""
    declared = (found.mesh for found in symbols.all(MeshOp))
    fitting = (mesh for mesh in declared if set(op.manual_axes) <= mesh.sizes.keys())
    return op.mesh(symbols) or next(fitting, None)
