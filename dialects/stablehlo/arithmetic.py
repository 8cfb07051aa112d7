"""What the ops that compute across elements, such as contractions and reductions, share."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.stablehlo.base import is_quantized
from meshir.dialects.stablehlo.movement import Movement
from meshir.dialects.stablehlo.numerics import convert
from meshir.dialects.stablehlo.quantization import quantize
from meshir.ir.arrays import Array, np
from meshir.ir.blocks import Region
from meshir.ir.spelling import comma_separated
from meshir.ir.types import DYNAMIC, I1, Shape, TensorType, Type, shapes_compatible
from meshir.ir.values import Value

PREDICATE = TensorType((), I1)


class Arithmetic(Movement, abstract=True):
    __slots__ = ()

    def flops(self) -> int | None:
        values = (*self.operands, *self.results)
        return self.static_flops() if all(v.tensor_type.is_static for v in values) else None

    def static_flops(self) -> int | None:
        """`flops`, given that all shapes are static."""
        return None

    def common_shape(self, what: str, values: Sequence[Value]) -> Shape:
        """The most specific shape that all of `values`, at least one, can have at once."""
        if not values:
            raise self.error("needs at least one input")
        shape = values[0].shape
        for value in values:
            if not shapes_compatible(shape, value.shape):
                types = comma_separated(dict.fromkeys(value.type for value in values))
                raise self.error(f"{what} must have the same shape, but are {types}")
            shape = tuple(map(max, shape, value.shape))
        return shape

    def check_predicate(self, what: str, region: Region) -> None:
        returned = region.signature[1]
        if returned != (PREDICATE,):
            found = comma_separated(returned) or "nothing"
            raise self.error(f"{what} must return one {PREDICATE}, but returns {found}")

    def check_divisible(self, what: str, size: int, divisor_name: str, divisor: int) -> None:
        if size != DYNAMIC and size % divisor:
            raise self.error(f"{what} is {size}, which {divisor_name} = {divisor} must divide")


def rounded(x: Array, element: Type) -> Array:
    """What was computed in a wider type, as elements of the result."""
    x = np.asarray(x)
    return quantize(x, element) if is_quantized(element) else convert(x, element)


def region_flops(region: Region) -> int:
    return sum(op.flops() or 0 for op in region.block)
