"""The sets that rules belong to, and what rules share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from meshir.dialects.stablehlo.constant import Constant
from meshir.ir.dense import DenseElements
from meshir.ir.operation import Operation
from meshir.ir.patterns import PatternSet
from meshir.ir.sharding import SHARDING, SHARDING_RULE
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value

OpT = TypeVar("OpT", bound=Operation)

# These decide what constants decide, without computing: splats, branches, loops that never run.
constant_rules = PatternSet()
# These hold for real numbers, but may change the rounding, the sign of a zero, or a NaN.
fast_math_rules = PatternSet()


def has_one_user(value: Value) -> bool:
    """Whether the op that makes `value` dies with the one op that uses it."""
    return len(value.uses) == 1 or (len(value.uses) == 2 and len(value.users) == 1)


def remade(op: OpT, operands: Iterable[Value], *types: Type, **changes: Any) -> OpT:
    """Like `rebuild`, but without the sharding and the sharding rule, which fit the old shapes."""
    copy = op.rebuild(operands, types or None, **changes)
    if SHARDING in copy.attributes or SHARDING_RULE in copy.attributes:
        copy.attributes = copy.attributes.without((SHARDING, SHARDING_RULE))
    return copy


def spread(splat: DenseElements, type: TensorType) -> Constant:
    """The one value of `splat`, in another shape."""
    return Constant(DenseElements.from_bytes(type, splat.data))
