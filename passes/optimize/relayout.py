"""Restating an op for operands whose dimensions are in another order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from meshir.dialects.stablehlo import (
    BatchNormGrad,
    BatchNormInference,
    BatchNormTraining,
    BroadcastInDim,
    Concatenate,
    Constant,
    ConvDimensionNumbers,
    Convolution,
    Iota,
    Pad,
    Reduce,
    ReduceWindow,
    Reverse,
    SelectAndScatter,
    Slice,
    Transpose,
)
from meshir.dialects.stablehlo.base import bounded_tensor, bounds_of, is_quantized
from meshir.dialects.stablehlo.dims import inverse, is_increasing
from meshir.ir.arrays import from_array, to_array
from meshir.ir.dense import DenseElements
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING_RULE
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.directives import has_directives

T = TypeVar("T")
Order = tuple[int, ...]  # as for a transpose: new dimension `i` is old dimension `order[i]`

# For each op, the attributes that have an entry per dimension, and those that name dimensions.
_WINDOW = ("window_dimensions", "window_strides", "padding")
_PER_DIM: dict[type[Operation], Sequence[str]] = {
    ReduceWindow: (*_WINDOW, "base_dilations", "window_dilations"),
    SelectAndScatter: _WINDOW,
    Slice: ("start_indices", "limit_indices", "strides"),
    Pad: ("edge_padding_low", "edge_padding_high", "interior_padding"),
}
_NAMES_DIMS: dict[type[Operation], str] = {
    Concatenate: "dimension",
    Reverse: "dimensions",
    Reduce: "dimensions",
    Iota: "iota_dimension",
    BroadcastInDim: "broadcast_dimensions",
    BatchNormInference: "feature_index",
    BatchNormTraining: "feature_index",
    BatchNormGrad: "feature_index",
}


def permuted(entries: Sequence[T], order: Order) -> tuple[T, ...]:
    return tuple(entries[dim] for dim in order)


def is_reorderable(value: Value, rank: int) -> bool:
    type = value.type
    return (
        isinstance(type, TensorType) and type.rank == rank and not is_quantized(type.element_type)
    )


def accepts_order(op: Operation, order: Order) -> bool:
    """Whether `op` can work with all of its tensors of that rank in that order."""
    if has_directives(op) or isinstance(op, BroadcastInDim | Iota):
        return False
    values = (*op.operands, *op.results)
    if not all(isinstance(v.type, TensorType) and not is_quantized(v.element_type) for v in values):
        return False
    if isinstance(op, Reduce):  # the result is left as it is
        return bool(op.dimensions) and is_increasing([d for d in order if d not in op.dimensions])
    return op.is_elementwise or type(op) in _PER_DIM or type(op) in _NAMES_DIMS


def reordered(op: Operation, operands: Sequence[Value], order: Order, **changes: Any) -> Operation:
    """`op` on `operands`, with its results of that rank and their shardings in `order`."""
    for name in _PER_DIM.get(type(op), ()):
        if entries := getattr(op, name):
            changes[name] = permuted(entries, order)
    if name := _NAMES_DIMS.get(type(op), ""):
        places, dims = inverse(order), getattr(op, name)
        changes[name] = permuted(places, dims) if isinstance(dims, tuple) else places[dims]
    types, shardings = list(op.result_types), [result.sharding for result in op.results]
    for index, result in enumerate(op.results):
        if is_reorderable(result, len(order)):
            old, sharding = result.tensor_type, result.sharding
            shape, bounds = permuted(old.shape, order), permuted(bounds_of(old), order)
            types[index] = bounded_tensor(shape, old.element_type, bounds)
            shardings[index] = sharding and sharding.replace(dims=permuted(sharding.dims, order))
    copy = op.rebuild(operands, types, **changes)
    copy.set_result_shardings(shardings)
    copy.set_attribute(SHARDING_RULE, None)
    return copy


def reordered_convolution(
    op: Convolution, operands: Sequence[Value], orders: Sequence[Order]
) -> Operation:
    """`orders` are those of the input, the kernel and the output."""
    fields = op.dimension_numbers.field_values()
    numbers: list[Any] = []
    for start, order in zip((0, 3, 6), orders):
        places, (first, second, spatial) = inverse(order), fields[start : start + 3]
        numbers += [places[first], places[second], permuted(places, spatial)]
    return reordered(op, operands, orders[2], dimension_numbers=ConvDimensionNumbers(*numbers))


def transposed(value: Value, order: Order) -> Value:
    """`value` in `order`. Where its op can make it so at no cost, there is no transpose."""
    op = value.op
    if is_increasing(order):
        return value
    if isinstance(op, Transpose) and value.sharding is None:
        return transposed(op.x, permuted(op.permutation, order))
    if isinstance(op, BroadcastInDim | Iota):
        return reordered(op, op.operands, order).result
    if isinstance(op, Constant) and (elements := value.constant):
        type = elements.type.with_shape(permuted(value.shape, order))
        if elements.is_splat:
            return reordered(op, (), order, value=DenseElements(type, elements.data)).result
        return reordered(
            op, (), order, value=from_array(to_array(elements).transpose(order))
        ).result
    return Transpose(value, order).result
