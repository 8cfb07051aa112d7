"""Ops that rearrange, repeat or join whole tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import (
    COMPLEXES,
    FLOATS,
    FUNCTION_TYPE_SYNTAX,
    INTEGERS,
    QUANTIZED,
    TENSOR,
    HloOp,
    Movement,
    bounded_tensor,
    bounds_of,
    size_limits,
)
from meshir.dialects.stablehlo.dims import inverse, is_increasing, spell_shape
from meshir.dialects.stablehlo.slicing import Slice
from meshir.ir.arrays import Array, DType, dtype_of, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import Constraint, tensor_of
from meshir.ir.derivatives import Batch, Derivatives, Derived, shifted
from meshir.ir.fields import attribute, operand, operands, result_type
from meshir.ir.kinds import I64_ARRAY, I64_ATTR
from meshir.ir.sharding_rule import (
    FactorKind,
    PropagationClass,
    RuleBuilder,
    ShardingRule,
    unsplit_kind,
)
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import DYNAMIC, Shape, TensorType, Type, sizes_compatible
from meshir.ir.values import Value
from meshir.ir.versions import shardy

__all__ = ["Broadcast", "BroadcastInDim", "Concatenate", "Iota", "Reshape", "Reverse", "Transpose"]


def _is_static_or_bounded(type: Type) -> bool:
    if not (isinstance(type, TensorType) and TENSOR.accepts(type)):
        return False
    bounds = [bound for size, bound in zip(type.shape, bounds_of(type)) if size == DYNAMIC]
    return len(bounds) <= 1 and DYNAMIC not in bounds


STATIC_OR_BOUNDED = Constraint(
    "a tensor whose shape is static apart from at most one bounded dimension",
    _is_static_or_bounded,
)


class Broadcast(Movement):
    """Repeats the operand along new leading dimensions."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    broadcast_sizes: tuple[int, ...] = attribute(I64_ARRAY)
    syntax = "$x `,` `sizes` `=` $broadcast_sizes" + FUNCTION_TYPE_SYNTAX

    def infer(self) -> TensorType:
        self.check_not_negative("sizes", self.broadcast_sizes)
        return self.x.tensor_type.with_shape(self.broadcast_sizes + self.x.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, self.broadcast_sizes + x.shape)

    def fold(self) -> Value | None:
        return self.unchanged(self.x)

    def decompose(self, emit: Builder) -> Derived:
        return build.broadcast(
            self.x, self.result.shape, range(len(self.broadcast_sizes), self.result.rank)
        )


