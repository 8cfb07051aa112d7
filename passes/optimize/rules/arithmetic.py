"""Algebra that holds bit for bit. Identities such as `x * 1` are the ops' own folds."""

from __future__ import annotations

from meshir.dialects.stablehlo import (
    Abs,
    Add,
    BroadcastInDim,
    Constant,
    Cosine,
    Divide,
    Exponential,
    Monoid,
    Multiply,
    Negate,
    Reduce,
    Reshape,
    Slice,
    Subtract,
    Transpose,
)
from meshir.dialects.stablehlo.base import is_float, is_integer
from meshir.dialects.stablehlo.building import remade
from meshir.dialects.stablehlo.pointwise import is_splat_of
from meshir.ir.dense import Scalar
from meshir.ir.operation import Operation
from meshir.ir.patterns import canonicalization
from meshir.ir.types import FloatType
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import is_plain, known, known_splat
from meshir.passes.optimize.rules.sets import has_one_user, regroups_exactly

_LOOK_BACK = 4  # ops


def is_uniform(op: Operation, *others: Value) -> bool:
    """Whether operands, result and `others` all have one type, of integers or signed floats."""
    type, element = op.result.type, op.result.element_type
    is_signed_float = isinstance(element, FloatType) and element.format.signed
    return (is_signed_float or is_integer(element)) and all(
        value.type is type for value in (*op.operands, *others)
    )


def split_splat(op: Operation) -> tuple[Value, Scalar | None]:
    """Of a binary op: the operand that varies, and the other's value if that is a splat."""
    lhs, rhs = op.operands
    if type(rhs.op) is Constant and (splat := known_splat(rhs)):
        return lhs, splat.splat_value
    if type(lhs.op) is Constant and op.is_commutative and (splat := known_splat(lhs)):
        return rhs, splat.splat_value
    return lhs, None


@canonicalization(Add, Subtract, fed_by=Negate)
def absorb_negated_term(op: Add | Subtract) -> Operation | None:
    lhs, rhs = op.operands
    if isinstance(rhs.op, Negate) and is_uniform(op, rhs.op.x):
        return Subtract(lhs, rhs.op.x) if isinstance(op, Add) else Add(lhs, rhs.op.x)
    if isinstance(lhs.op, Negate) and isinstance(op, Add) and is_uniform(op, lhs.op.x):
        return Subtract(rhs, lhs.op.x)
    return None


@canonicalization(Multiply, Divide, fed_by=Negate)
def cancel_negated_factors(op: Multiply | Divide) -> Operation | None:
    lhs, rhs = op.operands
    if not (isinstance(lhs.op, Negate) and isinstance(rhs.op, Negate)):
        return None
    # The least integer is its own negation, which a quotient would notice.
    is_exact = isinstance(op, Multiply) or is_float(op.result.element_type)
    x, y = lhs.op.x, rhs.op.x
    return remade(op, (x, y)) if is_exact and is_uniform(op, x, y) else None


@canonicalization(Multiply, fed_by=Constant)
def multiply_by_minus_one(op: Multiply) -> Operation | None:
    x, factor = split_splat(op)
    return Negate(x) if factor == -1 and is_uniform(op) else None


@canonicalization(Abs, Cosine, fed_by=(Negate, Abs))
def ignore_sign(op: Abs | Cosine) -> Operation | None:
    match op.operands[0].op:
        case Negate(x) | Abs(x) if is_uniform(op, x):
            return remade(op, [x])
    return None


@canonicalization(Multiply, fed_by=Abs)
def square_ignores_sign(op: Multiply) -> Operation | None:
    lhs, rhs = op.operands
    if lhs is rhs and isinstance(lhs.op, Abs) and is_uniform(op, lhs.op.x):
        return Multiply(lhs.op.x, lhs.op.x)
    return None


@canonicalization(Add, fed_by=Constant)
def add_positive_zero(op: Add) -> Value | None:
    """Adding +0 changes only -0."""
    x, term = split_splat(op)
    return x if term == 0 and is_uniform(op) and _is_never_minus_zero(x, _LOOK_BACK) else None


def _is_never_minus_zero(value: Value, depth: int) -> bool:
    match value.op:
        case Abs() | Exponential():
            return True
        case Reduce() as total if isinstance(total.monoid, Add):
            return is_splat_of(total.init_values[0], 0)
        case Add() | Reshape() | Transpose() | BroadcastInDim() | Slice() as op if depth:
            return any(_is_never_minus_zero(operand, depth - 1) for operand in op.operands)
    return is_splat_of(value, 0)


def cancelled_term(op: Add | Subtract) -> Value | None:
    """`x`, of `(x + y) - y` or `(x - y) + y`."""
    lhs, rhs = op.operands
    found = None
    if isinstance(op, Add):
        for left, right in ((lhs.op, rhs), (rhs.op, lhs)):
            found = left.lhs if isinstance(left, Subtract) and left.rhs is right else found
    elif isinstance(lhs.op, Add) and rhs in lhs.op.operands:
        found = lhs.op.lhs if lhs.op.rhs is rhs else lhs.op.rhs
    return found if found and is_uniform(op, found) else None


@canonicalization(Add, Subtract, fed_by=(Add, Subtract))
def cancel_integer_term(op: Add | Subtract) -> Value | None:
    """Integers wrap around, so this holds even if the sum overflows."""
    return cancelled_term(op) if is_integer(op.results[0].element_type) else None


def with_constants_gathered(op: Monoid) -> Operation | None:
    """`(x . a) . b` as `x . (a . b)`, for constants `a` and `b`."""
    for chain, outer in (op.operands, op.operands[::-1]):
        inner = chain.op
        if inner is None or type(inner) is not type(op) or not known(outer):
            continue
        for x, constant in (inner.operands, inner.operands[::-1]):
            is_foldable = known(constant) and not known(x) and is_plain(x)
            if is_foldable and has_one_user(chain) and x.type is op.result.type:
                return remade(op, (x, remade(op, (constant, outer)).result))
    return None


@canonicalization(Monoid, fed_by=Constant)
def gather_exact_constants(op: Monoid) -> Operation | None:
    is_exact = regroups_exactly(op, op.results[0].element_type)
    return with_constants_gathered(op) if is_exact else None
