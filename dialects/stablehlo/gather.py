"""Ops that read slices of a tensor at indices that are computed."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import (
    INTEGERS,
    STABLEHLO,
    TENSOR,
    HloOp,
    Movement,
    bounded_tensor,
    bounds_of,
    types_agree,
)
from meshir.dialects.stablehlo.dims import indexed, spell_shape
from meshir.dialects.stablehlo.dynamic import constant_sizes
from meshir.dialects.stablehlo.indexing import Indexing
from meshir.dialects.stablehlo.rules import indexed as rules
from meshir.ir.arrays import Array, np
from meshir.ir.attributes import StructAttr
from meshir.ir.builder import Builder
from meshir.ir.constraints import tensor_of
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.fields import attribute, operand, result_type
from meshir.ir.kinds import BOOL, I64_ARRAY, I64_ATTR, instance_of
from meshir.ir.operation import Access
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import DYNAMIC, Shape, TensorType, shapes_compatible
from meshir.ir.values import Value

__all__ = ["DynamicGather", "Gather", "GatherDimensionNumbers", "TorchIndexSelect"]


@STABLEHLO.struct("gather")
class GatherDimensionNumbers(StructAttr):
    offset_dims: tuple[int, ...] = ()
    collapsed_slice_dims: tuple[int, ...] = ()
    operand_batching_dims: tuple[int, ...] = ()
    start_indices_batching_dims: tuple[int, ...] = ()
    start_index_map: tuple[int, ...] = ()
    index_vector_dim: int = 0


INDICES = tensor_of(INTEGERS)
GATHER_DIMENSIONS = instance_of(GatherDimensionNumbers, "a #stablehlo.gather<...>")


class _Gather(Movement, abstract=True):
    __slots__ = ()
    x: Value = operand(TENSOR)
    start_indices: Value = operand(INDICES)
    dimension_numbers: GatherDimensionNumbers = attribute(GATHER_DIMENSIONS)

    @property
    def indexing(self) -> Indexing:
        return Indexing(*self.dimension_numbers.field_values())

    def check_dimension_numbers(self) -> None:
        names = GatherDimensionNumbers.field_names()
        self.indexing.verify(self, names, self.x.shape, self.start_indices.shape)

    def check_slice_sizes(self, sizes: Sequence[int], shape: Sequence[int]) -> None:
        super().check_slice_sizes(sizes, shape)
        for dim in self.indexing.collapsed_dims + self.indexing.operand_batching_dims:
            if sizes[dim] > 1:
                raise self.error(
                    f"dimension {dim} is collapsed or batching, so its slice size must be "
                    f"at most 1, not {sizes[dim]}"
                )

    def gathered_type(self, sizes: Shape) -> TensorType:
        indexing, indices = self.indexing, self.start_indices.tensor_type
        shape = _gathered_shape(indexing, sizes, indices.shape)
        bounds = _gathered_shape(indexing, (DYNAMIC,) * len(sizes), bounds_of(indices))
        return bounded_tensor(shape, self.x.element_type, bounds)


class Gather(_Gather):
    """For each index vector, the slice of `slice_sizes` that starts there, clamped to fit."""

    __slots__ = ()
    slice_sizes: tuple[int, ...] = attribute(I64_ARRAY)
    indices_are_sorted: bool = attribute(BOOL, default=False)
    access = Access.WINDOW
    jvp = build.linear

    def infer(self) -> TensorType:
        self.check_dimension_numbers()
        self.check_slice_sizes(self.slice_sizes, self.x.shape)
        return self.gathered_type(self.slice_sizes)

    def evaluate(self, x: Array, start_indices: Array) -> Array:
        return _gather(self, self.indexing, x, start_indices, self.slice_sizes)

    def sharding_rule(self) -> ShardingRule:
        indexing, shape = self.indexing, self.x.shape
        replicated = FactorKind.NEED_REPLICATION
        rule = RuleBuilder(self)
        for dim, along in enumerate(indexing.slice_dims(self.x.rank, self.start_indices.rank)):
            size = self.result.shape[dim]
            if along.operand is None or along.indices is not None or size == shape[along.operand]:
                rule.add(size, along, dim)
            elif size == 1:
                rule.add(shape[along.operand], along, None, FactorKind.REDUCTION)
                rule.add(size, None, dim, replicated)
            else:
                rule.add(shape[along.operand], along, dim, replicated, blocked=True)
        for dim in indexing.collapsed_dims:
            rule.add(
                shape[dim], [dim], None, replicated if shape[dim] == 1 else FactorKind.REDUCTION
            )
        if (dim := indexing.index_vector_dim) < self.start_indices.rank:
            rule.add(self.start_indices.shape[dim], [None, dim], None, replicated)
        return rule.build()

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return rules.gather_cotangent(self, build.sole(cotangents)), None

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        x, indices = batch.operands
        return rules.batched_gather(x, indices, self.indexing, self.slice_sizes, batch)


class DynamicGather(_Gather):
    """`gather` with slice sizes that are an operand."""

    __slots__ = ()
    slice_sizes: Value = operand(tensor_of(INTEGERS, rank=1, static=True))
    indices_are_sorted: bool = attribute(BOOL, default=False)
    access = Access.WINDOW

    def infer(self) -> TensorType:
        self.check_dimension_numbers()
        self.check_one_per_dim("slice_sizes", self.slice_sizes.shape[0], self.x.rank)
        return self.gathered_type((DYNAMIC,) * self.x.rank)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        if (sizes := constant_sizes(self.slice_sizes)) is not None:
            self._check_sizes(sizes, self.x.shape)

    def evaluate(self, x: Array, start_indices: Array, slice_sizes: Array) -> Array:
        sizes = tuple(slice_sizes.tolist())
        self._check_sizes(sizes, x.shape)
        return _gather(self, self.indexing, x, start_indices, sizes)

    def _check_sizes(self, sizes: Shape, shape: Shape) -> None:
        self.check_slice_sizes(sizes, shape)
        if not types_agree(gathered := self.gathered_type(sizes), self.result.type):
            raise self.error(
                f"slice_sizes {list(sizes)} give {gathered}, but the result is {self.result.type}"
            )


class TorchIndexSelect(Movement):
    """Takes the entries at `index` along `dim`. The first `batch_dims` dimensions are shared."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    index: Value = operand(TENSOR)
    dim: int = attribute(I64_ATTR)
    batch_dims: int = attribute(I64_ATTR)
    type: TensorType = result_type(TENSOR)

    def evaluate(self, x: Array, index: Array) -> Array:
        return _gather(self, self._indexing(x.shape, index.shape), x, index, x.shape)

    def decompose(self, emit: Builder) -> Derived:
        indexing = self._indexing(self.x.shape, self.index.shape)
        whole = indexing.operand_window_dims(self.x.rank)
        sizes = [size if dim in whole else min(size, 1) for dim, size in enumerate(self.x.shape)]
        return rules.gather(self.x, self.index, indexing, sizes)

    def _indexing(self, shape: Shape, index: Shape) -> Indexing:
        dim = self.dim + len(shape) * (self.dim < 0)
        batch = self.batch_dims + len(index) * (self.batch_dims < 0)
        self._check_selection(shape, index, dim, batch)
        leading = tuple(range(batch))
        trailing = len(index) + dim - batch
        window = (*range(batch, dim), *range(trailing, trailing + len(shape) - dim - 1))
        return Indexing(window, (dim,), leading, leading, (dim,), len(index))

    def _check_selection(self, shape: Shape, index: Shape, dim: int, batch: int) -> None:
        """StableHLO's verifier leaves this op unchecked, so its rules apply only once it runs."""
        self.check_dim("dim", dim, len(shape))
        if not INDICES.accepts(self.index.type):
            raise self.error(f"index must be {INDICES.description}, but is {self.index.type}")
        if not 0 <= batch <= dim or shape[:batch] != index[:batch]:
            raise self.error(
                f"batch_dims is {self.batch_dims}, but must count dimensions before dim {dim} "
                f"that the shapes {list(shape)} and {list(index)} share"
            )
        self.check_same_elements(operand=self.x, result=self.result)
        selected = shape[:dim] + index[batch:] + shape[dim + 1 :]
        if not shapes_compatible(selected, self.type.shape):
            raise self.error(
                f"result has the shape {spell_shape(selected)}, not that of {self.type}"
            )


