"""Elementwise ops that first broadcast their operands to one shape, as NumPy does."""

# ruff: noqa: E701
from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from meshir.dialects import stablehlo as hlo
from meshir.dialects.chlo import elementwise
from meshir.dialects.chlo.base import ANY_RANK, CHLO, ChloOp
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import (
    BOOLEANS,
    FLOATS,
    FUNCTION_TYPE_SYNTAX,
    bounded_tensor,
    same_elements,
    size_limits,
)
from meshir.dialects.stablehlo.comparison import COMPARISON_TYPES
from meshir.dialects.stablehlo.elementwise import BITS
from meshir.dialects.stablehlo.kernels import COMPARISONS, compare
from meshir.dialects.stablehlo.pointwise import Pointwise
from meshir.ir.arrays import Array, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import tensor_of, unranked_tensor_of
from meshir.ir.derivatives import Derived
from meshir.ir.fields import attribute, operand
from meshir.ir.kinds import I64_ARRAY
from meshir.ir.types import DYNAMIC, Shape, TensorType, Type, UnrankedTensorType
from meshir.ir.values import Value

# fmt: off
__all__ = [
    "BroadcastAdd", "BroadcastAnd", "BroadcastAtan2", "BroadcastCompare", "BroadcastComplex",
    "BroadcastDivide", "BroadcastMaximum", "BroadcastMinimum", "BroadcastMultiply",
    "BroadcastNextAfter", "BroadcastOr", "BroadcastPolygamma", "BroadcastPower",
    "BroadcastRemainder", "BroadcastSelect", "BroadcastShiftLeft", "BroadcastShiftRightArithmetic",
    "BroadcastShiftRightLogical", "BroadcastSubtract", "BroadcastXor", "BroadcastZeta",
]
# fmt: on

COMPARISON_DIRECTION = CHLO.enum("comparison_direction", *COMPARISONS)
COMPARISON_TYPE = CHLO.enum("comparison_type", *COMPARISON_TYPES)


def _aligned(shapes: Sequence[Shape], dims: Sequence[int] | None) -> list[Shape] | None:
    """The shapes at one rank. `dims` places those of lower rank, by default at the end."""
    rank = max(map(len, shapes))
    aligned = []
    for shape in shapes:
        places = range(rank - len(shape), rank) if dims is None or len(shape) == rank else dims
        sizes = dict(zip(places, shape))
        if len(places) != len(shape) or list(places) != [d for d in range(rank) if d in sizes]:
            return None
        aligned.append(tuple(sizes.get(dim, 1) for dim in range(rank)))
    return aligned


def _broadcast_shape(aligned: Sequence[Shape]) -> Shape | None:
    stretched = [set(sizes) - {1} for sizes in zip(*aligned)]
    if any(len(sizes - {DYNAMIC}) > 1 for sizes in stretched):
        return None
    return tuple(max(sizes, default=1) for sizes in stretched)


