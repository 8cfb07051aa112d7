"""Ops that take sizes as operands, and those that read or set a dynamic size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import (
    FUNCTION_TYPE_SYNTAX,
    SIZES,
    TENSOR,
    HloOp,
    Movement,
    bounded_tensor,
    bounds_of,
    size_limits,
    types_agree,
)
from meshir.dialects.stablehlo.dims import is_increasing
from meshir.dialects.stablehlo.shape import (
    broadcast_in_dim,
    check_broadcast,
    check_element_count,
    iota,
    unbroadcast,
)
from meshir.dialects.stablehlo.slicing import SCALAR, padded, padded_shape, sliced, sliced_shape
from meshir.ir.arrays import Array, dtype_of, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import Constraint, tensor_of
from meshir.ir.dense import DenseElements
from meshir.ir.derivatives import Batch, Derivatives, Derived, shifted
from meshir.ir.fields import attribute, operand, result_type
from meshir.ir.kinds import I64_ARRAY, I64_ATTR
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import DYNAMIC, I32, Shape, TensorType
from meshir.ir.values import Value

__all__ = [
    "DynamicBroadcastInDim",
    "DynamicIota",
    "DynamicPad",
    "DynamicReshape",
    "GetDimensionSize",
    "RealDynamicSlice",
    "SetDimensionSize",
]

SIZE_VECTOR = tensor_of(SIZES, rank=1, static=True)
_SIZE_TYPE = TensorType((), I32)


class _DynamicShape(Movement, abstract=True):
    """An op whose result shape follows from the values of its operands."""

    __slots__ = ()

    def checked_shape(self, sizes: Sequence[int]) -> Shape:
        """`sizes`, if the result type allows them."""
        shape, type = tuple(sizes), self.result.tensor_type
        if min(shape, default=0) < 0 or not types_agree(type.with_shape(shape), type):
            raise self.error(f"result {type} cannot have the shape {list(shape)}")
        return shape

    def output_shape_from(self, sizes: Array) -> Shape:
        shape = self.checked_shape(sizes.tolist())
        self.check_affordable(shape, dtype_of(self.result.element_type))
        return shape

    def batched_to_shape(self, batch: Batch, **changes: Any) -> Derived:
        """For an op that takes a tensor and a shape, which must be one for the whole batch."""
        x, shape = batch.operands
        if batch.is_mapped[1]:
            return None
        return batch.rebuilt([x, build.prepended(batch.size, shape)], **changes)


class DynamicBroadcastInDim(_DynamicShape):
    """`broadcast_in_dim` to the shape `output_dimensions`."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    output_dimensions: Value = operand(SIZE_VECTOR)
    broadcast_dimensions: tuple[int, ...] = attribute(I64_ARRAY)
    type: TensorType = result_type(TENSOR)
    known_expanding_dimensions: tuple[int, ...] = attribute(I64_ARRAY, default=())
    known_nonexpanding_dimensions: tuple[int, ...] = attribute(I64_ARRAY, default=())
    syntax = "$x `,` $output_dimensions `,` `dims` `=` $broadcast_dimensions" + FUNCTION_TYPE_SYNTAX
    jvp = build.linear
    derives_dynamic_shapes = True

    def verify(self) -> None:
        self.check_same_elements(operand=self.x, result=self.result)
        check_broadcast(self, self.x.shape, self.broadcast_dimensions, self.type.shape)
        hints = self.known_expanding_dimensions + self.known_nonexpanding_dimensions
        self.check_dims("the list of known expanding and nonexpanding dims", hints, self.x.rank)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        if (sizes := constant_sizes(self.output_dimensions)) is not None:
            shape = self.checked_shape(sizes)
            check_broadcast(self, self.x.shape, self.broadcast_dimensions, shape)

    def evaluate(self, x: Array, output_dimensions: Array) -> Array:
        shape = self.output_shape_from(output_dimensions)
        check_broadcast(self, x.shape, self.broadcast_dimensions, shape)
        return broadcast_in_dim(x, self.broadcast_dimensions, shape)

    def fold(self) -> Value | None:
        same_sizes = self.type.is_static or len(self.known_nonexpanding_dimensions) == self.x.rank
        return self.unchanged(self.x, same_sizes and is_increasing(self.broadcast_dimensions))

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        """A dynamic dimension of the operand is taken not to be one that expands."""
        return unbroadcast(build.sole(cotangents), self.x, self.broadcast_dimensions), None

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        dims = (0, *shifted(self.broadcast_dimensions))
        hints = {"known_expanding_dimensions": (), "known_nonexpanding_dimensions": ()}
        return self.batched_to_shape(batch, broadcast_dimensions=dims, **hints)


