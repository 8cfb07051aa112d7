"""Algebra of real numbers, which floats obey only up to rounding, -0, infinities and NaN."""

from __future__ import annotations

import math

from meshir.dialects.stablehlo import (
    Abs,
    Add,
    Constant,
    Convert,
    Divide,
    Exponential,
    Log,
    Multiply,
    Negate,
    Power,
    Reduce,
    Rsqrt,
    Sqrt,
    Subtract,
)
from meshir.dialects.stablehlo.base import is_float
from meshir.ir.dense import DenseElements
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import is_plain
from meshir.passes.optimize.rules.arithmetic import (
    cancelled_term,
    is_uniform,
    split_splat,
    with_constants_gathered,
)
from meshir.passes.optimize.rules.reductions import merged_reduces
from meshir.passes.optimize.rules.sets import fast_math_rules, has_one_user


def _on_floats(op: Operation, *others: Value) -> bool:
    """Integer division rounds down, which no option excuses."""
    return is_float(op.result.element_type) and is_uniform(op, *others)


def _filled(op: Operation, value: float) -> Operation | None:
    is_possible = _on_floats(op) and is_plain(op.result)
    return Constant.splat(op.result.tensor_type, value) if is_possible else None


@fast_math_rules(Add, Subtract)
def drop_zero_term(op: Add | Subtract) -> Value | None:
    x, term = split_splat(op)
    return x if term == 0 and _on_floats(op) else None


@fast_math_rules(Multiply)
def multiply_by_zero(op: Multiply) -> Operation | None:
    return _filled(op, 0) if split_splat(op)[1] == 0 else None


@fast_math_rules(Subtract, Divide)
def cancel_equal_operands(op: Subtract | Divide) -> Operation | None:
    return _filled(op, isinstance(op, Divide)) if op.lhs is op.rhs else None


@fast_math_rules(Add, Subtract)
def cancel_term(op: Add | Subtract) -> Value | None:
    return cancelled_term(op)


@fast_math_rules(Multiply, Divide)
def cancel_factor(op: Multiply | Divide) -> Value | None:
    match op:
        case Divide(Value(Multiply(x, y)), divisor) if divisor in (x, y) and _on_floats(op, x, y):
            return y if divisor is x else x
        case Multiply(Value(Divide(x, y)), factor) if factor is y and _on_floats(op, x):
            return x
        case Multiply(factor, Value(Divide(x, y))) if factor is y and _on_floats(op, x):
            return x
    return None


@fast_math_rules(Add, Multiply)
def gather_constants(op: Add | Multiply) -> Operation | None:
    return with_constants_gathered(op)


@fast_math_rules(Divide, Subtract, benefit=0)
def invert_constant(op: Divide | Subtract) -> Operation | None:
    """`x / c` is `x * (1 / c)` and `x - c` is `x + -c`, where constants can be gathered."""
    x, constant = split_splat(op)
    if not isinstance(constant, float) or not constant or not _on_floats(op):
        return None
    is_division = isinstance(op, Divide)
    inverted = DenseElements.splat(op.rhs.tensor_type, 1 / constant if is_division else -constant)
    if not 0 < abs(inverted.splat_value or 0) < math.inf:
        return None  # the inverse is out of the element type's range
    return (Multiply if is_division else Add)(x, Constant(inverted).result)


@fast_math_rules(Divide)
def divide_by_root(op: Divide) -> Operation | None:
    match op.rhs.op:
        case Sqrt(x) if has_one_user(op.rhs) and _on_floats(op, x):
            return Multiply(op.lhs, Rsqrt(x).result)
    return None


@fast_math_rules(Power)
def expand_power(op: Power) -> Operation | None:
    x, exponent = split_splat(op)
    if not _on_floats(op):
        return None
    if exponent == 2:
        return Multiply(x, x)
    return Sqrt(x) if exponent == 0.5 else Rsqrt(x) if exponent == -0.5 else None


@fast_math_rules(Log, Exponential, Sqrt, Multiply, Negate)
def cancel_inverse_function(op: Operation) -> Operation | Value | None:
    match op:
        case Log(Value(Exponential(x))) | Exponential(Value(Log(x))) if _on_floats(op, x):
            return x
        case Multiply(Value(Sqrt(x)) as root, other) if other is root and _on_floats(op, x):
            return x
        case Sqrt(Value(Multiply(x, y))) if x is y and _on_floats(op, x):
            return Abs(x)
        case Negate(Value(Subtract(x, y)) as gap) if has_one_user(gap) and _on_floats(op, x, y):
            return Subtract(y, x)
    return None


@fast_math_rules(Convert)
def skip_rounding(op: Convert) -> Operation | None:
    match op.x.op:
        case Convert(x) if all(is_float(value.element_type) for value in (x, op.x, op.result)):
            return Convert(x, op.type)
    return None


@fast_math_rules(Reduce)
def merge_reduces(op: Reduce) -> Operation | None:
    return merged_reduces(op)
