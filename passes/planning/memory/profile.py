"""How much memory one device needs at each step of a program, and for what."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate
from typing import Literal, NamedTuple

from meshir.dialects.func import Func
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.call_graph import CallGraph
from meshir.passes.planning.memory.liveness import Liveness
from meshir.passes.planning.memory.reuse import Sharing
from meshir.passes.planning.memory.storage import Tensor

Role = Literal["argument", "constant", "donated", "result", "temporary"]


class LiveValue(NamedTuple):
    value: Value
    size: int
    role: Role


class MemoryProfile:
    """`curve[i]` bytes are in use on a device while `steps[i]` runs, without any padding.

    That includes `resident_bytes` outside the arena: the constants and the arguments that are not
    donated. The values in `unknown` have no static size; with any, the figures are lower bounds.
    """

    def __init__(self, liveness: Liveness) -> None:
        self.liveness = liveness
        self.steps = liveness.steps
        self.unknown = list(dict.fromkeys(liveness.unknown))
        self.resident_bytes = sum(tensor.size for tensor in liveness.resident.values())
        change = [self.resident_bytes] + [0] * len(self.steps)
        for buffer in liveness.buffers:
            size = buffer.size
            change[buffer.start] += size
            change[buffer.end] -= size
        self.curve = list(accumulate(change[:-1]))
        self.peak = max(self.curve)
        self.peak_step = self.curve.index(self.peak)

    @property
    def peak_op(self) -> Operation:
        return self.steps[self.peak_step]

    @property
    def result_bytes(self) -> int:
        """What the results take in the arena."""
        return sum(tensor.size for tensor in set(self.liveness.results) if tensor.buffer)

    def live_at_peak(self) -> list[LiveValue]:
        return self.live_at(self.peak_step)

    def live_at(self, step: int) -> list[LiveValue]:
        """Largest first. The sizes add up to `curve[step]`."""
        liveness = self.liveness
        tensors = list(liveness.resident.values()) + [
            buffer.tensors[bisect_right(buffer.tensors, step, key=lambda t: t.start) - 1]
            for buffer in liveness.buffers
            if buffer.start <= step < buffer.end
        ]
        results = set(liveness.results)
        live = [LiveValue(t.value, t.size, _role(t, t in results)) for t in tensors if t.size]
        return sorted(live, key=lambda found: -found.size)


def _role(tensor: Tensor, is_result: bool) -> Role:
    if tensor.buffer is None:
        return "constant" if tensor.value.op else "argument"
    return "donated" if tensor.start == 0 else "result" if is_result else "temporary"


def memory_profile(function: Func, *, in_place: bool = True) -> MemoryProfile:
    """The memory that a call of `function` needs. Propagate first: unsharded means replicated."""
    symbols = SymbolTable.around(function)
    with bulk_work():
        CallGraph(symbols.root, symbols).check_expansion()
        return MemoryProfile(Liveness(function, Sharing(symbols, in_place)))
