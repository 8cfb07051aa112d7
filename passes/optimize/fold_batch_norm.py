"""Folding batch normalization with constant statistics into the product before it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo import (
    Add,
    BatchNormInference,
    BroadcastInDim,
    Constant,
    Convolution,
    Divide,
    Multiply,
    Subtract,
)
from meshir.dialects.stablehlo.base import is_float
from meshir.dialects.stablehlo.contraction import Contraction
from meshir.dialects.stablehlo.numerics import convert
from meshir.ir.arrays import Array, from_array, np
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.patterns import PatternSet
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.base import Pass
from meshir.passes.directives import has_directives
from meshir.passes.greedy import apply_patterns
from meshir.passes.kept_shardings import is_opaque, with_sharding
from meshir.passes.optimize.evaluation import constant_array, is_plain

_STATISTICS_DEPTH = 16  # ops between the constants and their use, as in rsqrt(variance + epsilon)
_STATISTICS_ELEMENTS = 1 << 20
_WEIGHTS_DEPTH = 4  # as in a transpose of a conversion


class _Features(NamedTuple):
    """Scaling `weights_dim` of operand `side` scales `result_dim` of the product."""

    side: int
    weights_dim: int
    result_dim: int


class _Affine(NamedTuple):
    """What the ops from a product up to `end` do to each feature: `x * scale + shift`."""

    scale: Array
    shift: Array
    end: Value
    length: int = 0


class FoldBatchNorm(Pass[Module], name="fold-batch-norm", preserves=(SymbolTable,)):
    """Folds normalization with constant statistics into the convolution or dot before it."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        products = [op for op in root.walk() if isinstance(op, Convolution | Contraction)]
        with np.errstate(all="ignore"):
            folded = sum(map(_fold_into, products))
        self.statistics["normalizations folded"] += folded
        if folded:
            apply_patterns(root, PatternSet(), self.statistics, fold=False)


def _fold_into(product: Convolution | Contraction) -> bool:
    values = (*product.operands, product.result)
    if not all(is_plain(value) and is_float(value.element_type) for value in values):
        return False
    options = [(_chain_after(product.result, f.result_dim), f) for f in _feature_dims(product)]
    for affine, features in sorted(options, key=lambda option: -option[0].length):
        weights = product.operands[features.side]
        if (scaled := _scaled(weights, features.weights_dim, affine)) is None:
            continue
        assert affine.end.op is not None
        product.set_operand(features.side, Builder.before(product)(scaled))
        result = product.result
        if affine.shift.any():
            shift = _along(affine.shift, features.result_dim, result.tensor_type)
            result = Add(result, shift).result
        Rewriter().replace(affine.end.op, with_sharding(result, affine.end.sharding))
        return True
    return False


def _feature_dims(product: Convolution | Contraction) -> Iterator[_Features]:
    """The choices, the likeliest first."""
    if isinstance(product, Convolution):
        layout = product.dimension_numbers
        yield _Features(1, layout.kernel_output_feature_dimension, layout.output_feature_dimension)
        return
    numbers = product.numbers
    left, right = numbers.free(0, product.lhs.rank), numbers.free(1, product.rhs.rank)
    sources = [(1, dim) for dim in numbers.batching[1]]
    sources += [(0, dim) for dim in left] + [(1, dim) for dim in right]
    for result_dim, (side, dim) in reversed(list(enumerate(sources))):
        yield _Features(side, dim, result_dim)


def _chain_after(start: Value, dim: int) -> _Affine:
    """It ends at a value that has other users or a sharding, as those must stay."""
    affine = _Affine(np.ones(start.shape[dim]), np.zeros(start.shape[dim]), start)
    while len(affine.end.uses) == 1:
        op = affine.end.users[0]
        step = (
            _step(op, affine.end, dim)
            if op.block is start.block and not has_directives(op)
            else None
        )
        if step is None or op.result.type is not start.type:
            break
        scale, shift = step
        affine = _Affine(
            affine.scale * scale, affine.shift * scale + shift, op.result, affine.length + 1
        )
        if is_opaque(op):
            break
    return affine


def _step(op: Operation, x: Value, dim: int) -> tuple[Array | float, Array | float] | None:
    """The scale and the shift that `op` applies to `x`."""
    if isinstance(op, BatchNormInference):
        if op.x is not x or op.feature_index != dim:
            return None
        found = [v for value in op.operands[1:] if (v := _per_feature(value, 0)) is not None]
        if len(found) != 4:
            return None
        scale, offset, mean, variance = found
        factor = scale / np.sqrt(variance + op.epsilon)
        return factor, offset - mean * factor
    if not isinstance(op, Add | Subtract | Multiply | Divide):
        return None
    other = _per_feature(op.rhs if op.lhs is x else op.lhs, dim)
    if other is None or (isinstance(op, Divide) and op.lhs is not x):
        return None
    if isinstance(op, Subtract):
        return (1, -other) if op.lhs is x else (-1, other)
    return (1, other) if isinstance(op, Add) else (other if op.is_commutative else 1 / other, 0)


def _per_feature(value: Value, dim: int) -> Array | None:
    """The entries along `dim` of a constant that varies along no other dimension."""
    array = constant_array(value, _STATISTICS_DEPTH, _STATISTICS_ELEMENTS)
    if array is None or not array.size:
        return None
    array = np.moveaxis(array, dim, -1)
    rows = array[tuple(slice(None if stride else 1) for stride in array.strides[:-1])]
    first = rows[(0,) * (rows.ndim - 1)]
    return first.astype(np.float64) if (rows == first).all() else None


def _scaled(weights: Value, dim: int, affine: _Affine) -> Operation | None:
    """The new weights, or None if there is nothing to gain or a number would be out of range."""
    scale, type = affine.scale, weights.tensor_type
    if affine.length <= 1 and (scale == 1).all():
        return None
    if not (_fits(scale, weights) and _fits(affine.shift, affine.end)):
        return None
    array = constant_array(weights, _WEIGHTS_DEPTH, type.element_count)
    if array is not None:
        exact = array.astype(np.float64) * scale.reshape(-1, *[1] * (type.rank - dim - 1))
        is_safe = _fits(exact, weights)
        return Constant(from_array(convert(exact, type.element_type))) if is_safe else None
    # One factor for all features, as in attention, does not say that this operand is weights.
    if (scale == scale[0]).all():
        return None
    return Multiply(weights, _along(scale, dim, type))


def _fits(array: Array, value: Value) -> bool:
    return bool(np.isfinite(convert(array, value.element_type).astype(np.float64)).all())


def _along(vector: Array, dim: int, type: TensorType) -> Value:
    constant = Constant(from_array(convert(vector, type.element_type)))
    return BroadcastInDim(constant.result, (dim,), type).result
