"""Candidate routes for a reshard, and what each costs.

A good route shrinks the shards first and grows them last. So each candidate opens with the slices
and reductions, and then either moves every axis to its place, or only fixes the number of blocks
along each dimension and lets one collective-permute sort the axes out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile

from meshir.dialects.sdy import (
    AllGather,
    AllReduce,
    AllSlice,
    AllToAll,
    Collective,
    CollectivePermute,
    ReduceScatter,
)
from meshir.ir.layout import block_size, blocks_nest
from meshir.ir.types import Shape
from meshir.passes.planning.atoms import Atom, Atoms, ways
from meshir.passes.planning.work import ring_share

Dims = tuple[Atoms, ...]
_MERGING = (AllSlice, AllGather, ReduceScatter)


class Goal:
    """Where a tensor is to go. `usable` are the atoms that may split it on the way."""

    def __init__(self, shape: Shape, start: Dims, dims: Dims, usable: Atoms) -> None:
        self.shape = shape
        self.dims = dims
        self.counts = tuple(map(ways, dims))
        self.atoms = tuple(atom for atoms in dims for atom in atoms)
        self.usable = usable
        self._is_even = [
            size % ways(atoms) == size % count == 0
            for size, atoms, count in zip(shape, start, self.counts)
        ]

    def allows(self, dim: int, before: int, after: int) -> bool:
        """Whether one collective can change a dimension's count of blocks so, adding no padding."""
        size = self.shape[dim]
        return size % after == 0 if self._is_even[dim] else blocks_nest(size, before, after)


class PartialRoute:
    """A route so far. `pending` atoms are still to be reduced; an impossible route costs inf."""

    __slots__ = ("goal", "dims", "pending", "steps", "cost", "_exchange")

    def __init__(self, goal: Goal, dims: Dims, pending: Atoms) -> None:
        self.goal = goal
        self.dims = dims
        self.pending = pending
        self.steps: tuple[tuple[type[Collective], Dims, Atoms], ...] = ()
        self.cost = 0.0  # in elements sent
        # Of the all-to-alls at the end, which run as one: sources, targets and the group's size.
        self._exchange: tuple[Sequence[int], Sequence[int], int] = ((), (), 1)

    @property
    def shard_size(self) -> int:
        return math.prod(map(block_size, self.goal.shape, map(ways, self.dims)))

    def is_free(self, atom: Atom) -> bool:
        return atom not in self.pending and not any(atom in atoms for atoms in self.dims)

    def kept(self, dim: int) -> int:
        """How many leading atoms of a dimension can stay where they are."""
        atoms, wanted, allows = self.dims[dim], self.goal.dims[dim], self.goal.allows
        length = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(atoms, wanted)))
        count = ways(atoms[:length])
        fits = allows(dim, ways(atoms), count) and allows(dim, count, self.goal.counts[dim])
        return length if fits else 0

    def missing(self, dim: int) -> Atoms:
        """The atoms that a dimension can take next: none while wrong ones are in the way."""
        length = len(self.dims[dim])
        return self.goal.dims[dim][length:] if not length or self.kept(dim) == length else ()

    def sliced(self, added: Sequence[Atoms]) -> PartialRoute:
        return self._then(AllSlice, _joined(self.dims, added), self.pending)

    def scattered(self, added: Sequence[Atoms]) -> PartialRoute:
        left = tuple(atom for atom in self.pending if not any(atom in more for more in added))
        after = self._then(ReduceScatter, _joined(self.dims, added), left)
        if after is not self:
            count = math.prod(map(ways, added))
            after.cost += after.shard_size * count * ring_share("reduce_scatter", count)
        return after

    def reduced(self) -> PartialRoute:
        after = self._then(AllReduce, self.dims, ())
        after.cost += self.shard_size * ring_share("all_reduce", ways(self.pending))
        return after

    def gathered(self, lengths: Sequence[int]) -> PartialRoute:
        """With only so many atoms left in each dimension."""
        after = self._then(AllGather, tuple(a[:n] for a, n in zip(self.dims, lengths)), ())
        count = math.prod(ways(atoms[n:]) for atoms, n in zip(self.dims, lengths))
        after.cost += self.shard_size * ring_share("all_gather", count)
        return after

    def moved(self, source: int, length: int, target: int) -> PartialRoute:
        """With all but the first `length` atoms of one dimension at the end of another."""
        dims, run = list(self.dims), self.dims[source][length:]
        dims[source], dims[target] = dims[source][:length], dims[target] + run
        after = self._then(AllToAll, tuple(dims), ())
        sources, targets, count = self._exchange
        if source in targets or target in sources:
            sources, targets, count = (), (), 1
        after._exchange = (*sources, source), (*targets, target), count * ways(run)
        growth = ring_share("all_to_all", count * ways(run)) - ring_share("all_to_all", count)
        after.cost += max(self.shard_size, after.shard_size) * growth
        return after

    def permuted(self, dims: Dims) -> PartialRoute:
        after = self._then(CollectivePermute, dims, ())
        after.cost += 0 if after is self else self.shard_size
        return after

    def _then(self, kind: type[Collective], dims: Dims, pending: Atoms) -> PartialRoute:
        if dims == self.dims and pending == self.pending:
            return self
        after = PartialRoute(self.goal, dims, pending)
        merges = self.steps and self.steps[-1][0] is kind and kind in _MERGING
        after.steps = (*(self.steps[:-1] if merges else self.steps), (kind, dims, pending))
        changes = ((d, a, b) for d, (a, b) in enumerate(zip(self.dims, dims)) if a != b)
        is_possible = all(self.goal.allows(d, ways(a), ways(b)) for d, a, b in changes)
        after.cost = self.cost if is_possible else math.inf
        return after


