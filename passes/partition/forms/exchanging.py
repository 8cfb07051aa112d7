"""What the forms share that move elements between neighbours along a sharded dimension."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meshir.dialects.stablehlo.dims import with_size
from meshir.dialects.stablehlo.sliding import WindowDim
from meshir.ir.layout import block_size
from meshir.ir.types import Shape, TensorType
from meshir.ir.values import Value
from meshir.passes.partition.forms.base import Form, OpT, Site, Strategy
from meshir.passes.partition.halos import Exchange, Span, elements_sent, run_exchange
from meshir.passes.planning.work import element_bytes


class Need(NamedTuple):
    """An exchange along one dimension of an operand; None for one that is not possible."""

    operand: int
    dim: int
    exchange: Exchange | None


class Exchanging(Form[OpT]):
    exchanges = True

    def needs(self, strategy: Strategy) -> Iterator[Need]:
        raise NotImplementedError

    def shifted_dims(self, strategy: Strategy) -> list[tuple[int, int]]:
        """Each dimension of operand 0 whose permutation factor is split, and into how many."""
        dims = zip(self.rule.operands[0], strategy.operands[0].counts)
        return [
            (dim, count)
            for dim, (factors, count) in enumerate(dims)
            if count > 1 and factors[0] in self.rule.permutation
        ]

    def exchange_bytes(self, strategy: Strategy) -> float | None:
        total = 0
        shapes: dict[int, Shape] = {}
        for operand, dim, exchange in self.needs(strategy):
            if exchange is None or (sent := elements_sent(exchange)) is None:
                return None
            type = self.operand_types[operand]
            assert isinstance(type, TensorType)
            shape = shapes.get(operand) or strategy.operands[operand].local_shape(type.shape)
            total += math.prod(with_size(shape, dim, sent)) * element_bytes(type)
            shapes[operand] = with_size(shape, dim, exchange.length)
        return total

    def exchanged(self, site: Site, fills: Sequence[Value | None] = ()) -> list[Value]:
        """The operands, each with the stretches that it needs. `fills` go beyond their edges."""
        operands = list(site.operands)
        for index, dim, exchange in self.needs(site.strategy):
            assert exchange is not None
            axes, fill = site.strategy.operands[index].dims[dim], fills[index] if fills else None
            operands[index] = run_exchange(
                site.device, exchange, [operands[index]], dim, axes, fill
            )
        return operands


def windows_of(window: WindowDim, size: int, count: int) -> tuple[Exchange | None, WindowDim]:
    """The input that each device needs for its block of windows, and the window on that input.

    With a dilated input, all blocks must begin equally far from an element.
    """
    positions, gap = window.positions(size), window.base_dilation
    block = block_size(positions, count)
    step, remainder = divmod(block * window.stride, gap)
    if remainder or not positions:
        return None, window
    skipped, low = divmod(window.low, gap)
    reach = (block - 1) * window.stride + window.span
    length = max(block_size(reach - low, gap), 1)
    limit = max(block_size((positions - 1) * window.stride + window.span - low, gap), 1)
    local = window._replace(low=low, high=reach - low - (length - 1) * gap - 1)
    return Exchange((Span(size, skipped),), count, step, length, limit), local
