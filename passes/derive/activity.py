"""Which values need a derivative: those on a path of floats from an input to an output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import Call, Func, Return
from meshir.dialects.sdy import ManualComputation, NamedComputation
from meshir.dialects.stablehlo.base import TokenType
from meshir.ir.blocks import Block
from meshir.ir.derivatives import is_differentiable
from meshir.ir.flow import passed_through
from meshir.ir.operation import Operation
from meshir.ir.types import TensorType, TupleType, Type, UnrankedTensorType
from meshir.ir.values import Value
from meshir.passes.derivative_rules import STOP_GRADIENT, custom_kind
from meshir.passes.derive.callees import Callees
from meshir.passes.derive.editing import discard
from meshir.passes.derive.transfers import Flow, Transfers
from meshir.passes.inlining import inline_call


def active_values(
    callees: Callees, block: Block, inputs: Iterable[Value], outputs: Iterable[int] | None = None
) -> set[Value]:
    """`outputs` are positions among the values that `block` returns, by default all of them.

    The calls on such paths are inlined first, so that each gets the derivative that its own
    arguments need, and loops show what they leave unchanged.
    """
    inputs, end = list(inputs), block.terminator
    positions = range(len(end.operands)) if outputs is None else list(outputs)

    def analyse() -> tuple[set[Value], list[Operation]]:
        transfers = Transfers(callees, block)
        flows = [*_flows(block), *transfers.flows()]
        returned = [end.operands[position] for position in positions]
        active = _reached(inputs, flows) & _reached(returned, [flow[::-1] for flow in flows])
        return active, transfers.senders(active)

    active, senders = analyse()
    calls = [op for op in block.walk() if _is_call(op) and not active.isdisjoint(op.results)]
    if calls:
        callees.graph.check_expansion()
        _inline(callees, calls)
    if _unpack_tuples(block) or calls:
        active, senders = analyse()
    while senders:  # only the body of a call shows which of its arguments it sends
        for op in senders:
            if not _is_call(op):
                raise op.error(
                    "cannot be differentiated: no derivative travels from a send to its recv; "
                    "use collective_permute, or stop the gradient before it"
                )
        callees.graph.check_expansion()
        _inline(callees, senders)
        active, senders = analyse()
    for op in block.walk():
        if isinstance(op, ManualComputation) and not active.isdisjoint(op.results):
            for kind in {s.reduction for s in (*op.in_shardings, *op.out_shardings)} - {"sum"}:
                raise op.error(f"cannot be differentiated, as it passes an unreduced {kind}")
    return active


def _flows(block: Block) -> Iterator[Flow]:
    for op in block:
        if edges := passed_through(op):
            for sources, targets in edges:
                yield [user.operands[index] for user, index in sources], targets
        else:
            if custom_kind(op) != STOP_GRADIENT:
                yield op.values_read(), op.results
            continue
        for region in op.regions:
            yield from _flows(region.block)


def _reached(start: Iterable[Value], flows: Sequence[Flow]) -> set[Value]:
    leaving: defaultdict[Value, list[int]] = defaultdict(list)
    for number, (sources, _) in enumerate(flows):
        for source in sources:
            leaving[source].append(number)
    reached, taken, pending = set(), set(), list(start)
    while pending:
        value = pending.pop()
        if value not in reached and _may_carry_derivative(value.type):
            reached.add(value)
            for number in leaving[value]:
                if number not in taken:
                    taken.add(number)
                    pending += flows[number][1]
    return reached


def _may_carry_derivative(type: Type) -> bool:
    """Futures and buffers count, so that a path through one is reported rather than lost."""
    is_plain = isinstance(type, TensorType | UnrankedTensorType | TupleType | TokenType)
    return is_differentiable(type) or not is_plain


def _is_call(op: Operation) -> bool:
    return isinstance(op, Call | hlo.Composite | NamedComputation) and not custom_kind(op)


def _inline(callees: Callees, calls: Sequence[Operation]) -> None:
    pending = [(call, True) for call in calls]
    while pending:
        call, is_active = pending.pop()
        if isinstance(call, NamedComputation):
            callee = _as_function(call)
        elif is_active:
            callee = callees.callee(call, call.callees()[0], "differentiated")
        elif callees.obstacle(callee := callees.symbols.get(call.callees()[0], Func)):
            continue
        copies = inline_call(call, callee)
        if isinstance(call, NamedComputation):
            discard(callee.body.block)
        pending += ((op, False) for op in copies if _is_call(op) and _passes_floats(op))


def _as_function(op: NamedComputation) -> Func:
    shardings = [argument.sharding for argument in op.body.arguments]
    block = op.body.take().block
    end = block.terminator
    block.append(Return(end.operands))
    end.erase()
    function = Func.around(op.label, block)
    function.set_argument_shardings(shardings)
    return function


def _passes_floats(op: Operation) -> bool:
    return all(any(map(is_differentiable, types)) for types in (op.operand_types, op.result_types))


def _unpack_tuples(block: Block) -> bool:
    """Take members straight from where a tuple was packed. Says whether there were any."""
    found = False
    for op in block.walk():
        if isinstance(op, hlo.GetTupleElement) and (member := op.fold()):
            op.result.replace_uses(member)
            op.erase()
            found = True
    return found
