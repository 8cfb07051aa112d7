"""The peak memory of one prepared program under many shardings.

Which values are stored, and for how long, hardly depends on how they are split. So the program is
fused and walked once, and a trial only weighs those values anew and adds the buffers of reshards.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from meshir.advice.predict.execution import execution_of
from meshir.advice.predict.fusing import Fusion
from meshir.advice.predict.memory import XlaFootprints, XlaSharing, ends_of_sums
from meshir.dialects import sdy
from meshir.dialects.func import Func
from meshir.ir.blocks import Block, ValueMap
from meshir.ir.flow import loop_body
from meshir.ir.layout import Layout
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value
from meshir.passes.manager import PassManager
from meshir.passes.optimize.cse import Cse
from meshir.passes.planning.memory.lending import Steps, borrowers, steps_of
from meshir.passes.planning.memory.liveness import Liveness
from meshir.passes.planning.memory.profile import load_curve
from meshir.passes.planning.memory.storage import Footprint, Tensor
from meshir.passes.planning.op_cost import is_free
from meshir.passes.planning.routes import shard_bytes
from meshir.passes.planning.work import packed

SizeOf = Callable[[Value], int]
Load = tuple[int, int, int]  # start, end and size
Added = tuple[Value, Load]


class Span(NamedTuple):
    """`value` takes memory at the times `[start, end)`."""

    value: Value
    start: int
    end: int


class Move(NamedTuple):
    """`op` runs on `size` bytes in place of the operand at `position`, which is resharded.

    The results are counted on from the operands: those it makes in that size, and then reshards.
    """

    op: Operation
    position: int
    size: int


class Peak(NamedTuple):
    """`live` has the values that take those bytes, largest first."""

    size: int
    live: list[tuple[Value, int]]


class _Result(NamedTuple):
    """A buffer for a result, with the argument that is given for it, and all that it holds."""

    position: int
    donor: Value | None
    held: Sequence[Span]
    steps: Steps


class QuickPeak:
    """For `entry`, whose calls are inlined. It is left as it is, and its shardings play no part.

    Without reshards, the peak is at most the most that `spans` hold at one time. They include the
    arguments and the results, and leave out what is written over another value or is on the host.
    `times` says from when to when an op needs its operands. Reshards happen at even times.
    """

    def __init__(self, entry: Func) -> None:
        self._end = entry.body.block.terminator
        self.times: dict[Operation, tuple[int, int]] = {}
        self._temporaries: list[Span] = []
        self._results: list[_Result] = []
        self._place_of: dict[Value, int] = {}  # in `_temporaries`
        with bulk_work():
            self._walk(entry)
        returned = self._end.operands
        reserved = (Span(returned[result.position], 0, self.length) for result in self._results)
        self.spans = [*self._temporaries, *reserved]

    def peak(self, size_of: SizeOf, moves: Iterable[Move] = ()) -> Peak:
        """`size_of` gives the bytes of a value's shard."""
        values = [span.value for span in self._temporaries]
        loads = [(start, end, size_of(value)) for value, start, end in self._temporaries]
        moves = [move for move in moves if move.op in self.times]
        for added in (self._drafts, self._copies):
            for value, load in added(moves, size_of, loads):
                values.append(value)
                loads.append(load)
        handed = {move.position: move.size for move in moves if move.op is self._end}
        reserved, lenders = [], []
        for index, donor, held, steps in self._results:
            value = self._end.operands[index]
            room = handed.get(index) or size_of(value)
            reserved.append((value, room))
            lenders.append((room, steps))
            for other, start, end in held:
                if (size := size_of(other)) != room:
                    values.append(other)
                    loads.append((0, self.length, size) if other is donor else (start, end, size))
        for index in borrowers(loads, lenders):
            loads[index] = (0, 0, 0)
        curve = load_curve(loads, self.length)
        time = curve.index(max(curve))
        live = [(v, size) for v, (start, end, size) in zip(values, loads) if start <= time < end]
        live = sorted(live + reserved, key=lambda pair: -pair[1])
        return Peak(sum(size for _, size in live), live)

    def peak_in(self, layout_of: Callable[[Value], Layout], results: Sequence[Layout]) -> Peak:
        """With the reshards that XLA makes for these layouts, and `results` for the signature."""

        def moves() -> Iterator[Move]:
            for op in self.times:
                values = (*op.operands, *op.results)
                stated = list(map(layout_of, values))
                running = results if op is self._end else _running(op, stated, layout_of)
                for index, (value, old, new) in enumerate(zip(values, stated, running)):
                    if new is not old:
                        yield Move(op, index, _bytes(value.type, new))

        return self.peak(lambda value: _bytes(value.type, layout_of(value)), moves())

    def _copies(self, moves: Sequence[Move], size_of: SizeOf, loads: list[Load]) -> Iterator[Added]:
        """The resharded operands. Where all users take one, the value itself dies sooner."""
        copies: dict[tuple[Value, int, Block | None], tuple[int, int]] = {}
        taken: defaultdict[Value, list[int]] = defaultdict(list)
        for op, index, size in moves:
            if index < len(op.operands) and not op.is_terminator and not _is_carried(op, index):
                first, last = self.times[op]
                if op.is_elementwise and op.results[0] in self._place_of:
                    last -= size == size_of(op.results[0])  # it is written over the copy
                key = op.operands[index], size, op.block
                start, end = copies.get(key, (first, last))
                copies[key] = min(start, first), max(end, last)
                taken[key[0]].append(first)
        for (value, size, block), (start, end) in copies.items():
            yield value, (start, end, size)
            place, whole = self._place_of.get(value), size_of(value)
            if value.op and place is None and size >= whole:
                yield value, (start, start + 1, whole)
            is_replaced = value.op and value.block is block and len(taken[value]) == len(value.uses)
            if is_replaced and place is not None:
                loads[place] = (loads[place][0], max(taken[value]) + 1, whole)

    def _drafts(self, moves: Sequence[Move], size_of: SizeOf, loads: list[Load]) -> Iterator[Added]:
        """The results as they are made, before they are resharded."""
        copied = {(move.op, move.position) for move in moves}
        larger: defaultdict[Block | None, list[tuple[Load, Value]]] = defaultdict(list)
        for op, index, size in moves:
            if index < len(op.operands):
                continue
            value, (first, last) = op.results[index - len(op.operands)], self.times[op]
            if (place := self._place_of.get(value)) is None:
                yield value, (first + 2, max(last, first + 3), size_of(value))
            if size == size_of(value):
                continue
            if place is not None:
                loads[place] = (first + 2, *loads[place][1:])
            if any((op, at) in copied for at in op.overwritable_operands(value.index)):
                yield value, (first + 2, first + 3, size)
            elif size < size_of(value):
                yield value, (first + 1, first + 3, size)
            else:
                needed = (self.times[user][1] - 2 for user in value.users if user in self.times)
                larger[op.block].append(((first + 2, min(needed, default=0), size), value))
        for sums in larger.values():
            sums.sort(key=itemgetter(0))
            ends = ends_of_sums([load for load, _ in sums])
            for ((start, _, size), value), end in zip(sums, ends):
                yield value, (start - 1, max(end, start + 1), size)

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
        self._collect(liveness, originals)

    def _collect(self, liveness: Liveness, originals: ValueMap) -> None:
        def is_on_device(tensor: Tensor) -> bool:
            return bool(tensor.size) and not liveness.footprints.of(tensor.value).is_on_host

        def add(tensor: Tensor, start: int, end: int) -> None:
            if liveness.tensor_of.get(tensor.value) is tensor:
                self._place_of[originals[tensor.value]] = len(self._temporaries)
            self._temporaries.append(Span(originals[tensor.value], start, end))

        for tensor in filter(is_on_device, liveness.resident.values()):
            add(tensor, 0, self.length)
        results = {tensor.buffer: index for index, tensor in enumerate(liveness.results)}
        for buffer in liveness.buffers:
            tensors = buffer.tensors
            if not is_on_device(tensors[0]):
                continue
            if buffer in results:
                held = [Span(originals[t.value], 2 * t.start + 1, 2 * t.end) for t in tensors]
                donor = None if buffer.start else held[0].value
                steps = steps_of(span[1:] for span in held)
                self._results.append(_Result(results[buffer], donor, held, steps))
            else:
                starts = [2 * tensor.start + 1 for tensor in tensors]
                for tensor, start, end in zip(tensors, starts, [*starts[1:], 2 * buffer.end]):
                    add(tensor, start, end)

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