class Broadcasting(Pointwise, ChloOp, abstract=True):
    """`of` is the op that it applies after broadcasting.

    As in MLIR, operands that do not broadcast, or that `of` cannot take, fail only when it runs.
    """

    __slots__ = ()
    applies: ClassVar[type[Pointwise]]
    derives_dynamic_shapes = False

    def __init_subclass__(cls, *, of: type[Pointwise] | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if of is not None:
            cls.applies = of
            cls.result_element = staticmethod(of.result_element)

    @property
    def is_elementwise(self) -> bool:
        return False

    def placement(self) -> Sequence[int] | None:
        return None

    def infer(self) -> Type:
        a, b = self.operands[-2:]
        if not same_elements(a.element_type, b.element_type):
            raise self.error(f"needs one element type, but is given {a.type} and {b.type}")
        element = self.result_element(a.element_type)
        if all(isinstance(type, TensorType) for type in self.operand_types):
            types = [value.tensor_type for value in self.operands]
            aligned = _aligned([type.shape for type in types], self.placement())
            if aligned and (shape := _broadcast_shape(aligned)) is not None:
                limits = _aligned(list(map(size_limits, types)), self.placement()) or ()
                bounds = [DYNAMIC if DYNAMIC in sizes else max(sizes) for sizes in zip(*limits)]
                return bounded_tensor(shape, element, bounds)
        return UnrankedTensorType(element)

    def evaluate(self, *operands: Array) -> Array:
        self._check_elements()
        return np.asarray(self.applies.kernel(*self.broadcast(operands)))

    def _check_elements(self) -> None:
        elements, given = self.applies.elements, self.operands[-1]
        if elements and not elements.accepts(given.element_type):
            raise self.error(f"runs on {elements.description}, but is given {given.type}")

    def broadcast(self, operands: Sequence[Array]) -> Sequence[Array]:
        aligned = _aligned([x.shape for x in operands], self.placement())
        if aligned is None or _broadcast_shape(aligned) is None:
            shapes = " and ".join(str(list(x.shape)) for x in operands)
            raise self.error(f"cannot broadcast the shapes {shapes} to one")
        return np.broadcast_arrays(*(x.reshape(shape) for x, shape in zip(operands, aligned)))

    def decompose(self, emit: Builder) -> Derived:
        if not (isinstance(type := self.result.type, TensorType) and type.is_static):
            return None
        self._check_elements()
        operands = []
        for x in self.operands:
            dims = self.placement() if x.rank < type.rank else None
            operands.append(
                build.broadcast(x, type.shape, dims or range(type.rank - x.rank, type.rank))
            )
        names = self.applies.layout.attributes
        return self.applies(*operands, **{name: getattr(self, name) for name in names}).result


class _Binary(Broadcasting, abstract=True):
    """`broadcast_dimensions` says where the dimensions of the operand of lower rank go."""

    __slots__ = ()
    lhs: Value = operand(ANY_RANK)
    rhs: Value = operand(ANY_RANK)
    broadcast_dimensions: tuple[int, ...] | None = attribute(I64_ARRAY, default=None)
    syntax = "$lhs `,` $rhs" + FUNCTION_TYPE_SYNTAX

    def placement(self) -> Sequence[int] | None:
        return self.broadcast_dimensions


# fmt: off
class BroadcastAdd                 (_Binary, of=hlo.Add):                     __slots__ = ()
class BroadcastSubtract            (_Binary, of=hlo.Subtract):                __slots__ = ()
class BroadcastMultiply            (_Binary, of=hlo.Multiply):                __slots__ = ()
class BroadcastDivide              (_Binary, of=hlo.Divide):                  __slots__ = ()
class BroadcastRemainder           (_Binary, of=hlo.Remainder):               __slots__ = ()
class BroadcastPower               (_Binary, of=hlo.Power):                   __slots__ = ()
class BroadcastAtan2               (_Binary, of=hlo.Atan2):                   __slots__ = ()
class BroadcastMaximum             (_Binary, of=hlo.Maximum):                 __slots__ = ()
class BroadcastMinimum             (_Binary, of=hlo.Minimum):                 __slots__ = ()
class BroadcastShiftLeft           (_Binary, of=hlo.ShiftLeft):               __slots__ = ()
class BroadcastShiftRightLogical   (_Binary, of=hlo.ShiftRightLogical):       __slots__ = ()
class BroadcastShiftRightArithmetic(_Binary, of=hlo.ShiftRightArithmetic):    __slots__ = ()
class BroadcastAnd                 (_Binary, of=hlo.And,          on=BITS):   __slots__ = ()
class BroadcastOr                  (_Binary, of=hlo.Or,           on=BITS):   __slots__ = ()
class BroadcastXor                 (_Binary, of=hlo.Xor,          on=BITS):   __slots__ = ()
class BroadcastComplex             (_Binary, of=hlo.Complex,      on=FLOATS): __slots__ = ()
class BroadcastZeta                (_Binary, of=elementwise.Zeta, on=FLOATS): __slots__ = ()
class BroadcastPolygamma           (_Binary, of=elementwise.Polygamma):       __slots__ = ()
class BroadcastNextAfter           (_Binary, of=elementwise.NextAfter):       __slots__ = ()
# fmt: on


class BroadcastCompare(Broadcasting, of=hlo.Compare):
    """`stablehlo.compare` after broadcasting."""

    __slots__ = ()
    lhs: Value = operand(ANY_RANK)
    rhs: Value = operand(ANY_RANK)
    comparison_direction: str = attribute(COMPARISON_DIRECTION)
    broadcast_dimensions: tuple[int, ...] | None = attribute(I64_ARRAY, default=None)
    compare_type: str | None = attribute(COMPARISON_TYPE, default=None)
    syntax = _Binary.syntax

    def placement(self) -> Sequence[int] | None:
        return self.broadcast_dimensions

    def evaluate(self, *operands: Array) -> Array:
        lhs, rhs = self.broadcast(operands)
        return compare(lhs, rhs, self.comparison_direction, self.compare_type)


class BroadcastSelect(Broadcasting, of=hlo.Select):
    """`stablehlo.select` after broadcasting."""

    __slots__ = ()
    pred: Value = operand(tensor_of(BOOLEANS) | unranked_tensor_of(BOOLEANS))
    on_true: Value = operand(ANY_RANK)
    on_false: Value = operand(ANY_RANK)
    syntax = "$pred `,` $on_true `,` $on_false" + FUNCTION_TYPE_SYNTAX
