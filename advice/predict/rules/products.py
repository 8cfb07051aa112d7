"""Dots and convolutions.

XLA looks for dimensions on which two of the three tensors agree: first the batch, then the rows or
columns, and last the contracted ones. It moves the third tensor to suit, and goes on among the
devices that share a block. It compares no costs, so a weight may be gathered whole where a small
partial result could have been summed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from meshir.advice.predict.group import Group, Tensor
from meshir.advice.predict.rules import partition
from meshir.advice.predict.rules.windows import Slides, exchange_halos, halo
from meshir.advice.predict.tiles import (
    Tiles,
    changed,
    counts,
    deal,
    others,
    take,
    until,
    used,
    whole,
)
from meshir.dialects.stablehlo.contraction import Contraction
from meshir.dialects.stablehlo.convolution import Convolution
from meshir.passes.planning.atoms import Atoms, ways

LHS, RHS, RESULT = range(3)
Tie = dict[int, int]  # one dimension of the product: which it is of each tensor that has it


class Ties(NamedTuple):
    batch: list[Tie]
    rows: list[Tie]
    columns: list[Tie]
    depth: list[Tie]


@partition.register
def _dot(op: Contraction, group: Group) -> None:
    numbers = op.numbers
    places = iter(range(op.result.rank))
    ties = Ties(
        [{LHS: a, RHS: b, RESULT: next(places)} for a, b in zip(*numbers.batching)],
        [{LHS: dim, RESULT: next(places)} for dim in numbers.free(0, op.lhs.rank)],
        [{RHS: dim, RESULT: next(places)} for dim in numbers.free(1, op.rhs.rank)],
        [{LHS: a, RHS: b} for a, b in zip(*numbers.contracting)],
    )
    _Product(group, ties).partition()


@partition.register
def _convolution(op: Convolution, group: Group) -> None:
    """Space is like rows. In a kernel's gradient the window is the image, and is contracted."""
    numbers, (x, kernel, result) = op.dimension_numbers, group.tensors
    x_batch, *x_space, x_feature = numbers.input_order
    *w_space, w_input, w_output = numbers.kernel_order
    y_batch, *y_space, y_feature = numbers.output_order
    if op.feature_group_count > 1 and kernel.shape[w_input] > 1:
        group.replicate()  # XLA splits groups only if each has one feature
        return
    ties = Ties([], [{LHS: x_batch, RESULT: y_batch}], [], [{LHS: x_feature, RHS: w_input}])
    features = {RHS: w_output, RESULT: y_feature}
    if op.feature_group_count > 1:
        ties.batch.append(features | {LHS: ties.depth.pop()[LHS]})
    elif op.batch_group_count > 1:
        ties.batch.append(features | {LHS: ties.rows.pop()[LHS]})
    else:
        ties.columns.append(features)
    slides = {}
    for a, b, c, window in zip(x_space, w_space, y_space, op.window):
        if kernel.shape[b] > result.shape[c]:  # the roles of the two are swapped
            window = window._replace(
                size=result.shape[c], stride=window.dilation, dilation=window.stride
            )
            tie, kind, positions = {LHS: a, RHS: b}, ties.depth, kernel.shape[b]
        else:
            tie, kind, positions = {LHS: a, RESULT: c}, ties.rows, result.shape[c]
        count = max(group.tensors[side].count([dim]) for side, dim in tie.items())
        is_supported = kind is ties.rows or window.base_dilation == 1
        if is_supported and halo(window, x.shape[a], positions, count) is not None:
            kind.append(tie)
            slides[a] = window, positions
    _Convolution(group, ties, slides).partition()
    exchange_halos(group, x, slides)


