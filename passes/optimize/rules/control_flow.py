"""Branches and loops whose course is known, and values that only pass through them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence

from meshir.dialects.stablehlo import Compare, While
from meshir.dialects.stablehlo.base import is_integer
from meshir.dialects.stablehlo.building import OpT
from meshir.dialects.stablehlo.control_flow import Conditional
from meshir.ir.blocks import ValueMap
from meshir.ir.builder import Builder
from meshir.ir.diagnostics import Error
from meshir.ir.patterns import canonicalization
from meshir.ir.values import Value
from meshir.passes.kept_shardings import is_opaque
from meshir.passes.optimize.evaluation import constant_array, known
from meshir.passes.optimize.rules.sets import constant_rules
from meshir.passes.optimize.signatures import drop_branch_results, drop_carried_values

_CONDITION_DEPTH = 8  # ops
_CONDITION_ELEMENTS = 1 << 10


@constant_rules(Conditional, benefit=2)
def take_known_branch(op: Conditional) -> Sequence[Value] | None:
    selector = known(op.operands[0])
    if selector is None and len(op.regions) > 1:
        return None
    branch = op.branch_for(selector.values()[0] if selector else 0)
    if branch.signature[1] != op.result_types:
        return None
    for member in list(branch.block)[:-1]:
        member.move_before(op)
    return list(branch.returned)


@constant_rules(While, benefit=2)
def skip_loop_that_never_runs(op: While) -> Sequence[Value] | None:
    if op.operand_types != op.result_types:
        return None
    if any(member.own_effects() or member.callees() for member in op.cond.walk()):
        return None
    return list(op.operands) if _first_verdict(op) is False else None


def _first_verdict(loop: While) -> bool | None:
    mapping: ValueMap = dict(zip(loop.cond.arguments, loop.operands))
    for member in loop.cond.block:
        member.clone(mapping)
    verdict = mapping.get(loop.cond.returned[0], loop.cond.returned[0])
    match verdict.op:
        case Compare(lhs, rhs, direction) if is_integer(lhs.element_type):
            left, right = known(lhs), known(rhs)
            if left and right:  # a counted loop, which is not worth loading NumPy for
                return bool(getattr(operator, direction.lower())(*left.values(), *right.values()))
    try:
        array = constant_array(verdict, _CONDITION_DEPTH, _CONDITION_ELEMENTS)
    except Error:
        return None
    return None if array is None else bool(array)


@canonicalization(While)
def capture_loop_invariants(op: While) -> Sequence[Value] | None:
    """A value that the loop carries unchanged is used directly."""
    if is_opaque(op):
        return None
    carried = zip(op.results, op.operands, op.cond.arguments, op.body.arguments, op.body.returned)
    invariant = {
        result.index: initial
        for result, initial, tested, taken, returned in carried
        if returned in (taken, initial) and result.type is initial.type is tested.type is taken.type
    }
    if not invariant:
        return None
    for region in op.regions:
        for index, initial in invariant.items():
            region.arguments[index].replace_uses(initial)
    return _without_results(op, invariant, drop_carried_values)


@canonicalization(Conditional)
def forward_common_results(op: Conditional) -> Sequence[Value] | None:
    """A result that is the same outside value in every branch does not depend on the choice."""
    common = {
        result.index: first
        for result, first, *others in zip(op.results, *(r.returned for r in op.regions))
        if others and first.type is result.type and all(other is first for other in others)
    }
    return _without_results(op, common, drop_branch_results) if common else None


def _without_results(
    op: OpT, forwarded: dict[int, Value], drop: Callable[[OpT, Collection[int]], None]
) -> Sequence[Value]:
    """What replaces `op` when some of its results are values from outside."""
    regions = [region.take() for region in op.regions]
    smaller = op.create(op.operands, op.result_types, op.attributes, regions, op.location)
    values = [forwarded.get(result.index, result) for result in smaller.results]
    drop(smaller, forwarded)
    if not smaller.results:  # nothing would bring it along, but it may have effects
        Builder.before(op).insert(smaller)
    return values
