"""The parts of a plan's cost. Each depends on one site or two, and the predictor prices it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from meshir.advice.predict.execution import execution_of, likeness
from meshir.advice.predict.predictor import Predictor
from meshir.advice.predict.resharding import reshard_cost
from meshir.advice.search.plans.sites import Port, Site, Split, layout_of
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Operation
from meshir.ir.sharding import sharded_rank
from meshir.ir.sharding_rule import TensorMapping
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, Type
from meshir.passes.planning.hardware import Hardware
from meshir.passes.planning.routes import shard_bytes
from meshir.passes.planning.work import packed

Span = tuple[int, int]  # from when, and until when, a buffer is live


class Kind(Enum):
    HOLD = auto()  # a tensor takes memory
    WRITE = auto()  # a kernel of fused ops reads about as much as it writes of a tensor
    MOVE = auto()  # a tensor is copied into another layout, if it is another
    RUN = auto()  # an op runs
    FUSED_RUN = auto()  # an op costs nothing but what it sends


class Price(NamedTuple):
    """`moves` says whether a layout changes."""

    seconds: float
    bytes: int
    moves: bool = False


class Form:
    """What like terms share. A tensor has the layout of its mapping at the site of its side."""

    __slots__ = ("kind", "op", "types", "sides", "mappings", "prices")

    def __init__(
        self,
        kind: Kind,
        op: Operation | None,
        types: Sequence[Type],
        sides: Sequence[int],
        mappings: Sequence[TensorMapping],
    ) -> None:
        self.kind, self.op, self.types, self.sides, self.mappings = kind, op, types, sides, mappings
        self.prices: dict[tuple[Split, Split], Price] = {}


class Term(NamedTuple):
    """Its seconds count `times` times, and its bytes during `span`."""

    form: Form
    sites: tuple[Site, ...]
    times: int
    span: Span


class Prices:
    """Makes the terms of one program, and prices each form once for each pair of splits."""

    def __init__(self, scope: Scope, hardware: Hardware, symbols: SymbolTable) -> None:
        self._scope, self._hardware, self._symbols = scope, hardware, symbols
        self._predictor = Predictor(hardware)
        self._forms: dict[Hashable, Form] = {}
        self._runs: dict[Hashable, Price] = {}

    def term(
        self,
        kind: Kind,
        subject: Operation | Type,
        ports: Sequence[Port | None],
        times: int,
        span: Span = (0, 0),
    ) -> Term:
        """A tensor without a port is whole."""
        op = subject if isinstance(subject, Operation) else None
        types = (subject,) * len(ports) if isinstance(subject, Type) else _types(subject)
        sites = tuple(dict.fromkeys(port.site for port in ports if port))
        sides = tuple(sites.index(port.site) if port else 0 for port in ports)
        mappings = tuple(
            port.mapping if port else ((),) * sharded_rank(type) for port, type in zip(ports, types)
        )
        key = kind, likeness(op) if op else subject, sides, mappings
        if key not in self._forms:
            self._forms[key] = Form(kind, op, types, sides, mappings)
        return Term(self._forms[key], sites, times, span)

    def of(self, form: Form, first: Split, last: Split) -> Price:
        """With these splits at the first site and at the last, which may be the same."""
        splits = first, last
        if (price := form.prices.get(splits)) is None:
            placed = zip(form.mappings, form.sides)
            layouts = [layout_of(self._scope, mapping, splits[side]) for mapping, side in placed]
            price = form.prices[splits] = self._price(form, layouts)
        return price

    def _price(self, form: Form, layouts: Sequence[Layout]) -> Price:
        if form.op:
            return self.run(form.op, layouts, is_fused=form.kind is Kind.FUSED_RUN)
        if form.kind is Kind.MOVE:
            return self.move(form.types[0], *layouts)
        size = local_bytes(form.types[0], layouts[0])
        if form.kind is Kind.HOLD:
            return Price(0.0, size)
        return Price(2 * size / (self._hardware.memory_bandwidth * self._hardware.tuning.memory), 0)

    def move(self, type: Type, source: Layout, target: Layout) -> Price:
        if source is target:
            return Price(0.0, 0)
        seconds = self._hardware.transfer_seconds(reshard_cost(type, source, target))
        return Price(seconds, local_bytes(type, target), True)

    def run(self, op: Operation, layouts: Sequence[Layout], is_fused: bool = False) -> Price:
        """Its bytes are those of the copies that it makes of operands and results."""
        key = likeness(op), is_fused, *layouts
        if (price := self._runs.get(key)) is None:
            cost = self._predictor.cost_of(op, layouts, self._symbols)
            execution = execution_of(op, layouts)
            seconds = self._hardware.transfer_seconds(cost)
            if not is_fused:
                seconds += self._hardware.compute_seconds(cost)
            copies = [
                local_bytes(type, running)
                for type, running, stated in zip(
                    _types(op), (*execution.taken, *execution.made), layouts
                )
                if running.reduced is not stated
            ]
            price = self._runs[key] = Price(seconds, sum(copies), bool(copies))
        return price


def local_bytes(type: Type, layout: Layout) -> int:
    return packed(type, shard_bytes(type, layout)) if isinstance(type, TensorType) else 0


def _types(op: Operation) -> tuple[Type, ...]:
    return (*op.operand_types, *op.result_types)
