"""Ops that reshape, join, cut, sort or reduce."""

from __future__ import annotations

from meshir.advice.predict.group import Group
from meshir.advice.predict.rules import partition
from meshir.advice.predict.rules.factors import (
    Factors,
    dividing,
    factors_of,
    follow_result,
    moved_aside,
    run_in,
    tiles_of,
)
from meshir.advice.predict.rules.shifts import shift_of
from meshir.advice.predict.rules.windows import run_shift
from meshir.advice.predict.tiles import used, whole
from meshir.dialects.chlo.top_k import TopK
from meshir.dialects.stablehlo.calls import CustomCall
from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.dialects.stablehlo.linear_algebra import Fft
from meshir.dialects.stablehlo.random import Rng, RngBitGenerator
from meshir.dialects.stablehlo.reduction import Reduce
from meshir.dialects.stablehlo.shape import Concatenate, Iota, Reshape
from meshir.dialects.stablehlo.slicing import DynamicSlice, DynamicUpdateSlice
from meshir.dialects.stablehlo.sorting import Sort
from meshir.ir.attributes import StringAttr
from meshir.ir.layout import block_size
from meshir.ir.operation import Operation
from meshir.ir.sharding_rule import FactorKind, ShardingRule
from meshir.passes.directives import frontend_attributes
from meshir.passes.planning.atoms import ways
from meshir.passes.sharding.exporting.op_reshards import reduction_of


@partition.register(ConstantLike | Iota | Rng)
def _generate(op: Operation, group: Group) -> None:
    """Each device makes its own block."""
    for operand in group.operands:
        group.move(operand, {})


@partition.register(TopK | RngBitGenerator)
def _replicate(op: Operation, group: Group) -> None:
    """Shardings propagate through these, but XLA does not split them."""
    group.replicate()


@partition.register
def _fft(op: Fft, group: Group) -> None:
    """If the result splits a transformed dimension, the batch is gathered too."""
    result = group.results[0]
    if any(result.tiles[-len(op.fft_length) :]):
        group.replicate()
    else:
        run_in(group, result.tiles)


@partition.register
def _custom_call(op: CustomCall, group: Group) -> None:
    """JAX's linear algebra splits the batch as its operands do, whatever the result asks for."""
    stated = frontend_attributes(op.attributes).get("num_batch_dims")
    if not (isinstance(stated, StringAttr) and stated.value.isdecimal() and op.operands):
        follow_result(op, group)
        return
    batch = range(min(int(stated.value), *(len(tensor.shape) for tensor in group.tensors)))
    leader = max(group.operands, key=lambda operand: operand.count(batch))
    tiles = {dim: leader.tiles[dim] for dim in batch}
    for tensor in group.tensors:
        group.move(tensor, tiles)


@partition.register
def _reshape(op: Reshape, group: Group) -> None:
    """In the layout of the result if the operand can have it, or else in that of the operand."""
    if (rule := op.sharding_rule()) is None:
        group.replicate()
        return
    choices = [_carried_over(group, rule, side) for side in (1, 0)]
    whole_ones = (
        factors
        for factors, tensor in zip(choices, reversed(group.tensors))
        if used(factors.values()) == tensor.atoms()
    )
    finest = max(choices, key=lambda factors: ways(used(factors.values())))
    factors = next(whole_ones, finest)
    for tensor, mapping in zip(group.tensors, rule.operands + rule.results):
        group.move_unnamed(tensor, tiles_of(factors, mapping, rule))


def _carried_over(group: Group, rule: ShardingRule, side: int) -> Factors:
    """What the other side of a reshape can have of this side's split."""
    mappings = rule.operands + rule.results
    mapping, other = mappings[side], mappings[1 - side]
    factors = {
        factor: atoms
        if (factor,) in mapping and (factor,) in other
        else dividing(atoms, rule.sizes[factor])
        for factor, atoms in factors_of(group.tensors[side].tiles, mapping, rule).items()
        if rule.kind(factor) is FactorKind.PLAIN
    }
    for each in (other, mapping):
        kept = used(tiles_of(factors, each, rule))
        factors = {f: atoms for f, atoms in factors.items() if atoms and atoms[0] in kept}
    return factors


@partition.register
def _concatenate(op: Concatenate, group: Group) -> None:
    if shift := shift_of(op):
        run_shift(group, shift)
    else:
        run_in(group, moved_aside(group.results[0], [op.dimension]))


@partition.register
def _sort(op: Sort, group: Group) -> None:
    run_in(group, moved_aside(group.results[0], [op.axis]))


@partition.register
def _dynamic_slice(op: DynamicSlice, group: Group) -> None:
    """A dimension that is cut is gathered, however little of it is wanted."""
    x, result = group.operands[0], group.results[0]
    cut = [dim for dim, size in enumerate(x.shape) if size != result.shape[dim]]
    run_in(group, whole(result.tiles, cut))


@partition.register
def _dynamic_update_slice(op: DynamicUpdateSlice, group: Group) -> None:
    """An update that is known to lie in one block is written there. Otherwise all is gathered."""
    (x, update, *_), result = group.operands, group.results[0]
    cut = [dim for dim, size in enumerate(x.shape) if size != update.shape[dim]]

    def is_in_one_block(dim: int) -> bool:
        block, size = block_size(x.shape[dim], result.count([dim])), update.shape[dim]
        if size == 1 or not result.tiles[dim]:
            return True
        start = op.start_indices[dim].constant
        first = None if start is None else int(start.values()[0].real)
        return first is not None and first // block == (first + size - 1) // block

    if all(map(is_in_one_block, cut)):
        group.move(x, result.tiles)
        group.move(update, whole(result.tiles, cut))
    else:
        run_in(group, whole(result.tiles, cut))


@partition.register
def _reduce(op: Reduce, group: Group) -> None:
    """In the layout of the operand. Several results at once are gathered and reduced again."""
    x = group.operands[0]
    run_in(group, x.tiles, group.operands)
    run_in(group, tuple(x.tiles[dim] for dim in op.kept(range(len(x.shape)))), group.results)
    for atoms in [x.tiles[dim] for dim in reversed(op.dimensions)]:
        if len(op.results) == 1 and reduction_of(op):
            group.settle(atoms, [atoms])
        else:
            kind = "all_reduce" if len(op.results) == 1 else "all_gather"
            for result in group.results:
                group.exchange(kind, atoms, result.local_bytes)
