"""Counting the collectives of a partitioned program, and grouping those that repeat."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from meshir.advice.report.data import Cause, CollectiveGroup, Doubt, Subject
from meshir.advice.report.subjects import Subjects
from meshir.dialects.func import Func
from meshir.ir.blocks import Region
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, Type
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.hardware import Hardware
from meshir.passes.planning.op_cost import local_bytes, shard_type
from meshir.passes.planning.work import Cost, Transfer, element_bytes

Doubts = frozenset[Doubt]


def collective_groups(
    entry: Func, costs: CostModel, subjects: Subjects, hardware: Hardware, symbols: SymbolTable
) -> tuple[CollectiveGroup, ...]:
    """Those that send most come first."""
    found: defaultdict[
        tuple[Transfer, tuple[Type, ...], Doubts, Hashable], Counter[tuple[Subject, Subject]]
    ] = defaultdict(Counter)
    for op, times, doubts in _senders(entry.body, costs):
        for transfer, count in costs.of(op).transfers.items():
            types = _moved_types(op, transfer.payload, symbols)
            causes = found[transfer, types, doubts, subjects.likeness(op)]
            causes[subjects.of(op), subjects.moved_by(op, transfer.kind)] += times * count
    groups = [
        CollectiveGroup(
            transfer.kind,
            transfer.axes,
            transfer.group_size,
            types,
            transfer.payload,
            transfer.bytes_sent,
            hardware.seconds(Cost.of(transfer)),
            causes.total(),
            tuple(sorted(doubts)),
            tuple(Cause(*pair, times) for pair, times in causes.items()),
        )
        for (transfer, types, doubts, _), causes in found.items()
    ]
    return tuple(sorted(groups, key=lambda group: (-group.traffic, -group.bytes_sent)))


def _senders(body: Region, costs: CostModel) -> Iterator[tuple[Operation, int, Doubts]]:
    """Each op that may send, with its count. That is 0 in the cheaper branches of a conditional."""
    pending: list[tuple[Operation, int, Doubts]] = []

    def enter(region: Region, times: int, doubts: Doubts) -> None:
        pending.extend((op, times, doubts) for b in reversed(region.blocks) for op in reversed(b))

    enter(body, 1, frozenset())
    while pending:
        op, times, doubts = pending.pop()
        if (contents := costs.contents(op)) is None:
            if costs.of(op).transfers:
                yield op, times, doubts
            continue
        if contents.skipped:
            doubts |= {"branch"}
        elif not contents.own.is_known:
            doubts |= {"loop"}
        for region in reversed(contents.skipped):
            enter(region, 0, doubts)
        for region, count in reversed(contents.regions):
            if count:
                enter(region, times * count, doubts)


def _moved_types(op: Operation, payload: int, symbols: SymbolTable) -> tuple[Type, ...]:
    """What a collective of `op` takes: its operands, a value of that size, or so many elements."""
    types = tuple(
        shard_type(value.type, value.sharding, symbols) for value in (*op.operands, *op.results)
    )
    sizes = [local_bytes(type, None, symbols) for type in types]
    operands = types[: len(op.operands)]
    if None in sizes or sum(filter(None, sizes[: len(operands)])) == payload:
        return operands
    if payload in sizes:
        return (types[sizes.index(payload)],)
    if isinstance(first := types[0], TensorType):
        return (first.with_shape((payload // element_bytes(first),)),)
    return operands
