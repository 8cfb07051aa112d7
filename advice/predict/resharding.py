"""How XLA moves a tensor from one layout to another.

It knows a few patterns and takes the first that fits. If none does, it gathers the whole tensor on
every device and slices it again: its log calls that an involuntary full rematerialization.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, permutations
from operator import add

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
            return with_scatters(source, (*steps[:at], *both, *steps[at + 2 :]))
    return tuple(steps)


def scattering(partial: Layout, reduced: Layout, sliced: Layout) -> list[Step]:
    """No steps, unless the slice is along some of the axes that are reduced."""
    scope, mesh, summed = partial.scope, partial.scope.mesh, reduced_axes(partial, reduced)
    added = added_axes(reduced, sliced)
    rests = [without(axes, summed, mesh) for axes in added]
    scattered = [without(axes, rest, mesh) for axes, rest in zip(added, rests)]
    if not any(scattered):
        return []
    dims = [axes + more for axes, more in zip(partial.dims, scattered)]
    left = without(partial.unreduced, sum(scattered, ()), mesh)
    steps = [
        Step(ReduceScatter, scope.layout(dims, left, partial.reduction)),
        Step(AllReduce, scope.layout(dims, reduced.unreduced, partial.reduction)),
        Step(AllSlice, scope.layout(map(add, dims, rests), reduced.unreduced, partial.reduction)),
        Step(CollectivePermute, sliced),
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
    if (swapped := _swapped(source, target)) is not None:
        return swapped
    pairs = list(zip(counts(source), counts(target)))
    if all(after % before == 0 for before, after in pairs):
        return (AllSlice, _refined(source, target, devices)), (CollectivePermute, target)
    if all(before % after == 0 for before, after in pairs):
        return (CollectivePermute, _refined(target, source, devices)), (AllGather, target)
    if ways(used(source)) == ways(used(target)) and (found := _recut(source, target, devices)):
        return found
    for between in _stopovers(source, target, devices):
        first, rest = _by_pattern(source, between, devices), _by_pattern(between, target, devices)
        if first is not None and rest is not None:
            return first + rest
    return _within_groups(source, target, devices)


def _swapped(source: Tiles, target: Tiles) -> Moves | None:
    """If dimensions only trade their counts, each trade is an all-to-all."""
    wanted, tiles = counts(target), source
    if sorted(wanted) != sorted(counts(source)):
        return None
    found: list[Move] = []
    while (now := counts(tiles)) != wanted:
        wrong = [dim for dim, count in enumerate(now) if count != wanted[dim]]
        taker = min(reversed(wrong), key=now.__getitem__)
        givers = [dim for dim in wrong if now[dim] == wanted[taker]]
        giver = next((dim for dim in givers if wanted[dim] == now[taker] > 1), givers[0])
        if wanted[taker] % now[taker]:
            return None
        found += _handed_over(tiles, giver, taker, wanted[taker] // now[taker])
        tiles = found[-1][1]
    return (*found, (CollectivePermute, target))


def _handed_over(tiles: Tiles, giver: int, taker: int, count: int) -> Moves:
    given = take(tiles[giver][::-1], count)[::-1]
    kept = others(tiles[giver], given)
    return (
        (CollectivePermute, changed(tiles, {giver: kept + given})),
        (AllToAll, changed(tiles, {giver: kept, taker: tiles[taker] + given})),
    )


def _recut(source: Tiles, target: Tiles, devices: Atoms) -> Moves | None:
    """One dimension joins another; or a dimension keeps a part, and the rest counts as its own."""
    now, wanted = counts(source), counts(target)
    wrong = [dim for dim, count in enumerate(now) if count != wanted[dim]]
    for giver, taker in permutations(wrong, 2):
        if wanted[giver] == 1 < now[taker] and wanted[taker] == now[taker] * now[giver]:
            joined = _handed_over(source, giver, taker, now[giver])
            return joined + moves(joined[-1][1], target, devices)
    for dim in wrong:
        kept = take(source[dim], wanted[dim])
        if ways(kept) == wanted[dim] > 1:
            rest = others(source[dim], kept)
            found = moves((*changed(source, {dim: kept}), rest), (*target, ()), devices)
            return (
                (CollectivePermute, changed(source, {dim: kept + rest})),
                *((kind, changed(at[:-1], {dim: at[dim] + at[-1]})) for kind, at in found),
            )
    return None


def _refined(coarse: Tiles, fine: Tiles, devices: Atoms) -> Tiles:
    """`coarse`, with its copies used to cut it into as many tiles as `fine` has."""
    if all(b[: len(a)] == a for a, b in zip(coarse, fine)):
        return fine
    more = (after // before for before, after in zip(counts(coarse), counts(fine)))
    return tuple(a + b for a, b in zip(coarse, deal(others(devices, used(coarse)), more)))


def _stopovers(source: Tiles, target: Tiles, devices: Atoms) -> Iterator[Tiles]:
    """Layouts to try on the way, where one of the ends has copies."""
    spare, copies = others(devices, used(source)), others(devices, used(target))
    if spare and not copies and source[0] == () and target == (*source[1:], spare):
        yield (*source[1:], ())
    for dim, atoms in enumerate(source):
        if atoms and ways(atoms + spare) == ways(copies):
            yield whole(source, [dim])
            return
        if spare and not copies and not atoms and ways(target[dim]) % ways(spare) == 0:
            yield changed(source, {dim: spare})
            return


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
