"""Each step of a route, as the StableHLO that one device runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.combiner import binary_combiner
from meshir.dialects.stablehlo.dims import with_size
from meshir.dialects.stablehlo.pointwise import Monoid
from meshir.dialects.stablehlo.process_groups import groups_along
from meshir.ir.axes import without
from meshir.ir.blocks import Region
from meshir.ir.dense import DenseElements
from meshir.ir.layout import Layout, added_axes, blocks_nest, reduced_axes
from meshir.ir.sharding import Axes, AxisRef, Mesh
from meshir.ir.types import I1, Shape, TensorType, Type
from meshir.ir.values import Value
from meshir.passes.partition.device import Device, neutral_of
from meshir.passes.planning.atoms import Atomizer
from meshir.passes.planning.routes import Step, fused, route

# Any positive handle makes ids name the devices of the mesh. JAX uses this one throughout.
CHANNEL = hlo.ChannelHandle(1, 1)


_COMBINERS: dict[str, type[Monoid]] = {"sum": hlo.Add, "max": hlo.Maximum, "min": hlo.Minimum}


def reshard(
    device: Device,
    x: Value,
    type: Type,
    source: Layout,
    target: Layout,
    combiner: type[Monoid] | None = None,
) -> Value:
    """From this device's shard of a tensor of the global `type` to its shard in another layout.

    `combiner` merges partial results in place of the reduction that `source` names.
    """
    return follow(device, x, type, source, route(type, source, target), combiner)


def follow(
    device: Device,
    x: Value,
    type: Type,
    before: Layout,
    steps: Sequence[Step],
    combiner: type[Monoid] | None = None,
) -> Value:
    if not steps or not isinstance(type, TensorType):
        return x
    if not type.element_count:
        return device.constant(type.element_type, 0, steps[-1].after.local_shape(type.shape))
    for kind, after in fused(before, steps):
        if before is after:
            continue
        if not all(map(blocks_nest, type.shape, before.counts, after.counts)):
            x = reshard(device, x, type, before, after, combiner)
        else:
            shape = after.local_shape(type.shape)
            # Only a dimension that is whole before or after the step can need padding or cutting.
            sizes = zip(x.shape, shape, before.counts, after.counts)
            x = device.fitted(
                x, tuple(new * (b // a) if b > a else old for old, new, a, b in sizes)
            )
            merge = combiner or _COMBINERS[(before if before.unreduced else after).reduction]
            x = device.fitted(_take_step(device, x, kind, before, after, merge), shape)
        before = after
    return x


def _take_step(
    device: Device,
    x: Value,
    kind: type[sdy.Collective],
    before: Layout,
    after: Layout,
    combiner: type[Monoid],
) -> Value:
    gained, lost = added_axes(before, after), added_axes(after, before)
    match kind:
        case sdy.AllSlice:
            shape = tuple(size // device.mesh.size_of(axes) for size, axes in zip(x.shape, gained))
            return device.sliced(x, _corner(device, gained, shape), shape)
        case sdy.AllGather:
            # Blocks of an inner dimension take a copy to interleave, so they go while small.
            for dim, axes in reversed(list(enumerate(lost))):
                x = all_gather(device, x, dim, axes) if axes else x
            return x
        case sdy.AllReduce:
            return all_reduce(device, x, reduced_axes(before, after), combiner)
        case sdy.ReduceScatter:
            for dim, axes in enumerate(gained):
                x = _reduce_scatter(device, x, dim, axes, combiner) if axes else x
            return x
        case sdy.AllToAll:
            return _all_to_all(device, x, lost, gained)
        case sdy.CollectivePermute:
            return permute(device, x, _relabelling(before, after))
        case sdy.ReplicatedToUnreduced:
            neutral = neutral_of(combiner, x.element_type)
            return device.only_first(x, reduced_axes(after, before), neutral)
    shape = tuple(size * device.mesh.size_of(axes) for size, axes in zip(x.shape, lost))
    empty = device.constant(x.element_type, neutral_of(combiner, x.element_type), shape)
    return device.updated(empty, x, _corner(device, lost, x.shape))


def _corner(device: Device, dims: Sequence[Axes], block: Shape) -> dict[int, Value]:
    return {dim: device.offset(axes, block[dim]) for dim, axes in enumerate(dims) if axes}


def all_gather(device: Device, x: Value, dim: int, axes: Axes) -> Value:
    shape = with_size(x.shape, dim, x.shape[dim] * device.mesh.size_of(axes))
    groups = _groups(device.mesh, axes)
    return device(hlo.AllGather([x], [x.tensor_type.with_shape(shape)], dim, groups, CHANNEL, True))


def all_reduce(device: Device, x: Value, axes: Axes, combiner: type[Monoid]) -> Value:
    groups = _groups(device.mesh, axes)
    return device(hlo.AllReduce([x], _body(combiner, x), groups, CHANNEL, True))


def _reduce_scatter(
    device: Device, x: Value, dim: int, axes: Axes, combiner: type[Monoid]
) -> Value:
    shape = with_size(x.shape, dim, x.shape[dim] // device.mesh.size_of(axes))
    type, groups = x.tensor_type.with_shape(shape), _groups(device.mesh, axes)
    return device(hlo.ReduceScatter(x, type, _body(combiner, x), dim, groups, CHANNEL, True))


def _body(combiner: type[Monoid], x: Value) -> Region:
    is_any = combiner is hlo.Add and x.element_type is I1
    return binary_combiner(hlo.Or if is_any else combiner, x.element_type)


def _all_to_all(device: Device, x: Value, lost: Sequence[Axes], gained: Sequence[Axes]) -> Value:
    mesh = device.mesh
    axes = tuple(axis for found in gained for axis in found)
    groups, count = _groups(mesh, axes), mesh.size_of(axes)
    # XLA's CPU cuts the operand into slices. With a dimension of size 1, it merges one of them
    # with an equal slice of the program in another layout, and then rejects its own work.
    if axes in lost and axes in gained and 1 not in x.shape:
        return device(
            hlo.AllToAll([x], gained.index(axes), lost.index(axes), count, groups, CHANNEL)
        )
    # Bring the receivers to the front, exchange, and deal the senders out to their dimensions.
    counts = list(map(mesh.size_of, gained))
    block = [size // parts for size, parts in zip(x.shape, counts)]
    x = device.reshaped(x, [size for pair in zip(counts, block) for size in pair])
    x = device(hlo.Transpose(x, (*range(0, x.rank, 2), *range(1, x.rank, 2))))
    x = device(hlo.AllToAll([device.reshaped(x, (count, *block))], 0, 0, count, groups, CHANNEL))
    atoms = Atomizer(mesh, (axis for found in (*lost, *gained) for axis in found))
    senders = atoms.cut(axes)
    x = device.reshaped(x, (*(atom.size for atom in senders), *block))
    order = [
        position
        for dim, found in enumerate(lost)
        for position in (*map(senders.index, atoms.cut(found)), len(senders) + dim)
    ]
    shape = [size * mesh.size_of(found) for size, found in zip(block, lost)]
    return device.reshaped(device(hlo.Transpose(x, tuple(order))), shape)


def permute(device: Device, x: Value, table: DenseElements | None) -> Value:
    return x if table is None else device(hlo.CollectivePermute(x, table, CHANNEL))


def pair_table(pairs: Iterable[tuple[int, int]]) -> DenseElements | None:
    """From the ids of each sender and its receiver; None if all send to themselves."""
    pairs = sorted(pairs)
    return hlo.id_table(pairs) if any(source != target for source, target in pairs) else None


@lru_cache(maxsize=256)
def shifting(mesh: Mesh, axes: Axes, parts: tuple[tuple[int, int], ...]) -> DenseElements | None:
    """Sends between the given parts along `axes`, in every group alike."""
    return pair_table((group[a], group[b]) for group in groups_along(mesh, axes) for a, b in parts)


def _relabelling(before: Layout, after: Layout) -> DenseElements | None:
    """Sends each device the block that it is to hold. Along other axes nothing moves."""
    mesh = before.scope.mesh
    involved = tuple(map(AxisRef, dict.fromkeys(a.name for a in before.axes + after.axes)))
    old, new = (x.axes + without(involved, x.axes + x.unreduced, mesh) for x in (before, after))
    return _renumbering(mesh, mesh.merged(old), mesh.merged(new))


@lru_cache(maxsize=256)
def _renumbering(mesh: Mesh, old: Axes, new: Axes) -> DenseElements | None:
    return pair_table(zip(chain(*groups_along(mesh, old)), chain(*groups_along(mesh, new))))


@lru_cache(maxsize=256)
def _groups(mesh: Mesh, axes: Axes) -> DenseElements:
    return hlo.id_table(groups_along(mesh, axes))
