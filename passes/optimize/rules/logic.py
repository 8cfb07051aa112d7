"""Comparisons, selections and bitwise ops."""

from __future__ import annotations

from meshir.dialects.stablehlo import And, Compare, Constant, Convert, Not, Or, Select, Xor
from meshir.dialects.stablehlo.base import is_integer
from meshir.dialects.stablehlo.building import remade
from meshir.dialects.stablehlo.identities import all_bits, greatest, least
from meshir.dialects.stablehlo.pointwise import is_splat_of
from meshir.ir.operation import Operation
from meshir.ir.patterns import canonicalization
from meshir.ir.types import I1, IntegerType
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import is_plain
from meshir.passes.optimize.rules.sets import has_one_user

_OPPOSITE = {"EQ": "NE", "NE": "EQ", "LT": "GE", "GE": "LT", "GT": "LE", "LE": "GT"}


@canonicalization(Not)
def invert_comparison(op: Not) -> Operation | None:
    """Not for an order on floats: with a NaN, `x < y` and `x >= y` are both false."""
    match op.x.op:
        case Compare(lhs, rhs, direction) as test if has_one_user(op.x):
            if direction in ("EQ", "NE") or isinstance(lhs.element_type, IntegerType):
                return remade(
                    test, (lhs, rhs), op.result.type, comparison_direction=_OPPOSITE[direction]
                )
    return None


@canonicalization(Compare)
def compare_with_extreme(op: Compare) -> Operation | None:
    """No integer is below the least one or above the greatest, as in `unsigned < 0`."""
    element, direction = op.lhs.element_type, op.comparison_direction
    if not is_integer(element) or direction in ("EQ", "NE") or not is_plain(op.result):
        return None
    assert isinstance(element, IntegerType)
    if op.compare_type not in (None, "UNSIGNED" if element.is_unsigned else "SIGNED"):
        return None
    if is_splat_of(op.rhs, least(element) if direction in ("LT", "GE") else greatest(element)):
        return Constant.splat(op.result.tensor_type, direction in ("GE", "LE"))
    return None


@canonicalization(Compare)
def test_of_boolean(op: Compare) -> Operation | Value | None:
    """`p != 0` is `p`, also if `p` was first turned into an integer."""
    flag = op.lhs
    if isinstance(flag.op, Convert) and is_integer(flag.element_type):
        flag = flag.op.x
    if flag.type is not op.result.type or op.comparison_direction not in ("EQ", "NE"):
        return None
    if not is_splat_of(op.rhs, 0):
        return None
    return flag if op.comparison_direction == "NE" else Not(flag)


@canonicalization(And, Or, Xor)
def combine_with_complement(op: And | Or | Xor) -> Operation | None:
    for x, other in (op.operands, op.operands[::-1]):
        if isinstance(other.op, Not) and other.op.x is x and is_plain(op.result):
            bits = 0 if isinstance(op, And) else all_bits(x.element_type)
            return None if bits is None else Constant.splat(op.result.tensor_type, bits)
    return None


@canonicalization(Select)
def swap_choices(op: Select) -> Operation | None:
    match op.pred.op:
        case Not(flag):
            return remade(op, (flag, op.on_false, op.on_true), op.result.type)
    return None


@canonicalization(Select)
def select_predicate(op: Select) -> Operation | Value | None:
    if op.result.element_type is not I1 or op.pred.type is not op.result.type:
        return None
    if is_splat_of(op.on_true, True) and is_splat_of(op.on_false, False):
        return op.pred
    return (
        Not(op.pred) if is_splat_of(op.on_true, False) and is_splat_of(op.on_false, True) else None
    )


@canonicalization(Select)
def merge_selects(op: Select) -> Operation | None:
    """A choice within a choice on the same predicate is already made."""
    for side in (1, 2):
        inner = op.operands[side].op
        if isinstance(inner, Select) and inner.pred is op.pred:
            operands = list(op.operands)
            operands[side] = inner.operands[side]
            return remade(op, operands, op.result.type)
    return None