def _gathered_shape(indexing: Indexing, sizes: Shape, indices: Shape) -> Shape:
    shape = [indices[dim] for dim in indexing.batch_dims(len(indices))]
    for position, dim in zip(indexing.window_dims, indexing.operand_window_dims(len(sizes))):
        shape.insert(position, sizes[dim])
    return tuple(shape)


def _gather(op: HloOp, indexing: Indexing, x: Array, indices: Array, sizes: Shape) -> Array:
    shape = _gathered_shape(indexing, sizes, indices.shape)
    if x.size == 0 or 0 in shape:
        return np.broadcast_to(np.zeros((), x.dtype), shape)
    op.check_affordable(shape, x.dtype)
    kept = indexing.operand_window_dims(x.ndim)
    starts = indexing.starts(indices, x.shape)
    # One fancy index into a view of all possible windows copies whole windows at a time. The view
    # goes through the array interface, which has no names for the element types of ml_dtypes.
    windows = np.lib.stride_tricks.sliding_window_view(
        x.view(f"V{x.itemsize}"), [sizes[dim] for dim in kept], tuple(kept)
    )
    chosen = [
        np.clip(starts[dim], 0, count - 1) if dim in starts else 0
        for dim, count in enumerate(windows.shape[: x.ndim])
    ]
    slices = indexed(windows, chosen).view(x.dtype)
    batch = [indices.shape[dim] for dim in indexing.batch_dims(indices.ndim)]
    slices = np.broadcast_to(slices, (*batch, *windows.shape[x.ndim :]))
    return np.moveaxis(slices, range(len(batch), len(shape)), indexing.window_dims)
