"""The cheapest sequence of collectives from one layout to another, and what it sends."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from meshir.dialects import sdy
from meshir.ir.axes import common_prefix, is_prefix, without
from meshir.ir.layout import Layout, Scope, added_axes, blocks_nest, reduced_axes
from meshir.ir.sharding import Axes
from meshir.ir.types import DYNAMIC, Shape, TensorType, Type
from meshir.passes.planning.atoms import Atomizer
from meshir.passes.planning.route_search import Goal, PartialRoute, cheapest
from meshir.passes.planning.work import FREE, Cost, Transfer, element_bytes


class Step(NamedTuple):
    kind: type[sdy.Collective]
    after: Layout


def route(type: Type, source: Layout, target: Layout) -> Sequence[Step]:
    """Both layouts are in one scope."""
    if source is target or not isinstance(type, TensorType):
        return ()
    if source.unreduced and target.unreduced and source.reduction != target.reduction:
        return (*route(type, source, target.reduced), *route(type, target.reduced, target))
    return _route(_essential(type.shape, source, target), source, target)


@lru_cache(maxsize=1 << 16)
def reshard_cost(type: Type, source: Layout, target: Layout) -> Cost:
    """The transfers of the cheapest route. The meshes may have their devices in other orders."""
    if source.scope.mesh is target.scope.mesh or source.is_replicated or target.is_replicated:
        steps = route(type, source, target.replace(scope=source.scope))
    else:
        within = route(type, source, target.replace(scope=source.scope))
        steps = changing_order(within, source, target.scope)
    return cost_of_steps(type, source, steps)


def cost_of_steps(type: Type, before: Layout, steps: Sequence[Step]) -> Cost:
    transfers = []
    for kind, after in fused(before, steps):
        mesh, payload = before.scope.mesh, shard_bytes(type, before)
        match kind:
            case sdy.AllGather:
                axes = sum(added_axes(after, before), ())
            case sdy.AllReduce:
                axes = reduced_axes(before, after)
            case sdy.ReduceScatter:
                axes = sum(added_axes(before, after), ())
                payload = shard_bytes(type, after) * mesh.size_of(axes)
            case sdy.AllToAll:
                axes = sum(added_axes(before, after), ())
                payload = max(payload, shard_bytes(type, after))
            case sdy.CollectivePermute:
                axes = _permuted_axes(before, after)
            case _:
                axes = ()
        if axes:
            size = 2 if kind is sdy.CollectivePermute else mesh.size_of(axes)
            transfers.append(Transfer(kind.name.removeprefix("sdy."), axes, size, payload, mesh))
        before = after
    return Cost.of(*transfers) if transfers else FREE


def shard_bytes(type: Type, layout: Layout) -> int:
    """Padding included. A dynamic size counts as 1."""
    assert isinstance(type, TensorType)
    sizes = (1 if size == DYNAMIC else size for size in layout.local_shape(type.shape))
    return math.prod(sizes) * element_bytes(type)


def _permuted_axes(before: Layout, after: Layout) -> Axes:
    mesh = before.scope.mesh
    if mesh is not after.scope.mesh:
        return before.scope.free_axes
    kept = sum(map(common_prefix, before.dims, after.dims), ())
    leaving, arriving = (without(layout.axes, kept, mesh) for layout in (before, after))
    return mesh.merged(mesh.sorted(leaving + without(arriving, leaving, mesh)))


def can_fuse(first: Layout, middle: Layout, last: Layout) -> bool:
    """Two all-to-alls are one if every dimension only gains axes, or only loses some."""
    return all(
        (is_prefix(a, b) and is_prefix(b, c)) or (is_prefix(c, b) and is_prefix(b, a))
        for a, b, c in zip(first.dims, middle.dims, last.dims)
    )


def fused(source: Layout, steps: Sequence[Step]) -> list[Step]:
    fused: list[Step] = []
    for step in steps:
        if fused and fused[-1].kind is step.kind is sdy.AllToAll:
            first = fused[-2].after if len(fused) > 1 else source
            if can_fuse(first, fused[-1].after, step.after):
                fused.pop()
        fused.append(step)
    return fused


def changing_order(steps: Sequence[Step], start: Layout, scope: Scope) -> list[Step]:
    """The device order changes with a permute: one that is there, or where shards are smallest."""
    at = next((i for i, step in enumerate(steps) if step.kind is sdy.CollectivePermute), None)
    if at is None:
        layouts = [start, *(step.after for step in steps)]
        at = max(range(len(layouts)), key=lambda index: math.prod(layouts[index].counts))
        steps = [*steps[:at], Step(sdy.CollectivePermute, layouts[at]), *steps[at:]]
    return [*steps[:at], *(Step(kind, after.replace(scope=scope)) for kind, after in steps[at:])]


@lru_cache(maxsize=1 << 14)
def _route(shape: Shape, source: Layout, target: Layout) -> Sequence[Step]:
    scope, staged = source.scope, _before_unreducing(shape, source, target)
    atoms = _atomizer(source, staged)
    steps = (_cheapest if atoms.is_consistent else _by_gathering)(shape, source, staged)
    # Axes that become unreduced are either replicated by now, or at the end of a dimension.
    spread = scope.layout(staged.dims, without(target.unreduced, staged.axes, scope.mesh))
    steps += [Step(sdy.ReplicatedToUnreduced, spread), Step(sdy.ShardedToUnreduced, target)]
    if (reduction := (source if source.unreduced else target).reduction) != "sum":
        steps = [Step(kind, scope.layout(at.dims, at.unreduced, reduction)) for kind, at in steps]
    return _without_idle(source, steps)


def _essential(shape: Shape, source: Layout, target: Layout) -> Shape:
    """Of a size that both layouts divide, only the factors that the mesh has too can matter."""
    devices = source.scope.mesh.device_count
    return tuple(
        1 if size == DYNAMIC else size if size % a or size % b else math.gcd(size, devices)
        for size, a, b in zip(shape, source.counts, target.counts)
    )


def _before_unreducing(shape: Shape, source: Layout, target: Layout) -> Layout:
    """`target` without the unreduced axes that `source` lacks; those that split it still do."""
    scope, mesh = source.scope, source.scope.mesh
    if not target.unreduced or not _atomizer(source, target).is_consistent:
        return target.reduced
    gained = without(target.unreduced, source.unreduced, mesh)
    if not gained:
        return target
    dims = []
    for size, before, after in zip(shape, source.dims, target.dims):
        longer = after + without(before, without(before, gained, mesh), mesh)
        dims.append(after if size % mesh.size_of(longer) else longer)
    return scope.layout(dims, without(target.unreduced, gained, mesh))


def _cheapest(shape: Shape, source: Layout, target: Layout) -> list[Step]:
    scope, atoms = source.scope, _atomizer(source, target)
    kept = atoms.cut(target.unreduced)
    usable = tuple(atom for atom in atoms.cut(scope.free_axes) if atom not in kept)
    pending = tuple(atom for atom in atoms.cut(source.unreduced) if atom not in kept)
    start, end = (tuple(map(atoms.cut, layout.dims)) for layout in (source, target))
    best = cheapest(PartialRoute(Goal(shape, start, end, usable), start, pending))
    return [
        Step(kind, scope.layout(map(atoms.axes, dims), (*target.unreduced, *atoms.axes(left))))
        for kind, dims, left in best.steps
    ]


def _atomizer(source: Layout, target: Layout) -> Atomizer:
    used = (*source.axes, *source.unreduced, *target.axes, *target.unreduced)
    return Atomizer(source.scope.mesh, used)


def _by_gathering(shape: Shape, source: Layout, target: Layout) -> list[Step]:
    """For sub-axes that cannot be cut into common pieces."""
    scope = source.scope
    reduced = scope.layout(source.dims, target.unreduced)
    if source.counts == target.counts:
        return [Step(sdy.AllReduce, reduced), Step(sdy.CollectivePermute, target)]
    dims = []
    for size, before, after in zip(shape, source.dims, target.dims):
        shared = common_prefix(before, after)
        count = scope.mesh.size_of(shared)
        nests = all(blocks_nest(size, count, scope.mesh.size_of(end)) for end in (before, after))
        dims.append(shared if nests else ())
    gathered = scope.layout(dims, target.unreduced)
    return [Step(sdy.AllReduce, reduced), Step(sdy.AllGather, gathered), Step(sdy.AllSlice, target)]


def _without_idle(source: Layout, steps: Iterable[Step]) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        if step.after is not (kept[-1].after if kept else source):
            kept.append(step)
    return kept
