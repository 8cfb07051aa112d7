"""Sorting."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.arithmetic import Arithmetic, region_flops
from meshir.dialects.stablehlo.base import TENSOR, is_float
from meshir.dialects.stablehlo.comparison import Compare
from meshir.dialects.stablehlo.control_flow import Return
from meshir.dialects.stablehlo.rules import indexed
from meshir.ir.arrays import Array, np
from meshir.ir.blocks import Block, Region
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.fields import attribute, operands, region
from meshir.ir.kinds import BOOL, I64_ATTR
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.spelling import comma_separated
from meshir.ir.types import Type
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["Sort"]


class Sort(Arithmetic):
    """Sorts the inputs together along `dimension`. The interpreter's sort is always stable.

    `comparator` takes two elements of each input in turn, and says whether the first go first.
    """

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    comparator: Region = region()
    dimension: int = attribute(I64_ATTR, default=-1)
    is_stable: bool = attribute(BOOL, default=False)

    @staticmethod
    def by_first(inputs: Sequence[Value], dimension: int, descending: bool = False) -> Sort:
        """A stable sort by the first input, with floats in total order."""
        block = Block(x.tensor_type.with_shape(()) for x in inputs for _ in range(2))
        order = "TOTALORDER" if is_float(inputs[0].element_type) else None
        left, right = block.arguments[:2]
        goes_first = block.append(Compare(left, right, "GT" if descending else "LT", order))
        block.append(Return(goes_first.results))
        return Sort(inputs, Region(block), dimension, is_stable=True)

    @property
    def axis(self) -> int:
        """`dimension`, which may count from the end, as a number from 0."""
        return self.dimension % self.inputs[0].rank

    def verify(self) -> None:
        rank = len(self.common_shape("inputs", self.inputs))
        if not -rank <= self.dimension < rank:
            raise self.error(f"cannot sort along dimension {self.dimension}: the rank is {rank}")
        expected = tuple(x.tensor_type.with_shape(()) for x in self.inputs for _ in range(2))
        if (arguments := self.comparator.signature[0]) != expected:
            raise self.error(
                f"comparator must take two scalars of each input, ({comma_separated(expected)}), "
                f"but takes ({comma_separated(arguments)})"
            )
        self.check_predicate("comparator", self.comparator)

    def infer(self) -> Sequence[Type]:
        return self.operand_types

    def execute(self, machine: Machine, operands: Sequence[Array]) -> list[Array]:
        from meshir.dialects.stablehlo.sort_keys import sort_keys  # not at start-up

        if not operands[0].size:
            return list(operands)
        rows = [np.moveaxis(x, self.axis, -1) for x in operands]
        keys = sort_keys(self.comparator, rows)
        order = np.lexsort(keys[::-1]) if keys else self._order_by_network(machine, rows)
        return [np.moveaxis(np.take_along_axis(x, order, -1), -1, self.axis) for x in rows]

    def _order_by_network(self, machine: Machine, rows: Sequence[Array]) -> Array:
        """The sorting permutation. It is a permutation even if the comparator is no ordering."""
        length = rows[0].shape[-1]
        order = np.broadcast_to(np.arange(length), rows[0].shape).copy()
        for lows, highs in _bitonic_network(length):
            pair = order[..., lows], order[..., highs]
            # Asking whether the later element goes first leaves ties in their original order.
            earlier, later = np.minimum(*pair), np.maximum(*pair)
            arguments = [np.take_along_axis(x, at, -1) for x in rows for at in (later, earlier)]
            (swaps,) = machine.map_region(self.comparator, arguments)
            order[..., lows] = np.where(swaps, later, earlier)
            order[..., highs] = np.where(swaps, earlier, later)
        return order

    def fold(self) -> Sequence[Value] | None:
        is_sorted = self.inputs[0].shape[self.axis] in (0, 1)
        return self.inputs if is_sorted and self.operand_types == self.result_types else None

    def static_flops(self) -> int:
        shape = self.inputs[0].shape
        rounds = max(shape[self.axis] - 1, 0).bit_length()
        return math.prod(shape) * rounds * region_flops(self.comparator)

    def sharding_rule(self) -> ShardingRule:
        rule, shape, axis = RuleBuilder(self), self.inputs[0].shape, self.axis
        is_alone = all(size == 1 for dim, size in enumerate(shape) if dim != axis)
        for dim, size in enumerate(shape):
            kind = FactorKind.NEED_REPLICATION if dim == axis else FactorKind.PLAIN
            rule.add(size, dim, dim, kind, blocked=dim == axis and is_alone)
        return rule.build()

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        """Positions are sorted along with the inputs, and say where each tangent goes."""
        positions, comparator = build.iota(self.inputs[0].shape, self.axis), self.comparator.clone()
        for _ in range(2):
            comparator.block.add_argument(positions.tensor_type.with_shape(()), self.location)
        order = Sort([*self.inputs, positions], comparator, self.axis, self.is_stable).results[-1]
        return [tangent and indexed.take_along(tangent, order, self.axis) for tangent in tangents]

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(dimension=self.axis + 1)


def _bitonic_network(length: int) -> Iterator[tuple[Array, Array]]:
    """Rounds of disjoint pairs of places. The lesser element always goes to the lower place, so
    a length that is no power of two just leaves out the pairs that reach beyond it.
    """
    places = np.arange(length)
    for level in range((length - 1).bit_length()):
        for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level)))):
            partners = places ^ mask
            is_low = (places < partners) & (partners < length)
            yield places[is_low], partners[is_low]