def cheapest(start: PartialRoute) -> PartialRoute:
    """Of routes that send equally much, the one with the fewest steps, and then the first."""
    best, best_rank = start, (math.inf, 0)
    for opening in _openings(start):
        if opening.cost > best_rank[0]:
            continue
        for finish in (_by_placing, _by_permuting, _by_gathering):
            route = finish(opening)
            if route and (rank := (round(route.cost, 6), len(route.steps))) < best_rank:
                best, best_rank = route, rank
            if route and route.cost < math.inf and not _exchanges(route, opening):
                break
    return best


def _exchanges(route: PartialRoute, opening: PartialRoute) -> bool:
    """False if all that `route` adds is slices and then a gather, which nothing can beat."""
    kinds = [kind for kind, _, _ in route.steps[len(opening.steps) :]]
    return kinds not in ([], [AllSlice], [AllGather], [AllSlice, AllGather])


def _openings(start: PartialRoute) -> Iterator[PartialRoute]:
    """Ways to be rid of the partial results."""
    if not start.pending:
        yield start
        return
    in_place = _scattered_in_place(start)
    early = [tuple(filter(in_place.is_free, atoms)) for atoms in start.goal.dims]
    for route in dict.fromkeys((in_place, start.sliced(_free_runs(start, early)), start)):
        yield route.reduced()
        order = [atom for atom in start.goal.atoms if atom in route.pending]
        run = (*order, *(atom for atom in route.pending if atom not in order))
        for dim in range(len(start.dims)) if run else ():
            yield route.scattered(_only(dim, run, start))


def _scattered_in_place(route: PartialRoute) -> PartialRoute:
    """Slice, and else reduce-scatter, for as long as that puts atoms where they belong."""
    while True:
        missing = [route.missing(dim) for dim in range(len(route.dims))]
        after = route.sliced(_free_runs(route, missing))
        if after is route:
            after = route.scattered(
                [tuple(takewhile(route.pending.__contains__, atoms)) for atoms in missing]
            )
        if after is route:
            return route
        route = after


def _by_placing(route: PartialRoute) -> PartialRoute | None:
    """Slice or move each atom into place, and gather what is in the way."""
    dims, seen = range(len(route.dims)), set()
    while route.dims != route.goal.dims:
        # An uneven dimension may have to give back what it took, if it cannot get the rest at once.
        if route.dims in seen or route.cost == math.inf:
            return None
        seen.add(route.dims)
        missing = [route.missing(dim) for dim in dims]
        sliced = route.sliced(_free_runs(route, missing))
        if sliced is not route:
            route = sliced
        elif (target := next((dim for dim in dims if missing[dim]), None)) is not None:
            route = _fetched(route, target, missing[target])
        else:
            route = _unblocked(route)
    return route


