"""Convolutions and pooling: each device fetches the halo that its windows reach into."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.base import is_quantized
from meshir.dialects.stablehlo.dims import with_size
from meshir.dialects.stablehlo.sliding import WindowDim
from meshir.dialects.stablehlo.window import RunningTotal
from meshir.ir.dense import Scalar
from meshir.ir.layout import block_size
from meshir.ir.sharding import Axes
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.types import I32, Shape, TensorType, Type
from meshir.ir.values import Value
from meshir.passes.partition.collectives import all_gather
from meshir.passes.partition.device import neutral_of
from meshir.passes.partition.forms.base import Site, Strategy
from meshir.passes.partition.forms.exchanging import Exchanging, Need, windows_of
from meshir.passes.partition.forms.reductions import monoids_of
from meshir.passes.partition.forms.slicing import shifting_rule
from meshir.passes.partition.halos import Exchange, Span
from meshir.passes.planning.work import element_bytes


class ConvolutionForm(Exchanging[hlo.Convolution]):
    """Along each spatial dimension the devices share out the windows, or else the kernel.

    The second is for the gradient of a kernel, where the kernel's place is taken by an image.
    """

    def make_rule(self) -> ShardingRule:
        op, numbers = self.op, self.op.dimension_numbers
        rule = op.conservative_sharding_rule()
        if is_quantized(op.lhs.element_type) or not all(
            min(x.shape) > 0 for x in (*op.operands, op.result)
        ):
            return rule
        # In that rule each spatial dimension has a factor to itself: tie them together.
        (image, kernel), (result,) = map(list, rule.operands), map(list, rule.results)
        sizes, shifted, summed = list(rule.sizes), [], []
        spatial = numbers.input_order[1:-1], numbers.kernel_order[:-2], numbers.output_order[1:-1]
        for x, w, y in zip(*spatial):
            (factor,) = image[x]
            shifted.append(factor)
            if op.type.shape[y] >= op.rhs.shape[w]:
                result[y], sizes[factor] = (factor,), op.type.shape[y]
            else:
                kernel[w], sizes[factor] = (factor,), op.rhs.shape[w]
                summed.append(factor)
        return rule.replace(
            sizes=tuple(sizes),
            operands=(tuple(image), tuple(kernel)),
            results=(tuple(result),),
            reduction=(*rule.reduction, *summed),
            permutation=tuple(shifted),
        )

    def neutral(self, operand: int) -> Scalar:
        return 0

    def resized(self, operands: Sequence[Shape], results: Sequence[Type]) -> dict[str, Any]:
        (image, kernel), (result,), numbers = operands, results, self.op.dimension_numbers
        assert isinstance(result, TensorType)
        batch, *_, feature = numbers.input_order
        counts = {
            "feature_group_count": (image[feature], kernel[numbers.kernel_order[-2]]),
            "batch_group_count": (image[batch], result.shape[numbers.output_order[0]]),
        }
        return {name: whole // part for name, (whole, part) in counts.items() if part > 0}

    def _windows(self, strategy: Strategy) -> Iterator[tuple[int, Exchange | None, WindowDim]]:
        op = self.op
        spatial = op.dimension_numbers.input_order[1:-1]
        for dim, count in self.shifted_dims(strategy):
            position, size = spatial.index(dim), op.lhs.shape[dim]
            window = op.window[position]
            if self.rule.operands[0][dim][0] not in self.rule.reduction:
                yield dim, *windows_of(window, size, count)
            elif window.size % count or window.base_dilation > 1 or any(op.window_reversal or ()):
                yield dim, None, window
            else:
                local = window._replace(size=window.size // count, low=0, high=0)
                last = (window.positions(size) - 1) * window.stride
                step, span = local.size * window.dilation, Span(size, window.low)
                yield (
                    dim,
                    Exchange((span,), count, step, last + local.span, last + window.span),
                    local,
                )

    def needs(self, strategy: Strategy) -> Iterator[Need]:
        return (Need(0, dim, exchange) for dim, exchange, _ in self._windows(strategy))

    def lower(self, site: Site) -> Sequence[Value]:
        op = self.op
        local = {dim: window for dim, _, window in self._windows(site.strategy)}
        if not local:
            return super().lower(site)
        windows = map(local.get, op.dimension_numbers.input_order[1:-1], op.window)
        operands = self.exchanged(site, [site.device.constant(op.lhs.element_type, 0)])
        return self.emit(site, operands, padding=_padding(windows))


class ReduceWindowForm(Exchanging[hlo.ReduceWindow]):
    """A running total needs no halo: each device adds the totals of the blocks before its own."""

    @staticmethod
    def variant(op: hlo.ReduceWindow) -> object:
        return op.running_total()

    def _running(self, strategy: Strategy) -> tuple[RunningTotal, Axes] | None:
        total, layout = self.op.running_total(), strategy.operands[0]
        if (
            total
            and total.combiner
            and layout.dims[total.dim]
            and layout.divides(self.operand_types[0])
        ):
            return total, layout.dims[total.dim]
        return None

    def make_rule(self) -> ShardingRule | None:
        if any(x.rank for x in self.op.init_values):
            return None
        return shifting_rule(self.op, [window != WindowDim() for window in self.op.window])

    def _windows(self, strategy: Strategy) -> dict[int, tuple[Exchange | None, WindowDim]]:
        shape, windows = self.op.inputs[0].shape, self.op.window
        return {d: windows_of(windows[d], shape[d], n) for d, n in self.shifted_dims(strategy)}

    def needs(self, strategy: Strategy) -> Iterator[Need]:
        for dim, (exchange, _) in self._windows(strategy).items():
            yield from (Need(index, dim, exchange) for index in range(len(self.op.inputs)))

    def exchange_bytes(self, strategy: Strategy) -> float | None:
        if running := self._running(strategy):
            (total, axes), layout, type = running, strategy.results[0], self.op.result.tensor_type
            others = layout.scope.mesh.size_of(axes) - 1
            shape = with_size(layout.local_shape(type.shape), total.dim, others)
            return math.prod(shape) * element_bytes(type)
        pairs = zip(self.op.inputs, self.op.init_values)
        can_fill = all(x.element_type is initial.element_type for x, initial in pairs)
        return super().exchange_bytes(strategy) if can_fill or not self._windows(strategy) else None

    def lower(self, site: Site) -> Sequence[Value]:
        if running := self._running(site.strategy):
            return [self._carry_totals(site, *running)]
        local = {dim: window for dim, (_, window) in self._windows(site.strategy).items()}
        if not local:
            return super().lower(site)
        windows = [local.get(dim, window) for dim, window in enumerate(self.op.window)]
        operands = self.exchanged(site, site.operands[len(site.types) :])
        return self.emit(site, operands, padding=_padding(windows))

    def _carry_totals(self, site: Site, total: RunningTotal, axes: Axes) -> Value:
        device, (x, initial), dim = site.device, site.operands, total.dim
        assert total.combiner
        body, reach = site.regions[0].clone(), x.shape[dim] - 1
        windows = [WindowDim()] * x.rank
        low, high = (0, reach) if total.is_reversed else (reach, 0)
        windows[dim] = WindowDim(size=reach + 1, low=low, high=high)
        sizes = tuple(window.size for window in windows)
        (own,) = self.emit(site, site.operands, window_dimensions=sizes, padding=_padding(windows))
        last = device.sliced(own, {dim: low}, with_size(x.shape, dim, 1))
        totals = all_gather(device, last, dim, axes)
        places = device(hlo.Iota(dim, TensorType(totals.shape, I32)))
        here = device.filled(device.index(axes), totals.shape)
        counts = device(hlo.Compare(places, here, "GT" if total.is_reversed else "LT"))
        totals = device(hlo.Select(counts, totals, device.filled(initial, totals.shape)))
        carry = device(hlo.Reduce([totals], [initial], (dim,), body))
        others = tuple(other for other in range(x.rank) if other != dim)
        return device(
            total.combiner(device(hlo.BroadcastInDim(carry, others, own.tensor_type)), own)
        )


class SelectAndScatterForm(Exchanging[hlo.SelectAndScatter]):
    """Each device runs all windows that touch its block, and keeps what lands in it."""

    @staticmethod
    def variant(op: hlo.SelectAndScatter) -> object:
        return monoids_of(op.scatter)

    def make_rule(self) -> ShardingRule:
        op, rule = self.op, RuleBuilder(self.op)
        is_simple = monoids_of(op.scatter) and op.source.element_type is op.result.element_type
        for dim, (size, window) in enumerate(zip(op.x.shape, op.window)):
            if window == WindowDim():
                rule.add(size, [dim, dim], dim)
            elif is_simple and window.low == window.high == 0 and op.source.shape[dim] > 0:
                rule.add(size, [dim, dim], dim, FactorKind.PERMUTATION)
        return rule.build()

    def _reach(self, dim: int) -> int:
        """How many windows that begin before a block end within it."""
        window = self.op.window[dim]
        return (window.size - 1) // window.stride

    def needs(self, strategy: Strategy) -> Iterator[Need]:
        op = self.op
        for dim, count in self.shifted_dims(strategy):
            size, window, early = op.x.shape[dim], op.window[dim], self._reach(dim)
            block = block_size(size, count)
            own, remainder = divmod(block, window.stride)
            length = (early + own - 1) * window.stride + max(window.size, window.stride)
            for index, span, step, wanted in (
                (0, Span(size, early * window.stride), block, length),
                (1, Span(op.source.shape[dim], early), own, early + own),
            ):
                exchange = Exchange((span,), count, step, wanted, count * step + wanted)
                yield Need(index, dim, None if remainder else exchange)

    def lower(self, site: Site) -> Sequence[Value]:
        op, device, shifted = self.op, site.device, dict(self.shifted_dims(site.strategy))
        if not shifted:
            return super().lower(site)
        # Windows that do not exist scatter the identity, whatever they select.
        (combiner,), element = monoids_of(op.scatter), op.source.element_type
        operands = self.exchanged(
            site, [None, device.constant(element, neutral_of(combiner, element))]
        )
        (wide,) = self.emit(site, operands, [op.result.tensor_type.with_shape(operands[0].shape)])
        starts = {dim: self._reach(dim) * op.window[dim].stride for dim in shifted}
        return [device.sliced(wide, starts, site.operands[0].shape)]


def _padding(windows: Iterable[WindowDim]) -> tuple[tuple[int, int], ...]:
    return tuple((window.low, window.high) for window in windows)
