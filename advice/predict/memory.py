"""The memory that XLA gives a device for the kernels that `compiling` has made."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby

from meshir.advice.predict.compiling import compiling
from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import Func
from meshir.dialects.stablehlo.contraction import Contraction, Product
from meshir.ir.blocks import Block
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value
from meshir.passes.call_graph import CallGraph
from meshir.passes.manager import PassManager
from meshir.passes.planning.host import destination, host_values
from meshir.passes.planning.memory.liveness import Liveness
from meshir.passes.planning.memory.profile import MemoryProfile
from meshir.passes.planning.memory.reuse import Donations, Reuse, Sharing
from meshir.passes.planning.memory.storage import Footprint, Footprints
from meshir.passes.planning.work import packed


def predicted_memory(entry: Func) -> MemoryProfile:
    """The memory for one call of `entry`, after either partitioner and `compiling`."""
    symbols = SymbolTable.around(entry)
    with bulk_work():
        CallGraph(symbols.root, symbols).check_expansion()
        sharing = XlaSharing(symbols, XlaFootprints(entry, symbols))
        return MemoryProfile(Liveness(entry, sharing), reserves_results=True)


def memory_once_compiled(entry: Func) -> MemoryProfile:
    """For a program that is only partitioned, which is left as it is. The values are a copy's."""
    with bulk_work():
        symbols = SymbolTable(SymbolTable.around(entry).root.clone())
        PassManager().run(symbols.root, compiling(), verify=False)
        return predicted_memory(symbols.get(entry.sym_name, Func))


def _ends_of_sums(sums: Sequence[tuple[int, int, int]]) -> list[int]:
    """By when each is over, given in order when it starts, when it is needed, and its size.

    They share the links, so one that is no larger than a later one is over when that starts.
    """
    ends = [needed for _, needed, _ in sums]
    running: list[int] = []
    for index, (start, _, size) in enumerate(sums):
        while running and sums[running[-1]][2] <= size:
            earlier = running.pop()
            ends[earlier] = min(ends[earlier], start)
        running.append(index)
    return ends


class XlaFootprints(Footprints):
    """Narrow types are packed, and some values are on the host."""

    def __init__(self, entry: Func, symbols: SymbolTable) -> None:
        super().__init__(symbols)
        for value in host_values(entry):
            self._by_value[value] = self.of(value)._replace(is_on_host=True)

    def _measure(self, type: Type, sharding: TensorSharding | None) -> Footprint:
        size, cuts, _ = super()._measure(type, sharding)
        return Footprint(size and packed(type, size), cuts)


class XlaSharing(Sharing):
    """Where XLA differs from a plan of our own."""

    results_stand_alone = True

    def __init__(self, symbols: SymbolTable, footprints: XlaFootprints) -> None:
        super().__init__(symbols)
        self.footprints = footprints

    def donations(self, entry: Func, results: Sequence[Footprint]) -> Donations:
        """An argument is given away only to a result of its size, best to one of its type."""
        asked, of = super().donations(entry, results), self.footprints.of
        arguments, returned = entry.arguments, entry.body.returned
        aliases = dict(asked.aliases)
        keys: Sequence[Callable[[Value, Footprint], Hashable]] = (
            lambda value, footprint: (value.type, footprint),
            lambda value, footprint: (footprint.size, footprint.is_on_host),
        )
        for key in keys:
            donors: defaultdict[Hashable, deque[int]] = defaultdict(deque)
            for index in sorted(asked.arguments.difference(aliases.values())):
                donors[key(arguments[index], of(arguments[index]))].append(index)
            for index, (value, footprint) in enumerate(zip(returned, results)):
                if index not in aliases and (waiting := donors[key(value, footprint)]):
                    aliases[index] = waiting.popleft()
        return Donations(set(aliases.values()), aliases)

    def deaths(self, block: Block, ops: Sequence[Operation]) -> list[tuple[Operation, list[Value]]]:
        """A reduce-scatter goes on in the background, and keeps its operand until it is over."""
        deaths = super().deaths(block, ops)
        time_of = {op: time for time, op in enumerate(ops)}
        sums, held = [], []
        for time, (op, dying) in enumerate(deaths):
            if isinstance(op, sdy.ReduceScatter | hlo.ReduceScatter) and dying:
                readers = (user.ancestor_in(block) for value in op.results for user in value.users)
                needed = min((time_of[reader] for reader in readers if reader), default=time + 1)
                sums.append((time, needed, self.footprints.of(dying[0]).size or 0))
                held.append(dying.pop(0))
        for value, end in zip(held, _ends_of_sums(sums)):
            deaths[end - 1][1].append(value)
        return deaths

    def copied_values(self, op: Operation) -> Sequence[Value]:
        """A product needs a batch of matrices. Only a value of its own can be made in that form."""
        if isinstance(op, sdy.AllGather | hlo.AllGather):
            return [value for value in op.results if _needs_turning(value, _gathered_dims(op))]
        if not isinstance(op, Contraction):
            return ()
        return [
            value
            for side, value in enumerate(op.operands)
            if (len(value.uses) > 1 or value.op is None) and not _is_matrices(op, side)
        ]

    def _reuse(self, op: Operation, result: Value) -> Reuse:
        of = self.footprints.of
        if destination(op) and of(op.operands[0]) == of(result):
            return Reuse(result, 0, ())
        for at, value in enumerate(op.operands if of(result).is_on_host else ()):
            if of(value).is_on_host and (of(value).size or 0) > (of(result).size or 0):
                return Reuse(result, at, ())  # a slice is fetched from where it lies
        return super()._reuse(op, result)


def _gathered_dims(op: sdy.AllGather | hlo.AllGather) -> list[int]:
    if isinstance(op, hlo.AllGather):
        return [op.all_gather_dim]
    return [dim for dim, axes in enumerate(op.gathering_axes) if axes]


def _needs_turning(value: Value, gathered: Sequence[int]) -> bool:
    """A gather puts its dimension in front. A kernel reads that as it lies, a library does not."""
    if not gathered or math.prod(value.shape[: gathered[-1]]) == 1:
        return False
    is_transposed_matrix = gathered == [value.rank - 1]
    return any(
        isinstance(user, Product | hlo.CustomCall | hlo.Fft)
        and not (isinstance(user, Contraction) and is_transposed_matrix)
        for user in value.users
    )


def _is_matrices(product: Contraction, side: int) -> bool:
    """Whether the batch dimensions come first, and the summed ones lie together at either end."""
    operand, numbers = product.operands[side], product.numbers
    if not isinstance(operand.type, TensorType):
        return True
    kinds = (
        "b" if dim in numbers.batching[side] else "c" if dim in numbers.contracting[side] else "f"
        for dim, size in enumerate(operand.shape)
        if size != 1
    )
    order = "".join(kind for kind, _ in groupby(kinds))
    return order.removeprefix("b") in ("", "c", "f", "cf", "fc")
