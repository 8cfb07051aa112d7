"""What the ops that only move elements have in common."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from meshir.dialects.stablehlo.base import StableHloOp, same_elements
from meshir.ir.arrays import Array, DType
from meshir.ir.limits import MAX_ARRAY_BYTES
from meshir.ir.spelling import bracketed, counted
from meshir.ir.types import DYNAMIC
from meshir.ir.values import Value

FUNCTION_TYPE_SYNTAX = " attr-dict `:` functional-type(operands, results)"


class Movement(StableHloOp, abstract=True):
    """An op that does no arithmetic."""

    __slots__ = ()

    def flops(self) -> int | None:
        return 0

    def unchanged(self, value: Value, is_identity: bool = True) -> Value | None:
        """For `fold`: `value`, if the op leaves it as it is, its type included."""
        return value if is_identity and value.type is self.result.type else None

    def check_same_elements(self, **values: Value) -> None:
        """The keywords name the values in the message."""
        (first_name, first), *others = values.items()
        for name, value in others:
            if not same_elements(first.element_type, value.element_type):
                raise self.error(
                    f"{name} must have the element type of the {first_name}, "
                    f"{first.element_type}, but has {value.element_type}"
                )

    def check_one_per_dim(self, what: str, count: int, rank: int, of: str = "operand") -> None:
        if count != rank:
            raise self.error(
                f"{what} must have one entry for each dimension of the {of}, "
                f"but has {counted(count, 'entry', 'entries')} for rank {rank}"
            )

    def check_not_negative(self, what: str, entries: Sequence[int]) -> None:
        if any(entry < 0 for entry in entries):
            raise self.error(f"{what} {list(entries)} must not be negative")

    def check_slice_sizes(self, sizes: Sequence[int], shape: Sequence[int]) -> None:
        self.check_one_per_dim("slice_sizes", len(sizes), len(shape))
        self.check_not_negative("slice_sizes", sizes)
        self.check_fits("a slice", sizes, shape)

    def check_fits(self, what: str, part: Sequence[int], whole: Sequence[int]) -> None:
        for dim, (size, limit) in enumerate(zip(part, whole)):
            if limit != DYNAMIC and size > limit:
                raise self.error(
                    f"{what} of size {size} does not fit in dimension {dim} of the operand, "
                    f"whose size is {limit}"
                )

    def check_affordable(self, shape: Sequence[int], dtype: DType) -> None:
        """Refuse a result shape, known only at run time, that no memory would hold."""
        if math.prod(max(size, 1) for size in shape) * dtype.itemsize > MAX_ARRAY_BYTES:
            raise self.error(
                f"result of shape {list(shape)} is over the limit of {MAX_ARRAY_BYTES >> 30} GiB"
            )


def indexed(x: Array, entries: Iterable[slice | int | Array]) -> Array:
    """`x[*entries]`, as an array even if no dimension is left."""
    key: Any = (*entries, ...)
    result: Array = x[key]
    return result


def spell_shape(shape: Sequence[int]) -> str:
    return bracketed("?" if size == DYNAMIC else size for size in shape)
