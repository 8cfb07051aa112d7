"""Constants: written out, or one value in the shape of another tensor."""

from __future__ import annotations

import re

from meshir.dialects.chlo.base import ANY_RANK, ChloOp
from meshir.dialects.stablehlo import constant
from meshir.dialects.stablehlo.pointwise import Folded, Pointwise, flat, with_elements
from meshir.ir.arrays import Array, np, to_array
from meshir.ir.attributes import Attribute, FloatAttr, IntegerAttr, OpaqueAttr
from meshir.ir.dense import DenseElements, bits_to_bytes
from meshir.ir.fields import attribute, operand
from meshir.ir.kinds import Kind
from meshir.ir.types import ComplexType, FloatType, TensorType, Type, is_static_tensor
from meshir.ir.values import Value

__all__ = ["Constant", "ConstantLike"]

_NUMBER = r"\s*(0x[0-9A-Fa-f]+|-?[0-9]+(?:\.[0-9]*(?:[eE][-+]?[0-9]+)?)?)\s*"


def _as_scalar(value: Attribute) -> DenseElements | None:
    """A number attribute as a tensor of rank 0. Complex ones are of a dialect carried as text."""
    match value:
        case IntegerAttr(bits, element) | FloatAttr(bits, element):
            return DenseElements(TensorType((), element), bits_to_bytes(bits, element))
        case OpaqueAttr(text) if found := re.match(
            rf"#complex\.number<\s*:\s*(f32|f64){_NUMBER},{_NUMBER}>", text
        ):
            part = FloatType(found[1])
            real, imaginary = (
                part.format.decode(int(number, 16)) if "x" in number else float(number)
                for number in found.groups()[1:]
            )
            return DenseElements.splat(TensorType((), ComplexType(part)), complex(real, imaginary))
    return None


NUMBER_ATTR: Kind[Attribute] = Kind(
    "a number with its type, such as 1.0 : f32", lambda found: _as_scalar(found) is not None
)


class Constant(constant.ConstantLike, ChloOp):
    """A tensor whose elements are written in the program."""

    __slots__ = ()


class ConstantLike(Pointwise, ChloOp, dx=flat):
    """`value` at every position of `x`, whose elements are ignored."""

    __slots__ = ()
    x: Value = operand(ANY_RANK)
    value: Attribute = attribute(NUMBER_ATTR)

    @property
    def scalar(self) -> DenseElements:
        scalar = _as_scalar(self.value)
        assert scalar is not None
        return scalar

    def infer(self) -> Type:
        return with_elements(self.x.type, self.scalar.type.element_type)

    def evaluate(self, *operands: Array) -> Array:
        return np.broadcast_to(to_array(self.scalar), operands[0].shape)

    def fold(self) -> Folded:
        type = self.result.type
        if is_static_tensor(type):
            return DenseElements.from_bytes(type, self.scalar.data)
        return None

    def flops(self) -> int:
        return 0
