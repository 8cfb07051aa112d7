"""Large tensors that every device ends up holding whole."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator

from meshir.advice.check.findings import Finding, first_of_each
from meshir.advice.check.shardings import is_opaque, ops_without_rule
from meshir.dialects.sdy import AllGather, Reshard
from meshir.dialects.stablehlo.shape import BroadcastInDim
from meshir.ir.diagnostics import collect_diagnostics
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes
from meshir.ir.spelling import spell_bytes
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.explanation import Explanation
from meshir.passes.inspect.replay import Replay
from meshir.passes.inspect.wording import axes_label, describe, op_label
from meshir.passes.manager import PassManager
from meshir.passes.sharding.data_flow import definer, has_edges, shown_as
from meshir.passes.sharding.exporting.explicit_reshards import InsertExplicitReshards
from meshir.passes.sharding.exporting.pipeline import Export
from meshir.passes.sharding.listener import FunctionResult


class SizeChecks:
    """A tensor is large from `threshold` bytes on."""

    def __init__(self, explainer: Explainer, threshold: int) -> None:
        self._explainer = explainer
        self._replay = explainer.replay
        self._threshold = threshold
        self._large = [value for value in self._replay.trace.shardings if self._is_large(value)]

    def findings(self) -> Iterator[Finding]:
        yield from first_of_each(self._replicated())
        if any(map(self._replay.splitting_axes, self._large)):
            yield from first_of_each(self._gathered())

    def _is_large(self, value: Value) -> bool:
        type = value.type
        is_sized = isinstance(type, TensorType) and type.is_static and type.rank > 0
        return is_sized and value.tensor_type.byte_size >= self._threshold

    def _replicated(self) -> Iterator[tuple[Hashable, Finding]]:
        for instance in filter(self._starts_whole, self._large):
            found = self._explainer.explain_instance(instance)
            if copies := _free_device_count(found) - 1:
                value, devices = found.value, f"each of {copies + 1} devices"
                message = f"{_sized(found.label, value)} is left whole on {devices}"
                finding = Finding("large-replicated", definer(value), message, found.location)
                widest = max(found.dimensions, key=lambda d: (bool(d.blockages or d.drops), d.size))
                heading, reason, *_ = describe(found._replace(dimensions=(widest,), remarks=()))
                finding.note(reason.location, f"{heading.text}: {reason.text}")
                yield (definer(value).name, value.type), finding

    def _starts_whole(self, instance: Value) -> bool:
        """What is computed from another large tensor is reported there, as whole or as gathered."""
        if isinstance(instance, FunctionResult) or self._replay.splitting_axes(instance):
            return False
        op = definer(instance)
        if has_edges(type(op)) or _is_fused_away(instance):
            return False
        return not any(self._is_large(v) and not _is_fused_away(v) for v in op.operands)

    def _gathered(self) -> Iterator[tuple[Hashable, Finding]]:
        replay = self._replay
        for op in filter(is_opaque, ops_without_rule(replay)):
            for value in filter(self._is_large, op.operands):
                if axes := replay.splitting_axes(value):
                    yield self._gather(value, axes, op)
        for op in _explicit_moves(replay):
            value, before = op.operands[0], op.operands[0].sharding
            is_whole = not (op.result.sharding and op.result.sharding.splitting_axes)
            if before and before.splitting_axes and is_whole and self._is_large(value):
                yield self._gather(value, before.splitting_axes, next(iter(op.result.users), op))

    def _gather(self, instance: Value, axes: Axes, user: Operation) -> tuple[Hashable, Finding]:
        replay = self._replay
        value, user = replay.shown(instance), replay.original_op(user)
        gathered = f"is gathered whole along {axes_label(axes)} for {op_label(user)}"
        message = f"{_sized(replay.names.label(value), value)} {gathered}"
        return (user.name, value.type, axes), Finding("large-gather", user, message)


def _explicit_moves(replay: Replay) -> list[Operation]:
    """The reshards that it takes for each op to run on its own blocks."""
    module = replay.copy.clone()
    with collect_diagnostics():
        PassManager().run(
            module,
            [Export(), InsertExplicitReshards(enable_full_version=True)],
            verify=False,
        )
    return [op for op in module.walk() if isinstance(op, Reshard | AllGather)]


def _is_fused_away(value: Value) -> bool:
    """A broadcast, an iota or a splat takes no memory once compiled."""
    op = shown_as(value).op
    if op is None or op.operands:
        return isinstance(op, BroadcastInDim)
    elements = op.constant_value()
    return not op.own_effects() and (elements is None or elements.is_splat)


def _free_device_count(found: Explanation) -> int:
    axes = found.mesh.axes if found.mesh else ()
    return math.prod(size for name, size in axes if name not in found.manual_axes)


def _sized(label: str, value: Value) -> str:
    return f"{label}, a {value.type} of {spell_bytes(value.tensor_type.byte_size)},"
