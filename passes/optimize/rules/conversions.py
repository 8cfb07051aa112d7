"""Chains of conversions."""

from __future__ import annotations

from meshir.dialects.stablehlo import BitcastConvert, Convert
from meshir.dialects.stablehlo.base import is_integer
from meshir.dialects.stablehlo.numerics import value_range
from meshir.ir.operation import Operation
from meshir.ir.patterns import canonicalization
from meshir.ir.types import FloatType, IntegerType, Type


def holds_all(wide: Type, narrow: Type) -> bool:
    """Whether every value of `narrow`, infinities and -0 included, is a value of `wide`."""
    match narrow, wide:
        case IntegerType(), IntegerType():
            inner, outer = value_range(narrow), value_range(wide)
            return bool(inner and outer and outer[0] <= inner[0] and inner[1] <= outer[1])
        case IntegerType(width), FloatType() if wide.format.specials == "ieee":
            return width <= min(wide.format.fraction_bits + 1, wide.format.bias)
        case FloatType(), FloatType() if wide.format.specials == "ieee":
            # A format without infinities uses its top exponent for numbers.
            needed = narrow.format.exponent_bits + (narrow.format.specials != "ieee")
            is_as_fine = wide.format.fraction_bits >= narrow.format.fraction_bits
            return is_as_fine and wide.format.exponent_bits >= needed
    return wide is narrow


def _may_skip(source: Type, middle: Type, target: Type) -> bool:
    if all(map(is_integer, (source, middle, target))) and target.bit_width <= middle.bit_width:
        return True  # only the low bits count
    if isinstance(middle, FloatType) and is_integer(source) and is_integer(target):
        # From a float, values out of range saturate; from an integer they wrap around.
        return holds_all(middle, source) and holds_all(target, source)
    return holds_all(middle, source)


@canonicalization(Convert, fed_by=Convert)
def merge_converts(op: Convert) -> Operation | None:
    match op.operands[0].op:
        case Convert(x, middle):
            if _may_skip(x.element_type, middle.element_type, op.type.element_type):
                return Convert(x, op.type)
    return None


@canonicalization(BitcastConvert)
def merge_bitcasts(op: BitcastConvert) -> Operation | None:
    match op.x.op:
        case BitcastConvert(x) if x.shape == op.x.shape == op.type.shape:
            return BitcastConvert(x, op.type)
    return None