class _Product:
    def __init__(self, group: Group, ties: Ties) -> None:
        self.group, self.ties, self.tensors = group, ties, group.tensors
        self.own = {LHS: ties.rows, RHS: ties.columns}

    def partition(self) -> None:
        """Rules that need no permute come first."""
        self._slice_result_last()
        rules = self._all_at_once, self._by_batch, self._by_rows, self._by_depth
        while any(tensor.atoms() for tensor in self.tensors):
            if not any(rule(exact) for exact in (True, False) for rule in rules):
                self._last_resort()

    def _last_resort(self) -> None:
        self._follow(RESULT, self.ties.batch + self.ties.rows + self.ties.columns)

    def _dims(self, side: int, ties: Sequence[Tie]) -> list[int]:
        return [tie[side] for tie in ties]

    def _count(self, side: int, ties: Sequence[Tie]) -> int:
        return self.tensors[side].count(self._dims(side, ties))

    def _split(self, side: int, ties: Sequence[Tie]) -> list[Atoms]:
        return [self.tensors[side].tiles[tie[side]] for tie in ties]

    def _as(self, side: int, leader: int, ties: Sequence[Tie]) -> Tiles:
        """The tiles of `side` if only `ties` are split, and as the leader has them."""
        split = zip(ties, self._split(leader, ties))
        return changed(whole(self.tensors[side].tiles), {t[side]: a for t, a in split if side in t})

    def _follow(self, leader: int, ties: Sequence[Tie]) -> bool:
        """The leader's split of `ties` takes all devices."""
        split = self._split(leader, ties)
        atoms = used(split)
        for side, tiles in enumerate([self._as(side, leader, ties) for side in range(3)]):
            self.group.move(self.tensors[side], tiles)
        self.group.settle(atoms, reversed(split) if ties is self.ties.depth else ())
        return True

    def _has_copies(self) -> bool:
        return any(tensor.atoms() and self.group.copies(tensor) for tensor in self.tensors)

    def _takes_all(self, side: int, ties: Sequence[Tie]) -> bool:
        return self._count(side, ties) == ways(self.group.free)

    def _all_at_once(self, exact: bool) -> bool:
        """Two tensors spend all devices on one kind of dimension."""
        if self._has_copies():
            return False
        result, (batch, _, _, depth) = self.tensors[RESULT], self.ties

        def agree(a: int, b: int, ties: Sequence[Tie]) -> bool:
            return self._takes_all(a, ties) and self._split(a, ties) == self._split(b, ties)

        if agree(LHS, RHS, batch):
            return self._follow(LHS, batch)
        if agree(LHS, RESULT, batch) or agree(RHS, RESULT, batch):
            return self._follow(RESULT, batch)
        for side, own in self.own.items():
            if agree(side, RESULT, own):
                return self._follow(RESULT, own)
        for side in (LHS, RHS):
            is_alone = not self.tensors[1 - side].atoms() and not result.atoms()
            is_larger = self.tensors[side].group_elements > result.group_elements
            if is_alone and is_larger and self._takes_all(side, depth):
                return self._follow(side, depth)
        return False

    def _slice_result_last(self) -> None:
        """Where the result adds contracted axes to those of an operand, it is sliced at the end."""
        result, (batch, rows, columns, depth) = self.tensors[RESULT], self.ties
        if any(self._split(LHS, ties) != self._split(RHS, ties) for ties in (batch, depth)):
            return
        left, right = self._as(RESULT, LHS, batch + rows), self._as(RESULT, RHS, columns)
        made, summed = tuple(a + b for a, b in zip(left, right)), used(self._split(LHS, depth))
        pairs = list(zip(made, result.tiles))
        fits = all(b[: len(a)] == a and not others(b[len(a) :], summed) for a, b in pairs)
        if fits and any(a and a != b for a, b in pairs):
            self.group.move(result, made)

    def _aligned(
        self, dims: Sequence[int], leader: int, split: Sequence[Atoms], tiles: Tiles
    ) -> Tiles:
        """`tiles` with `split` on `dims`. If that takes other devices, the rest are dealt anew."""
        atoms, rest = used(split), whole(tiles, dims)
        if set(used(tiles[dim] for dim in dims)) != set(atoms):
            rest = self._dealt(rest, leader, atoms)
        return changed(rest, dict(zip(dims, split)))

    def _dealt(self, tiles: Tiles, leader: int, without: Atoms) -> Tiles:
        order = self.tensors[leader].atoms() + self.group.copies(self.tensors[leader])
        return deal(others(order, without), counts(tiles))

    def _recut(self, side: int, changes: dict[int, int]) -> Tiles:
        """The same order of devices, with other counts on some dimensions."""
        tensor = self.tensors[side]
        wanted = [changes.get(dim, count) for dim, count in enumerate(counts(tensor.tiles))]
        if wanted == counts(tensor.tiles):
            return tensor.tiles
        return deal(tensor.atoms() + self.group.copies(tensor), wanted)

    def _like(self, side: int, leader: int, ties: Sequence[Tie]) -> Tiles:
        """The tiles of `side` once it splits `ties` as the leader does."""
        dims, split = self._dims(side, ties), self._split(leader, ties)
        tiles = self._recut(side, dict(zip(dims, map(ways, split))))
        return self._aligned(dims, leader, split, tiles)

    def _by_batch(self, exact: bool) -> bool:
        (lhs, rhs, result), batch = self.tensors, self.ties.batch
        count = self._count(RESULT, batch)
        if count == 1 or count not in (self._count(LHS, batch), self._count(RHS, batch)):
            return False
        left, right = self._split(LHS, batch), self._split(RHS, batch)
        if left == right or (not exact and counts(tuple(left)) == counts(tuple(right))):
            leader = LHS if lhs.local_bytes > rhs.local_bytes else RHS
            self.group.move(self.tensors[1 - leader], self._like(1 - leader, leader, batch))
            self.group.move(result, self._like(RESULT, LHS, batch))
        else:
            first, second = (self._with_batch_of_result(side, exact) for side in (LHS, RHS))
            if first is None or second is None:
                return False
            self.group.move(lhs, first)
            self.group.move(rhs, second)
        self.group.settle(used(self._split(RESULT, batch)))
        return True

    def _with_batch_of_result(self, side: int, exact: bool) -> Tiles | None:
        """The atoms for it come from the operand's copies, or else from its other dimensions."""
        tensor, (batch, _, _, depth) = self.tensors[side], self.ties
        if not tensor.atoms():
            return self._as(side, RESULT, batch)
        dims, split = self._dims(side, batch), self._split(RESULT, batch)
        ratio, remainder = divmod(ways(used(split)), tensor.count(dims))
        changes = dict(zip(dims, map(ways, split)))
        own, contracted = self._count(side, self.own[side]), self._count(side, depth)
        if remainder:
            return None
        if ways(self.group.copies(tensor)) % ratio:
            if ratio == own and (ratio != contracted or contracted == self._count(1 - side, depth)):
                changes |= dict.fromkeys(self._dims(side, self.own[side]), 1)
            elif ratio == contracted:
                changes |= dict.fromkeys(self._dims(side, depth), 1)
            else:
                return None
        tiles = self._aligned(dims, RESULT, split, self._recut(side, changes))
        return None if exact and tiles != tensor.tiles else tiles

    def _by_rows(self, exact: bool) -> bool:
        """One operand keeps its rows, or columns, and the other gives up those devices."""
        side, ties = self._kept_rows()
        if not ties:
            return False
        tiles = self._like(side, RESULT, ties)
        if exact and tiles != self.tensors[side].tiles:
            return False
        atoms = used(self._split(RESULT, ties))
        self._give_up(1 - side, atoms)
        self.group.move(self.tensors[side], tiles)
        self.group.settle(atoms)
        return True

    def _kept_rows(self) -> tuple[int, list[Tie]]:
        split = {
            side: (self._count(side, own), self._count(RESULT, own))
            for side, own in self.own.items()
        }
        if matching := [side for side, (a, b) in split.items() if a == b > 1]:
            gathered = {s: split[s][0] * self.tensors[1 - s].local_bytes for s in matching}
            side = min(reversed(matching), key=gathered.__getitem__)
            return side, self.own[side]
        for side, own in self.own.items():
            if min(split[side]) > 1:
                same = (t for t in own if self._count(side, [t]) == self._count(RESULT, [t]) > 1)
                return side, list(same)
        return LHS, []

    def _give_up(self, side: int, atoms: Atoms) -> None:
        """Have an operand the same on all devices along `atoms`."""
        tensor, group, count = self.tensors[side], self.group, ways(atoms)
        if not others(atoms, group.copies(tensor)):
            return
        if ways(group.copies(tensor)) % count == 0:
            group.move(tensor, _on_copies(tensor.tiles, atoms, others(group.copies(tensor), atoms)))
            return
        dims = [dim for dim, split in enumerate(tensor.tiles) if others(split, atoms) != split]
        if not others(tensor.atoms(dims), atoms):
            group.move(tensor, whole(tensor.tiles, dims))
            return
        dims = self._dims_to_gather(side, count)
        if not dims:
            group.move(tensor, self._suiting(side))
            return
        split = deal(atoms, (ways(tensor.tiles[dim]) for dim in dims))
        if set(tensor.atoms(dims)) != set(atoms):
            group.move(tensor, self._aligned(dims, RESULT, split, tensor.tiles))
        group.move(tensor, whole(tensor.tiles, dims))

    def _suiting(self, side: int) -> Tiles:
        """The tiles that the result and the other operand ask of this one."""
        ties, taken = self.ties, self.tensors[RESULT].atoms()
        depth = {
            tie[side]: until(split, taken)
            for tie, split in zip(ties.depth, self._split(1 - side, ties.depth))
        }
        return changed(self._as(side, RESULT, ties.batch + self.own[side]), depth)

    def _dims_to_gather(self, side: int, count: int) -> list[int]:
        own, depth = self.own[side], self.ties.depth
        kept, contracted = self._count(side, own), self._count(side, depth)
        may_gather_own = kept == count and contracted == self._count(1 - side, depth)
        is_small = self.tensors[side].local_bytes <= self.tensors[RESULT].local_bytes
        may_gather_depth = contracted == count and kept == self._count(RESULT, own)
        if may_gather_depth and (is_small or not may_gather_own):
            return self._dims(side, depth)
        return self._dims(side, own) if may_gather_own else []

    def _by_depth(self, exact: bool) -> bool:
        """Both operands split what is contracted, so that each device has some of the terms."""
        result, ties = self.tensors[RESULT], self.ties.depth
        if self._count(LHS, ties) != self._count(RHS, ties):
            ties = [tie for tie in ties if self._count(LHS, [tie]) == self._count(RHS, [tie])]
        if self._count(LHS, ties) == 1:
            return False
        split = self._split(LHS, ties)
        if split != self._split(RHS, ties):
            if exact or any(self._takes_all(RESULT, own) for own in self.own.values()):
                return False
            leader = max((RHS, LHS), key=lambda side: self.tensors[side].local_bytes)
            self.group.move(self.tensors[1 - leader], self._like(1 - leader, leader, ties))
            split = self._split(leader, ties)
        atoms = used(split)
        scattered = [dim for dim in result.tiles if dim and not others(dim, atoms)]
        rest = others(atoms, used(scattered))
        has_room = ways(self.group.copies(result)) % ways(atoms) == 0
        is_agreed = self._split(LHS, self.ties.depth) == self._split(RHS, self.ties.depth)
        if is_agreed and scattered and not has_room and not others(rest, self.group.copies(result)):
            self.group.settle(used(scattered), reversed(scattered))
            self.group.settle(rest, [rest])
        else:
            self.group.move(result, self._summed(atoms))
            self.group.settle(atoms, reversed(split))
        return True

    def _summed(self, atoms: Atoms) -> Tiles:
        """The tiles in which the result comes out of a sum along `atoms`."""
        result, count = self.tensors[RESULT], ways(atoms)
        copies = self.group.copies(result)
        if ways(copies) % count == 0:
            return self._dealt(result.tiles, LHS, atoms) if others(atoms, copies) else result.tiles
        kinds = self.ties.rows, self.ties.columns, self.ties.batch
        fitting = (self._dims(RESULT, ties) for ties in kinds if self._count(RESULT, ties) == count)
        if dims := _dims_split_by(result, atoms) or next(fitting, []):
            split = deal(atoms, (ways(result.tiles[dim]) for dim in dims))
            return self._aligned(dims, LHS, split, result.tiles)
        return whole(result.tiles)


