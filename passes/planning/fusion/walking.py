"""Steps through the graph, for patterns to be written in. They see through views and casts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

from meshir.dialects import chlo
from meshir.dialects import stablehlo as hlo
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.planning.fusion.traits import VIEWS, is_splat

OpT = TypeVar("OpT", bound=Operation)
_REACH = 24  # how many ops one search looks at
_AFFINE = (hlo.Add, hlo.Subtract, hlo.Multiply, hlo.Divide)


def origin(value: Value) -> Value:
    """`value` before any broadcasts, reshapes, transposes and conversions."""
    for _ in range(_REACH):
        if not isinstance(value.op, VIEWS):
            break
        value = value.op.operands[0]
    return value


def is_number(value: Value) -> bool:
    """Whether `value` is one constant number throughout."""
    return is_splat(origin(value))


def element_count(value: Value) -> int:
    return value.tensor_type.element_count


def is_pointwise(op: Operation) -> bool:
    return isinstance(op, VIEWS) or op.is_elementwise


def producers(value: Value, cls: type[OpT]) -> Iterator[OpT]:
    """The ops of a class that `value` comes from by elementwise ops and views, nearest first."""
    found = [value.op] if value.op else []
    for op in islice(found, _REACH):
        if isinstance(op, cls):
            yield op
        elif is_pointwise(op):
            sources = (v.op for v in op.operands if v.op and not is_number(v))
            found += (source for source in sources if source not in found)


def consumers(
    value: Value, through: Callable[[Operation], bool] = lambda op: isinstance(op, VIEWS)
) -> Iterator[tuple[Operation, Value]]:
    """The users of `value` and of its views, nearest first, each with the operand that it has."""
    values = [value]
    for current in islice(values, _REACH):
        for user, _ in islice(current.uses, _REACH):
            if user.block is value.block:
                yield user, current
                if through(user) and user.results[0] not in values:
                    values.append(user.results[0])


def other_operand(op: Operation, value: Value) -> Value:
    return op.operands[op.operands[0] is value]


def reduces_with(op: Operation | None, combiner: type[Operation]) -> bool:
    return isinstance(op, hlo.Reduce) and isinstance(op.monoid, combiner)


def affine_steps(value: Value, most: int = 4) -> list[Operation]:
    """The longest run of ops that shift or scale `value` by smaller tensors, such as a bias."""
    runs: list[list[Operation]] = [[]]
    for user, used in consumers(value, _keeps_size) if most else ():
        if isinstance(user, hlo.BatchNormInference) and user.x is used:
            return [user]
        if isinstance(user, _AFFINE) and _is_parameter(other_operand(user, used), used):
            runs.append([user, *affine_steps(user.result, most - 1)])
    return max(runs, key=len)


def _keeps_size(op: Operation) -> bool:
    return isinstance(op, VIEWS) and element_count(op.result) == element_count(op.operands[0])


def _is_parameter(value: Value, data: Value) -> bool:
    return not is_number(value) and element_count(origin(value)) < element_count(data)


def activation(value: Value) -> Operation | None:
    """The last op of a function of `value` alone that is no polynomial: ReLU, GELU, SiLU."""
    block, is_polynomial = value.block, _functions_of(value)
    assert block is not None
    # Of the values that leave, the first to be used is the output; a gradient uses others later.
    exits: dict[Operation, Operation | None] = {}
    for current, is_plain in is_polynomial.items():
        if not is_plain and current.element_type is value.element_type:
            for user, _ in islice(current.uses, _REACH):
                outer = user.ancestor_in(block)
                if outer and not any(result in is_polynomial for result in outer.results):
                    exits[outer] = current.op
    return exits[min(exits, key=block.position)] if exits else None


def _functions_of(value: Value) -> dict[Value, bool]:
    """The values that follow elementwise from `value` alone, and whether each is a polynomial."""
    found, pending = {value: True}, [value]
    for current in islice(pending, _REACH):
        for user, _ in islice(current.uses, _REACH):
            if user.block is value.block and user.is_elementwise and user.result not in found:
                inputs = [found.get(v) for v in user.operands if not is_number(v)]
                if None not in inputs:
                    found[user.result] = all(inputs) and _is_polynomial(user)
                    pending.append(user.result)
    return found


def _is_polynomial(op: Operation) -> bool:
    if isinstance(op, hlo.Divide):
        return is_number(op.rhs)
    return isinstance(op, (*_AFFINE, *VIEWS, hlo.Negate, chlo.Square))
