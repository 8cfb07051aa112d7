"""How XLA moves a tensor from one layout to another.

It knows a few patterns and takes the first that fits. If none does, it gathers the whole tensor on
every device and slices it again: its log calls that an involuntary full rematerialization.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, takewhile

from meshir.advice.predict.tiles import Tiles, changed, counts, deal, others, take, used, whole
from meshir.dialects.sdy import (
    AllGather,
    AllReduce,
    AllSlice,
    AllToAll,
    Collective,
    CollectivePermute,
    ReduceScatter,
)
from meshir.ir.axes import without
from meshir.ir.layout import Layout, added_axes, reduced_axes
from meshir.ir.types import TensorType, Type
from meshir.passes.planning.atoms import Atomizer, Atoms, ways
from meshir.passes.planning.routes import Step, changing_order, cost_of_steps, route
from meshir.passes.planning.work import FREE, Cost

Move = tuple[type[Collective], Tiles]
Moves = tuple[Move, ...]


@lru_cache(maxsize=1 << 16)
def reshard_steps(type: Type, source: Layout, target: Layout) -> tuple[Step, ...]:
    """The two meshes may have their devices in different orders."""
    if source is target or not isinstance(type, TensorType):
        return ()
    scope = source.scope
    if scope is not target.scope:
        within = reshard_steps(type, source, target.replace(scope=scope))
        if source.axes and target.axes:
            return tuple(changing_order(within, source, target.scope))
        return within
    atomizer = Atomizer(scope.mesh, (*source.axes, *target.axes))
    if target.unreduced or not atomizer.is_consistent:
        return tuple(route(type, source, target))
    if source.unreduced:
        rest = reshard_steps(type, source.reduced, target)
        return with_scatters(source, (Step(AllReduce, source.reduced), *rest))
    start, end = (tuple(map(atomizer.cut, layout.dims)) for layout in (source, target))
    found = moves(start, end, atomizer.cut(scope.free_axes))
    return tuple(Step(kind, scope.layout(map(atomizer.axes, tiles))) for kind, tiles in found)


@lru_cache(maxsize=1 << 16)
def reshard_cost(type: Type, source: Layout, target: Layout) -> Cost:
    steps = reshard_steps(type, source, target)
    return cost_of_steps(type, source, steps) if steps else FREE


def with_scatters(source: Layout, steps: Sequence[Step]) -> tuple[Step, ...]:
    """Each all-reduce that is followed by a slice, as the reduce-scatter that it becomes."""
    befores = (source, *(step.after for step in steps))
    for at, (first, second) in enumerate(pairwise(steps)):
        is_pair = first.kind is AllReduce and second.kind is AllSlice
        if is_pair and (both := scattering(befores[at], first.after, second.after)):
            return (*steps[:at], *both, *steps[at + 2 :])
    return tuple(steps)


def scattering(partial: Layout, reduced: Layout, sliced: Layout) -> list[Step]:
    """No steps, unless the slice begins with axes that are reduced."""
    scope, mesh, summed = partial.scope, partial.scope.mesh, reduced_axes(partial, reduced)
    leading = [
        tuple(takewhile(lambda axis: not without((axis,), summed, mesh), axes))
        for axes in added_axes(reduced, sliced)
    ]
    if not any(leading):
        return []
    dims = [axes + more for axes, more in zip(partial.dims, leading)]
    left = without(partial.unreduced, sum(leading, ()), mesh)
    steps = [
        Step(ReduceScatter, scope.layout(dims, left, partial.reduction)),
        Step(AllReduce, scope.layout(dims, reduced.unreduced, partial.reduction)),
        Step(AllSlice, sliced),
    ]
    return [steps[0], *(step for last, step in pairwise(steps) if step.after is not last.after)]


@lru_cache(maxsize=1 << 16)
def moves(source: Tiles, target: Tiles, devices: Atoms) -> Moves:
    """Among the devices that differ in these atoms."""
    found = _by_pattern(source, target, devices)
    if found is None:
        found = (AllGather, whole(source)), (AllSlice, target)
    return _without_idle(source, found)


def _by_pattern(source: Tiles, target: Tiles, devices: Atoms) -> Moves | None:
    if not used(source):
        return ((AllSlice, target),)
    if not used(target):
        return ((AllGather, target),)
    if (exchanged := _exchanged(source, target)) is not None:
        return exchanged
    pairs = list(zip(counts(source), counts(target)))
    if all(after % before == 0 for before, after in pairs):
        return (AllSlice, _refined(source, target, devices)), (CollectivePermute, target)
    if all(before % after == 0 for before, after in pairs):
        return (CollectivePermute, _refined(target, source, devices)), (AllGather, target)
    for between in _stopovers(source, target, devices):
        if (rest := _by_pattern(between, target, devices)) is not None:
            return (*moves(source, between, devices), *rest)
    return _within_groups(source, target, devices)


def _exchanged(source: Tiles, target: Tiles) -> Moves | None:
    """With equally many tiles, dimensions that have too many hand them to those with too few."""
    wanted = counts(target)
    if math.prod(wanted) != ways(used(source)):
        return None
    found: list[Move] = []
    tiles = source
    while (now := counts(tiles)) != wanted:
        surplus = [count // math.gcd(count, want) for count, want in zip(now, wanted)]
        lack = [want // math.gcd(count, want) for count, want in zip(now, wanted)]
        pairs = ((i, j) for i in range(len(now)) for j in range(len(now)))
        giver, taker = max(pairs, key=lambda at: math.gcd(surplus[at[0]], lack[at[1]]))
        given = take(tiles[giver][::-1], math.gcd(surplus[giver], lack[taker]))[::-1]
        kept = others(tiles[giver], given)
        if kept + given != tiles[giver]:
            found.append((CollectivePermute, changed(tiles, {giver: kept + given})))
        tiles = changed(tiles, {giver: kept, taker: tiles[taker] + given})
        found.append((AllToAll, tiles))
    return (*found, (CollectivePermute, target))


def _refined(coarse: Tiles, fine: Tiles, devices: Atoms) -> Tiles:
    """`coarse`, with its copies used to cut it into as many tiles as `fine` has."""
    if all(b[: len(a)] == a for a, b in zip(coarse, fine)):
        return fine
    more = (after // before for before, after in zip(counts(coarse), counts(fine)))
    return tuple(a + b for a, b in zip(coarse, deal(others(devices, used(coarse)), more)))


def _stopovers(source: Tiles, target: Tiles, devices: Atoms) -> Iterator[Tiles]:
    """Layouts on the way that have as many copies as the target."""
    spare, copies = others(devices, used(source)), ways(others(devices, used(target)))
    if copies > 1:
        fitting = (
            dim for dim, atoms in enumerate(source) if atoms and ways(atoms + spare) == copies
        )
        if (dim := next(fitting, None)) is not None:
            yield whole(source, [dim])
    elif spare:
        empty = (dim for dim, atoms in enumerate(source) if not atoms)
        dim = next((dim for dim in empty if ways(target[dim]) % ways(spare) == 0), None)
        if dim is not None:
            yield changed(source, {dim: spare})


def _within_groups(source: Tiles, target: Tiles, devices: Atoms) -> Moves | None:
    """Dimensions that keep their count stay as they are, and the rest moves among fewer devices."""
    kept = {d: atoms for d, atoms in enumerate(source) if atoms and ways(atoms) == ways(target[d])}
    if not kept:
        return None
    inner, end = others(devices, used(kept.values())), whole(target, kept)
    if others(used(end), inner):
        order = used(whole(source, kept))
        end = deal(order + others(inner, order), counts(end))
    inside = moves(whole(source, kept), end, inner)
    return (*((kind, changed(tiles, kept)) for kind, tiles in inside), (CollectivePermute, target))


def _without_idle(source: Tiles, found: Sequence[Move]) -> Moves:
    befores = (source, *(tiles for _, tiles in found))
    return tuple(move for move, before in zip(found, befores) if move[1] != before)
