"""The cheapest sequence of collectives from one layout to another."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from meshir.dialects import sdy
from meshir.ir.types import DYNAMIC, Shape, TensorType, Type
from meshir.passes.partition.atoms import Atomizer
from meshir.passes.partition.layout import Layout, blocks_nest
from meshir.passes.partition.route_search import Goal, Sketch, cheapest
from meshir.passes.sharding.axes import common_prefix
from meshir.passes.sharding.exporting.resharding import without


class Step(NamedTuple):
    kind: type[sdy.Collective]
    after: Layout


def route(type: Type, source: Layout, target: Layout) -> list[Step]:
    if source is target or not isinstance(type, TensorType):
        return []
    shape = _essential(type.shape, source, target)
    staged = _before_unreducing(shape, source, target)
    scope, atoms, sketch = source.scope, *_plan(shape, source, staged)
    if sketch is None:
        steps = _by_gathering(shape, source, staged)
    else:
        steps = [
            Step(kind, scope.layout(map(atoms.axes, dims), (*staged.unreduced, *atoms.axes(left))))
            for kind, dims, left in sketch.steps
        ]
    # Axes that become unreduced are either replicated by now, or at the end of a dimension.
    spread = scope.layout(staged.dims, without(target.unreduced, staged.axes, scope.mesh))
    steps += [Step(sdy.ReplicatedToUnreduced, spread), Step(sdy.ShardedToUnreduced, target)]
    return _without_idle(source, steps)


@lru_cache(maxsize=1 << 16)
def traffic(type: Type, source: Layout, target: Layout) -> float:
    """The bytes that each device sends on the cheapest route, with collectives as rings."""
    if source is target or not isinstance(type, TensorType) or _only_slices(type, source, target):
        return 0.0
    shape = _essential(type.shape, source, target)
    staged = _before_unreducing(shape, source, target)
    _, sketch = _plan(shape, source, staged)
    # Without a sketch, everything is reduced and gathered: at most three times the whole.
    share = sketch.cost / math.prod(shape) if sketch else 1 + 2 * bool(source.unreduced)
    return share * abs(math.prod(type.shape)) * element_bytes(type)


def element_bytes(type: TensorType) -> int:
    return type.element_type.byte_width or 1


def _only_slices(type: TensorType, source: Layout, target: Layout) -> bool:
    if source.unreduced:
        return False
    return all(not before or before == after for before, after in zip(source.dims, target.dims))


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


@lru_cache(maxsize=1 << 14)
def _plan(shape: Shape, source: Layout, target: Layout) -> tuple[Atomizer, Sketch | None]:
    scope, atoms = source.scope, _atomizer(source, target)
    if not atoms.is_consistent:
        return atoms, None
    kept = atoms.cut(target.unreduced)
    usable = tuple(atom for atom in atoms.cut(scope.free_axes) if atom not in kept)
    pending = tuple(atom for atom in atoms.cut(source.unreduced) if atom not in kept)
    start, end = (tuple(map(atoms.cut, layout.dims)) for layout in (source, target))
    return atoms, cheapest(Sketch(Goal(shape, start, end, usable), start, pending))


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
