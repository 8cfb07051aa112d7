"""Batch normalization: for inference, for training, and its gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.arithmetic import Arithmetic, rounded
from meshir.dialects.stablehlo.base import bounded_tensor, bounds_of
from meshir.dialects.stablehlo.elementwise import REAL
from meshir.dialects.stablehlo.numerics import widen
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.arrays import Array, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import tensor_of
from meshir.ir.derivatives import Derived
from meshir.ir.fields import attribute, operand
from meshir.ir.kinds import F32_ATTR, I64_ATTR
from meshir.ir.sharding_rule import RuleBuilder, ShardingRule
from meshir.ir.types import TensorType, sizes_compatible
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["BatchNormGrad", "BatchNormInference", "BatchNormTraining"]

ACTIVATIONS, PER_FEATURE = tensor_of(REAL), tensor_of(REAL, rank=1)


class _BatchNorm(Arithmetic, abstract=True):
    """`evaluate` gets wide arrays, with the vectors shaped to broadcast along the features."""

    __slots__ = ()
    x: Value = operand(ACTIVATIONS)
    scale: Value = operand(PER_FEATURE)
    flops_per_element: ClassVar[int]

    if TYPE_CHECKING:  # fields, which each op declares in its own order

        @property
        def epsilon(self) -> float: ...
        @property
        def feature_index(self) -> int: ...

    def verify(self) -> None:
        self.check_dim("feature_index", self.feature_index, self.x.rank)
        fields = self.layout.operands
        self.check_same_elements(operand=self.x, **{f.name: getattr(self, f.name) for f in fields})
        vectors = [v for f, v in zip(fields, self.operands) if f.constraint is PER_FEATURE]
        self.common_shape("the per-feature operands", vectors)
        features = self.x.shape[self.feature_index]
        if not sizes_compatible(features, self.scale.shape[0]):
            raise self.error(
                f"scale must have an entry for each of the {features} features in dimension "
                f"{self.feature_index} of {self.x.type}, but is {self.scale.type}"
            )

    def infer(self) -> Sequence[TensorType]:
        source, dim = self.x.tensor_type, self.feature_index
        vector = bounded_tensor([source.shape[dim]], source.element_type, [bounds_of(source)[dim]])
        return source, vector, vector

    def execute(self, machine: Machine, operands: Sequence[Array]) -> list[Array]:
        trailing = [1] * (self.x.rank - self.feature_index - 1)
        spread = (x.reshape(len(x), *trailing) if x.ndim == 1 else x for x in map(widen, operands))
        first, *vectors = self.evaluate(*spread)
        return [rounded(x, self.x.element_type) for x in (first, *map(np.ravel, vectors))]

    def sum_per_feature(self, x: Array) -> Array:
        others = tuple(dim for dim in range(x.ndim) if dim != self.feature_index)
        total: Array = x.sum(others, keepdims=True)
        return total

    def batch_size(self, x: Array) -> int:
        """The number of elements that each feature has."""
        return x.size // max(x.shape[self.feature_index], 1)

    def normalized(self, x: Array, mean: Array, variance: Array) -> Array:
        result: Array = (x - mean) / np.sqrt(variance + self.epsilon)
        return result

    def static_flops(self) -> int:
        return self.flops_per_element * math.prod(self.x.shape)

    def spread(self, vector: Value) -> Term:
        return Term(build.broadcast(vector, self.x.shape, [self.feature_index]))

    def summed(self, term: Term) -> Value:
        return build.sum_over(term.value, set(range(self.x.rank)) - {self.feature_index})

    def averaged(self, term: Term) -> Value:
        count = math.prod(n for dim, n in enumerate(self.x.shape) if dim != self.feature_index)
        return (Term(self.summed(term)) / count).value

    def standardized(self, term: Term, variance: Value) -> Term:
        return term * self.spread(hlo.Rsqrt.at(Term(variance) + self.epsilon).value)


class BatchNormInference(_BatchNorm):
    """`scale * (x - mean) / sqrt(variance + epsilon) + offset`, feature by feature."""

    __slots__ = ()
    offset: Value = operand(PER_FEATURE)
    mean: Value = operand(PER_FEATURE)
    variance: Value = operand(PER_FEATURE)
    epsilon: float = attribute(F32_ATTR)
    feature_index: int = attribute(I64_ATTR)
    flops_per_element = 4

    def infer(self) -> Sequence[TensorType]:
        return (self.x.tensor_type,)

    def evaluate(
        self, x: Array, scale: Array, offset: Array, mean: Array, variance: Array
    ) -> tuple[Array]:
        return (scale * self.normalized(x, mean, variance) + offset,)

    def sharding_rule(self) -> ShardingRule:
        rule = RuleBuilder(self)
        for dim, size in enumerate(self.x.shape):
            rule.add(size, [dim, 0, 0, 0, 0] if dim == self.feature_index else [dim], dim)
        return rule.build()

    def decompose(self, emit: Builder) -> Derived:
        normalized = self.standardized(Term(self.x) - self.spread(self.mean), self.variance)
        return (self.spread(self.scale) * normalized + self.spread(self.offset)).value


class BatchNormTraining(_BatchNorm):
    """Normalizes with the mean and variance of `x` itself, and gives those too."""

    __slots__ = ()
    offset: Value = operand(PER_FEATURE)
    epsilon: float = attribute(F32_ATTR)
    feature_index: int = attribute(I64_ATTR)
    flops_per_element = 8

    def suggested_result_names(self) -> Sequence[str]:
        return "output", "batch_mean", "batch_var"

    def evaluate(self, x: Array, scale: Array, offset: Array) -> tuple[Array, ...]:
        mean = self.sum_per_feature(x) / self.batch_size(x)
        variance = self.sum_per_feature(np.square(x - mean)) / self.batch_size(x)
        return scale * self.normalized(x, mean, variance) + offset, mean, variance

    def decompose(self, emit: Builder) -> Derived:
        mean = self.averaged(Term(self.x))
        centered = Term(self.x) - self.spread(mean)
        variance = self.averaged(centered * centered)
        scaled = self.spread(self.scale) * self.standardized(centered, variance)
        return (scaled + self.spread(self.offset)).value, mean, variance


class BatchNormGrad(_BatchNorm):
    """The gradients of `batch_norm_training` with respect to `x`, `scale` and `offset`."""

    __slots__ = ()
    mean: Value = operand(PER_FEATURE)
    variance: Value = operand(PER_FEATURE)
    grad_output: Value = operand(ACTIVATIONS)
    epsilon: float = attribute(F32_ATTR)
    feature_index: int = attribute(I64_ATTR)
    flops_per_element = 10

    def suggested_result_names(self) -> Sequence[str]:
        return "grad_operand", "grad_scale", "grad_offset"

    def verify(self) -> None:
        self.common_shape("the operand and grad_output", (self.x, self.grad_output))
        super().verify()

    def evaluate(
        self, x: Array, scale: Array, mean: Array, variance: Array, grad: Array
    ) -> tuple[Array, ...]:
        normalized = self.normalized(x, mean, variance)
        grad_scale, grad_offset = map(self.sum_per_feature, (grad * normalized, grad))
        centered = grad - (grad_offset + normalized * grad_scale) / self.batch_size(x)
        return scale / np.sqrt(variance + self.epsilon) * centered, grad_scale, grad_offset

    def decompose(self, emit: Builder) -> Derived:
        grad = Term(self.grad_output)
        normalized = self.standardized(Term(self.x) - self.spread(self.mean), self.variance)
        along = grad * normalized
        drift = self.spread(self.averaged(grad)) + normalized * self.spread(self.averaged(along))
        by_x = self.standardized(self.spread(self.scale) * (grad - drift), self.variance)
        return by_x.value, self.summed(along), self.summed(grad)
