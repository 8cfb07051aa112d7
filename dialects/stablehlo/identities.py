"""The neutral and absorbing elements of binary ops. Each is None for a type that lacks it."""

from __future__ import annotations

from meshir.dialects.stablehlo.numerics import value_range
from meshir.ir.dense import Scalar
from meshir.ir.types import ComplexType, FloatType, IntegerType, Type


def integer_zero(element: Type) -> Scalar | None:
    return 0 if isinstance(element, IntegerType) else None


def all_bits(element: Type) -> Scalar | None:
    return element.wrap(-1) if isinstance(element, IntegerType) else None


def zero(element: Type) -> Scalar | None:
    if isinstance(element, FloatType):
        return 0.0 if element.format.fraction_bits else None  # f8E8M0FNU has only powers of two
    return 0j if isinstance(element, ComplexType) else integer_zero(element)


def minus_zero(element: Type) -> Scalar | None:
    """Adding +0 is no identity, as it turns -0 into +0."""
    found = zero(element)
    return None if found is None else -found


def one(element: Type) -> Scalar | None:
    """Complex numbers are left out: multiplying by 1+0i makes NaN of an infinite part."""
    return 1 if isinstance(element, IntegerType | FloatType) else None


def least(element: Type) -> Scalar | None:
    return limits[0] if (limits := value_range(element)) else None


def greatest(element: Type) -> Scalar | None:
    return limits[1] if (limits := value_range(element)) else None


def least_integer(element: Type) -> Scalar | None:
    """No float absorbs in `minimum`, since NaN wins over it."""
    return least(element) if isinstance(element, IntegerType) else None


def greatest_integer(element: Type) -> Scalar | None:
    return greatest(element) if isinstance(element, IntegerType) else None