class _Convolution(_Product):
    def __init__(self, group: Group, ties: Ties, slides: Slides) -> None:
        super().__init__(group, ties)
        self._space = [tie for tie in ties.rows if tie[LHS] in slides]

    def _all_at_once(self, exact: bool) -> bool:
        """An operand that splits the groups more finely than the result has its way."""
        groups = self.ties.batch
        leader = max((LHS, RHS), key=lambda side: self._count(side, groups))
        if self._count(leader, groups) > self._count(RESULT, groups):
            return self._follow(leader, groups)
        return super()._all_at_once(exact)

    def _last_resort(self) -> None:
        """Every device does all the work, unless the result splits space or the groups."""
        batch, rows, _, _ = self.ties
        self._follow(RESULT, batch + rows if self._count(RESULT, self._space) > 1 else batch)


def _on_copies(tiles: Tiles, atoms: Atoms, copies: Atoms) -> Tiles:
    """With whole axes along which there are copies in the place of `atoms`."""
    moved = []
    for split in tiles:
        kept = others(split, atoms)
        names = {atom.name for atom in take(copies, ways(split) // ways(kept))}
        moved.append(kept + tuple(atom for atom in copies if atom.name in names))
        copies = others(copies, moved[-1])
    return tuple(moved)


def _dims_split_by(tensor: Tensor, atoms: Atoms) -> list[int]:
    """The dimensions that are split by just these atoms, if there are such."""
    dims = [dim for dim, split in enumerate(tensor.tiles) if others(split, atoms) != split]
    return dims if set(tensor.atoms(dims)) == set(atoms) else []
