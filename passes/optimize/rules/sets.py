"""The sets that rules belong to, and what rules share."""

from __future__ import annotations

from meshir.dialects.stablehlo.base import is_float
from meshir.dialects.stablehlo.constant import Constant
from meshir.dialects.stablehlo.pointwise import Lattice, Monoid
from meshir.ir.dense import DenseElements
from meshir.ir.patterns import PatternSet
from meshir.ir.types import IntegerType, TensorType, Type
from meshir.ir.values import Value

# These decide what constants decide, without computing: splats, branches, loops that never run.
constant_rules = PatternSet()
# These hold for real numbers, but may change the rounding, the sign of a zero, or a NaN.
fast_math_rules = PatternSet()


def has_one_user(value: Value) -> bool:
    """Whether the op that makes `value` dies with the one op that uses it."""
    return len(value.uses) == 1 or (len(value.uses) == 2 and len(value.users) == 1)


def regroups_exactly(op: Monoid | None, element: Type) -> bool:
    """Whether the order in which `op` combines such elements changes no bit of the result."""
    return isinstance(element, IntegerType) or (isinstance(op, Lattice) and is_float(element))


def spread(splat: DenseElements, type: TensorType) -> Constant:
    """The one value of `splat`, in another shape."""
    return Constant(DenseElements.from_bytes(type, splat.data))
