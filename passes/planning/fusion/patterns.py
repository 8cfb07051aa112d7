"""The built-in patterns, in the forms that JAX emits before and after `optimize`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from meshir.dialects import chlo
from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.contraction import Contraction
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.planning.fusion.matching import fusion_pattern
from meshir.passes.planning.fusion.traits import VIEWS
from meshir.passes.planning.fusion.walking import (
    activation,
    affine_steps,
    consumers,
    element_count,
    is_number,
    origin,
    other_operand,
    producers,
    reduces_with,
)

Found = Sequence[Operation] | None
_SCALINGS = (*VIEWS, hlo.Multiply, hlo.Divide)


@fusion_pattern("attention", hlo.Exponential, benefit=90)
def attention(exp: hlo.Exponential) -> Found:
    """softmax(mask(scale(Q K))) V, with or without dropout on the weights."""
    if not (weights := softmax(exp)):
        return None
    *_, total, quotient = weights
    size = element_count(exp.result)
    row = size // element_count(total.result)
    scores = (op for op in producers(exp.x, Contraction) if element_count(op.result) == size)
    users = consumers(quotient.result, lambda op: isinstance(op, (*_SCALINGS, hlo.Select)))
    mixes = (op for op, _ in users if isinstance(op, Contraction) and _depth(op) == row)
    first, last = next(scores, None), min(mixes, key=_position, default=None)
    return [first, *weights, last] if first and last else None


def _depth(product: Contraction) -> int:
    return math.prod(product.lhs.shape[dim] for dim in product.numbers.contracting[0])


def _position(op: Operation) -> float:
    assert op.block is not None
    return op.block.position(op)


@fusion_pattern("softmax", hlo.Exponential, benefit=80)
def softmax(exp: hlo.Exponential) -> Found:
    for user, used in consumers(exp.result):
        divides = isinstance(user, hlo.Divide) and user.lhs is used
        if divides and (total := _sum_of(user.operands[1], exp)):
            return [*_peak(exp), total, user]
    return None


@fusion_pattern("log_softmax", hlo.Exponential, benefit=80)
def log_softmax(exp: hlo.Exponential) -> Found:
    for user, used in consumers(exp.x):
        if isinstance(user, hlo.Subtract) and user.lhs is used:
            log = origin(user.rhs).op
            if isinstance(log, hlo.Log) and _sum_of(log.x, exp):
                return [*_peak(exp), user]
    return None


def _sum_of(value: Value, exp: Operation) -> Operation | None:
    """The op that makes `value`, if it adds up `exp`, or the part of it that a mask selects."""
    total = origin(value).op
    if total is None or not reduces_with(total, hlo.Add):
        return None
    terms = origin(total.operands[0])
    return (
        total
        if (terms.op.operands[1] if isinstance(terms.op, hlo.Select) else terms).op is exp
        else None
    )


def _peak(exp: hlo.Exponential) -> list[hlo.Reduce]:
    """The maximum that is taken off first, if any."""
    shift = origin(exp.x).op
    found = producers(shift.rhs, hlo.Reduce) if isinstance(shift, hlo.Subtract) else ()
    return [op for op in found if reduces_with(op, hlo.Maximum)][:1]


@fusion_pattern("layer_norm", hlo.Rsqrt, hlo.Sqrt, benefit=50)
def layer_norm(root: Operation) -> Found:
    return _normalization(root, is_centered=True)


@fusion_pattern("rms_norm", hlo.Rsqrt, hlo.Sqrt, benefit=50)
def rms_norm(root: Operation) -> Found:
    return _normalization(root, is_centered=False)


def _normalization(root: Operation, is_centered: bool) -> Found:
    """`root` is that of the variance, from sums over the last dimensions, which then scales."""
    sums = [op for op in producers(root.operands[0], hlo.Reduce) if _sums_rows(op)]
    squares = [op for total in sums if (op := _square(total.inputs[0]))]
    if not squares:
        return None
    data = _uncentered(squares[0].operands[0])
    for user, used in consumers(root.result, lambda op: isinstance(op, _SCALINGS)):
        if isinstance(user, hlo.Multiply | hlo.Divide):
            scaled = other_operand(user, used)
            if _uncentered(scaled) is data and bool(means := _means(scaled)) == is_centered:
                inner = _means(squares[0].operands[0])
                return [*means, *inner, squares[0], *sums, user, *affine_steps(user.result, 2)]
    return None


def _sums_rows(op: hlo.Reduce) -> bool:
    return reduces_with(op, hlo.Add) and (0 not in op.dimensions or op.inputs[0].rank == 1)


def _square(value: Value) -> Operation | None:
    op = origin(value).op
    is_square = isinstance(op, chlo.Square) or (isinstance(op, hlo.Multiply) and op.lhs is op.rhs)
    return op if is_square else None


def _means(value: Value) -> list[hlo.Reduce]:
    """The sum behind the mean, if `value` is a tensor less its mean."""
    shift = origin(value).op
    if not isinstance(shift, hlo.Subtract):
        return []
    sums = producers(shift.rhs, hlo.Reduce)
    return [op for op in sums if _sums_rows(op) and origin(op.inputs[0]) is origin(shift.lhs)][:1]


def _uncentered(value: Value) -> Value:
    value = origin(value)
    return origin(value.op.operands[0]) if value.op and _means(value) else value


@fusion_pattern("conv_bn_add_relu", hlo.Convolution, benefit=70)
def conv_bn_add_relu(conv: Operation) -> Found:
    if norm := conv_bn(conv):
        for user, used in consumers(norm[-1].result):
            is_residual = isinstance(user, hlo.Add) and not is_number(other_operand(user, used))
            if is_residual and (relu := _relu(user.result)):
                return [*norm, relu]
    return None


@fusion_pattern("conv_bn_relu", hlo.Convolution, benefit=65)
def conv_bn_relu(conv: Operation) -> Found:
    norm = conv_bn(conv)
    return [*norm, relu] if norm and (relu := _relu(norm[-1].result)) else None


@fusion_pattern("conv_bn", hlo.Convolution, benefit=60)
def conv_bn(conv: Operation) -> Found:
    """With running statistics, folded or not, or with those of the batch."""
    steps = affine_steps(conv.result, 5)
    return None if all(isinstance(op, hlo.Add | hlo.Subtract) for op in steps) else steps


def _relu(value: Value) -> Operation | None:
    for user, used in consumers(value):
        if isinstance(user, hlo.Maximum) and is_number(floor := other_operand(user, used)):
            elements = origin(floor).constant
            if elements is not None and elements.splat_value == 0:
                return user
    return None


@fusion_pattern("conv_bias_activation", hlo.Convolution, benefit=40)
@fusion_pattern("matmul_bias_activation", Contraction, benefit=40)
def bias_activation(product: Operation) -> Found:
    biased = bias(product)
    return [*biased, last] if biased and (last := activation(biased[0].result)) else None


@fusion_pattern("conv_bias", hlo.Convolution, benefit=30)
@fusion_pattern("matmul_bias", Contraction, benefit=30)
def bias(product: Operation) -> Found:
    return [op for op in affine_steps(product.result, 1) if isinstance(op, hlo.Add)] or None


@fusion_pattern("matmul_activation", Contraction, benefit=20)
def matmul_activation(product: Operation) -> Found:
    return [last] if (last := activation(product.result)) else None
