"""Computed indices into sharded dimensions: each device serves those that fall into its block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.building import convert
from meshir.dialects.stablehlo.indexing import Indexing
from meshir.dialects.stablehlo.numerics import value_range
from meshir.ir.dense import DenseElements, Scalar
from meshir.ir.sharding import Axes
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.types import I1, I32, I64, Shape, TensorType, Type
from meshir.ir.values import Value
from meshir.passes.partition.device import Device, neutral_of
from meshir.passes.partition.forms.base import Combiners, Form, OpT, Site
from meshir.passes.partition.forms.reductions import counted_once, monoids_of


class _Indexed(Form[OpT]):
    """Its permutation factors are the indexed dimensions of the first operand."""

    exchanges = True

    def indexed_dims(self, site: Site) -> dict[int, Axes]:
        dims = zip(self.rule.operands[0], site.strategy.operands[0].dims)
        return {
            dim: axes
            for dim, (factors, axes) in enumerate(dims)
            if axes and factors[0] in self.rule.permutation
        }


def _summing_over_indexed(rule: ShardingRule) -> ShardingRule:
    """What is read from an indexed dimension is the sum of one real part and zeros."""
    return rule.replace(reduction=rule.permutation)


class DynamicSliceForm(_Indexed[hlo.DynamicSlice]):
    def make_rule(self) -> ShardingRule:
        rule = RuleBuilder(self.op)
        for dim, (size, kept) in enumerate(zip(self.op.x.shape, self.op.slice_sizes)):
            if size == kept:
                rule.add(size, dim, dim)
            elif kept > 0:
                rule.add(size, dim, None, FactorKind.PERMUTATION)
        return _summing_over_indexed(rule.build())

    def resized(self, operands: Sequence[Shape], results: Sequence[Type]) -> dict[str, Any]:
        assert isinstance(results[0], TensorType)
        return {"slice_sizes": results[0].shape}

    def lower(self, site: Site) -> Sequence[Value]:
        op, device, (x, *starts), (type,) = self.op, site.device, site.operands, site.types
        assert isinstance(type, TensorType)
        if not (indexed := self.indexed_dims(site)):
            return self.emit(site, [x, *_within(device, starts, x.tensor_type, type.shape)])
        overlap = _Overlap(device, op.x.shape, x.shape, type.shape, starts, indexed)
        part = device.sliced(x, overlap.starts, overlap.shape)
        # Put the part where it belongs in the slice. If that is outside, it lands in the margin.
        margins = tuple(size * (dim in indexed) for dim, size in enumerate(overlap.shape))
        shape = tuple(size + 2 * margin for size, margin in zip(type.shape, margins))
        zeros = device.constant(x.element_type, neutral_of(hlo.Add, x.element_type), shape)
        places = {d: device(hlo.Add(device.scalar(margins[d]), overlap.leads[d])) for d in indexed}
        return [
            device.sliced(device.updated(zeros, part, places), dict(enumerate(margins)), type.shape)
        ]


class DynamicUpdateSliceForm(_Indexed[hlo.DynamicUpdateSlice]):
    def make_rule(self) -> ShardingRule:
        rule = RuleBuilder(self.op)
        for dim, (size, updated) in enumerate(zip(self.op.x.shape, self.op.updates.shape)):
            if size == updated:
                rule.add(size, dim, dim)
            elif updated > 0:
                rule.add(size, [dim], dim, FactorKind.PERMUTATION)
        return rule.build()

    def lower(self, site: Site) -> Sequence[Value]:
        op, device, (x, update, *starts) = self.op, site.device, site.operands
        if not (indexed := self.indexed_dims(site)):
            return super().lower(site)
        overlap = _Overlap(device, op.x.shape, x.shape, update.shape, starts, indexed)
        # Write into a copy of the nearest part of the block, with margins to catch what misses it.
        margins = tuple(size * (dim in indexed) for dim, size in enumerate(update.shape))
        wide = device.padded(device.sliced(x, overlap.starts, overlap.shape), margins, margins)
        places = {
            d: device(hlo.Subtract(device.scalar(margins[d]), overlap.leads[d])) for d in indexed
        }
        part = device.sliced(
            device.updated(wide, update, places), dict(enumerate(margins)), overlap.shape
        )
        return [device.updated(x, part, overlap.starts)]


class _Overlap:
    """The part of a device's block that is nearest to a slice, and covers all that they share.

    It begins at `starts` in the block, which is `leads` after the beginning of the slice.
    """

    def __init__(
        self,
        device: Device,
        whole: Shape,
        block: Shape,
        sizes: Shape,
        starts: Sequence[Value],
        indexed: dict[int, Axes],
    ) -> None:
        self.shape = tuple(map(min, block, sizes))
        self.starts: dict[int, Value] = {}
        self.leads: dict[int, Value] = {}
        for dim, start in enumerate(starts):
            self.starts[dim] = _clamped(device, start, [max(whole[dim] - sizes[dim], 0)], 0)
            if dim in indexed:
                local = device(
                    hlo.Subtract(self.starts[dim], device.offset(indexed[dim], block[dim]))
                )
                last = device.scalar(block[dim] - self.shape[dim])
                self.starts[dim] = device(hlo.Clamp(device.scalar(0), local, last))
                self.leads[dim] = device(hlo.Subtract(self.starts[dim], local))


class GatherForm(_Indexed[hlo.Gather]):
    def make_rule(self) -> ShardingRule:
        op, indexing, rule = self.op, self.op.indexing, RuleBuilder(self.op)
        for dim, along in enumerate(indexing.slice_dims(op.x.rank, op.start_indices.rank)):
            size = op.result.shape[dim]
            if (
                along.operand is None
                or along.indices is not None
                or size == op.x.shape[along.operand]
            ):
                rule.add(size, along, dim)
        for dim in indexing.index_map:
            if op.slice_sizes[dim] == 1 < op.x.shape[dim]:
                rule.add(op.x.shape[dim], [dim], None, FactorKind.PERMUTATION)
        return _summing_over_indexed(rule.build())

    def resized(self, operands: Sequence[Shape], results: Sequence[Type]) -> dict[str, Any]:
        op = self.op
        sizes = list(op.slice_sizes)
        for dim in op.indexing.operand_window_dims(op.x.rank):
            sizes[dim] = operands[0][dim] if sizes[dim] == op.x.shape[dim] else sizes[dim]
        # Indices in the padding are in no order.
        return {"slice_sizes": sizes} | _unless_padded(
            op.start_indices, operands[1], "indices_are_sorted"
        )

    def lower(self, site: Site) -> Sequence[Value]:
        op, device, (x, indices), (type,) = self.op, site.device, site.operands, site.types
        if not (indexed := self.indexed_dims(site)):
            return super().lower(site)
        assert isinstance(type, TensorType)
        indexing, along = op.indexing, op.indexing.index_vector_dim
        lasts = [op.x.shape[dim] - op.slice_sizes[dim] for dim in indexing.index_map]
        local = _made_local(device, _clamped(device, indices, lasts, along), indexing, x, indexed)
        (found,) = self.emit(site, [x, local], indices_are_sorted=False)
        limits = [x.shape[d] - 1 if d in indexed else n for d, n in zip(indexing.index_map, lasts)]
        is_here = device(hlo.Compare(local, _clamped(device, local, limits, along), "EQ"))
        if along < indices.rank:
            is_here = device(hlo.Reduce.of(hlo.And, is_here, device.constant(I1, True), [along]))
        batch = tuple(dim for dim in range(type.rank) if dim not in indexing.window_dims)
        mask = device(hlo.BroadcastInDim(is_here, batch, type.with_element_type(I1)))
        zeros = device.constant(x.element_type, neutral_of(hlo.Add, x.element_type), type.shape)
        return [device(hlo.Select(mask, found, zeros))]


class ScatterForm(_Indexed[hlo.Scatter]):
    """An update outside the device's block is out of bounds there, and so is dropped.

    With a body of monoids, the devices can also share out the updates and merge their results.
    """

    @staticmethod
    def variant(op: hlo.Scatter) -> object:
        return monoids_of(op.body), *(x.constant for x in op.inputs)

    def make_combiners(self) -> Combiners | None:
        op = self.op
        elements = {x.element_type for x in (*op.inputs, *op.updates, *op.results)}
        return (monoids_of(op.body) or None) if len(elements) == 1 else None

    def make_rule(self) -> ShardingRule:
        op, indexing, rule = self.op, self.op.indexing, RuleBuilder(self.op)
        count, shape = len(op.inputs), op.inputs[0].shape

        def add(size: int, dims: Sequence[int | None], kind: FactorKind = FactorKind.PLAIN) -> None:
            source, index, update = dims
            rule.add(size, [*[source] * count, index, *[update] * count], source, kind)

        narrow = list(indexing.collapsed_dims)
        for dim, along in enumerate(indexing.slice_dims(len(shape), op.scatter_indices.rank)):
            size = op.updates[0].shape[dim]
            if along.operand is None:
                add(size, (*along, dim), FactorKind.REDUCTION)
            elif along.operand in indexing.index_map:
                narrow += [along.operand] * (size == 1)
            elif along.indices is not None or size == shape[along.operand]:
                add(size, (*along, dim))
        for dim in narrow:
            if dim in indexing.index_map:
                add(shape[dim], (dim, None, None), FactorKind.PERMUTATION)
        return rule.build()

    def neutral(self, operand: int) -> Scalar | None:
        """The indices in the padding may be anything, since their updates change nothing."""
        if not self.combiners:
            return None
        update = operand - len(self.combiners) - 1
        element = self.op.operands[operand].element_type
        return 0 if update < 0 else neutral_of(self.combiners[update], element)

    def resized(self, operands: Sequence[Shape], results: Sequence[Type]) -> dict[str, Any]:
        promises = "indices_are_sorted", "unique_indices"
        return _unless_padded(self.op.scatter_indices, operands[len(results)], *promises)

    def lower(self, site: Site) -> Sequence[Value]:
        op, device, count = self.op, site.device, len(site.types)
        inputs, indices = site.operands[:count], site.operands[count]
        if axes := site.strategy.reducing:
            triples = zip(inputs, op.inputs, self.combiners or ())
            inputs = [counted_once(device, *triple, axes) for triple in triples]
        if indexed := self.indexed_dims(site):
            # An unsigned index that wraps around is out of bounds before and after.
            wide = I64 if indices.element_type.bit_width > 32 else I32
            indices = _made_local(
                device, device.place(convert(indices, wide)), op.indexing, inputs[0], indexed
            )
        changes: dict[str, Any] = {"indices_are_sorted": False} if indexed else {}
        return self.emit(site, [*inputs, indices, *site.operands[count + 1 :]], **changes)


def _unless_padded(indices: Value, shape: Shape, *promises: str) -> dict[str, Any]:
    is_padded = any(new > old for old, new in zip(indices.shape, shape))
    return dict.fromkeys(promises, False) if is_padded else {}


def _made_local(
    device: Device, indices: Value, indexing: Indexing, x: Value, indexed: dict[int, Axes]
) -> Value:
    """Index vectors that count from the corner of this device's block `x`."""
    corner = [
        device.offset(indexed[dim], x.shape[dim]) if dim in indexed else device.scalar(0)
        for dim in indexing.index_map
    ]
    vector = corner[0]
    dims: tuple[int, ...] = ()
    if len(corner) > 1:
        vector = device(hlo.Concatenate([device.reshaped(start, (1,)) for start in corner], 0))
        dims = (indexing.index_vector_dim,)
    vector = device.place(convert(vector, indices.element_type))
    return device(
        hlo.Subtract(indices, device(hlo.BroadcastInDim(vector, dims, indices.tensor_type)))
    )