def _running(
    op: Operation, stated: Sequence[Layout], layout_of: Callable[[Value], Layout]
) -> Sequence[Layout]:
    """The layouts in which `op` takes its operands and makes its results, as far as they differ."""
    if isinstance(op, sdy.ManualComputation):
        pairs = zip(stated, op.in_shardings)
        return [Layout.of(sharding, layout.scope.mesh) for layout, sharding in pairs]
    if _only_annotates(op) or (op.data_flow_edges() and len(op.operands) == len(op.results)):
        return list(map(layout_of, op.results))
    if op.is_terminator or op.runs() or not op.results:
        return ()
    execution = execution_of(op, stated)
    return [*execution.taken, *execution.made]


@lru_cache(maxsize=1 << 14)
def _bytes(type: Type, layout: Layout) -> int:
    return packed(type, shard_bytes(type, layout)) if isinstance(type, TensorType) else 0


def _only_annotates(op: Operation) -> bool:
    is_view = len(op.results) == 1 and not op.regions and op.viewed_operand(0) == 0
    return is_view and isinstance(op, sdy.SdyOp)


def _is_carried(op: Operation, index: int) -> bool:
    """Whether `op` is a loop with a buffer of its own for this operand."""
    loop = loop_body(op.runs()) if op.regions else None
    return loop is not None and loop.region.returned[index] is not loop.region.arguments[index]
