"""Structural equality: the same ops, wired the same way, whatever the names and locations."""

from __future__ import annotations

from collections.abc import Hashable

from meshir.ir.operation import Operation


def structural_key(op: Operation) -> Hashable:
    """Equal for ops that compute the same from the same outside values.

    The operands of a commutative op count in either order.
    """
    numbers: dict[object, int] = {}
    if not op.regions:
        return _own_key(op, numbers)
    for block in op.walk_blocks():
        results = (result for member in block for result in member.results)
        for defined in (block, *block.arguments, *results):
            numbers[defined] = len(numbers)
    return tuple((_own_key(member, numbers), _outline(member)) for member in op.walk())


def structurally_equal(a: Operation, b: Operation) -> bool:
    """Whether two ops are alike but for locations and the names of values."""
    return structural_key(a) == structural_key(b)


def _own_key(op: Operation, numbers: dict[object, int]) -> Hashable:
    inputs = [numbers.get(used, used) for used in (*op.operands, *op.successors)]
    wiring = frozenset(inputs) if op.is_commutative and len(inputs) == 2 else tuple(inputs)
    return op.name, op.attributes, op.result_types, wiring


def _outline(op: Operation) -> Hashable:
    return tuple(
        tuple((block.argument_types, sum(1 for _ in block)) for block in region.blocks)
        for region in op.regions
    )