def _fetched(route: PartialRoute, target: int, wanted: Atoms) -> PartialRoute:
    """Bring the first of `wanted` over from the dimension that has it, with those behind it."""
    source = next(dim for dim, atoms in enumerate(route.dims) if wanted[0] in atoms)
    position = route.dims[source].index(wanted[0])
    run = route.dims[source][position:]
    if run == wanted[: len(run)]:
        # Atoms that are to follow make the exchange smaller if they come along.
        followers = tuple(takewhile(route.is_free, wanted[len(run) :]))
        together = route.sliced(_only(source, followers, route)).moved(source, position, target)
        if together.cost < math.inf:
            return together
    moved = route.moved(source, position, target)
    if moved.cost < math.inf:
        return moved
    lengths = list(map(len, route.dims))
    lengths[source] = lengths[source] - 1 if len(run) > 1 else route.kept(source)
    return route.gathered(lengths)


def _unblocked(route: PartialRoute) -> PartialRoute:
    """Gather in one dimension that waits for atoms, losing few that are needed; or else in all."""
    goal = route.goal
    kept = [route.kept(dim) for dim in range(len(goal.dims))]
    waiting = [dim for dim, length in enumerate(kept) if length < len(goal.dims[dim])]
    if not waiting:
        return route.gathered(kept)
    first = min(waiting, key=lambda d: ways(a for a in route.dims[d][kept[d] :] if a in goal.atoms))
    return route.gathered([kept[d] if d == first else len(a) for d, a in enumerate(route.dims)])


def _by_permuting(route: PartialRoute) -> PartialRoute | None:
    """Give each dimension at least its final count of blocks, with whichever atoms, and permute."""
    goal = route.goal
    spare = [atom for atom in dict.fromkeys(goal.atoms + goal.usable) if route.is_free(atom)]
    added: list[Atoms] = []
    short: list[tuple[int, Atom]] = []
    for dim, (atoms, wanted) in enumerate(zip(route.dims, goal.dims)):
        lacking = _unmatched(wanted, atoms)
        added.append(_take_like(lacking, spare))
        short += [(dim, atom) for atom in _unmatched(lacking, added[-1])]
    route = route.sliced(added)
    for target, atom in short:
        for source, (atoms, wanted) in enumerate(zip(route.dims, goal.dims)):
            surplus = [found.size for found in _unmatched(atoms, wanted)]
            if atom.size in surplus and atoms[-1].size == atom.size:
                route = route.moved(source, len(atoms) - 1, target)
                break
        else:
            return None
    unwanted = [atom for atom in goal.usable if atom not in goal.atoms]
    extra = [_take_like(_unmatched(a, b), unwanted) for a, b in zip(route.dims, goal.dims)]
    return route.permuted(_joined(goal.dims, extra)).gathered(list(map(len, goal.dims)))


def _by_gathering(route: PartialRoute) -> PartialRoute:
    """Always possible."""
    route = route.gathered([route.kept(dim) for dim in range(len(route.dims))])
    return route.sliced([b[len(a) :] for a, b in zip(route.dims, route.goal.dims)])


def _free_runs(route: PartialRoute, dims: Sequence[Atoms]) -> list[Atoms]:
    return [tuple(takewhile(route.is_free, atoms)) for atoms in dims]


def _only(dim: int, atoms: Atoms, route: PartialRoute) -> list[Atoms]:
    return [atoms if other == dim else () for other in range(len(route.dims))]


def _joined(dims: Dims, added: Sequence[Atoms]) -> Dims:
    return tuple([atoms + more for atoms, more in zip(dims, added)])


def _take_like(models: Atoms, pool: list[Atom]) -> Atoms:
    """Take from `pool` an atom of the size of each model, as far as there are any."""
    taken = []
    for model in models:
        if found := next((atom for atom in pool if atom.size == model.size), None):
            pool.remove(found)
            taken.append(found)
    return tuple(taken)


def _unmatched(atoms: Atoms, others: Atoms) -> Atoms:
    """What is left of `atoms` once each of `others` has cancelled one of its size."""
    left = list(atoms)
    _take_like(others, left)
    return tuple(left)
