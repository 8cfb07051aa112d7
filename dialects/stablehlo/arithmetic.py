"""What the ops that compute across elements, such as contractions and reductions, share."""

from __future__ import annotations

from meshir.dialects.stablehlo.base import StableHloOp, is_quantized
from meshir.dialects.stablehlo.numerics import convert
from meshir.dialects.stablehlo.quantization import quantize
from meshir.ir.arrays import Array, np
from meshir.ir.blocks import Region
from meshir.ir.types import Type


class Arithmetic(StableHloOp, abstract=True):
    """An op whose work can be counted once its shapes are static."""

    __slots__ = ()

    def flops(self) -> int | None:
        values = (*self.operands, *self.results)
        return self.static_flops() if all(v.tensor_type.is_static for v in values) else None

    def static_flops(self) -> int | None:
        """`flops`, given that all shapes are static."""
        return None


def rounded(x: Array, element: Type) -> Array:
    """What was computed in a wider type, as elements of the result."""
    x = np.asarray(x)
    return quantize(x, element) if is_quantized(element) else convert(x, element)


def region_flops(region: Region) -> int:
    return sum(op.flops() or 0 for op in region.block)
