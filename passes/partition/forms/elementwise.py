"""Ops that need no more than their rule, constants, and ops that Shardy has no rule for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.base import is_quantized
from meshir.dialects.stablehlo.building import convert
from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.ir.dense import DenseElements
from meshir.ir.sharding_rule import RuleBuilder, ShardingRule, pointwise_rule
from meshir.ir.types import I32, Shape, TensorType, Type
from meshir.ir.values import Value
from meshir.passes.partition.forms.base import Form, Site


class LinearForm(Form[hlo.Add | hlo.Subtract | hlo.Negate | hlo.Transpose | hlo.Reshape]):
    is_linear = True


class ConstantForm(Form[ConstantLike]):
    """Each device makes its own block of a splat. Any other constant is made whole, and sliced."""

    generates = True

    def make_rule(self) -> ShardingRule | None:
        value = self.op.value
        is_splat = isinstance(value, DenseElements) and value.is_splat
        return pointwise_rule(self.op) if is_splat else None

    def resized(self, operands: Sequence[Shape], results: Sequence[Type]) -> dict[str, Any]:
        return {"value": self.op.value.replace(type=results[0])}

    def lower(self, site: Site) -> Sequence[Value]:
        attributes = self.build((), site.types, ()).attributes
        return [site.device(hlo.Constant.create((), site.types, attributes))]


class IotaForm(Form[hlo.Iota]):
    generates = True

    def make_rule(self) -> ShardingRule | None:
        return None if is_quantized(self.op.type.element_type) else pointwise_rule(self.op)

    def lower(self, site: Site) -> Sequence[Value]:
        device, dim, (type,) = site.device, self.op.iota_dimension, site.types
        axes = site.strategy.results[0].dims[dim]
        if not axes:
            return super().lower(site)
        assert isinstance(type, TensorType)
        # Counting in integers keeps the rounding of a narrow float type what it was.
        steps = device(hlo.Iota(0, TensorType((type.shape[dim],), I32)))
        start = device.filled(device.offset(axes, type.shape[dim]), steps.shape)
        line = device(hlo.Add(steps, start))
        line = device.place(convert(line, type.element_type))
        return [line if type.rank == 1 else device(hlo.BroadcastInDim(line, (dim,), type))]


class BroadcastInDimForm(Form[hlo.BroadcastInDim]):
    generates = True


class BroadcastForm(Form[hlo.Broadcast]):
    generates = True

    def make_rule(self) -> ShardingRule:
        rule, added = RuleBuilder(self.op), len(self.op.broadcast_sizes)
        for dim, size in enumerate(self.op.result.shape):
            rule.add(size, dim - added if dim >= added else None, dim)
        return rule.build()

    def resized(self, operands: Sequence[Shape], results: Sequence[Type]) -> dict[str, Any]:
        assert isinstance(results[0], TensorType)
        return {"broadcast_sizes": results[0].shape[: len(self.op.broadcast_sizes)]}


class MapForm(Form[hlo.Map]):
    def make_rule(self) -> ShardingRule:
        return pointwise_rule(self.op)


class BatchNormForm(Form[hlo.BatchNormTraining | hlo.BatchNormGrad]):
    """Features are independent of each other."""

    def make_rule(self) -> ShardingRule:
        op, feature = self.op, self.op.feature_index
        operands, results = (
            [feature if value.rank == op.x.rank else 0 for value in values]
            for values in (op.operands, op.results)
        )
        return RuleBuilder(op).add(op.x.shape[feature], operands, results).build()


class CustomCallForm(Form[hlo.CustomCall]):
    """A written rule is a promise that the target works on any block along its plain factors."""

    def make_rule(self) -> ShardingRule | None:
        return None if self.op.target.has_callback else self.op.local_rule()
