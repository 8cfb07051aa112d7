"""Short ways to make common values. The ops are in no block until a `Builder` inserts a user.

Where there is nothing to do, the operand itself comes back. The ops' own files import this one,
so op classes are looked up in `hlo` only once a function here runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.base import is_complex
from meshir.dialects.stablehlo.dims import inverse
from meshir.ir.blocks import Block, Region
from meshir.ir.builder import Builder
from meshir.ir.dense import DenseElements, Scalar
from meshir.ir.derivatives import Derivatives, Derived, is_differentiable, shifted
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, SHARDING_RULE
from meshir.ir.types import DYNAMIC, I32, TensorType, Type
from meshir.ir.values import Value

OpT = TypeVar("OpT", bound=Operation)


def full(type: TensorType, scalar: Scalar) -> Value:
    return hlo.Constant.splat(type, scalar).result


def scalar(element: Type, number: Scalar) -> Value:
    return full(TensorType((), element), number)


def vector(element: Type, numbers: Sequence[Scalar]) -> Value:
    return hlo.Constant(DenseElements.of(TensorType((len(numbers),), element), numbers)).result


def full_like(like: Value, number: Scalar) -> Value:
    if like.tensor_type.is_static:
        return full(like.tensor_type, number)
    return broadcast_like(scalar(like.element_type, number), like)


def or_zeros(derivative: Value | None, primal: Value) -> Value:
    return derivative or full_like(primal, 0)


def all_or_zeros(derivatives: Iterable[Value | None], primals: Iterable[Value]) -> list[Value]:
    return list(map(or_zeros, derivatives, primals))


def total(terms: Iterable[Value | None]) -> Value | None:
    """The sum, where None stands for zero."""
    result = None
    for term in filter(None, terms):
        result = hlo.Add(result, term).result if result else term
    return result


def iota(shape: Sequence[int], dim: int) -> Value:
    return hlo.Iota(dim, TensorType(tuple(shape), I32)).result


def convert(x: Value, element: Type) -> Value:
    """Complex numbers lose their imaginary part on the way to real ones."""
    if is_complex(x.element_type) and not is_complex(element):
        x = hlo.Real(x).result
    if x.element_type is element:
        return x
    return hlo.Convert(x, x.tensor_type.with_element_type(element)).result


def conjugate(x: Value) -> Value:
    if not is_complex(x.element_type):
        return x
    return hlo.Complex(hlo.Real(x).result, hlo.Negate(hlo.Imag(x).result).result).result


def masked(mask: Value, x: Value) -> Value:
    """`x` where `mask` holds, and zero elsewhere."""
    return hlo.Select(mask, x, full_like(x, 0)).result


def broadcast(x: Value, shape: Sequence[int], dims: Iterable[int] | None = None) -> Value:
    """The dimensions of `x` go to `dims`, by default to the front."""
    dims = tuple(range(x.rank) if dims is None else dims)
    if x.shape == tuple(shape) and dims == tuple(range(x.rank)):
        return x
    return hlo.BroadcastInDim(x, dims, x.tensor_type.with_shape(shape)).result


def broadcast_like(x: Value, like: Value, dims: Iterable[int] | None = None) -> Value:
    """`broadcast` to the shape of `like`, which may be dynamic."""
    if like.tensor_type.is_static:
        return broadcast(x, like.shape, dims)
    if dims is None and x.rank == like.rank:
        return x
    dims = tuple(range(x.rank) if dims is None else dims)
    type = like.tensor_type.with_element_type(x.element_type)
    return hlo.DynamicBroadcastInDim(x, shape_of(like), dims, type).result


def repeat(x: Value, count: int) -> Value:
    """Copies of `x` along a new dimension 0."""
    type, dims = x.tensor_type.with_shape((count, *x.shape)), shifted(range(x.rank))
    if type.is_static:
        return broadcast(x, type.shape, dims)
    return hlo.DynamicBroadcastInDim(x, prepended(count, shape_of(x)), dims, type).result


def prepended(size: int, sizes: Value) -> Value:
    return concatenate([vector(sizes.element_type, [size]), sizes], 0)


def shape_of(x: Value) -> Value:
    sizes = [
        reshape(hlo.GetDimensionSize(x, dim).result, (1,)) if n == DYNAMIC else vector(I32, [n])
        for dim, n in enumerate(x.shape)
    ]
    return concatenate(sizes, 0) if sizes else vector(I32, [])


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else hlo.Reshape(x, x.tensor_type.with_shape(shape)).result


def transpose(x: Value, permutation: Iterable[int]) -> Value:
    order = tuple(permutation)
    return x if order == tuple(range(x.rank)) else hlo.Transpose(x, order).result


def untranspose(x: Value, places: Sequence[int]) -> Value:
    """Dimension `i` of `x` goes to where `places[i]` stands once they are sorted."""
    return transpose(x, inverse(places))


def move_dim(x: Value, source: int, target: int) -> Value:
    order = [dim for dim in range(x.rank) if dim != source]
    order.insert(target, source)
    return transpose(x, order)


def concatenate(parts: Sequence[Value], dim: int) -> Value:
    return parts[0] if len(parts) == 1 else hlo.Concatenate(parts, dim).result


def slice_along(x: Value, dim: int, start: int, limit: int, stride: int = 1) -> Value:
    if (start, limit, stride) == (0, x.shape[dim], 1):
        return x
    ranges = [(start, limit, stride) if d == dim else (0, n, 1) for d, n in enumerate(x.shape)]
    return hlo.Slice(x, *zip(*ranges)).result


def pad(x: Value, amounts: Sequence[tuple[int, int, int]], fill: Value | None = None) -> Value:
    """`amounts` has the low, high and interior padding of each dimension."""
    if not any(map(any, amounts)):
        return x
    return hlo.Pad(x, fill or scalar(x.element_type, 0), *zip(*amounts)).result


def sum_over(x: Value, dims: Iterable[int] | None = None) -> Value:
    """By default over all dimensions."""
    dims = tuple(range(x.rank) if dims is None else dims)
    return hlo.Reduce.of(hlo.Add, x, scalar(x.element_type, 0), dims).result if dims else x


def remade(op: OpT, operands: Iterable[Value], *types: Type, **changes: Any) -> OpT:
    """Like `rebuild`, but without the sharding and the sharding rule, which fit the old shapes."""
    copy = op.rebuild(operands, types or None, **changes)
    if SHARDING in copy.attributes or SHARDING_RULE in copy.attributes:
        copy.set_attributes(copy.attributes.without((SHARDING, SHARDING_RULE)))
    return copy


def region_of(types: Iterable[Type], body: Callable[..., Sequence[Value]]) -> Region:
    """The region that returns what `body` makes of its arguments."""
    block = Block(types)
    Builder(block).insert(hlo.Return(body(*block.arguments)))
    return Region(block)


def linear(op: Operation, emit: Builder, tangents: Derivatives) -> Derived:
    """The `jvp` rule of an op that is linear in all of its float operands together."""
    pairs = zip(tangents, op.operands)
    operands = [or_zeros(t, x) if is_differentiable(x.type) else x for t, x in pairs]
    return op.rebuild(operands, op.result_types).results


def bilinear(op: Operation, emit: Builder, tangents: Derivatives) -> Derived:
    """The `jvp` rule of a product of its first two operands."""
    (lhs, rhs, *rest), (left, right, *_) = op.operands, tangents
    pairs = [left and (left, rhs), right and (lhs, right)]
    return total(op.rebuild([*pair, *rest], op.result_types).result for pair in pairs if pair)


def sole(derivatives: Derivatives) -> Value:
    """The derivative that a rule is given for its op's first operand, or its one result."""
    assert derivatives[0] is not None
    return derivatives[0]


