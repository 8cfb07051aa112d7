"""Which values of a prepared program are stored, and for how long.

That hardly depends on how they are split. So the program is fused and walked once, and a search
only weighs those values anew.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meshir.advice.predict.fusing import Fusion
from meshir.advice.predict.memory import XlaFootprints, XlaSharing
from meshir.dialects import sdy
from meshir.dialects.func import Func
from meshir.ir.blocks import Block, ValueMap
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type
from meshir.ir.values import Value
from meshir.passes.manager import PassManager
from meshir.passes.optimize.cse import Cse
from meshir.passes.planning.memory.liveness import Liveness
from meshir.passes.planning.memory.storage import Footprint, Tensor
from meshir.passes.planning.op_cost import is_free


class Span(NamedTuple):
    """`value` takes memory at the times `[start, end)`."""

    value: Value
    start: int
    end: int


class Lifetimes:
    """For `entry`, whose calls are inlined. It is left as it is, and its shardings play no part.

    Without reshards, the peak is at most the most that `spans` hold at one time. They include the
    arguments and the results, and leave out what is written over another value or is on the host.
    `times` says from when to when an op needs its operands. Reshards happen at even times.
    """

    def __init__(self, entry: Func) -> None:
        self.times: dict[Operation, tuple[int, int]] = {}
        with bulk_work():
            self._walk(entry)

    def _walk(self, entry: Func) -> None:
        twins: ValueMap = {}
        symbols = SymbolTable(SymbolTable.around(entry).root.clone(twins))
        copy = symbols.get(entry.sym_name, Func)
        ops = dict(zip(entry.walk(), copy.walk()))
        for op in filter(_only_annotates, ops.values()):
            op.result.replace_uses(op.operands[0])
            op.erase()
        PassManager().run(symbols.root, [Cse()], verify=False)
        fusion = Fusion(symbols)
        fusion.run(copy.body.block)
        liveness = Liveness(copy, _Unsharded(symbols, _WholeFootprints(copy, symbols)))
        self.length = 2 * len(liveness.steps) + 2
        self._time_ops(ops, fusion, liveness)
        originals = {twin: value for value, twin in twins.items()}
        for new, old in (*fusion.made_anew.items(), *map(reversed, fusion.renamed.items())):
            originals[new] = originals[old]
        self.spans = list(self._stored(liveness, originals, entry.body.returned))

    def _stored(
        self, liveness: Liveness, originals: ValueMap, returned: Sequence[Value]
    ) -> Iterator[Span]:
        def is_on_device(tensor: Tensor) -> bool:
            return bool(tensor.size) and not liveness.footprints.of(tensor.value).is_on_host

        for tensor in filter(is_on_device, liveness.resident.values()):
            yield Span(originals[tensor.value], 0, self.length)
        results = {tensor.buffer: index for index, tensor in enumerate(liveness.results)}
        buffers = [buffer for buffer in liveness.buffers if is_on_device(buffer.tensors[0])]
        for buffer in buffers:
            if buffer not in results:
                starts = [2 * tensor.start + 1 for tensor in buffer.tensors]
                values = (originals[tensor.value] for tensor in buffer.tensors)
                yield from map(Span, values, starts, [*starts[1:], 2 * buffer.end])
        for buffer in filter(results.__contains__, buffers):
            yield Span(returned[results[buffer]], 0, self.length)

    def _time_ops(
        self, ops: dict[Operation, Operation], fusion: Fusion, liveness: Liveness
    ) -> None:
        step_of = {op: step for step, op in reversed(list(enumerate(liveness.steps)))}
        starts: dict[Operation, int] = {}  # of the groups, by their roots
        ends: dict[Operation, int] = {}  # of the last group that computes each op
        for groups in fusion.groups.values():
            end = step_of[groups[-1].root] + 1
            for group in reversed(groups):
                root = group.root
                made = next((fusion.renamed.get(value) for value in root.results), None)
                start = starts[root] = step_of.get(made.op if made and made.op else root, end)
                for op in (root, *group.ops):
                    ends.setdefault(op, end)
                end = start
        upcoming: dict[Block | None, int] = {}
        for op, twin in reversed(ops.items()):
            if twin in starts:
                upcoming[op.block] = starts[twin]
            if op.block in upcoming and (twin in ends or _only_annotates(op)):
                last = 2 * ends.get(twin, upcoming[op.block])
                if op.results and is_free(op):  # its result is the very buffer that it was given
                    users = (user for value in op.results for user, _ in value.uses)
                    last = max([last, *(self.times[u][1] for u in users if u in self.times)])
                self.times[op] = 2 * upcoming[op.block], last


class _WholeFootprints(XlaFootprints):
    def under(self, type: Type, sharding: TensorSharding | None) -> Footprint:
        return super().under(type, None)


class _Unsharded(XlaSharing):
    """Shares memory as if every value were whole."""

    def across(self, op: sdy.ManualComputation) -> tuple[list[bool], list[bool]]:
        return [True] * len(op.operands), [True] * len(op.results)


def _only_annotates(op: Operation) -> bool:
    is_view = len(op.results) == 1 and not op.regions and op.viewed_operand(0) == 0
    return is_view and isinstance(op, sdy.SdyOp)
