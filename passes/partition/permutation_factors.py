"""Ops that move elements along a sharded dimension, and so from one device to another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from operator import mod

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.ir.layout import block_size
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import CLOSED_DIM, TensorSharding
from meshir.ir.types import Shape
from meshir.ir.values import Value
from meshir.ir.versions import shardy
from meshir.passes.base import option
from meshir.passes.partition.per_op import IGNORED, PerOpPass
from meshir.passes.sharding.exporting.resharding import reshard_around
from meshir.passes.sharding.rules import sharding_rule_of

Place = tuple[int, int]  # which of the operands and results, and which of its dimensions


class ResolvePermutationFactors(PerOpPass, name="sdy-resolve-permutation-factors"):
    """Makes explicit what windows, pads, slices and the like need from other devices."""

    enable_halo_exchange: bool = option(
        default=True, help="exchange with neighbours, rather than replicate the dimension"
    )
    rng_bit_generator_unsafe: bool = option(default=True, help=IGNORED)
    shardy_generates_device_code: bool = option(default=True, help=IGNORED)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        found = {op: dims for op in root.walk() if (dims := self._exchanging_dims(op))}
        if self.enable_halo_exchange:
            wrapped = [op for op in self.candidates(root) if found.pop(op, None)]
            self.partition(wrapped, rewriter)
        for op, dims in found.items():
            _replicate(op, dims)

    def _exchanging_dims(self, op: Operation) -> set[Place]:
        values = [*op.operands, *op.results]
        if not any(value.sharding and value.sharding.splitting_axes for value in values):
            return set()
        found: set[Place] = set()
        for group in _moving_groups(op):
            counts = [self._shard_count(values[index], dim) for index, dim in group]
            sizes = [values[index].shape[dim] for index, dim in group]
            if max(counts) > 1 and not _stays_local(op, group, sizes, counts):
                found.update(place for place, count in zip(group, counts) if count > 1)
        return found

    def _shard_count(self, value: Value, dim: int) -> int:
        if (sharding := value.sharding) is None or not sharding.dims:
            return 1
        return sdy.resolve_mesh(sharding, self.symbols).size_of(sharding.dim_axes[dim])


def _moving_groups(op: Operation) -> Iterator[list[Place]]:
    """The sets of dimensions within which elements change their index."""
    if isinstance(op, hlo.Reshape) and shardy().permutes_precisely:
        yield from _regrouped(op.x.shape, op.result.shape)
    elif isinstance(op, hlo.Concatenate) and shardy().permutes_precisely:
        yield [(index, op.dimension) for index in range(len(op.operands) + 1)]
    elif rule := sharding_rule_of(op):
        tensors = list(enumerate(rule.operands + rule.results))
        for factor in rule.permutation:
            yield [(i, dim) for i, dims in tensors for dim, of in enumerate(dims) if factor in of]


def _regrouped(old: Shape, new: Shape) -> Iterator[list[Place]]:
    """The runs of dimensions that hold the same elements on both sides, unless they are a pair."""
    ends = [
        (math.prod(shape[: dim + 1]), side, dim)
        for side, shape in enumerate((old, new))
        for dim, size in enumerate(shape)
        if size != 1
    ]
    group: list[Place] = []
    previous = None
    for end, side, dim in sorted(ends):
        group.append((side, dim))
        if end == previous:
            if len(group) > 2:
                yield group
            group = []
        previous = end


def _stays_local(op: Operation, group: list[Place], sizes: list[int], counts: list[int]) -> bool:
    """Whether each device already holds the elements that it needs."""
    if isinstance(op, hlo.Reshape):
        # Padding may stand only at the end of each side, behind shards of one size.
        shards: dict[int, int] = {}
        for (side, _), size, count in zip(group, sizes, counts):
            if side in shards and size % count:
                return False
            shards[side] = shards.get(side, 1) * block_size(size, count)
        return shards[0] == shards[1] or not any(map(mod, sizes, counts))
    dim = group[0][1]
    if len(set(counts)) > 1 or min(sizes) < 1:
        return False
    old, new = (block_size(size, counts[0]) for size in (sizes[0], sizes[-1]))
    if isinstance(op, hlo.Slice):
        return (op.start_indices[dim], op.strides[dim], new) == (0, 1, old)
    if isinstance(op, hlo.Pad) and shardy().permutes_precisely:
        low, step, size = op.edge_padding_low[dim], op.interior_padding[dim] + 1, sizes[0]
        edges = (i for start in range(0, size, old) for i in (start, min(start + old, size) - 1))
        return all((low + i * step) // new == i // old for i in edges)
    return False


def _replicate(op: Operation, places: set[Place]) -> None:
    def whole(index: int, sharding: TensorSharding) -> TensorSharding | None:
        dims = (CLOSED_DIM if (index, at) in places else d for at, d in enumerate(sharding.dims))
        wanted = sharding.replace(dims=tuple(dims))
        return None if wanted is sharding else wanted

    values = enumerate((*op.operands, *op.results))
    reshard_around(op, [value.sharding and whole(index, value.sharding) for index, value in values])