class DynamicIota(_DynamicShape):
    """`iota` in the shape `output_shape`."""

    __slots__ = ()
    output_shape: Value = operand(SIZE_VECTOR)
    iota_dimension: int = attribute(I64_ATTR)
    type: TensorType = result_type(TENSOR)
    syntax = "$output_shape `,` `dim` `=` $iota_dimension" + FUNCTION_TYPE_SYNTAX

    def verify(self) -> None:
        self.check_dim("dim", self.iota_dimension, self.type.rank)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        if (sizes := constant_sizes(self.output_shape)) is not None:
            self.checked_shape(sizes)

    def evaluate(self, output_shape: Array) -> Array:
        shape = self.output_shape_from(output_shape)
        return iota(shape, self.iota_dimension, dtype_of(self.type.element_type))


class DynamicReshape(_DynamicShape):
    """`reshape` to the shape `output_shape`."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    output_shape: Value = operand(SIZE_VECTOR)
    type: TensorType = result_type(TENSOR)
    syntax = "$x `,` $output_shape" + FUNCTION_TYPE_SYNTAX
    jvp = build.linear
    derives_dynamic_shapes = True

    def verify(self) -> None:
        self.check_same_elements(operand=self.x, result=self.result)
        self.check_one_per_dim("output_shape", self.output_shape.shape[0], self.type.rank, "result")
        check_element_count(self, self.x.shape, self.type.shape)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        if (sizes := constant_sizes(self.output_shape)) is not None:
            check_element_count(self, self.x.shape, self.checked_shape(sizes))

    def evaluate(self, x: Array, output_shape: Array) -> Array:
        shape = self.output_shape_from(output_shape)
        check_element_count(self, x.shape, shape)
        return x.reshape(shape)

    def fold(self) -> Value | None:
        # With the number of elements fixed, one unknown size cannot change.
        shape = self.type.shape
        return self.unchanged(self.x, shape.count(DYNAMIC) <= (0 not in shape))

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        shape = build.shape_of(self.x)
        return DynamicReshape(build.sole(cotangents), shape, self.x.tensor_type).result, None

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return self.batched_to_shape(batch)


class DynamicPad(_DynamicShape):
    """`pad` by amounts that are operands."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    padding_value: Value = operand(SCALAR)
    edge_padding_low: Value = operand(SIZE_VECTOR)
    edge_padding_high: Value = operand(SIZE_VECTOR)
    interior_padding: Value = operand(SIZE_VECTOR)
    type: TensorType = result_type(TENSOR)
    syntax = (
        "$x `,` $padding_value `,` $edge_padding_low `,` $edge_padding_high `,` $interior_padding"
        + FUNCTION_TYPE_SYNTAX
    )

    def verify(self) -> None:
        self.check_same_elements(
            operand=self.x, padding_value=self.padding_value, result=self.result
        )
        _check_same_type(self, "low, high and interior padding", self.operands[2:])
        self.check_one_per_dim("padding", self.edge_padding_low.shape[0], self.x.rank)
        if self.type.rank != self.x.rank:
            raise self.error(f"result must have the rank of {self.x.type}, but is {self.type}")

    def verify_in_context(self, symbols: SymbolTable) -> None:
        low, high, interior = map(constant_sizes, self.operands[2:])
        self.check_not_negative("interior padding", interior or ())
        is_static = self.x.tensor_type.is_static and self.type.is_static
        if is_static and low and high and interior:
            self.checked_shape(padded_shape(self, self.x.shape, low, high, interior))

    def evaluate(self, x: Array, padding_value: Array, *amounts: Array) -> Array:
        low, high, interior = (amount.tolist() for amount in amounts)
        self.checked_shape(padded_shape(self, x.shape, low, high, interior))
        return padded(self, x, padding_value, low, high, interior)


