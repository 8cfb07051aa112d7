"""Constants."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.stablehlo.base import TENSOR, StableHloOp
from meshir.ir.arrays import Array, to_array
from meshir.ir.dense import DenseElements, DenseResource, Scalar
from meshir.ir.effects import PURE
from meshir.ir.fields import attribute
from meshir.ir.kinds import Kind
from meshir.ir.operation import Access, Operation
from meshir.ir.types import IntegerType, TensorType

__all__ = ["Constant"]

ELEMENTS_ATTR: Kind[DenseElements | DenseResource] = Kind(
    "a constant tensor, such as dense<1.0> : tensor<f32>",
    lambda found: isinstance(found, DenseElements | DenseResource),
)


class ConstantLike(Operation, abstract=True):
    """What the constants of StableHLO, CHLO and sdy share."""

    __slots__ = ()
    value: DenseElements | DenseResource = attribute(ELEMENTS_ATTR)
    access = Access.NONE
    syntax = "attr-dict $value"
    effects = PURE

    def infer(self) -> TensorType:
        if not TENSOR.accepts(self.value.type):
            raise self.error(f"value must be {TENSOR.description}, but is {self.value.type}")
        return self.value.type

    @property
    def is_elided(self) -> bool:
        """All constants that a printer left out have this one name, whatever they held."""
        return isinstance(self.value, DenseResource) and self.value.resource.name == "__elided__"

    def constant_value(self) -> DenseElements | None:
        return self.value if isinstance(self.value, DenseElements) else self.value.load()

    def evaluate(self) -> Array:
        elements = self.constant_value()
        if elements is None:
            raise self.error(f"has no data: the file does not hold {self.value}")
        return to_array(elements)

    def flops(self) -> int:
        return 0


class Constant(ConstantLike, StableHloOp):
    """A tensor whose elements are written in the program."""

    __slots__ = ()

    @staticmethod
    def splat(type: TensorType, value: Scalar) -> Constant:
        return Constant(DenseElements.splat(type, value))

    def suggested_result_names(self) -> Sequence[str]:
        return ("c",) if isinstance(self.results[0].element_type, IntegerType) else ("cst",)
