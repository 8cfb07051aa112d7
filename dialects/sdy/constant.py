"""The constant that is never folded or merged, so that each use can have its own sharding."""

from meshir.dialects.sdy.base import SdyOp
from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.ir.types import TensorType


class Constant(ConstantLike, SdyOp):
    """A constant that propagation has given to one user."""

    __slots__ = ()

    def infer(self) -> TensorType:
        return self.value.type