class RealDynamicSlice(_DynamicShape):
    """`slice` by ranges that are operands."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    start_indices: Value = operand(SIZE_VECTOR)
    limit_indices: Value = operand(SIZE_VECTOR)
    strides: Value = operand(SIZE_VECTOR)
    type: TensorType = result_type(TENSOR)
    syntax = "$x `,` $start_indices `,` $limit_indices `,` $strides" + FUNCTION_TYPE_SYNTAX

    def verify(self) -> None:
        self.check_same_elements(operand=self.x, result=self.result)
        _check_same_type(self, "start_indices, limit_indices and strides", self.operands[1:])
        self.check_one_per_dim("start_indices", self.start_indices.shape[0], self.x.rank)

    def evaluate(self, x: Array, *ranges: Array) -> Array:
        starts, limits, strides = (entries.tolist() for entries in ranges)
        self.checked_shape(sliced_shape(self, x.shape, starts, limits, strides))
        return sliced(x, starts, limits, strides)


class GetDimensionSize(Movement):
    """The size of one dimension."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    dimension: int = attribute(I64_ATTR)
    syntax = "$x `,` `dim` `=` $dimension" + FUNCTION_TYPE_SYNTAX
    derives_dynamic_shapes = True

    def infer(self) -> TensorType:
        self.check_dim("dim", self.dimension, self.x.rank)
        return _SIZE_TYPE

    def evaluate(self, x: Array) -> Array:
        return np.array(I32.wrap(x.shape[self.dimension]), np.int32)

    def fold(self) -> DenseElements | None:
        size = self.x.shape[self.dimension]
        return None if size == DYNAMIC else DenseElements.splat(_SIZE_TYPE, size)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return GetDimensionSize(batch.operands[0], self.dimension + 1).results


class SetDimensionSize(Movement):
    """Gives a dimension a dynamic size, up to the static size or the bound that it had."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    size: Value = operand(tensor_of(Constraint("i32", lambda element: element is I32), rank=0))
    dimension: int = attribute(I64_ATTR)
    syntax = "$x `,` $size `,` `dim` `=` $dimension" + FUNCTION_TYPE_SYNTAX

    @property
    def bound(self) -> int:
        return size_limits(self.x.tensor_type)[self.dimension]

    def infer(self) -> TensorType:
        self.check_dim("dim", self.dimension, self.x.rank)
        return self._with_size(DYNAMIC)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        expected = self._with_size(self.bound)
        if self._sets_bound() and not types_agree(expected, self.result.type):
            raise self.error(f"result must be {expected}, but is written as {self.result.type}")

    def evaluate(self, x: Array, size: Array) -> Array:
        """Elements that a larger size uncovers are unspecified; here they are zero."""
        if size < 0 or DYNAMIC != self.bound < size:
            within = "" if self.bound == DYNAMIC else f" and at most {self.bound}"
            raise self.error(f"size must be at least 0{within}, but is {size}")
        none, growth = [0] * x.ndim, [0] * x.ndim
        growth[self.dimension] = int(size) - x.shape[self.dimension]
        return padded(self, x, np.zeros((), x.dtype), none, growth, none)

    def fold(self) -> Value | None:
        return self.unchanged(self.x, self.x.shape[self.dimension] >= 0 and self._sets_bound())

    def _sets_bound(self) -> bool:
        return constant_sizes(self.size) == (self.bound,)

    def _with_size(self, size: int) -> TensorType:
        shape, bounds = list(self.x.shape), list(bounds_of(self.x.tensor_type))
        shape[self.dimension], bounds[self.dimension] = size, self.bound
        return bounded_tensor(shape, self.x.element_type, bounds)


def constant_sizes(value: Value) -> Shape | None:
    elements = value.constant
    return None if elements is None else tuple(elements.values())


def _check_same_type(op: HloOp, what: str, values: Sequence[Value]) -> None:
    for value in values:
        if value.type is not values[0].type:
            raise op.error(f"{what} must have one type, not {values[0].type} and {value.type}")
