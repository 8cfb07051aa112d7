"""Gather and scatter.

Each relates an operand to slices through indices. XLA has four ways to split that, and takes first
the one that leads to the smallest buffers, and of those the one that sends least.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meshir.advice.predict.group import Group, Tensor
from meshir.advice.predict.rules import partition
from meshir.advice.predict.tiles import changed, counts, deal, others, until, used, whole
from meshir.dialects.sdy import AllSlice
from meshir.dialects.stablehlo.gather import Gather
from meshir.dialects.stablehlo.indexing import Indexing
from meshir.dialects.stablehlo.scatter import Scatter
from meshir.passes.planning.atoms import Atoms, ways
from meshir.passes.planning.routes import shard_bytes
from meshir.passes.sharding.exporting.op_reshards import reduction_of

OPERAND, INDICES, SLICES = range(3)


class Way(NamedTuple):
    """Split some dimensions as the tensor in the role `leader` does.

    Each of `ties` gives one such dimension for every role that has it.
    """

    leader: int
    ties: Sequence[dict[int, int]]
    is_partial: bool = False


@partition.register
def _gather(op: Gather, group: Group) -> None:
    """From a split table each device takes the rows that it has, and the slices are summed."""
    batch, windows, rows, lookups = _ways(op.indexing, *group.tensors)
    ways = [windows, rows._replace(is_partial=True), lookups]
    _partition(group, [OPERAND, INDICES, SLICES], batch, ways)


@partition.register
def _scatter(op: Scatter, group: Group) -> None:
    """With split updates each device writes into a whole copy, and the copies are combined."""
    count = len(op.results)
    tensors = group.tensors[0], group.tensors[count], group.tensors[count + 1]
    batch, windows, rows, lookups = _ways(op.indexing, *tensors)
    combines = count == 1 and reduction_of(op)
    ways = [windows, rows, *([lookups._replace(is_partial=True)] if combines else [])]
    roles = [*[OPERAND] * count, INDICES, *[SLICES] * count, *[OPERAND] * count]
    _partition(group, roles, batch, ways)


def _ways(indexing: Indexing, x: Tensor, indices: Tensor, slices: Tensor) -> Sequence[Way]:
    batch, windows, lookups = [], [], []
    rows = [{OPERAND: dim} for dim in indexing.collapsed_dims if dim in indexing.index_map]
    for dim, (along, index) in enumerate(indexing.slice_dims(len(x.shape), len(indices.shape))):
        if along is None:
            assert index is not None
            lookups.append({INDICES: index, SLICES: dim})
        elif index is not None:
            batch.append({OPERAND: along, INDICES: index, SLICES: dim})
        elif slices.shape[dim] == x.shape[along]:
            windows.append({OPERAND: along, SLICES: dim})
        elif slices.shape[dim] == 1 and along in indexing.index_map:
            rows.append({OPERAND: along})
    return Way(INDICES, batch), Way(OPERAND, windows), Way(OPERAND, rows), Way(INDICES, lookups)


def _partition(group: Group, roles: Sequence[int], batch: Way, ways: Sequence[Way]) -> None:
    group.adopt(min(_outcomes(group, roles, batch, ways), key=_price))


def _take_batch(group: Group, roles: Sequence[int], batch: Way) -> None:
    """The side that splits the batch more finely leads, if the other has the copies to follow."""
    sides = {role: group.tensors[roles.index(role)] for role in (OPERAND, INDICES)}
    count = {role: x.count(tie[role] for tie in batch.ties) for role, x in sides.items()}
    follower, leader = sorted(sides, key=count.__getitem__)
    if count[follower] * ways(group.copies(sides[follower])) % count[leader] == 0:
        _take(group, roles, batch._replace(leader=leader))


def _outcomes(
    group: Group, roles: Sequence[int], batch: Way, ways: Sequence[Way]
) -> Iterator[Group]:
    """One for each order of the ways that apply. The batch is split as soon as it can be."""
    _take_batch(group, roles, batch)
    trials = [(way, trial) for way in ways if _take(trial := group.fork(), roles, way)]
    if group.tensors[roles.index(SLICES)].group_bytes >= group.tensors[OPERAND].group_bytes:
        # An operand that is no larger than the slices keeps its rows split only as a last resort.
        trials = [(way, trial) for way, trial in trials if len(way.ties[0]) > 1] or trials
    for way, trial in trials:
        yield from _outcomes(trial, roles, batch, [other for other in ways if other is not way])
    if not trials:
        group.replicate()
        yield group


def _take(group: Group, roles: Sequence[int], way: Way) -> bool:
    leader = group.tensors[roles.index(way.leader)]
    split = [leader.tiles[tie[way.leader]] for tie in way.ties]
    if not (atoms := used(split)):
        return False
    for tensor, role in zip(group.tensors, roles):
        if role in way.ties[0]:
            wanted = {tie[role]: each for tie, each in zip(way.ties, split)}
            rest = tuple(until(dim, atoms) for dim in whole(tensor.tiles, wanted))
            group.move_unnamed(tensor, changed(rest, wanted))
        else:
            _give_up(group, tensor, atoms)
    group.settle(atoms, reversed(split) if way.is_partial else ())
    return True


def _give_up(group: Group, tensor: Tensor, atoms: Atoms) -> None:
    """Have a tensor the same on all devices along `atoms`."""
    copies = group.copies(tensor)
    if not others(atoms, copies):
        return
    lack, kept = ways(atoms) // math.gcd(ways(atoms), ways(copies)), []
    for count in counts(tensor.tiles):  # the first dimensions make up for a lack of copies
        kept.append(count // math.gcd(count, lack))
        lack //= math.gcd(count, lack)
    group.move(tensor, deal(others(tensor.atoms() + copies, atoms), kept))


def _price(group: Group) -> tuple[int, int]:
    """The largest buffer, and the bytes that collectives put out."""
    execution = group.execution()
    largest, sent = max(tensor.local_bytes for tensor in group.tensors), 0
    for tensor, steps in zip(group.tensors, (*execution.before, *execution.after)):
        for kind, after in steps:
            size = shard_bytes(tensor.type, after)
            largest, sent = max(largest, size), sent + size * (kind is not AllSlice)
    return largest, sent