class BroadcastInDim(Movement):
    """Operand dimension `i` becomes result dimension `broadcast_dimensions[i]`; the rest repeat."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    broadcast_dimensions: tuple[int, ...] = attribute(I64_ARRAY)
    type: TensorType = result_type(STATIC_OR_BOUNDED)
    syntax = "$x `,` `dims` `=` $broadcast_dimensions" + FUNCTION_TYPE_SYNTAX
    jvp = build.linear

    def verify(self) -> None:
        self.check_same_elements(operand=self.x, result=self.result)
        check_broadcast(self, self.x.shape, self.broadcast_dimensions, self.type.shape)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        # Not in `verify`, which also runs on the static shapes that operands have at run time.
        if self.type.is_static:
            return
        for size, dim in zip(self.x.shape, self.broadcast_dimensions):
            if size not in (1, DYNAMIC) and self.type.shape[dim] == DYNAMIC:
                raise self.error(f"cannot turn the static size {size} into dynamic dimension {dim}")

    def evaluate(self, x: Array) -> Array:
        dims, shape = self.broadcast_dimensions, self.type.shape
        if not self.type.is_static:
            # A bounded dimension has the size of the operand's dynamic one, or else its bound.
            known = {d: n for d, n, size in zip(dims, x.shape, self.x.shape) if size == DYNAMIC}
            bounds = bounds_of(self.type)
            shape = tuple(
                known.get(dim, bounds[dim]) if size == DYNAMIC else size
                for dim, size in enumerate(shape)
            )
        return broadcast_in_dim(x, dims, shape)

    def viewed_operand(self, index: int) -> int | None:
        repeats = self.x.tensor_type.element_count != self.type.element_count
        return None if repeats or not is_increasing(self.broadcast_dimensions) else 0

    def fold(self) -> Value | None:
        return self.unchanged(self.x, is_increasing(self.broadcast_dimensions))

    def sharding_rule(self) -> ShardingRule:
        rule = RuleBuilder(self)
        sources = {dim: source for source, dim in enumerate(self.broadcast_dimensions)}
        for dim, size in enumerate(self.type.shape):
            source = sources.get(dim)
            if source is not None and self.x.shape[source] == 1 != size:
                rule.add(1, source, None, unsplit_kind()).add(size, None, dim)
            else:
                rule.add(size, source, dim)
        return rule.build()

    def propagation_class(self) -> PropagationClass:
        return PropagationClass.BROADCAST

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return unbroadcast(build.sole(cotangents), self.x, self.broadcast_dimensions)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(broadcast_dimensions=(0, *shifted(self.broadcast_dimensions)))


class Reshape(Movement):
    """The same elements, in row-major order, in another shape."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    type: TensorType = result_type(STATIC_OR_BOUNDED)
    syntax = "$x" + FUNCTION_TYPE_SYNTAX
    jvp = build.linear

    def verify(self) -> None:
        self.check_same_elements(operand=self.x, result=self.result)
        check_element_count(self, self.x.shape, self.type.shape)

    def evaluate(self, x: Array) -> Array:
        shape = self.type.shape
        if not self.type.is_static:
            rest = -math.prod(shape)
            found = x.size // rest if rest else 0
            shape = tuple(found if size == DYNAMIC else size for size in shape)
            check_element_count(self, x.shape, shape)
        return x.reshape(shape)

    def viewed_operand(self, index: int) -> int | None:
        return 0

    def fold(self) -> Value | None:
        return self.unchanged(self.x)

    def sharding_rule(self) -> ShardingRule | None:
        if self.x.tensor_type.element_count <= 0 or not self.type.is_static:
            return None
        rule, unsplit = RuleBuilder(self), unsplit_kind()
        source, target = _ShapeCursor(self.x.shape), _ShapeCursor(self.type.shape)
        while source.rest or target.rest:
            common = math.gcd(source.rest, target.rest)
            if source.rest == 1:
                rule.add(1, source.take(1), None, unsplit)
            elif target.rest == 1:
                rule.add(1, None, target.take(1), unsplit)
            elif source.taken < target.taken:
                size = source.catch_up(target.taken, common)
                rule.add(size, source.take(size), None, unsplit)
            elif target.taken < source.taken:
                size = target.catch_up(source.taken, common)
                rule.add(size, None, target.take(size), unsplit)
            elif common > 1:
                rule.add(common, source.take(common), target.take(common))
            elif shardy().marks_factors:
                size = source.rest
                rule.add(size, source.take(size), target.take(target.rest), FactorKind.PERMUTATION)
            else:
                rule.add(source.rest, source.take(source.rest))
                rule.add(target.rest, None, target.take(target.rest))
        return rule.build()

    def propagation_class(self) -> PropagationClass:
        return PropagationClass.PASS_THROUGH

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return build.reshape(build.sole(cotangents), self.x.shape)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt()


class _ShapeCursor:
    """Cuts a shape into factors from the major end."""

    def __init__(self, shape: Shape) -> None:
        self._sizes = iter(shape)
        self._dim = 0
        self.rest = next(self._sizes, 0)  # what is left of the current dimension; 0 at the end
        self.taken = 1  # the product of the factors so far

    def take(self, factor: int) -> int:
        """Cut a factor off, and give the dimension that it came from."""
        dim = self._dim
        self.taken *= factor
        self.rest //= factor
        if self.rest == 1:
            self._dim, self.rest = dim + 1, next(self._sizes, 0)
        return dim

    def catch_up(self, goal: int, common: int) -> int:
        """The next factor when the other shape is ahead, at the product `goal`."""
        ratio, remainder = divmod(goal, self.taken)
        if not remainder and self.rest % ratio == 0:
            return ratio
        return self.rest // common if self.rest > common else self.rest


