"""Which values of a forward body its backward body needs: the residuals."""

from __future__ import annotations

from collections.abc import Container

from meshir.ir.blocks import Block, ValueMap
from meshir.ir.operation import Operation
from meshir.ir.types import is_static_tensor
from meshir.ir.values import Value
from meshir.passes.derive.callees import Callees
from meshir.passes.derive.editing import substitute


def residuals(
    callees: Callees, forward: Block, backward: Block, at_hand: Container[Value] = ()
) -> list[Value]:
    """The values of `forward` that the finished `backward` still uses.

    What takes no arithmetic and saves memory, such as a broadcast or a slice of a weight, is first
    copied into `backward` to be made again. Arguments that are `at_hand` there cost no memory.
    """
    callees.remove_dead(backward)
    needed, again = set(_used(forward, backward)), []
    for op in reversed(_worth_repeating(forward, at_hand)):
        if op.result in needed:
            again.append(op)
            needed.update(op.operands)
    copies: ValueMap = {}
    first = backward.first
    for op in reversed(again):
        backward.insert(op.clone(copies), first)
    substitute(backward, copies)
    found = _used(forward, backward)
    for value in found:
        if value not in at_hand and not is_static_tensor(value.type):
            owner = forward.parent_op
            assert owner is not None
            error = owner.error(f"cannot keep a {value.type} for reverse mode: its size is unknown")
            raise error.note(value.location, "the value is defined here")
    return found


def _used(forward: Block, backward: Block) -> list[Value]:
    used = (value for op in backward.walk() for value in op.operands if value.block is forward)
    return list(dict.fromkeys(used))


def _worth_repeating(block: Block, at_hand: Container[Value]) -> list[Operation]:
    stored: dict[Value, int] = {v: _size(v) for v in block.arguments if v not in at_hand}
    found = []
    for op in block:
        stored.update((result, _size(result)) for result in op.results)
        if len(op.results) == 1 and not (op.regions or op.callees() or op.own_effects()):
            instead = sum(stored.get(value, 0) for value in set(op.operands))
            if op.flops() == 0 and instead <= stored[op.result]:
                stored[op.result] = instead
                found.append(op)
    return found


def _size(value: Value) -> int:
    return value.type.byte_size if is_static_tensor(value.type) else 1 << 62