def applied(region: Region, arguments: Sequence[Value]) -> list[Value]:
    """What a region of scalars gives at each position of `arguments`, if it `is_vectorizable`."""
    shape, copies = arguments[0].shape, dict[Value, Value](zip(region.arguments, arguments))

    def spread(value: Value) -> Value:
        return copies.get(value) or broadcast(value, shape)

    for op in region.block:
        if not op.operands and not op.is_terminator:
            copies[op.result] = broadcast(op.clone().result, shape)
        elif _forwards_scalar(op):
            copies[op.result] = spread(op.operands[0])
        elif not op.is_terminator:
            types = [result.tensor_type.with_shape(shape) for result in op.results]
            copy = remade(op, map(spread, op.operands), *types)
            copies.update(zip(op.results, copy.results))
    return list(map(spread, region.returned))


def is_vectorizable(region: Region) -> bool:
    *ops, _ = region.block
    return not any(argument.rank for argument in region.arguments) and all(
        (op.is_elementwise or op.constant_value() or _forwards_scalar(op)) and not op.result.rank
        for op in ops
    )


def _forwards_scalar(op: Operation) -> bool:
    """JAX leaves constraints on scalars, which become reshards, and idle broadcasts in regions."""
    if isinstance(op, hlo.BroadcastInDim | hlo.Reshape):
        return not op.x.rank and not op.result.rank
    is_view = op.is_elementwise and op.viewed_operand(0) == 0
    return is_view and op.operand_types == op.result_types


def forwarded(scalar: Value) -> Value:
    """The scalar that this one is a plain copy of."""
    while scalar.op and _forwards_scalar(scalar.op):
        scalar = scalar.op.operands[0]
    return scalar
