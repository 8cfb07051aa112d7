"""How an operand of a dot may be stored: scaled block by block, or with its zeros left out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import STABLEHLO
from meshir.dialects.stablehlo.dims import with_size
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.attributes import StructAttr
from meshir.ir.diagnostics import Error
from meshir.ir.dialect import read_struct
from meshir.ir.kinds import instance_of
from meshir.ir.locations import Location
from meshir.ir.spelling import comma_separated
from meshir.ir.syntax import StructField
from meshir.ir.types import DYNAMIC, I32, Shape, shapes_compatible
from meshir.ir.values import Value

__all__ = ["BlockScaling", "BlockScalingConfig", "Sparsity", "SparsityConfig"]


@STABLEHLO.struct("tensor_block_scaling_config")
class BlockScaling(StructAttr):
    """An element stands for `(element - zero) * scale`, with the zero and scale of its block.

    The indices are of the dot's operands. Along a dimension with a stride, a block is made of runs
    of `step` elements that start `stride` apart.
    """

    scale_idx: int
    zero_idx: int | None = None
    strides: tuple[int, ...] = ()
    steps: tuple[int, ...] = ()
    block_sizes: tuple[int, ...] = ()

    @property
    def extras(self) -> tuple[int, ...]:
        return (self.scale_idx,) if self.zero_idx is None else (self.scale_idx, self.zero_idx)

    def blocks(self, dim: int, size: int, scales: int) -> tuple[int, int, int]:
        """The size of a block, that of its runs, and how many blocks interleave."""
        block = self.block_sizes[dim] if self.block_sizes else max(size // max(scales, 1), 1)
        if self.strides and self.strides[dim]:
            return block, self.steps[dim], self.strides[dim] // self.steps[dim]
        return block, block, 1

    def fault(self, x: Value, operands: Sequence[Value]) -> str:
        scale, *zero = (operands[index] for index in self.extras)
        if scale.rank != x.rank:
            return f"the scale {scale.type} must have the rank of {x.type}"
        if zero and not shapes_compatible(zero[0].shape, scale.shape):
            return f"the zero point {zero[0].type} must have the shape of the scale {scale.type}"
        counts = {len(self.strides), len(self.steps), len(self.block_sizes)}
        if counts - {0, x.rank} or len(self.strides) != len(self.steps):
            return f"strides and steps together, and block_sizes, need {x.rank} entries or none"
        if min(self.block_sizes, default=1) < 1 or any(
            min(pair) < 1 and any(pair) for pair in zip(self.strides, self.steps)
        ):
            return (
                "block_sizes must be positive, and so must a stride and its step unless both are 0"
            )
        for dim, (size, scales) in enumerate(zip(x.shape, scale.shape)):
            if DYNAMIC in (size, scales):
                continue
            block, run, ways = self.blocks(dim, size, scales)
            if scales * block < size or (scales * block > size > 0 and not self.block_sizes):
                relation = f"cover in blocks of {block}" if self.block_sizes else "divide"
                return f"{scales} scales do not {relation} dimension {dim} of {x.type}"
            stride = self.strides[dim] if self.strides else 0
            if stride and (block % run or stride % run or size % (block * ways)):
                return (
                    f"blocks of {block} with step {run} and stride {stride} "
                    f"do not tile dimension {dim} of {x.type}"
                )
        return ""

    def decoded(self, x: Value, operands: Sequence[Value]) -> Value:
        scale, *zero = (
            Term(self._per_element(build.convert(operands[index], x.element_type), x.shape))
            for index in self.extras
        )
        return ((Term(x) - zero[0] if zero else Term(x)) * scale).value

    def _per_element(self, x: Value, shape: Shape) -> Value:
        for dim, size in enumerate(shape):
            block, run, ways = self.blocks(dim, size, x.shape[dim])
            count, before, after = -(-size // block), x.shape[:dim], x.shape[dim + 1 :]
            x = build.slice_along(x, dim, 0, count)
            if block > 1:
                x = build.reshape(x, (*before, count // ways, ways, *after))
                dims = [d for d in range(x.rank + 2) if d not in (dim + 1, dim + 3)]
                spread = (*before, count // ways, block // run, ways, run, *after)
                x = build.reshape(
                    build.broadcast(x, spread, dims), (*before, count * block, *after)
                )
                x = build.slice_along(x, dim, 0, size)
        return x


@STABLEHLO.struct("tensor_sparsity_config")
class Sparsity(StructAttr):
    """Of every `block_size` elements that lie `stride` apart, one is stored.

    Operand `idx` of the dot says which.
    """

    num_non_zero: int
    block_size: int
    dimension: int
    stride: int
    idx: int

    @property
    def extras(self) -> tuple[int, ...]:
        return (self.idx,)

    def fault(self, x: Value, contracting: Sequence[int]) -> str:
        if self.num_non_zero != 1 or self.block_size < 2 or self.stride < 1:
            return "sparsity needs num_non_zero = 1, a block_size above 1 and a positive stride"
        if self.dimension not in contracting or not 0 <= self.dimension < x.rank:
            return f"the sparse dimension {self.dimension} must be a contracting one"
        if (size := x.shape[self.dimension]) != DYNAMIC and size % self.stride:
            return f"the stride {self.stride} must divide dimension {self.dimension} of {x.type}"
        return ""

    def dense_shape(self, shape: Shape) -> Shape:
        size = shape[self.dimension]
        return (
            shape if size == DYNAMIC else with_size(shape, self.dimension, size * self.block_size)
        )

    def decoded(self, x: Value, operands: Sequence[Value]) -> Value:
        dim, indices = self.dimension, operands[self.idx]
        if indices.shape != x.shape:
            raise Error.at(None, f"the indices {indices.type} must have the shape of their operand")
        before, after = (*x.shape[:dim], x.shape[dim] // self.stride), x.shape[dim + 1 :]
        shape = (*before, self.block_size, self.stride, *after)
        dims = [d for d in range(len(shape)) if d != dim + 1]
        values, slots = (
            Term(build.broadcast(build.reshape(v, (*before, self.stride, *after)), shape, dims))
            for v in (x, build.convert(indices, I32))
        )
        dense = values.where(slots.equals(Term(build.iota(shape, dim + 1))))
        return build.reshape(dense.value, self.dense_shape(x.shape))


class _Sides(StructAttr):
    def spell_fields(self) -> str:
        sides = zip(self.field_names(), self.field_values())
        return comma_separated(f"{name} = <{side.spell_fields()}>" for name, side in sides if side)


class BlockScalingConfig(_Sides):
    qualified_name = "stablehlo.block_scaling_config"
    lhs: BlockScaling | None = None
    rhs: BlockScaling | None = None


class SparsityConfig(_Sides):
    qualified_name = "stablehlo.sparsity_config"
    lhs: Sparsity | None = None
    rhs: Sparsity | None = None


def _read_sides(
    cls: type[_Sides],
    side: type[StructAttr],
    parsed: Sequence[tuple[tuple[str, Location], str | None, Sequence[StructField]]] | None,
) -> Any:
    if not parsed:
        raise Error.at(None, f"#{cls.qualified_name} needs an lhs or an rhs")
    for (name, place), written, _ in parsed:
        if written not in (None, f"#{side.qualified_name}"):
            raise Error.at(place, f"'{name}' must be a #{side.qualified_name}, not {written}")
    fields = [StructField(name, read_struct(side, found), at) for (name, at), _, found in parsed]
    return read_struct(cls, fields)


for _name, _classes in (
    ("block_scaling_config", (BlockScalingConfig, BlockScaling)),
    ("sparsity_config", (SparsityConfig, Sparsity)),
):
    STABLEHLO.add_attribute(_name, "dot_sides", partial(_read_sides, *_classes))
BLOCK_SCALING = instance_of(BlockScalingConfig, "a #stablehlo.block_scaling_config<...>")
SPARSITY = instance_of(SparsityConfig, "a #stablehlo.sparsity_config<...>")
