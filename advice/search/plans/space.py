"""A prepared program as the search sees it: sites, and the terms of its cost.

Ops that keep the dimensions of a tensor tie their tensors into a region, so a plan changes layouts
only where a person would: around products, gathers, reductions, broadcasts and loops. An op that
combines several tensors has a site of its own, as it may use them in other layouts than they are
stored in.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from meshir.advice.predict.lifetimes import Lifetimes
from meshir.advice.search.plans.regions import Regions, long_dims
from meshir.advice.search.plans.sites import Domain, Factor, Port, Site
from meshir.advice.search.plans.terms import Kind, Prices, Span, Term
from meshir.dialects import sdy
from meshir.dialects.func import Func
from meshir.ir.blocks import Block
from meshir.ir.flow import loop_body, passed_through
from meshir.ir.layout import Scope
from meshir.ir.operation import Access, Operation
from meshir.ir.sharding import AxisRef, DimSharding, TensorSharding, sharded_rank
from meshir.ir.sharding_rule import ShardingRule, TensorMapping
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type
from meshir.ir.values import Use, Value
from meshir.passes.planning.memory.reuse import aliased_arguments, donated_arguments
from meshir.passes.sharding.rules import ShardingRules

_UNKNOWN_TRIPS = 8  # a loop of unknown length is taken to repeat a few times


class Space:
    """`ports` has the tensors that a plan lays out, and `inputs` the uses that may differ."""

    def __init__(self, entry: Func, scope: Scope, prices: Prices, memory: Lifetimes) -> None:
        self.entry, self.scope = entry, scope
        self._symbols, self.prices, self._memory = SymbolTable.around(entry), prices, memory
        self._rules, self._regions = ShardingRules(), Regions()
        self._seen: dict[Value, Value] = {}  # for each tensor, the member of a region that it is
        self._members: list[Value] = []
        self._stated: dict[Value, Port] = {}
        self._groups: dict[int, Value] = {}
        self._runs: list[tuple[Operation, int, list[Value]]] = []
        self._handed: list[tuple[Use, int, Port | Value]] = []  # uses in layouts of their own
        self.weights: dict[Value, int] = {}  # how often each tensor is made
        self.runs: dict[Operation, list[Port | None]] = {}  # as it takes and gives its tensors
        self.terms: list[Term] = []
        self.inputs: dict[Use, Port] = {}

        for argument in entry.arguments:
            self._define(argument, 1)
        self._add_block(entry.body.block, 1)
        returned = self._add_results()
        even = {*(self._seen.get(x, x) for x in entry.arguments), *returned}
        self._ports = self._regions.ports(self._members, even, scope)
        self.ports = {value: self._ports[value] for value in self._seen} | self._stated
        self.results = [self._ports.get(value) for value in returned]
        self._add_runs()
        self._add_moves()
        self._add_buffers()

    # The first walk ties tensors into regions.

    def _member(self, value: Value) -> Value:
        if long_dims(value):
            self._members.append(value)
        return value

    def _define(self, value: Value, weight: int) -> None:
        """The users of an annotated tensor see a copy of it, which they may lay out otherwise."""
        if long_dims(value):
            self.weights[value] = weight
            self._seen[value] = self._member(value)
            if value.sharding:
                self._stated[value] = self._stated_port(value, value.sharding)

    def _taken(self, value: Value) -> Value:
        """The member that stands for one use of `value`."""
        return self._seen.get(value) or self._member(Value(value.type, None, 0))

    def _tie(self, values: Sequence[Value]) -> None:
        self._regions.tie([value for value in values if value in self._seen])

    def _add_block(self, block: Block, weight: int) -> None:
        for op in block:
            if op.is_terminator:
                break
            if isinstance(op, sdy.ShardingGroup):
                self._tie([op.input, self._groups.setdefault(op.group_id, op.input)])
            elif wanted := _stated_operands(op):
                self._add_annotation(op, wanted, weight)
            elif passed_through(op) or any(not isinstance(run.body, str) for run in op.runs()):
                self._add_control_flow(op, weight)
            elif any(map(long_dims, (*op.operands, *op.results))):
                self._add_op(op, weight)

    def _add_annotation(self, op: Operation, wanted: Sequence[TensorSharding], weight: int) -> None:
        manual = op.manual_axes if isinstance(op, sdy.ManualComputation) else ()
        for index, (value, sharding) in enumerate(zip(op.operands, wanted)):
            if value in self._seen:
                port = self._stated_port(value, sharding, manual)
                self._handed.append(((op, index), weight, port))
        for result in op.results:
            self._define(result, weight)
            if manual and result.sharding and long_dims(result):
                self._stated[result] = self._stated_port(result, result.sharding, manual)
        if not op.regions and op.operands[0] in self._seen:  # both sides are one sharding
            self._stated[op.result] = port

    def _add_control_flow(self, op: Operation, weight: int) -> None:
        loop, edges = loop_body(op.runs()), passed_through(op)
        inner = weight * ((_UNKNOWN_TRIPS if loop.times is None else loop.times) if loop else 1)
        for edge in edges:
            for target in edge.targets:
                self._define(target, weight)
        for region in op.regions:
            self._add_block(region.block, inner)
        for edge in edges:
            sources = [user.operands[index] for user, index in edge.sources]
            if loop and sources[-1] in edge.targets and sources[0] in self._seen:
                # What a loop only reads may be moved once, ahead of it.
                self._handed.append((edge.sources[0], weight, edge.targets[0]))
                sources = []
            self._tie([*edge.targets, *sources])

    def _add_op(self, op: Operation, weight: int) -> None:
        rule, count = self._rules.of(op), len(op.operands)
        if self._is_free(op, rule):
            return
        for result in op.results:
            self._define(result, weight)
        tensors = [*op.operands, *op.results]
        long = [at for at, value in enumerate(tensors) if long_dims(value)]
        mappings = _mappings(rule, tensors)
        is_tying = rule is not None and _keeps_dimensions(op, rule, [mappings[at] for at in long])
        is_direct = is_tying or (rule is not None and sum(at < count for at in long) <= 1)
        if is_direct:
            tensors[:count] = map(self._taken, op.operands)
        tied = long if is_tying else [at for at in long if at >= count]
        self._regions.tie([tensors[at] for at in tied], [mappings[at] for at in tied])
        self._runs.append((op, weight, tensors if is_direct else []))

    def _is_free(self, op: Operation, rule: ShardingRule | None) -> bool:
        """What is made from constants and scalars alone can be made in any layout."""
        if any(value in self._seen for value in op.operands) or op.own_effects():
            return False
        is_cheap = not op.operands or (rule is not None and not rule.reduction and not op.regions)
        return is_cheap and not any(result.sharding for result in op.results)

    def _add_results(self) -> list[Value]:
        end, arguments = self.entry.body.block.terminator, self.entry.arguments
        returned = list(map(self._taken, end.operands))
        stated = self.entry.output_shardings()
        for result, argument in _donations(self.entry).items():
            if sharding := stated[result] or arguments[argument].sharding:
                stated[result] = sharding
                if long_dims(arguments[argument]):
                    port = self._stated_port(arguments[argument], sharding)
                    self._stated.setdefault(arguments[argument], port)
            elif long_dims(arguments[argument]):
                self._regions.tie([arguments[argument], returned[result]])
        for index, (value, sharding) in enumerate(zip(end.operands, stated)):
            if sharding and value in self._seen:
                self._handed.append(((end, index), 1, self._stated_port(value, sharding)))
        return returned

    def _stated_port(self, value: Value, sharding: TensorSharding, off: Sequence[str] = ()) -> Port:
        layout = self.scope.nearest(sharding, sdy.resolve_mesh(sharding, self._symbols))
        stated = [DimSharding(axes, dim.is_closed) for axes, dim in zip(layout.dims, sharding.dims)]
        dims = stated or [DimSharding()] * value.rank  # a maximal sharding has none
        banned = (*sharding.replicated, *sharding.unreduced, *map(AxisRef, off))
        factors = tuple(map(Factor, value.shape, value.shape, dims))
        return _whole_port(Domain(self.scope, factors, banned))

    # Once regions are sites, the terms can be written down.

    def _add_runs(self) -> None:
        for op, weight, tensors in self._runs:
            if tensors:
                ports = [self._ports.get(value) for value in tensors]
            else:
                ports = [*self._operand_ports(op, weight), *map(self._ports.get, op.results)]
            self.runs[op], rule, start = ports, self._rules.of(op), self._span_of(op)[0]
            if not (op.is_elementwise and len({port for port in ports if port}) == 1):
                kind = Kind.FUSED_RUN if tensors and rule and not rule.reduction else Kind.RUN
                self.terms.append(self.prices.term(kind, op, ports, weight, (start, start + 2)))

    def _span_of(self, op: Operation) -> Span:
        return self._memory.times.get(op, (0, 0))

    def _operand_ports(self, op: Operation, weight: int) -> Iterator[Port | None]:
        rule = self._rules.of(op)
        mappings = _mappings(rule, [*op.operands, *op.results])[: len(op.operands)]
        read = {factor for mapping in mappings for dim in mapping for factor in dim}
        factors = tuple(
            Factor(size if at in read and at not in rule.need_replication else 1)
            for at, size in enumerate(rule.sizes)
        ) if rule else ()  # fmt: skip
        site = Site(Domain(self.scope, factors))
        for index, (value, mapping) in enumerate(zip(op.operands, mappings)):
            port = Port(site, mapping)
            yield port if long_dims(value) else None
            if value in self._seen:
                self._handed.append(((op, index), weight, port))

    def _add_moves(self) -> None:
        uses: dict[tuple[Value, Block | None], list[tuple[Operation, int, Port]]] = {}
        for (op, index), weight, taker in self._handed:
            port = self.inputs[op, index] = (
                self._ports[taker] if isinstance(taker, Value) else taker
            )
            uses.setdefault((op.operands[index], op.block), []).append((op, weight, port))
        for (value, _), takers in uses.items():
            source, weight = self._ports[value], takers[0][1]
            spans = sorted(self._span_of(op) for op, _, _ in takers)
            whole = spans[0][0], max(end for _, end in spans)
            if len(takers) > 1:  # XLA moves a tensor once for all who want it in one layout
                shared = _whole_port(Domain(self.scope, tuple(map(Factor, value.shape))))
                self._move(value, source, shared, weight, whole)
                source = shared
            for op, _, port in takers:
                span = self._span_of(op)
                self._move(value, source, port, weight, whole if span == spans[-1] else span)
        for value, port in self._stated.items():
            spans = [self._span_of(user) for user in value.users] or [(0, 0)]
            whole = min(start for start, _ in spans), max(end for _, end in spans)
            self._move(value, port, self._ports[value], self.weights[value], whole)

    def _move(self, value: Value, source: Port, target: Port, weight: int, span: Span) -> None:
        self.terms.append(self.prices.term(Kind.MOVE, value.type, [source, target], weight, span))

    def _add_buffers(self) -> None:
        returned = dict(zip(self.entry.body.returned, self.results))
        for value, start, end in self._memory.spans:
            if port := self.ports.get(value) or returned.get(value):
                self.terms.append(self.prices.term(Kind.HOLD, value.type, [port], 0, (start, end)))
        for value, weight in self.weights.items():
            ends_kernel = any(not user.is_elementwise for user in value.users)
            if value.op and value.op.is_elementwise and ends_kernel:
                port = self._ports[value]
                self.terms.append(self.prices.term(Kind.WRITE, value.type, [port], weight))


def _donations(entry: Func) -> dict[int, int]:
    """The argument whose memory each result takes: if none is named, the next of its type."""
    found, waiting = aliased_arguments(entry), defaultdict[Type, deque[int]](deque)
    for index in sorted(donated_arguments(entry).difference(found.values())):
        waiting[entry.arguments[index].type].append(index)
    for index, type in enumerate(entry.function_type.results):
        if index not in found and waiting[type]:
            found[index] = waiting[type].popleft()
    return found


def _whole_port(domain: Domain) -> Port:
    return Port(Site(domain), tuple((dim,) for dim in range(len(domain.factors))))


def _stated_operands(op: Operation) -> Sequence[TensorSharding]:
    """The shardings in which an annotation, or a manual computation, takes its operands."""
    if isinstance(op, sdy.ManualComputation):
        return op.in_shardings
    if isinstance(op, sdy.ShardingConstraint | sdy.Reshard):
        return [op.sharding]
    return ()


def _mappings(rule: ShardingRule | None, tensors: Sequence[Value]) -> list[TensorMapping]:
    """The factors of each dimension that are larger than 1. Without a rule, there are none."""
    if rule is None:
        return [((),) * sharded_rank(value.type) for value in tensors]
    return [
        tuple(
            tuple(f for f in dim if rule.sizes[f] > 1) if size > 1 else ()
            for dim, size in zip(mapping, value.shape if mapping else ())
        )
        for mapping, value in zip(rule.operands + rule.results, tensors)
    ]


def _keeps_dimensions(op: Operation, rule: ShardingRule, mappings: list[TensorMapping]) -> bool:
    if rule.reduction or any(len(dim) > 1 for mapping in mappings for dim in mapping):
        return False
    resized = {*rule.permutation, *rule.blocked}
    kept = {frozenset(f for dim in m for f in dim if f not in resized) for m in mappings}
    return len(kept) == 1 or op.access is Access.UPDATE