class Transpose(Movement):
    """Reorders dimensions: result dimension `i` is operand dimension `permutation[i]`."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    permutation: tuple[int, ...] = attribute(I64_ARRAY)
    syntax = "$x `,` `dims` `=` $permutation" + FUNCTION_TYPE_SYNTAX
    jvp = build.linear
    derives_dynamic_shapes = True

    def infer(self) -> TensorType:
        source, dims = self.x.tensor_type, list(self.permutation)
        if sorted(dims) != list(range(source.rank)):
            raise self.error(f"dims {dims} must name each dimension of {source} once")
        bounds = bounds_of(source)
        return bounded_tensor(
            (source.shape[d] for d in dims), source.element_type, (bounds[d] for d in dims)
        )

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.permutation)

    def viewed_operand(self, index: int) -> int | None:
        moved = [dim for dim in self.permutation if self.x.shape[dim] != 1]
        return 0 if is_increasing(moved) else None

    def fold(self) -> Value | None:
        return self.unchanged(self.x, self.viewed_operand(0) is not None)

    def sharding_rule(self) -> ShardingRule:
        rule = RuleBuilder(self)
        for dim, source in enumerate(self.permutation):
            rule.add(self.x.shape[source], source, dim)
        return rule.build()

    def propagation_class(self) -> PropagationClass:
        return PropagationClass.PASS_THROUGH

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return build.untranspose(build.sole(cotangents), self.permutation)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(permutation=(0, *shifted(self.permutation)))


class Reverse(Movement):
    """Reverses the order of the elements along `dimensions`."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    dimensions: tuple[int, ...] = attribute(I64_ARRAY)
    syntax = "$x `,` `dims` `=` $dimensions attr-dict `:` custom<SameType>"
    jvp = build.linear
    derives_dynamic_shapes = True

    def infer(self) -> TensorType:
        self.check_dims("dims", self.dimensions, self.x.rank)
        return self.x.tensor_type

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.dimensions) if self.dimensions else x

    def fold(self) -> Value | None:
        return self.unchanged(self.x, all(self.x.shape[dim] in (0, 1) for dim in self.dimensions))

    def sharding_rule(self) -> ShardingRule:
        rule = RuleBuilder(self)
        for dim, size in enumerate(self.x.shape):
            kind = FactorKind.PERMUTATION if dim in self.dimensions else FactorKind.PLAIN
            rule.add(size, dim, dim, kind)
        return rule.build()

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return self.jvp(emit, cotangents)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(dimensions=shifted(self.dimensions))


class Iota(Movement):
    """Each element is its own index along `iota_dimension`."""

    __slots__ = ()
    iota_dimension: int = attribute(I64_ATTR)
    type: TensorType = result_type(
        tensor_of(INTEGERS | FLOATS | COMPLEXES | QUANTIZED, static=True)
    )
    syntax = "`dim` `=` $iota_dimension attr-dict `:` type($type)"

    def verify(self) -> None:
        self.check_dim("dim", self.iota_dimension, self.type.rank)

    def evaluate(self) -> Array:
        return iota(self.type.shape, self.iota_dimension, dtype_of(self.type.element_type))


