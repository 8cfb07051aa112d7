"""What is worked out once per block, so that running it again costs little."""

from __future__ import annotations

from typing import NamedTuple

from meshir.ir.blocks import Block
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
    *ops, end = block
    if not end.is_registered:
        raise end.error("cannot be evaluated")
    needed = {value for value in end.operands if value.block is block}
    leftovers = list(needed)
    steps = []
    for op in reversed(ops):
        captured = (value for region in op.regions for value in region.captures())
        touched = dict.fromkeys((*op.results, *op.operands, *captured))
        dead = tuple(value for value in touched if value not in needed and value.block is block)
        needed.update(dead)
        steps.append(Step(op, dead, any(map(_is_dynamic, touched))))
    for op in ops:
        for result in op.results:
            check_size(op, result.type)
    leftovers += [argument for argument in block.arguments if argument not in needed]
    return Plan(steps[::-1], end.operands, leftovers)


def _is_dynamic(value: Value) -> bool:
    type = value.type
    return (
        not type.is_static if isinstance(type, TensorType) else isinstance(type, UnrankedTensorType)
    )
