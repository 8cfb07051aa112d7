"""Slices, padding, concatenation and reversal along sharded dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.dims import with_size
from meshir.ir.layout import block_size
from meshir.ir.operation import Operation
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.types import Shape, Type
from meshir.ir.values import Value
from meshir.passes.partition.forms.base import Site, Strategy
from meshir.passes.partition.forms.exchanging import Exchanging, Need
from meshir.passes.partition.halos import Exchange, Span, elements_sent, run_exchange
from meshir.passes.planning.work import element_bytes


def shifting_rule(op: Operation, is_shifted: Sequence[bool]) -> ShardingRule:
    """One factor for each dimension, on all tensors. Empty and dynamic ones stay whole."""
    rule = RuleBuilder(op)
    for dim, size in enumerate(op.results[0].shape):
        kind = FactorKind.PERMUTATION if is_shifted[dim] else FactorKind.PLAIN
        smallest = min(value.shape[dim] for value in op.operands if value.rank)
        rule.add(size, dim, dim, kind if smallest > 0 else FactorKind.NEED_REPLICATION)
    return rule.build()


def _blocks_of(spans: Sequence[Span], size: int, count: int) -> Exchange:
    """Each device wants its block of a result that has `size` elements."""
    block = block_size(size, count)
    return Exchange(tuple(spans), count, block, block, size)


class SliceForm(Exchanging[hlo.Slice]):
    is_linear = True

    def make_rule(self) -> ShardingRule:
        return shifting_rule(
            self.op, [a != b for a, b in zip(self.op.x.shape, self.op.result.shape)]
        )

    def resized(self, operands: Sequence[Shape], results: Sequence[Type]) -> dict[str, Any]:
        sizes = list(zip(self.op.x.shape, operands[0]))
        return {
            "limit_indices": [
                n if a == b else b for n, (a, b) in zip(self.op.limit_indices, sizes)
            ],
            "strides": [n if a == b else 1 for n, (a, b) in zip(self.op.strides, sizes)],
        }

    def needs(self, strategy: Strategy) -> Iterator[Need]:
        op = self.op
        for dim, count in self.shifted_dims(strategy):
            size, stride = op.result.shape[dim], op.strides[dim]
            block, span = block_size(size, count), Span(op.x.shape[dim], -op.start_indices[dim])
            length, limit = (block - 1) * stride + 1, (size - 1) * stride + 1
            yield Need(0, dim, Exchange((span,), count, block * stride, length, limit))

    def lower(self, site: Site) -> Sequence[Value]:
        op, shifted = self.op, dict(self.shifted_dims(site.strategy))
        if not shifted:
            return super().lower(site)
        # Cut the other dimensions first, so that less is sent.
        (x,) = site.operands
        ranges = zip(
            op.start_indices, op.limit_indices, op.strides, x.shape, site.strategy.operands[0].dims
        )
        first = [(0, size, 1) if axes else (a, b, step) for a, b, step, size, axes in ranges]
        x = _strided(site, x, first)
        (x,) = self.exchanged(site._replace(operands=[x]))
        steps = [step if dim in shifted else 1 for dim, step in enumerate(op.strides)]
        return [_strided(site, x, [(0, size, step) for size, step in zip(x.shape, steps)])]


def _strided(site: Site, x: Value, ranges: Sequence[tuple[int, int, int]]) -> Value:
    op = hlo.Slice(x, *zip(*ranges))
    return x if op.result.type is x.type else site.device(op)


class PadForm(Exchanging[hlo.Pad]):
    def __init__(self, op: hlo.Pad) -> None:
        super().__init__(op)
        self.is_linear = self.variant(op) and op.x.rank > 0

    @staticmethod
    def variant(op: hlo.Pad) -> bool:
        """Whether it pads with zeros."""
        fill = op.padding_value.constant
        return fill is not None and fill.splat_value == 0

    def make_rule(self) -> ShardingRule:
        return shifting_rule(self.op, list(map(any, zip(*self.op.amounts))))

    def needs(self, strategy: Strategy) -> Iterator[Need]:
        op = self.op
        for dim, count in self.shifted_dims(strategy):
            size, gap = op.x.shape[dim], op.interior_padding[dim] + 1
            span = Span(
                (size - 1) * gap + 1, op.edge_padding_low[dim], block_size(size, count) * gap
            )
            yield Need(0, dim, _blocks_of([span], op.result.shape[dim], count))

    def lower(self, site: Site) -> Sequence[Value]:
        op, shifted = self.op, dict(self.shifted_dims(site.strategy))
        if not shifted:
            return super().lower(site)
        (x, fill), zeros = site.operands, (0,) * op.x.rank

        def amounts(written: Sequence[int], is_shifted: bool) -> Shape:
            return tuple(n * ((dim in shifted) == is_shifted) for dim, n in enumerate(written))

        if any(gaps := amounts(op.interior_padding, True)):
            x = site.device(hlo.Pad(x, fill, zeros, gaps, gaps))
        (x,) = self.exchanged(site._replace(operands=[x]), [fill])
        rest = [amounts(written, False) for written in op.amounts]
        return [site.device(hlo.Pad(x, fill, *rest)) if any(map(any, rest)) else x]


class ReverseForm(Exchanging[hlo.Reverse]):
    def needs(self, strategy: Strategy) -> Iterator[Need]:
        for dim, count in self.shifted_dims(strategy):
            size = self.op.x.shape[dim]
            yield Need(0, dim, _blocks_of([Span(size, 0, is_reversed=True)], size, count))

    def lower(self, site: Site) -> Sequence[Value]:
        return self.exchanged(site._replace(operands=super().lower(site)))


def is_absorbed(op: Operation) -> bool:
    """Whether `op` only cuts a stretch out for a concatenation along the same dimension.

    The concatenation then reads the stretch where it lies, so a rotation moves each element once.
    """
    if type(op) is not hlo.Slice or len(op.result.uses) != 1:
        return False
    (user,) = op.result.users
    if not isinstance(user, hlo.Concatenate) or user.block is not op.block:
        return False
    dim, whole = user.dimension, op.x.shape
    is_stretch = op.strides[dim] == 1 and op.result.shape == with_size(
        whole, dim, op.result.shape[dim]
    )
    return is_stretch and op.x.tensor_type.is_static


class ConcatenateForm(Exchanging[hlo.Concatenate]):
    is_linear = True

    def __init__(self, op: hlo.Concatenate) -> None:
        super().__init__(op)
        self._sources = self.variant(op)

    @staticmethod
    def variant(op: hlo.Concatenate) -> tuple[tuple[int, int], ...]:
        """For each operand, the size of the tensor that it is read from, and where it starts."""
        dim = op.dimension
        return tuple(
            (x.op.x.shape[dim], x.op.start_indices[dim])
            if isinstance(x.op, hlo.Slice) and is_absorbed(x.op)
            else (x.shape[dim], 0)
            for x in op.inputs
        )

    def make_rule(self) -> ShardingRule:
        op = self.op
        return shifting_rule(op, [dim == op.dimension for dim in range(op.result.rank)])

    def _exchange(self, strategy: Strategy) -> Exchange | None:
        dim = self.op.dimension
        count, sizes = strategy.results[0].counts[dim], [x.shape[dim] for x in self.op.inputs]
        spans = [
            Span(size, start, block_size(whole, count), skipped)
            for size, start, (whole, skipped) in zip(
                sizes, accumulate(sizes, initial=0), self._sources
            )
        ]
        return _blocks_of(spans, sum(sizes), count) if count > 1 else None

    def exchange_bytes(self, strategy: Strategy) -> float | None:
        exchange, type = self._exchange(strategy), self.op.result.tensor_type
        if (sent := elements_sent(exchange) if exchange else 0) is None:
            return None
        shape = with_size(strategy.results[0].local_shape(type.shape), self.op.dimension, sent)
        return math.prod(shape) * element_bytes(type)

    def lower(self, site: Site) -> Sequence[Value]:
        dim, exchange = self.op.dimension, self._exchange(site.strategy)
        if exchange is None:
            parts = [
                site.device.sliced(x, {dim: skipped}, with_size(x.shape, dim, whole.shape[dim]))
                for x, whole, (_, skipped) in zip(site.operands, self.op.inputs, self._sources)
            ]
            return self.emit(site, parts)
        axes = site.strategy.results[0].dims[dim]
        return [run_exchange(site.device, exchange, site.operands, dim, axes)]