def _within(
    device: Device, starts: Sequence[Value], whole: TensorType, sizes: Shape
) -> Sequence[Value]:
    """Starts that need no clamping.

    Taking a shard is a dynamic slice too, and XLA merges two in a row by adding their starts.
    """
    if not whole.is_static:
        return starts
    lasts = (size - kept for size, kept in zip(whole.shape, sizes))
    return [
        _limited(device, start, [last], 0) if last else device.constant(start.element_type, 0)
        for start, last in zip(starts, lasts)
    ]


def _clamped(device: Device, indices: Value, lasts: Sequence[int], along: int) -> Value:
    return device.place(convert(_limited(device, indices, lasts, along), I32))


def _limited(device: Device, indices: Value, lasts: Sequence[int], along: int) -> Value:
    """Indices of any integer type, from 0 to `lasts` for each entry of a vector."""
    element = indices.element_type
    limits = value_range(element)
    assert limits is not None
    lasts = [min(last, int(limits[1])) for last in lasts]
    if len(set(lasts)) == 1:
        high = device.constant(element, lasts[0])
    else:
        vector = device(hlo.Constant(DenseElements.of(TensorType((len(lasts),), element), lasts)))
        high = device(hlo.BroadcastInDim(vector, (along,), indices.tensor_type))
    return device(hlo.Clamp(device.constant(element, 0), indices, high))
