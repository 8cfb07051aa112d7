"""The largest elements of each row."""

from __future__ import annotations

import math
from collections.abc import Sequence

from meshir.dialects.chlo.base import ANY_RANK, ChloOp
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import bounded_tensor, bounds_of
from meshir.dialects.stablehlo.numerics import ranking
from meshir.dialects.stablehlo.pointwise import with_elements
from meshir.dialects.stablehlo.rules import indexed
from meshir.ir.arrays import Array, np
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.fields import attribute, operand
from meshir.ir.kinds import BOOL, I64_ATTR
from meshir.ir.types import DYNAMIC, I32, TensorType, Type
from meshir.ir.values import Value

__all__ = ["TopK"]


class TopK(ChloOp):
    """The `k` largest along the last dimension in total order, and their indices.

    They come in descending order, and of equal elements the earlier comes first. Without
    `is_stable`, a back end may order those as it likes.
    """

    __slots__ = ()
    x: Value = operand(ANY_RANK)
    k: int = attribute(I64_ATTR)
    is_stable: bool = attribute(BOOL, default=True)
    syntax = (
        "`(` $x `,` `k` `=` $k (`,` `is_stable` `=` $is_stable^)? `)` attr-dict "
        "`:` type($x) `->` `(` type(results) `)`"
    )

    def infer(self) -> tuple[Type, Type]:
        values = self.x.type
        if self.k < 0:
            raise self.error(f"k cannot be negative, but is {self.k}")
        if isinstance(values, TensorType):
            self._check_rows(values.shape)
            shape = (*values.shape[:-1], self.k)
            values = bounded_tensor(shape, values.element_type, bounds_of(values))
        return values, with_elements(values, I32)

    def _check_rows(self, shape: Sequence[int]) -> None:
        if not shape:
            raise self.error("picks along the last dimension, but is given a scalar")
        if shape[-1] != DYNAMIC and shape[-1] < self.k:
            raise self.error(f"k is {self.k}, but the last dimension has the size {shape[-1]}")

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        self._check_rows(x.shape)
        indices = ranking(x, self.k, -1, largest=True)
        return np.take_along_axis(x, indices, -1), indices.astype(np.int32)

    def flops(self) -> int | None:
        """The comparisons of each element on its way through a heap of `k`."""
        type = self.x.type
        is_static = isinstance(type, TensorType) and type.is_static
        return math.prod(self.x.shape) * self.k.bit_length() if is_static else None

    def suggested_result_names(self) -> Sequence[str]:
        return ("values", "indices")

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        return indexed.take_along(build.sole(tangents), self.results[1], self.x.rank - 1), None

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt()