class Concatenate(Movement):
    """Joins tensors end to end along `dimension`."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    dimension: int = attribute(I64_ATTR)
    syntax = "$inputs `,` `dim` `=` $dimension" + FUNCTION_TYPE_SYNTAX
    rule_depends_on_context = True
    jvp = build.linear

    def verify(self) -> None:
        if not self.inputs:
            raise self.error("needs at least one operand")
        first = self.inputs[0]
        self.check_dim("dim", self.dimension, first.rank)
        for index, value in enumerate(self.inputs):
            self.check_same_elements(**{"first operand": first, f"operand {index}": value})
            if value.rank != first.rank:
                raise self.error(
                    f"operands must have one rank, but operand 0 is {first.type} "
                    f"and operand {index} is {value.type}"
                )

    def infer(self) -> TensorType:
        types = [value.tensor_type for value in self.inputs]
        shape, bounds = [], []
        for dim in range(types[0].rank):
            sizes = [type.shape[dim] for type in types]
            limits = [size_limits(type)[dim] for type in types]
            if dim == self.dimension:
                shape.append(DYNAMIC if DYNAMIC in sizes else sum(sizes))
                bounds.append(DYNAMIC if DYNAMIC in limits else sum(limits))
                continue
            shape.append(max(sizes))
            bounds.append(min(set(limits) - {DYNAMIC}, default=DYNAMIC))
            if shape[dim] > bounds[dim]:
                large, small = sizes.index(shape[dim]), limits.index(bounds[dim])
                raise self.error(
                    f"operands may differ only in dimension {self.dimension}, but "
                    f"{types[large]} (operand {large}) and {types[small]} (operand {small}) "
                    f"differ in dimension {dim}"
                )
        return bounded_tensor(shape, types[0].element_type, bounds)

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.dimension)

    def fold(self) -> Value | None:
        filled = [value for value in self.inputs if value.shape[self.dimension] != 0]
        return self.unchanged((filled or self.inputs)[0], len(filled) <= 1)

    def sharding_rule(self) -> ShardingRule:
        joined = FactorKind.PERMUTATION if self._joins_slices() else FactorKind.NEED_REPLICATION
        rule = RuleBuilder(self)
        for dim, size in enumerate(self.result.shape):
            rule.add(size, dim, dim, joined if dim == self.dimension else FactorKind.PLAIN)
        return rule.build()

    def conservative_sharding_rule(self) -> ShardingRule:
        rule = RuleBuilder(self)
        for dim, size in enumerate(self.result.shape):
            if dim != self.dimension:
                rule.add(size, dim, dim)
        return rule.build()

    def _joins_slices(self) -> bool:
        """Whether the operands are all slices, or else one value and slices of it."""
        sliced = [value.op.x for value in self.inputs if isinstance(value.op, Slice)]
        whole = [value for value in self.inputs if not isinstance(value.op, Slice)]
        return bool(sliced) and (not whole or len({*sliced, *whole}) == 1)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        cotangent, dim, start = build.sole(cotangents), self.dimension, 0
        parts = []
        for x, wants in zip(self.inputs, wanted):
            end = start + x.shape[dim]
            parts.append(build.slice_along(cotangent, dim, start, end) if wants else None)
            start = end
        return parts

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(dimension=self.dimension + 1)


def check_broadcast(op: HloOp, source: Shape, dims: Sequence[int], target: Shape) -> None:
    op.check_one_per_dim("dims", len(dims), len(source))
    op.check_dims("dims", dims, len(target))
    for index, (size, dim) in enumerate(zip(source, dims)):
        if size != 1 and not sizes_compatible(size, target[dim]):
            raise op.error(
                f"operand dimension {index} must have size 1 or the size of result "
                f"dimension {dim}, {target[dim]}, but has size {size}"
            )


def check_element_count(op: HloOp, source: Shape, target: Shape) -> None:
    if DYNAMIC not in source + target and math.prod(source) != math.prod(target):
        raise op.error(
            f"must keep the number of elements, but the operand's shape {spell_shape(source)} has "
            f"{math.prod(source)} and the result's {spell_shape(target)} has {math.prod(target)}"
        )


def unbroadcast(cotangent: Value, x: Value, dims: Sequence[int]) -> Value:
    """The sum over the copies that a broadcast of `x` to `dims` has made of each element."""
    sources = [i for i, dim in enumerate(dims) if x.shape[i] != 1 or cotangent.shape[dim] == 1]
    kept = {dims[source]: source for source in sources}
    summed = build.sum_over(cotangent, (dim for dim in range(cotangent.rank) if dim not in kept))
    in_order = build.untranspose(summed, [kept[dim] for dim in sorted(kept)])
    return in_order if len(sources) == x.rank else build.broadcast_like(in_order, x, sources)


def broadcast_in_dim(x: Array, dims: Sequence[int], shape: Shape) -> Array:
    """A view of `x` in `shape`, with its dimensions at `dims`."""
    sizes = dict(zip(dims, x.shape))
    in_order = x.transpose(inverse(dims))
    return np.broadcast_to(in_order.reshape([sizes.get(d, 1) for d in range(len(shape))]), shape)


def iota(shape: Shape, dim: int, dtype: DType) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    return broadcast_in_dim(np.arange(shape[dim]).astype(dtype), (dim,), shape)
