"""Contractions and reductions: each device reduces its part, and the partial results are merged."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects import chlo
from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.building import forwarded
from meshir.dialects.stablehlo.combiner import deciding_op
from meshir.dialects.stablehlo.contraction import Contraction
from meshir.dialects.stablehlo.pointwise import Monoid
from meshir.dialects.stablehlo.rules.indexed import take_along
from meshir.ir.blocks import Region
from meshir.ir.dense import Scalar
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.partition.collectives import all_gather
from meshir.passes.partition.device import Device, neutral_of
from meshir.passes.partition.forms.base import Combiners, Form, Site, Strategy
from meshir.passes.planning.routes import shard_bytes


class ContractionForm(Form[Contraction]):
    def neutral(self, operand: int) -> Scalar:
        return 0


class ReduceForm(Form[hlo.Reduce]):
    """A body of monoids becomes an all-reduce or reduce-scatter.

    One that only picks among its arguments, as an argmax does, runs again on the gathered partial
    results. Of any other it is not known that the order is free, so its dimensions stay whole.
    """

    def __init__(self, op: hlo.Reduce) -> None:
        super().__init__(op)
        self.is_linear = self.sums and len(op.inputs) == 1 and op.inputs[0].rank > 0

    @staticmethod
    def variant(op: hlo.Reduce) -> object:
        return monoids_of(op.body) or _only_picks(op.body), *(x.constant for x in op.init_values)

    def make_combiners(self) -> Combiners | None:
        op = self.op
        if any(x.rank for x in op.init_values):
            return None
        monoids = monoids_of(op.body)
        if monoids and all(
            m.identity(x.element_type) is not None for m, x in zip(monoids * 2, op.operands)
        ):
            return monoids
        keeps_types = all(x.element_type is y.element_type for x, y in zip(op.inputs, op.results))
        return [] if keeps_types and _only_picks(op.body) else None

    def neutral(self, operand: int) -> Scalar | None:
        element = self.op.operands[operand].element_type
        return neutral_of(self.combiners[operand], element) if self.combiners else None

    def exchange_bytes(self, strategy: Strategy) -> float | None:
        return 0 if self.combiners else _gathered_bytes(self.op, strategy)

    def lower(self, site: Site) -> Sequence[Value]:
        axes, count = site.strategy.carried + site.strategy.reducing, len(site.types)
        if not axes:
            return super().lower(site)
        if not self.combiners:
            return self._pick_among_devices(site, axes)
        initial = [
            counted_once(site.device, local, original, combiner, axes)
            for local, original, combiner in zip(
                site.operands[count:], self.op.init_values, self.combiners
            )
        ]
        return self.emit(site, [*site.operands[:count], *initial])

    def _pick_among_devices(self, site: Site, axes: Axes) -> Sequence[Value]:
        device, count = site.device, len(site.types)
        bodies = [region.clone() for region in site.regions]
        partial = super().lower(site)
        gathered = [all_gather(device, device.reshaped(x, (1, *x.shape)), 0, axes) for x in partial]
        again = site._replace(regions=bodies)
        return self.emit(again, [*gathered, *site.operands[count:]], dimensions=(0,))


class TopKForm(Form[chlo.TopK]):
    """The best of a split row are among the best of its blocks."""

    def make_rule(self) -> ShardingRule | None:
        if not isinstance(self.op.x.type, TensorType):
            return None
        *batch, size = self.op.x.shape
        rule = RuleBuilder(self.op).add_pointwise(batch)
        return rule.add(size, len(batch), None, FactorKind.REDUCTION).build()

    def make_combiners(self) -> Combiners:
        return []

    def exchange_bytes(self, strategy: Strategy) -> float | None:
        count = strategy.operands[0].counts[-1]
        if count > 1 and not 0 < self.op.k * count <= self.op.x.shape[-1]:
            return None
        return _gathered_bytes(self.op, strategy)

    def lower(self, site: Site) -> Sequence[Value]:
        values, indices = super().lower(site)
        device, (x,), axes = site.device, site.operands, site.strategy.reducing
        if not axes:
            return values, indices
        start = device.filled(device.offset(axes, x.shape[-1]), indices.shape)
        values, indices = (
            all_gather(device, found, x.rank - 1, axes)
            for found in (values, device(hlo.Add(indices, start)))
        )
        values, places = self.emit(site, [values])
        return values, device.place(take_along(indices, places, x.rank - 1))


def _gathered_bytes(op: Operation, strategy: Strategy) -> int:
    """To give each device the partial results of all."""
    layout = strategy.results[0]
    others = layout.scope.mesh.size_of(strategy.reducing) - 1
    return others and others * sum(shard_bytes(type, layout) for type in op.result_types)


def monoids_of(body: Region) -> tuple[type[Monoid], ...]:
    """The op that a combiner applies for each result, if all are monoids with an identity."""
    ops = [deciding_op(body, index) for index in range(len(body.returned))]
    found = tuple(
        type(op)
        for op in ops
        if isinstance(op, Monoid) and op.identity(op.result.element_type) is not None
    )
    return found if len(found) == len(ops) else ()


def counted_once(
    device: Device, local: Value, original: Value, combiner: type[Monoid], axes: Axes
) -> Value:
    """An initial value for partial results along `axes`: only one device may start from it."""
    neutral, constant = neutral_of(combiner, local.element_type), original.constant
    if combiner.is_idempotent or (constant is not None and constant.splat_value == neutral):
        return local
    return device.only_first(local, axes, neutral)


def _only_picks(body: Region) -> bool:
    """Whether each result is one of its two arguments, so that repeating a value does no harm."""
    count = len(body.returned)
    for index, result in enumerate(body.returned):
        choices = set(body.arguments[index::count])
        op = forwarded(result).op
        if not isinstance(op, hlo.Select | hlo.Maximum | hlo.Minimum):
            return False
        if set(map(forwarded, op.operands[-2:])) != choices:
            return False
    return all(isinstance(type, TensorType) for type in body.signature[1])
