"""Merging kernels that are alike and do not depend on each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from meshir.ir.operation import Operation
from meshir.passes.planning.fusion.groups import MAX_CONTRACTIONS, Group, Limits
from meshir.passes.planning.fusion.traits import VIEWS, Role, is_splat
from meshir.passes.planning.fusion.walking import origin

_REACH = 256  # in ops: moving a kernel further keeps its tensors alive for too long
_TRIES = 4  # earlier kernels tried for each way of being alike


def merge_siblings(groups: Sequence[Group], limits: Limits) -> list[Group]:
    """The groups that are left, in order. A merge saves a launch, and reading a shared input."""
    kept: list[Group] = []
    waiting: dict[object, list[Group]] = {}
    for group in groups:
        keys = list(_likenesses(group, limits)) if group.tiling else []
        earlier = (other for key in keys for other in reversed(waiting.get(key, [])[-_TRIES:]))
        if not any(_merge(other, group, limits) for other in earlier):
            kept.append(group)
            for key in keys:
                waiting.setdefault(key, []).append(group)
    return sorted(kept, key=lambda group: group.position)


def _likenesses(group: Group, limits: Limits) -> Iterator[object]:
    """Equal keys mean the same loops over a shared input, or the same ops on little data."""
    if Role.SINK in group.anchors.values():
        return
    kind = group.name, group.stretch, group.root.results[0].sharding
    for op in group.anchors:
        yield from (
            (kind, _sweep(op, index), origin(value))
            for index, value in enumerate(op.operands)
            if not is_splat(origin(value))
        )
    if not group.anchors:
        shape = group.root.results[0].shape
        for op in group.ops:
            inputs = (v for v in op.operands if v.op not in group.ops and not is_splat(v))
            yield from ((kind, shape, value) for value in inputs if value.shape == shape)
    works = [traits.work for traits in group.ops.values() if traits]
    if sum(map(limits.hardware.kernel_seconds, works)) < limits.launch * (len(works) + 1):
        yield kind, tuple(type(op) for op in group.ops if not isinstance(op, VIEWS))


def _sweep(op: Operation, index: int) -> object:
    """How `op` runs over one operand: which of its dimensions it sums over."""
    rule = op.sharding_rule()
    summed = rule and tuple(rule.kind(factors[0]) for factors in rule.operands[index])
    return type(op), op.operands[index].shape, summed


def _merge(first: Group, second: Group, limits: Limits) -> bool:
    """Let `first` take over the later `second`, if there is a place where both can run."""
    roles = [*first.anchors.values(), *second.anchors.values()]
    if len(first.ops) + len(second.ops) > limits.max_ops:
        return False
    if roles.count(Role.CONTRACTION) > MAX_CONTRACTIONS:
        return False
    if abs(second.position - first.position) > _REACH:
        return False
    if (position := _common_position(first, second)) is None:
        return False
    first.position, first.is_grouped = position, True
    first.ops |= second.ops
    first.anchors |= second.anchors
    first.outputs |= second.outputs
    first.producers |= second.producers
    first.consumers |= second.consumers
    for producer in second.producers:
        producer.consumers.remove(second)
        producer.consumers.add(first)
    for consumer in second.consumers:
        consumer.producers.remove(second)
        consumer.producers.add(first)
    return True


def _common_position(first: Group, second: Group) -> float | None:
    """A place between the two that is after the producers and before the consumers of both."""
    early, late = sorted((first, second), key=lambda group: group.position)
    ready = max((group.position for group in late.producers), default=-1)
    if ready < early.position:
        return early.position
    needed = min([late.position, *(group.position for group in early.consumers)])
    middle = (ready + needed) / 2
    return middle if ready < middle < needed and early not in late.producers else None
