"""Which values lie in the memory of the host, and which ops move them there and back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from meshir.dialects.func import Func
from meshir.dialects.stablehlo.calls import CustomCall
from meshir.ir.attributes import Attribute, Dictionary, StringAttr
from meshir.ir.flow import flows
from meshir.ir.operation import Operation
from meshir.ir.reaching import reached
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.directives import FRONTEND_ATTRIBUTES

Space = Literal["host", "device"]
_MOVES: dict[str, Space] = {"MoveToHost": "host", "MoveToDevice": "device"}


def destination(op: Operation) -> Space | None:
    """Where `op` puts its operand, if that is all it does."""
    if not isinstance(op, CustomCall) or not len(op.operands) == len(op.results) == 1:
        return None
    if op.call_target_name != "annotate_device_placement":
        return _MOVES.get(op.call_target_name)
    found = op.attributes.get(FRONTEND_ATTRIBUTES)
    kind = found.get("_xla_buffer_placement") if isinstance(found, Dictionary) else None
    return "host" if _is_host(kind) else "device"


def host_values(entry: Func) -> set[Value]:
    """The arguments and copies that are on the host, and all that is made of them while there.

    A buffer that such a value is written into, as the stack of a scan is, is there from the start.
    """
    kinds = (found.get("mhlo.memory_kind") for found in entry.argument_attributes())
    ops = entry.body.walk()
    pending: list[Value] = [v for v, kind in zip(entry.arguments, kinds) if _is_host(kind)]
    pending += (op.result for op in ops if destination(op) == "host")
    followers: defaultdict[Value, list[Value]] = defaultdict(list)
    for op in ops if pending else ():
        for leaders, others in _ties(op):
            for leader in leaders:
                followers[leader] += others
    on_device = set(entry.arguments).difference(pending)
    return set(reached(pending, lambda value: set(followers[value]) - on_device))


def _ties(op: Operation) -> Iterator[tuple[Sequence[Value], Sequence[Value]]]:
    """If any of the first values is on the host, all of the second are."""
    if destination(op):
        return
    if op.regions and op.runs():
        edges = [[*(user.operands[i] for user, i in uses), *tied] for uses, tied in flows(op)]
        if not edges:  # the op changes their shapes, as a manual computation does
            body = op.regions[0]
            edges = [[*pair] for pair in zip(op.operands, body.arguments)]
            edges += ([*pair] for pair in zip(body.returned, op.results))
        yield from zip(edges, edges)
        return
    arrays = [value for value in op.operands if isinstance(value.type, TensorType) and value.rank]
    for result in op.results:
        if (viewed := op.viewed_operand(result.index)) is not None:
            yield (op.operands[viewed],), (result,)
        else:
            yield arrays or op.operands, (result,)
            yield (result,), [value for value in arrays if value.type is result.type]


def _is_host(kind: Attribute | None) -> bool:
    return isinstance(kind, StringAttr) and kind.value.endswith("pinned_host")
