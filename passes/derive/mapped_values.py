"""Which values are sure to differ along a batch, found without copying anything."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import Call, Func
from meshir.ir.dialect import BUNDLED_DIALECTS
from meshir.ir.limits import MAX_EXPANDED_OPS
from meshir.ir.operation import Operation
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.derivative_rules import custom_kind
from meshir.passes.derive.callees import Callees

Calls = tuple[Operation, ...]  # those that led into the function of a value, outermost first


def surely_mapped(callees: Callees, arguments: Iterable[Value]) -> set[Value]:
    """The values of a function that these arguments make mapped.

    Some may be missing, as a user's batching rule decides for itself what it maps.
    """
    pending: list[tuple[Value, Calls]] = [(argument, ()) for argument in arguments]
    reached: set[tuple[Value, Calls]] = set()
    while pending and len(reached) < MAX_EXPANDED_OPS:
        value, calls = found = pending.pop()
        if found not in reached and isinstance(value.type, TensorType):
            reached.add(found)
            for user, index in value.uses:
                pending += _followers(callees, user, index, calls)
    return {value for value, calls in reached if not calls}


def _followers(
    callees: Callees, user: Operation, index: int, calls: Calls
) -> Iterator[tuple[Value, Calls]]:
    if isinstance(user, Call | hlo.Composite) and not custom_kind(user):
        callee = callees.symbols.get(user.callees()[0], Func)
        if not callees.obstacle(callee):
            yield callee.arguments[index], (*calls, user)
    elif user.is_terminator and isinstance(user.parent, Func):
        if calls:
            yield calls[-1].results[index], calls[:-1]
    else:
        yield from ((value, calls) for value in _local_followers(user, index))


def _local_followers(user: Operation, index: int) -> Sequence[Value]:
    op = user.parent if user.is_terminator else user
    if isinstance(op, hlo.While):
        indices = range(len(op.results)) if user.block is op.cond.block else [index]
        sides = op.results, op.cond.arguments, op.body.arguments
        return [side[at] for side in sides for at in indices]
    if user.is_terminator:
        return [op.results[index]] if isinstance(op, hlo.Conditional | sdy.Computation) else ()
    if isinstance(user, sdy.Computation):
        return [user.regions[0].arguments[index]]
    if isinstance(user, hlo.OptimizationBarrier):
        return [user.results[index]]
    if not user.is_registered or user.dialect.name not in BUNDLED_DIALECTS:
        return ()
    if len(user.results) == 1:
        return () if isinstance(user, hlo.GetDimensionSize) else user.results
    return user.results if isinstance(user, hlo.Conditional | hlo.Composite | hlo.Reduce) else ()
