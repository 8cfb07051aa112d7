"""Ops that cut a block out of a tensor, or put one into a larger tensor."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import (
    ELEMENTS,
    FUNCTION_TYPE_SYNTAX,
    INTEGERS,
    STABLEHLO,
    TENSOR,
    HloOp,
    Movement,
    bounded_tensor,
    bounds_of,
    size_limits,
)
from meshir.dialects.stablehlo.dims import indexed
from meshir.dialects.stablehlo.rules import indexed as rules
from meshir.ir.arrays import Array, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import tensor_of
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.fields import attribute, operand, operands
from meshir.ir.kinds import I64_ARRAY
from meshir.ir.operation import Access
from meshir.ir.sharding_rule import FactorKind, PropagationClass, RuleBuilder, ShardingRule
from meshir.ir.spelling import bracketed, comma_separated
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import DYNAMIC, I1, Shape, TensorType
from meshir.ir.values import Value
from meshir.ir.versions import shardy

__all__ = ["DynamicSlice", "DynamicUpdateSlice", "Pad", "Slice"]

SCALAR = tensor_of(ELEMENTS, rank=0)
SCALAR_INDEX = tensor_of(INTEGERS, rank=0)
Amounts = Sequence[int]  # one number for each dimension


class _Resize(Movement, abstract=True):
    """Changes sizes by fixed amounts, so that shards must trade elements with their neighbours."""

    __slots__ = ()
    x: Value = operand(TENSOR)

    def sharding_rule(self) -> ShardingRule:
        return self._rule(blocked=False)

    def conservative_sharding_rule(self) -> ShardingRule:
        return self._rule(blocked=True)

    def _rule(self, blocked: bool) -> ShardingRule:
        rule = RuleBuilder(self)
        for dim, (before, after) in enumerate(zip(self.x.shape, self.result.shape)):
            if before == after and not self._shifts(dim):
                rule.add(before, dim, dim)
            else:
                rule.add(before, dim, dim, FactorKind.PERMUTATION, blocked and before != after)
        return rule.build()

    def _shifts(self, dim: int) -> bool:
        """Whether the elements move along a dimension, even if it keeps its size."""
        return False


class Slice(_Resize):
    """`x[start:limit:stride]` in every dimension."""

    __slots__ = ()
    start_indices: tuple[int, ...] = attribute(I64_ARRAY)
    limit_indices: tuple[int, ...] = attribute(I64_ARRAY)
    strides: tuple[int, ...] = attribute(I64_ARRAY)
    access = Access.WINDOW
    syntax = "$x custom<SliceRanges>" + FUNCTION_TYPE_SYNTAX
    jvp = build.linear

    def infer(self) -> TensorType:
        source = self.x.tensor_type
        ranges = self.start_indices, self.limit_indices, self.strides
        return source.with_shape(sliced_shape(self, size_limits(source), *ranges))

    def evaluate(self, x: Array) -> Array:
        return sliced(x, self.start_indices, self.limit_indices, self.strides)

    def fold(self) -> Value | None:
        return self.unchanged(self.x, self.x.tensor_type.is_static)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        cotangent, amounts = build.sole(cotangents), []
        for size, taken, start, step in zip(
            self.x.shape, cotangent.shape, self.start_indices, self.strides
        ):
            amounts.append((start, size - start - _spread_size(taken, step - 1), step - 1))
        return build.pad(cotangent, amounts)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(
            start_indices=(0, *self.start_indices),
            limit_indices=(batch.size, *self.limit_indices),
            strides=(1, *self.strides),
        )


@STABLEHLO.directive
class SliceRanges(Directive):
    attributes = ("start_indices", "limit_indices", "strides")

    def read(self, draft: Draft, parsed: list[list[int | None]]) -> None:
        draft.set(
            start_indices=[start for start, _, _ in parsed],
            limit_indices=[limit for _, limit, _ in parsed],
            strides=[1 if stride is None else stride for _, _, stride in parsed],
        )

    def write(self, op: Slice, printer: OpPrinter) -> str:
        return bracketed(map(_spell_range, op.start_indices, op.limit_indices, op.strides))


def _spread_size(size: int, interior: int) -> int:
    return size + max(size - 1, 0) * interior


def _spell_range(start: int, limit: int, stride: int) -> str:
    return f"{start}:{limit}" if stride == 1 else f"{start}:{limit}:{stride}"


class Pad(_Resize):
    """Puts `padding_value` around and between the elements. Negative edge padding cuts."""

    __slots__ = ()
    padding_value: Value = operand(SCALAR)
    edge_padding_low: tuple[int, ...] = attribute(I64_ARRAY)
    edge_padding_high: tuple[int, ...] = attribute(I64_ARRAY)
    interior_padding: tuple[int, ...] = attribute(I64_ARRAY)
    syntax = (
        "$x `,` $padding_value `,` `low` `=` $edge_padding_low `,` `high` `=` $edge_padding_high"
        " `,` `interior` `=` $interior_padding" + FUNCTION_TYPE_SYNTAX
    )
    jvp = build.linear

    def _shifts(self, dim: int) -> bool:
        amounts = self.edge_padding_low, self.edge_padding_high, self.interior_padding
        return shardy().marks_factors and any(amount[dim] for amount in amounts)

    @property
    def amounts(self) -> tuple[Amounts, Amounts, Amounts]:
        return self.edge_padding_low, self.edge_padding_high, self.interior_padding

    def infer(self) -> TensorType:
        self.check_same_elements(operand=self.x, padding_value=self.padding_value)
        source = self.x.tensor_type
        shape = padded_shape(self, source.shape, *self.amounts)
        bounds = padded_shape(self, bounds_of(source), *self.amounts)
        return bounded_tensor(shape, source.element_type, bounds)

    def evaluate(self, x: Array, padding_value: Array) -> Array:
        return padded(self, x, padding_value, *self.amounts)

    def fold(self) -> Value | None:
        gaps = (gap for gap, size in zip(self.interior_padding, self.x.shape) if size != 1)
        return self.unchanged(
            self.x, not any((*self.edge_padding_low, *self.edge_padding_high, *gaps))
        )

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        cotangent, (lows, highs, gaps) = build.sole(cotangents), self.amounts
        # Growing comes first, as an edge may have been cut by more than the other side was padded.
        grown = build.pad(cotangent, [(max(-a, 0), max(-b, 0), 0) for a, b in zip(lows, highs)])
        starts = tuple(max(low, 0) for low in lows)
        limits = tuple(size - max(high, 0) for size, high in zip(grown.shape, highs))
        inner = Slice(grown, starts, limits, tuple(gap + 1 for gap in gaps)).result
        filled = build.sum_over(build.masked(self._is_padding(), cotangent))
        return inner if wanted[0] else None, filled if wanted[1] else None

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        x, amounts = batch.mapped(0), [(0, 0, 0), *zip(*self.amounts)]
        if not batch.is_mapped[1]:
            return build.pad(x, amounts, batch.operands[1])
        zero_padded = build.pad(x, amounts)
        mask = build.broadcast(self._is_padding(), zero_padded.shape, range(1, x.rank))
        return hlo.Select(mask, build.broadcast(batch.operands[1], mask.shape), zero_padded).result

    def _is_padding(self) -> Value:
        nowhere = build.full(self.x.tensor_type.with_element_type(I1), False)
        return build.pad(nowhere, list(zip(*self.amounts)), build.scalar(I1, True))


class DynamicSlice(Movement):
    """A block of `slice_sizes`, whose start is clamped so that it lies within the operand."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    start_indices: Sequence[Value] = operands(SCALAR_INDEX)
    slice_sizes: tuple[int, ...] = attribute(I64_ARRAY)
    access = Access.WINDOW
    syntax = "$x (`,` $start_indices^)? `,` `sizes` `=` $slice_sizes" + FUNCTION_TYPE_SYNTAX
    jvp = build.linear

    def infer(self) -> TensorType:
        _check_start_indices(self)
        self.check_slice_sizes(self.slice_sizes, self.x.shape)
        return self.x.tensor_type.with_shape(self.slice_sizes)

    def evaluate(self, x: Array, *start_indices: Array) -> Array:
        return indexed(x, _block_at(start_indices, self.slice_sizes, x.shape))

    def fold(self) -> Value | None:
        return self.unchanged(self.x, self.x.tensor_type.is_static)

    def sharding_rule(self) -> ShardingRule:
        rule = RuleBuilder(self)
        for dim, (size, kept) in enumerate(zip(self.x.shape, self.slice_sizes)):
            kind = FactorKind.PLAIN if size == kept else FactorKind.NEED_REPLICATION
            rule.add(size, dim, dim, kind, blocked=size != kept)
        return rule.build()

    def propagation_class(self) -> PropagationClass:
        return PropagationClass.DYNAMIC_SLICE

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        zeros, starts = build.full_like(self.x, 0), self.start_indices
        placed = DynamicUpdateSlice(zeros, build.sole(cotangents), starts).result
        return placed, *[None] * len(starts)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return rules.batched_dynamic_slice(self, batch)


