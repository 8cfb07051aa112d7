"""Following values from a `send` to its `recv`, which no operand ties together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import Func
from meshir.ir.blocks import Block
from meshir.ir.operation import Operation
from meshir.ir.types import F32, TensorType
from meshir.ir.values import Value
from meshir.passes.derivative_rules import custom_kind
from meshir.passes.derive.callees import Callees

Flow = tuple[Sequence[Value], Sequence[Value]]  # each of the first may change each of the second


class Transfers:
    """The ops of a block that pass values between devices, by themselves or in their callees.

    A made-up value stands for all that travels over a channel.
    """

    def __init__(self, callees: Callees, block: Block) -> None:
        channels: dict[int, Value] = {}
        self._ends: list[tuple[Operation, Value, bool]] = []  # with the channel, and if it sends
        for op in block.walk() if callees.has_sends else ():
            for end in _ends_reached(callees, op):
                channel = Value(TensorType((), F32), None, 0)
                channel = channels.setdefault(end.channel_handle.handle, channel)
                self._ends.append((op, channel, isinstance(end, hlo.Send)))

    def flows(self) -> Iterator[Flow]:
        for op, channel, sends in self._ends:
            yield (op.operands, [channel]) if sends else ([channel], op.results)

    def senders(self, active: set[Value]) -> list[Operation]:
        """Those that send a value whose derivative the receiver needs."""
        found = (op for op, channel, sends in self._ends if sends and channel in active)
        return [op for op in dict.fromkeys(found) if not active.isdisjoint(op.operands)]


def _ends_reached(callees: Callees, op: Operation) -> Iterator[hlo.Send | hlo.Recv]:
    """A custom rule answers for all that its function does."""
    pending, seen = [op], set[str]()
    while pending:
        op = pending.pop()
        if isinstance(op, hlo.Send | hlo.Recv) and not op.is_host_transfer:
            yield op
        for name in () if custom_kind(op) else op.callees():
            if name not in seen and (callee := callees.symbols.lookup(name, Func)):
                seen.add(name)
                pending += callee.walk()
