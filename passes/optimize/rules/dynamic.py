"""Ops that take sizes as operands become their static forms once the sizes are known."""

from __future__ import annotations

from meshir.dialects.stablehlo import (
    BroadcastInDim,
    Convolution,
    DynamicBroadcastInDim,
    DynamicConv,
    DynamicGather,
    DynamicIota,
    DynamicPad,
    DynamicReshape,
    Gather,
    Iota,
    Pad,
    RealDynamicSlice,
    Reshape,
    Slice,
)
from meshir.dialects.stablehlo.dims import in_pairs
from meshir.dialects.stablehlo.dynamic import constant_sizes
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_RANK
from meshir.ir.operation import Operation
from meshir.ir.patterns import canonicalization
from meshir.ir.types import Shape, TensorType
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import is_plain

SIZED_BY_OPERANDS = (
    DynamicBroadcastInDim,
    DynamicReshape,
    DynamicIota,
    DynamicPad,
    RealDynamicSlice,
    DynamicGather,
    DynamicConv,
)


def static_form(op: Operation) -> Operation | None:
    """The op with its sizes as attributes, and so perhaps with a more exact result type.

    It raises an `Error` if the sizes do not fit.
    """
    sizes = [_sizes_in(value) for value in op.operands]
    match op, sizes[::-1]:
        case DynamicBroadcastInDim(x, _, dims), [shape, _] if type := _result_type(op, shape):
            return BroadcastInDim(x, dims, type) if is_plain(x) else None
        case DynamicReshape(x), [shape, _] if type := _result_type(op, shape):
            return Reshape(x, type) if is_plain(x) else None
        case DynamicIota(_, dim), [shape] if type := _result_type(op, shape):
            return Iota(dim, type)
        case DynamicPad(x, value), [tuple(gaps), tuple(highs), tuple(lows), *_]:
            return Pad(x, value, lows, highs, gaps)
        case RealDynamicSlice(x), [tuple(strides), tuple(limits), tuple(starts), _]:
            return Slice(x, starts, limits, strides)
        case DynamicGather(x, indices, numbers) as gather, [tuple(shape), *_]:
            return Gather(x, indices, numbers, shape, gather.indices_are_sorted)
        case DynamicConv(x, kernel), [tuple(amounts), *_]:
            static = Convolution.create((x, kernel), op.result_types, op.attributes)
            static.update(padding=in_pairs(amounts))
            static.infer_results()
            return static
    return None


def _sizes_in(value: Value) -> Shape | None:
    """The elements of a constant that is small enough to be a list of sizes."""
    type = value.tensor_type
    return constant_sizes(value) if 0 <= type.element_count <= 2 * MAX_RANK else None


def _result_type(op: Operation, shape: Shape | None) -> TensorType | None:
    type = op.result.tensor_type
    if shape is None:
        return type if type.is_static else None
    if min(shape, default=0) < 0:
        raise op.error(f"result {type} cannot have the shape {list(shape)}")
    return type.with_shape(shape)


@canonicalization(*SIZED_BY_OPERANDS)
def fix_sizes(op: Operation) -> Operation | None:
    """A dynamic result type stays, as its users may rely on it; `refine-shapes` changes those."""
    try:
        static = static_form(op) if is_plain(op.result) else None
        if static is None or static.result.type is not op.result.type:
            return None
        static.verify()
    except Error:
        return None  # the program fails there; leave that to whoever runs it
    return static
