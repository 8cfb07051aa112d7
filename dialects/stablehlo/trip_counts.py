"""Recognizing counted loops, which is what scans are."""

from __future__ import annotations

from typing import TYPE_CHECKING

from meshir.dialects.stablehlo.comparison import Compare
from meshir.dialects.stablehlo.conversion import Convert
from meshir.dialects.stablehlo.elementwise import Add, Subtract
from meshir.dialects.stablehlo.shape import BroadcastInDim
from meshir.ir.operation import Operation
from meshir.ir.types import IntegerType
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.dialects.stablehlo.control_flow import While

_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}
_COUNTING = (Compare, Add, Subtract, Convert, BroadcastInDim)


def is_invariant(loop: While, index: int) -> bool:
    """Whether the body hands on the carried value `index` as it got it."""
    return _origin(loop.body.returned[index]) is loop.body.arguments[index]


def trip_count(loop: While) -> int | None:
    """How often the body runs, if an integer goes in fixed steps from a constant to a constant."""
    test = _origin(loop.cond.returned[0]).op
    if not isinstance(test, Compare):
        return None
    direction = test.comparison_direction
    for counter, bound, relation in (
        (_origin(test.lhs), test.rhs, direction),
        (_origin(test.rhs), test.lhs, _MIRRORED.get(direction, direction)),
    ):
        element = counter.element_type
        if counter.op or counter.block is not loop.cond.block:
            continue
        start, limit = _integer(loop.operands[counter.index]), _integer(bound)
        step = _step(loop, counter.index)
        if isinstance(element, IntegerType) and step and start is not None and limit is not None:
            count = _steps_until(start, step, relation, limit)
            end = start + step * (count or 0)
            return count if element.wrap(end) == end else None
    return None


def counting_ops(loop: While) -> list[Operation]:
    """The ops from which `trip_count` is read; none if it is not known."""
    if trip_count(loop) is None:
        return []
    tested = [value.index for value in loop.cond.arguments if value.uses]
    ends = (values[index] for values in (loop.operands, loop.body.returned) for index in tested)
    found: dict[Operation, None] = {}
    pending = [*loop.cond.returned, *ends]
    while pending:
        op = (value := pending.pop()).op
        if op and op not in found and (isinstance(op, _COUNTING) or _origin(value) is not value):
            found[op] = None
            pending += op.operands
    return list(found)


def _steps_until(start: int, step: int, relation: str, limit: int) -> int | None:
    """The number of steps after which `counter relation limit` no longer holds."""
    if relation in ("GT", "GE"):
        return _steps_until(-start, -step, _MIRRORED[relation], -limit)
    distance = limit - start + (relation == "LE")
    if relation == "EQ":
        return int(not distance)
    if relation == "NE":
        return None if distance % step or distance // step < 0 else distance // step
    if distance <= 0:
        return 0
    return -(-distance // step) if step > 0 else None


def _step(loop: While, index: int) -> int | None:
    counter, update = loop.body.arguments[index], _origin(loop.body.returned[index]).op
    if isinstance(update, Add | Subtract) and _origin(update.lhs) is counter:
        amount = _integer(update.rhs)
        return amount and (amount if isinstance(update, Add) else -amount)
    if isinstance(update, Add) and _origin(update.rhs) is counter:
        return _integer(update.lhs)
    return None


def _origin(value: Value) -> Value:
    """The value before any ops that change nothing."""
    while (op := value.op) and len(op.operands) == 1 and op.operands[0].type is value.type:
        is_copy = isinstance(op, Convert) or (isinstance(op, BroadcastInDim) and value.rank < 2)
        if not is_copy and op.viewed_operand(value.index) is None:
            break
        value = op.operands[0]
    return value


def _integer(value: Value) -> int | None:
    """The constant that `value` is, also if it was converted or passed into a region."""
    elements = []
    while (constant := (value := _origin(value)).constant) is None:
        if isinstance(value.op, Convert):
            elements.append(value.element_type)
            value = value.op.x
        elif value.op is None and (passed := _passed_as(value)):
            value = passed
        else:
            return None
    number = constant.splat_value
    if not isinstance(number, int):
        return None
    fits = all(isinstance(type, IntegerType) and type.wrap(number) == number for type in elements)
    return number if fits else None


def _passed_as(argument: Value) -> Value | None:
    """The operand that an argument of a region is each time."""
    from meshir.dialects.stablehlo.control_flow import While

    assert argument.block is not None
    owner, index = argument.block.parent_op, argument.index
    if isinstance(owner, While):  # to ask for its runs would be to ask for a trip count again
        return owner.operands[index] if is_invariant(owner, index) else None
    runs = owner.runs() if owner else ()
    is_plain = len(runs) == 1 and runs[0].arguments and not runs[0].feeds_back
    return runs[0].arguments[index] if is_plain else None
