"""What is worked out once per block, so that running it again costs little."""

from __future__ import annotations

from typing import NamedTuple

from meshir.ir.blocks import Block
from meshir.ir.flow import last_uses
from meshir.ir.operation import Operation
from meshir.ir.types import TensorType, UnrankedTensorType
from meshir.ir.values import Value
from meshir.runtime.shape_checks import check_size


class Step(NamedTuple):
    """`dead` are the values that nothing needs once `op` has run."""

    op: Operation
    dead: tuple[Value, ...]
    is_dynamic: bool


class Plan(NamedTuple):
    """`leftovers` are the values of the block that are still held when it returns."""

    steps: list[Step]
    returned: list[Value]
    leftovers: list[Value]


def plan_block(block: Block) -> Plan:
    *reads, (end, returned_last) = last_uses(block, list(block))
    if not end.is_registered:
        raise end.error("cannot be evaluated")
    steps = []
    for op, dying in reads:
        for result in op.results:
            check_size(op, result.type)
        dead = (*dying, *(result for result in op.results if not result.uses))
        steps.append(Step(op, dead, any(map(_is_dynamic, (*op.results, *op.values_read())))))
    unused = [argument for argument in block.arguments if not argument.uses]
    return Plan(steps, end.operands, returned_last + unused)


def _is_dynamic(value: Value) -> bool:
    type = value.type
    return (
        not type.is_static if isinstance(type, TensorType) else isinstance(type, UnrankedTensorType)
    )
