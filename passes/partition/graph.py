"""A function as the search sees it: nodes that choose a strategy, and tensors between them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any

from meshir.dialects import sdy
from meshir.dialects.func import Call, Func
from meshir.ir.blocks import Block
from meshir.ir.flow import DataFlowEdge, loop_body, passed_through
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Operation
from meshir.ir.sharding_rule import ShardingRule, identity_rule
from meshir.ir.types import TensorType, Type, tensor_shape
from meshir.ir.values import Use, Value
from meshir.passes.partition.costs import Chooser, Tensor, first_choice
from meshir.passes.partition.forms import Form, Strategy, is_absorbed
from meshir.passes.partition.program import MeshedModule
from meshir.passes.partition.strategies import Catalog, Strategies
from meshir.passes.planning.routes import shard_bytes

_ALIASES = frozenset(
    {
        sdy.Reshard,
        sdy.ShardingConstraint,
        sdy.PropagationBarrier,
        sdy.DataFlowEdgeOp,
        sdy.FuncDataFlowEdge,
    }
)


_SMALL_COPY = 16 << 20  # bytes that a loop may always hold besides what its shardings say
_SPARE_SHARE = 1 / 16  # or so much of the bytes of the function's arguments


class _Tie(Form[Any]):
    """The sources and targets of a data-flow edge, which share one layout.

    What passes through stays in memory for long, so any layout but `stated` may take only `room`.
    """

    is_linear = True

    def __init__(self, type: Type, sources: int, targets: int, stated: Layout, room: int) -> None:
        self.operand_types, self.result_types = (type,) * sources, (type,) * targets
        self.flops = abs(type.element_count) // 8 if isinstance(type, TensorType) else 0
        self._stated, self._room = stated, room

    def is_wasteful(self, strategy: Strategy) -> bool:
        layout = strategy.results[0].reduced
        return layout is not self._stated and shard_bytes(self.result_types[0], layout) > self._room

    def make_rule(self) -> ShardingRule:
        shape = tensor_shape(self.result_types[0])
        return identity_rule(shape, len(self.operand_types), len(self.result_types))


class Graph:
    """The nodes of one function in program order, each with the strategy nearest its shardings.

    A reshard or constraint is no node of its own: its result is the same tensor as its operand,
    which is thereby also wanted in that layout. `aliases` lists those ops. An `absorbed` slice is
    part of its user's node.
    """

    def __init__(
        self, program: MeshedModule, catalog: Catalog, function: Func, scope: Scope
    ) -> None:
        self._program, self._catalog = program, catalog
        self.nodes: list[Chooser] = []
        self.aliases: list[Operation] = []
        self.absorbed: set[Operation] = set()
        self.tensors: dict[Value, Tensor] = {}
        self._hints: dict[Value, Layout] = {}  # the stated layouts, of the values that have one
        self._ties: dict[object, _Tie] = {}
        self._first: dict[object, tuple[Strategy, float]] = {}
        taken, given = program.signature(function, scope)
        tensors = (pair for pair in zip(function.function_type.inputs, taken) if pair[1].dims)
        self._spare = max(int(_SPARE_SHARE * sum(starmap(shard_bytes, tensors))), _SMALL_COPY)
        self._add_body(function, function.body.block, scope, 1.0, taken, given)

    def _add_body(
        self,
        owner: Operation,
        block: Block,
        scope: Scope,
        weight: float,
        taken: Sequence[Layout],
        given: Sequence[Layout],
    ) -> None:
        self._define(self._fixed(owner, [], [], taken), block.arguments, weight)
        self._add_block(block, scope, weight)
        self._fixed(block.terminator, _uses_of(block.terminator), given)

    def _add_block(self, block: Block, scope: Scope, weight: float) -> None:
        for op in block:
            if op.is_terminator:
                break
            if isinstance(op, sdy.SdyOp) and self._add_sdy_op(op, scope, weight):
                continue
            if op.callees():
                self._program.reach(op, scope)
            if isinstance(op, Call):
                callee = self._program.symbols.get(op.callee, Func)
                taken, given = self._program.signature(callee, scope)
                self._define(self._fixed(op, _uses_of(op), taken, given), op.results, weight)
            elif self._program.passes_shards(op):
                self._add_control_flow(op, scope, weight)
            elif is_absorbed(op):
                self.absorbed.add(op)
            else:
                self._add_op(op, scope, weight)

    def _add_op(self, op: Operation, scope: Scope, weight: float) -> None:
        strategies = self._catalog.of(op, scope)
        uses, operands = _uses_of(op), op.operands
        if self.absorbed:
            uses = [
                (x.op, 0) if x.op and x.op in self.absorbed else use
                for x, use in zip(operands, uses)
            ]
            operands = list(map(_value, uses))
        node = self._choosing(op, strategies, operands, op.results, scope, weight)
        self._connect(node, uses)
        self._define(node, op.results, weight)
        if strategies.is_free:
            node.results[0].is_free = True
        for region in op.regions:
            for inner in region.walk():
                self._program.reach(inner, scope.all_manual)
                self._want_whole([use for use in _uses_of(inner) if _value(use) in self.tensors])

    def _add_sdy_op(self, op: sdy.SdyOp, scope: Scope, weight: float) -> bool:
        program = self._program
        if isinstance(op, sdy.ManualComputation):
            taken, given = program.boundary(op, scope)
            node, inner = (
                self._fixed(op, _uses_of(op), taken, given),
                program.inner_scope(op, scope),
            )
            self._add_body(op, op.body.block, inner, weight, *program.body_boundary(op, inner))
            self._define(node, op.results, weight)
        elif isinstance(op, sdy.Collective) and self._stays(op, scope):
            before, after = (program.layout_of(x, scope) for x in (op.tensor, op.result))
            self._define(self._fixed(op, _uses_of(op), [before], [after]), op.results, weight)
        elif type(op) in _ALIASES or isinstance(op, sdy.Collective):
            tensor = self.tensors[op.result] = self.tensors[op.operands[0]]
            if op.result.sharding is not None:
                self._hints[op.result] = layout = self._stated(op.result, scope)
                tensor.want(layout)
                tensor.constraints.append((layout, op.location))
            self.aliases.append(op)
        elif isinstance(op, sdy.ShardingGroup):
            self.aliases.append(op)
        else:
            return False
        return True

    def _stays(self, op: sdy.Collective, scope: Scope) -> bool:
        """An all-reduce counts as a constraint, so that it can become a reduce-scatter."""
        is_placed = op.tensor.sharding is not None and not isinstance(op, sdy.AllReduce)
        return is_placed and self._program.is_literal(op, scope)

    def _add_control_flow(self, op: Operation, scope: Scope, weight: float) -> None:
        inner_weight = weight
        if loop := loop_body(op.runs()):  # one of unknown length is taken to repeat at least
            inner_weight *= 2 if loop.times is None else max(loop.times, 1)
        edges = passed_through(op)
        nodes = [self._tie(op, edge, scope, weight) for edge in edges]
        for node, edge in zip(nodes, edges):
            self._define(node, edge.targets, weight)
            for tensor in node.results:
                tensor.weight = weight if tensor.value.op is op else inner_weight
        ends = [region.block.terminator for region in op.regions]
        for region in op.regions:
            self._add_block(region.block, scope, inner_weight)
        for node, edge in zip(nodes, edges):
            self._connect(node, edge.sources)
        tied = {use for edge in edges for use in edge.sources}
        self._want_whole([use for user in (op, *ends) for use in _uses_of(user) if use not in tied])

    def _tie(self, op: Operation, edge: DataFlowEdge, scope: Scope, weight: float) -> Chooser:
        type, stated = edge.targets[0].type, self._stated(edge.targets[0], scope).reduced
        room = shard_bytes(type, stated) if isinstance(type, TensorType) else 0
        if op.regions:  # and not a barrier, which is there to keep memory down
            # What is handed on unchanged is still there, so another layout of it is a copy.
            is_copy = any(_value(use) in edge.targets for use in edge.sources)
            room = self._spare + (0 if is_copy else room)
        key = type, len(edge.sources), len(edge.targets), stated, room
        if key not in self._ties:
            self._ties[key] = _Tie(*key)
        strategies = self._catalog.of_form(self._ties[key], scope)
        sources = list(map(_value, edge.sources))
        return self._choosing(op, strategies, sources, edge.targets, scope, weight)

    def _choosing(
        self,
        op: Operation,
        strategies: Strategies,
        operands: Sequence[Value],
        results: Sequence[Value],
        scope: Scope,
        weight: float,
    ) -> Chooser:
        hints = self._hints
        for value in results:
            if value.sharding is not None:
                hints[value] = self._stated(value, scope)
        stated = tuple([hints.get(value) for value in (*operands, *results)])
        is_tie = isinstance(strategies.form, _Tie)
        key = strategies, stated, tuple([self._arrival(value, is_tie) for value in operands])
        first = self._first.get(key)
        if first is None:
            first = self._first[key] = first_choice(*key)
        node = Chooser(op, first[0], strategies, first[1], weight)
        self.nodes.append(node)
        return node

    def _stated(self, value: Value, scope: Scope) -> Layout:
        """Less the axes that only add empty blocks, as where 16 rows lie on 128 devices."""
        layout = self._program.layout_of(value, scope)
        return _without_empty_blocks(layout, value.type) if layout.axes else layout

    def _arrival(self, value: Value, as_stated: bool) -> Layout | None:
        """The layout in which an operand is made, or constrained to be; None if any will do."""
        tensor = self.tensors.get(value)
        if tensor is None or tensor.is_free:
            return None
        made, stated = tensor.layout.reduced, self._hints.get(value)
        is_binding = as_stated or value is not tensor.value or (stated and stated.reduced is made)
        return stated if stated and is_binding else made

    def _fixed(
        self,
        op: Operation,
        uses: Sequence[Use],
        taken: Sequence[Layout],
        given: Sequence[Layout] = (),
    ) -> Chooser:
        node = Chooser(op, Strategy(taken, given))
        self.nodes.append(node)
        self._connect(node, uses)
        return node

    def _want_whole(self, uses: Sequence[Use]) -> None:
        for use in uses:
            tensor = self.tensors[_value(use)]
            self._fixed(use[0], [use], [tensor.scope.replicated(tensor.value.type)])

    def _connect(self, node: Chooser, uses: Sequence[Use]) -> None:
        node.uses = uses
        for slot, (user, index) in enumerate(uses):
            tensor = self.tensors[user.operands[index]]
            node.operands.append(tensor)
            tensor.users.append((node, slot))
            tensor.want(node.choice.operands[slot])

    def _define(self, node: Chooser, values: Sequence[Value], weight: float) -> None:
        for value, layout in zip(values, node.choice.results):
            tensor = self.tensors[value] = Tensor(value, node, len(node.results), layout, weight)
            node.results.append(tensor)
            if node.strategies is None and value.sharding is not None:
                self._hints[value] = layout


@lru_cache(maxsize=1 << 12)
def _without_empty_blocks(layout: Layout, type: Type) -> Layout:
    even = layout.dividing(type)
    return even if even.local_type(type) is layout.local_type(type) else layout


def _uses_of(op: Operation) -> list[Use]:
    return [(op, index) for index in range(len(op.operands))]


def _value(use: Use) -> Value:
    return use[0].operands[use[1]]
