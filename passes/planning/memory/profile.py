"""How much memory one device needs at each step of a program, and for what."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, compress
from typing import Literal, NamedTuple

from meshir.dialects.func import Func
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.call_graph import CallGraph
from meshir.passes.planning.memory.lending import borrowers, steps_of
from meshir.passes.planning.memory.liveness import Liveness
from meshir.passes.planning.memory.reuse import Sharing
from meshir.passes.planning.memory.storage import Tensor

Role = Literal["argument", "constant", "donated", "result", "temporary"]


class LiveValue(NamedTuple):
    value: Value
    size: int
    role: Role


class _Stay(NamedTuple):
    """Memory that is taken during the steps `[start, end)`, and what it holds in turn."""

    start: int
    end: int
    size: int
    tensors: Sequence[Tensor]

    def tensor_at(self, step: int) -> Tensor:
        """Before the first is made, the last: that is what the memory is kept for."""
        return self.tensors[bisect_right(self.tensors, step, key=lambda t: t.start) - 1]


def load_curve(spans: Iterable[tuple[int, int, int]], count: int) -> list[int]:
    """The bytes in use at each of `count` steps, given `(start, end, size)` for each buffer."""
    change = [0] * (count + 1)
    for start, end, size in spans:
        change[start] += size
        change[end] -= size
    return list(accumulate(change[:-1]))


class MemoryProfile:
    """`curve[i]` bytes are in use on a device while `steps[i]` runs, without any padding.

    That includes `resident_bytes` outside the arena: the constants and the arguments that are not
    donated. The values in `unknown` have no static size; with any, the figures are lower bounds.
    What lies in the memory of the host is left out, and comes to `host_peak` at most.

    With `reserves_results`, the buffers of the results are there from the start, and are lent to
    other values while they stand empty.
    """

    def __init__(self, liveness: Liveness, reserves_results: bool = False) -> None:
        self.liveness = liveness
        self.steps = liveness.steps
        self.unknown = list(dict.fromkeys(liveness.unknown))
        count, of = len(self.steps), liveness.footprints.of
        stays = [_Stay(0, count, t.size, [t]) for t in liveness.resident.values()]
        stays += (_Stay(b.start, b.end, b.size, b.tensors) for b in liveness.buffers)
        on_host = [of(stay.tensors[0].value).is_on_host for stay in stays]
        self.host_peak = max(load_curve((s[:3] for s in compress(stays, on_host)), count))
        self._stays = [stay for stay, is_on_host in zip(stays, on_host) if not is_on_host]
        self.resident_bytes = sum(s.size for s in self._stays if not s.tensors[0].buffer)
        self.curve = filled = load_curve((stay[:3] for stay in self._stays), count)
        if reserves_results:
            self._reserve_results()
            self.curve = load_curve((stay[:3] for stay in self._stays), count)
        self.peak_step = max(range(count), key=lambda step: (self.curve[step], filled[step]))
        self.peak = self.curve[self.peak_step]

    def _reserve_results(self) -> None:
        buffers = {tensor.buffer for tensor in self.liveness.results if tensor.buffer}
        results = [stay for stay in self._stays if stay.tensors[0].buffer in buffers]
        others = [stay for stay in self._stays if stay.tensors[0].buffer not in buffers]
        lenders = [
            (stay.size, steps_of((t.start, t.end) for t in stay.tensors)) for stay in results
        ]
        lent = borrowers([stay[:3] for stay in others], lenders)
        self._stays = [stay._replace(start=0, end=len(self.steps)) for stay in results]
        self._stays += (stay for index, stay in enumerate(others) if index not in lent)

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
        tensors = [stay.tensor_at(step) for stay in self._stays if stay.start <= step < stay.end]
        results = set(self.liveness.results)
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