class DynamicUpdateSlice(Movement):
    """The operand with a block replaced by `updates`, whose start is clamped so that it fits."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    updates: Value = operand(TENSOR)
    start_indices: Sequence[Value] = operands(SCALAR_INDEX)
    access = Access.UPDATE
    syntax = "$x `,` $updates (`,` $start_indices^)?" + FUNCTION_TYPE_SYNTAX
    rule_depends_on_context = True
    jvp = build.linear

    def infer(self) -> TensorType:
        self.check_same_elements(operand=self.x, update=self.updates)
        if self.updates.rank != self.x.rank:
            raise self.error(
                f"update must have the rank of {self.x.type}, but is {self.updates.type}"
            )
        _check_start_indices(self)
        self.check_fits("an update", self.updates.shape, self.x.shape)
        return self.x.tensor_type

    def evaluate(self, x: Array, update: Array, *start_indices: Array) -> Array:
        result = x.copy()
        result[_block_at(start_indices, update.shape, x.shape)] = update
        return result

    def overwritable_operands(self, index: int) -> Sequence[int]:
        return (0,)

    def fold(self) -> Value | None:
        if 0 in self.updates.shape:
            return self.unchanged(self.x)
        covers_all = self.x.tensor_type.is_static and self.updates.shape == self.x.shape
        return self.unchanged(self.updates, covers_all)

    def sharding_rule(self) -> ShardingRule:
        is_fixed = all(index.constant is not None for index in self.start_indices)
        outer, inner = (
            FactorKind.PLAIN,
            FactorKind.PLAIN if is_fixed else FactorKind.NEED_REPLICATION,
        )
        if shardy().marks_factors:
            outer = inner = FactorKind.PERMUTATION
        rule = RuleBuilder(self)
        for dim, (size, updated) in enumerate(zip(self.x.shape, self.updates.shape)):
            if size == updated:
                rule.add(size, dim, dim)
            else:
                rule.add(size, [dim], dim, outer).add(updated, [None, dim], None, inner)
        return rule.build()

    def propagation_class(self) -> PropagationClass:
        return PropagationClass.DYNAMIC_SLICE

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        cotangent, starts = build.sole(cotangents), self.start_indices
        rest = DynamicUpdateSlice(cotangent, build.full_like(self.updates, 0), starts).result
        block = DynamicSlice(cotangent, starts, self.updates.shape).result
        return rest if wanted[0] else None, block if wanted[1] else None, *[None] * len(starts)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return rules.batched_dynamic_update(self, batch)


def _check_start_indices(op: DynamicSlice | DynamicUpdateSlice) -> None:
    op.check_one_per_dim("the list of start indices", len(op.start_indices), op.x.rank)
    types = dict.fromkeys(index.element_type for index in op.start_indices)
    if len(types) > 1:
        raise op.error(f"start indices must have one element type, not {comma_separated(types)}")


def _block_at(starts: Sequence[Array], sizes: Shape, shape: Shape) -> tuple[slice, ...]:
    offsets = (min(max(int(at), 0), whole - size) for at, size, whole in zip(starts, sizes, shape))
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes))


def sliced_shape(
    op: HloOp, shape: Shape, starts: Amounts, limits: Amounts, strides: Amounts
) -> Shape:
    """The shape of a slice, once it is checked to lie within `shape`."""
    for name, entries in zip(SliceRanges.attributes, (starts, limits, strides)):
        op.check_one_per_dim(name, len(entries), len(shape))
    for dim, (size, start, limit, stride) in enumerate(zip(shape, starts, limits, strides)):
        if start < 0:
            problem = "must not start below 0"
        elif size != DYNAMIC and limit > size:
            problem = f"must end within the operand's size, {size}"
        elif start > limit:
            problem = "must not start after its limit"
        elif stride <= 0:
            problem = "must have a positive stride"
        else:
            continue
        raise op.error(f"range {_spell_range(start, limit, stride)} of dimension {dim} {problem}")
    return tuple(-((start - limit) // step) for start, limit, step in zip(starts, limits, strides))


def sliced(x: Array, starts: Amounts, limits: Amounts, strides: Amounts) -> Array:
    return indexed(x, map(slice, starts, limits, strides))


def padded_shape(
    op: HloOp, shape: Shape, lows: Amounts, highs: Amounts, interiors: Amounts
) -> Shape:
    for name, entries in (("low", lows), ("high", highs), ("interior", interiors)):
        op.check_one_per_dim(f"{name} padding", len(entries), len(shape))
    op.check_not_negative("interior padding", interiors)
    result = []
    for dim, (size, low, high, interior) in enumerate(zip(shape, lows, highs, interiors)):
        total = low + _spread_size(size, interior) + high
        if size != DYNAMIC and total < 0:
            raise op.error(f"padding leaves dimension {dim} with the negative size {total}")
        result.append(DYNAMIC if size == DYNAMIC else total)
    return tuple(result)


def padded(
    op: HloOp, x: Array, value: Array, lows: Amounts, highs: Amounts, interiors: Amounts
) -> Array:
    shape = padded_shape(op, x.shape, lows, highs, interiors)
    kept, places = [], []
    for size, total, low, interior in zip(x.shape, shape, lows, interiors):
        # Element i lands at low + i * step; keep those that land inside the result.
        step = interior + 1
        first, end = max(-(low // step), 0), min(-((low - total) // step), size)
        if first >= end:
            return np.broadcast_to(value, shape)
        kept.append(slice(first, end))
        places.append(slice(low + first * step, low + (end - 1) * step + 1, step))
    inner = indexed(x, kept)
    if inner.shape == shape:
        return inner
    op.check_affordable(shape, x.dtype)
    result = np.full(shape, value, x.dtype)
    result[*places] = inner
    return result
