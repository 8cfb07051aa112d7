"""A `dot_general` of block-scaled or sparse operands."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import TENSOR, is_complex, is_integer
from meshir.dialects.stablehlo.contraction import (
    DOT_DIMENSIONS,
    DotDimensionNumbers,
    DotGeneral,
    Product,
)
from meshir.dialects.stablehlo.encodings import (
    BLOCK_SCALING,
    SPARSITY,
    BlockScaling,
    BlockScalingConfig,
    Sparsity,
    SparsityConfig,
)
from meshir.dialects.stablehlo.precision import ALGORITHM, PRECISIONS, DotAlgorithm
from meshir.ir.arrays import Array
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Derived
from meshir.ir.fields import attribute, operands, result_type
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.types import DYNAMIC, F32, F64, TensorType
from meshir.ir.values import Value

__all__ = ["EncodedDot"]


class EncodedDot(Product, abstract=True):
    """The plain dot of what its operands stand for. `DotGeneral.create` makes it."""

    __slots__ = ()
    extras: Sequence[Value] = operands(TENSOR)
    numbers: DotDimensionNumbers = attribute(DOT_DIMENSIONS, key="dot_dimension_numbers")
    type: TensorType = result_type(TENSOR)
    precision_config: tuple[str, ...] | None = attribute(PRECISIONS, default=None)
    algorithm: DotAlgorithm | None = attribute(ALGORITHM, default=None)
    block_scaling_config: BlockScalingConfig | None = attribute(BLOCK_SCALING, default=None)
    sparsity_config: SparsityConfig | None = attribute(SPARSITY, default=None)
    name, syntax = DotGeneral.name, DotGeneral.syntax

    def encoding(self, side: int) -> tuple[BlockScaling | None, Sparsity | None]:
        scaled = self.block_scaling_config or BlockScalingConfig()
        sparse = self.sparsity_config or SparsityConfig()
        return (scaled.rhs, sparse.rhs) if side else (scaled.lhs, sparse.lhs)

    def verify(self) -> None:
        parts = filter(None, (*self.encoding(0), *self.encoding(1)))
        named = sorted(index for part in parts for index in part.extras)  # type: ignore[attr-defined]
        if named != (wanted := list(range(2, len(self.operands)))):
            raise self.error(f"its configs must name the operands {wanted} once each, not {named}")
        for side, name in enumerate(("lhs", "rhs")):
            x, (scaling, sparsity) = self.operands[side], self.encoding(side)
            if fault := (scaling and scaling.fault(x, self.operands)) or (
                sparsity and sparsity.fault(x, self.numbers.contracting[side])
            ):
                raise self.error(f"{name}: {fault}")
        self._outline().verify()

    def infer(self) -> TensorType:
        return self._outline().infer()

    def _plain(self, lhs: Value, rhs: Value, type: TensorType) -> DotGeneral:
        op = DotGeneral(lhs, rhs, self.numbers, type, self.precision_config, self.algorithm)
        op.location = self.location
        return op

    def _outline(self) -> DotGeneral:
        """The plain dot, on stand-ins that have the dense shapes."""
        types = [self.lhs.tensor_type, self.rhs.tensor_type]
        for side, type in enumerate(types):
            if sparsity := self.encoding(side)[1]:
                types[side] = type.with_shape(sparsity.dense_shape(type.shape))
        return self._plain(Value(types[0], None, 0), Value(types[1], None, 0), self.type)

    def _decoded(self, values: Sequence[Value]) -> Value:
        elements = [value.element_type for value in (self.result, *values)]
        if all(map(is_integer, elements)) or is_complex(elements[0]):
            wide = elements[0]
        else:
            wide = F64 if F64 in elements else F32
        sides = [build.convert(x, wide) for x in values[:2]]
        for side in (0, 1):
            for part in self.encoding(side):
                sides[side] = part.decoded(sides[side], values) if part else sides[side]
        shape = self.numbers.result_shape(sides[0].shape, sides[1].shape)
        product = self._plain(sides[0], sides[1], TensorType(shape, wide))
        return build.convert(product.result, elements[0])

    def decompose(self, emit: Builder) -> Derived:
        is_static = all(value.tensor_type.is_static for value in (*self.operands, self.result))
        return self._decoded(self.operands) if is_static else None

    def evaluate(self, *arrays: Array) -> Array:
        types = (x.tensor_type.with_shape(array.shape) for x, array in zip(self.operands, arrays))
        known = {Value(type, None, 0): array for type, array in zip(types, arrays)}

        def computed(value: Value) -> Array:
            op = value.op
            return known[value] if op is None else op.evaluate(*map(computed, op.operands))

        return computed(self._decoded(list(known)))

    def static_flops(self) -> int:
        """Products with the zeros of one sparse operand are skipped."""
        stored = (
            math.prod(x.shape[dim] for dim in dims)
            for x, dims in zip(self.operands, self.numbers.contracting)
        )
        return 2 * min(stored) * math.prod(self.result.shape)

    def sharding_rule(self) -> ShardingRule | None:
        """A shard must hold whole blocks, so each dimension is a count of them and the rest."""
        if any(DYNAMIC in value.shape for value in self.operands):
            return None
        numbers, rule = self.numbers, RuleBuilder(self)
        kept: list[Sequence[int | None]] = [
            *zip(*numbers.batching),
            *((dim, None) for dim in numbers.free(0, self.lhs.rank)),
            *((None, dim) for dim in numbers.free(1, self.rhs.rank)),
        ]
        for place, pair in enumerate([*kept, *zip(*numbers.contracting)]):
            dims: list[int | None] = [None] * len(self.operands)
            count, result = 0, place if place < len(kept) else None
            for side, dim in enumerate(pair):
                for index, units in self._units(side, dim) if dim is not None else ():
                    dims[index], count = dim, math.gcd(count, units)
            if count > 1:
                kind = FactorKind.REDUCTION if result is None else FactorKind.PLAIN
                rule.add(count, dims, result, kind)
            for index, (value, dim) in enumerate(zip(self.operands, dims)):
                if dim is not None and (rest := value.shape[dim] // max(count, 1)) > 1:
                    own = [None] * index + [dim]
                    rule.add(rest, own, result if index < 2 else None, FactorKind.NEED_REPLICATION)
        return rule.build()

    def _units(self, side: int, dim: int) -> Iterator[tuple[int, int]]:
        """The operands that follow this dimension, each with the most pieces it can be cut into."""
        size, (scaling, sparsity) = self.operands[side].shape[dim], self.encoding(side)
        yield side, size
        if sparsity:
            fits = self.operands[sparsity.idx].shape == self.operands[side].shape
            stride = sparsity.stride if dim == sparsity.dimension else 1
            yield (sparsity.idx, size // stride) if fits else (side, 1)
        if scaling:
            scales = self.operands[scaling.scale_idx].shape[dim]
            block, _, ways = scaling.blocks(dim, size, scales)
            if scales > 1 or any(scaling.strides):  # a lone scale serves every shard
                for index in scaling.extras:
                    yield index, scales // ways if scales * block == size else 1
