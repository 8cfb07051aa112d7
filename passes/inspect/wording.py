"""An explanation in sentences, for a terminal or a page to lay out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from meshir.dialects.sdy import PropagationBarrier
from meshir.dialects.stablehlo.calls import CustomCall
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, spell_axes
from meshir.ir.spelling import counted
from meshir.ir.types import DYNAMIC
from meshir.ir.values import Value
from meshir.passes.inspect.explanation import (
    Blockage,
    Closure,
    Dimension,
    Explanation,
    Origin,
    Route,
)
from meshir.passes.inspect.names import location_of
from meshir.passes.sharding.listener import Cause, Obstacle

_MOST_BLOCKAGES = 3

# Each completes "AXES on SOURCE stops at OP: ...".
_OBSTACLES = {
    Obstacle.CONFLICT: "a conflict with {rival_axes} on {rival}",
    Obstacle.CLOSED: "the dimension is closed",
    Obstacle.USED_ELSEWHERE: "the axis already splits {rival}",
    Obstacle.REPLICATED: "the value is declared replicated along the axis",
    Obstacle.UNREDUCED: "the value is unreduced along the axis",
    Obstacle.INDIVISIBLE: "the axis does not divide the part of the dimension that the op keeps",
    Obstacle.SUB_AXIS: "only a sub-axis would fit",
    Obstacle.RESULT_LACKS_IT: "an elementwise op gives an operand only what its result has",
    Obstacle.OTHER_TENSOR: "another tensor of the op cannot take the axis",
    Obstacle.BARRIER: "it is a barrier{direction}",
    Obstacle.BLOCKED_FACTOR: "the op's sharding rule blocks this dimension",
    Obstacle.NO_RULE: "the op has no sharding rule",
    Obstacle.DIFFERENT_MESHES: "the op's tensors are on different meshes",
}


class Line(NamedTuple):
    """Plain text, indented `depth` levels, about `location` and, on a route, about `value`."""

    depth: int
    text: str
    location: Location | None = None
    value: Value | None = None


def op_label(op: Operation) -> str:
    """The op's name, with the function or the target that it calls."""
    target = op.call_target_name if isinstance(op, CustomCall) else next(iter(op.callees()), None)
    return f"{op.name} @{target}" if target else op.name


def axes_label(axes: Axes) -> str:
    return str(axes[0]) if len(axes) == 1 else spell_axes(axes)


def describe(explanation: Explanation, in_full: bool = False) -> list[Line]:
    """A line at depth 0 for each remark and dimension, and below each dimension its reasons.

    Unless `in_full`, long routes and lists are abbreviated, which bounds the number of lines.
    """
    lines = [Line(0, remark.text, remark.location) for remark in explanation.remarks]
    for dimension in explanation.dimensions:
        size = "?" if dimension.size == DYNAMIC else dimension.size
        state = f"split by {axes_label(dimension.axes)}" if dimension.axes else "not split"
        lines.append(Line(0, f"dimension {dimension.dim} (size {size}): {state}"))
        lines += _reasons(dimension, in_full)
    return lines


def describe_instance(explanation: Explanation) -> list[Line]:
    """Which instance of its value an explanation is about; nothing if there can only be one."""
    lines = [Line(0, f"called by {op_label(op)}", op.location) for op in explanation.calls]
    if user := explanation.user:
        lines.append(Line(0, f"the copy for {op_label(user)}", user.location))
    return lines


def _reasons(dimension: Dimension, in_full: bool) -> Iterator[Line]:
    for origin in dimension.origins:
        yield from _origin(origin, 1, in_full)
    for drop in dimension.drops:
        yield Line(1, f"export drops {axes_label(drop.origin.axes)}: {drop.cut.value}")
        yield from _origin(drop.origin, 2, in_full)
    shown = dimension.blockages if in_full else dimension.blockages[:_MOST_BLOCKAGES]
    for blockage in shown:
        yield from _blockage(blockage, in_full)
    if hidden := len(dimension.blockages) - len(shown):
        yield Line(1, f"... and {counted(hidden, 'more obstacle')}")
    if dimension.closure:
        yield _closure(dimension.closure)
    elif not (dimension.axes or dimension.drops or dimension.blockages):
        yield Line(1, "nothing reaches it: no op leads an annotation's axes to this dimension")


def _origin(origin: Origin, depth: int, in_full: bool) -> Iterator[Line]:
    route, annotation = origin.route, origin.route.annotation
    axes, site = axes_label(origin.axes), annotation.site
    if not route.length:
        yield Line(
            depth, f"{axes} is written in {annotation.what}", annotation.location, site.value
        )
        return
    source = f"{annotation.what}, dimension {site.dim}"
    yield Line(depth, f"{axes} comes from {source}", annotation.location, site.value)
    first, last = (route.steps(), []) if in_full else route.ends()
    yield from (_step(step, depth + 1) for step in first)
    if last:
        yield Line(depth + 1, f"... {route.length - len(first) - len(last)} more steps")
        yield from (_step(step, depth + 1) for step in last)


def _step(step: Route, depth: int) -> Line:
    way, name = "back through" if step.is_backward else "through", "return"
    if step.op is None:
        way, name = "through", "a sharding group"
    elif step.cause is not Cause.FUNCTION_RESULT:
        name = op_label(step.op)
    return Line(depth, f"{way} {name} to {step.site}", step.location, step.site.value)


def _blockage(blockage: Blockage, in_full: bool) -> Iterator[Line]:
    op, rival, depth = blockage.op, blockage.rival, 1
    if blockage.distance:
        target = blockage.target
        tie = f"it is tied to {target}, {counted(blockage.distance, 'op')} away"
        yield Line(depth, tie, location_of(target.value), target.value)
        depth += 1
    direction = f" that allows {op.allowed_direction}" if isinstance(op, PropagationBarrier) else ""
    reason = _OBSTACLES[blockage.obstacle].format(
        rival=rival and rival.route.site,
        rival_axes=rival and axes_label(rival.axes),
        direction=direction,
    )
    offered = f"{axes_label(blockage.offer.axes)} on {blockage.offer.route.site}"
    yield Line(depth, f"{offered} stops at {op_label(op)}: {reason}", blockage.location)
    if closer := blockage.closer:
        yield Line(depth + 1, f"{closer.what} closes it", closer.location, closer.site.value)
    for origin in filter(None, (blockage.offer, rival)):
        lines = _origin(origin, depth + 1, in_full)
        yield from lines if in_full else [next(lines)]


def _closure(closure: Closure) -> Line:
    annotation, site = closure.annotation, closure.annotation.site
    text = f"it is closed by {annotation.what}"
    if closure.distance:
        away = counted(closure.distance, "op")
        text = f"nothing reaches it: it is tied to {site}, {away} away, closed by {annotation.what}"
    return Line(1, text, annotation.location, site.value)
