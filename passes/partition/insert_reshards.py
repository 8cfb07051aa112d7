"""Choosing how each op runs, and making the reshards between them explicit."""

from __future__ import annotations

from typing import Any

from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.layout import Layout
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import AxisRef, TensorSharding, spell_axes
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Use, Value
from meshir.passes.base import Pass, requires
from meshir.passes.partition.costs import Chooser, Tensor, delivery
from meshir.passes.partition.forms import Form
from meshir.passes.partition.graph import Graph
from meshir.passes.partition.program import MeshedModule
from meshir.passes.partition.search import improve
from meshir.passes.partition.strategies import Catalog
from meshir.passes.planning.routes import reshard_cost
from meshir.passes.sharding.editing import set_shardings


class InsertCheapestReshards(
    Pass[Module], name="sdy-insert-cheapest-reshards", preserves=(SymbolTable,)
):
    """Inserts the reshards that let each op run on local shards, so that little data moves.

    Signatures, manual computations and hand-written collectives keep their shardings. Those on
    other ops are where the search starts, and say how far each op's work is to be shared out.
    """

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        self._program, catalog = MeshedModule(root, self.symbols), Catalog()
        for function, scope in self._program.functions():
            graph = Graph(self._program, catalog, function, scope)
            tensors = [tensor for node in graph.nodes for tensor in node.results]
            improve(tensors)
            for node in graph.nodes:
                if node.strategies and node.strategies.has_whole_factors:
                    _remark_on_replication(node, node.strategies.form)
            self._store_layouts(tensors)
            for tensor in tensors:
                self._deliver(tensor)
            for op in graph.absorbed:
                op.set_result_shardings([op.operands[0].sharding])
            for op in graph.aliases:
                op.erase()

    def _store_layouts(self, tensors: list[Tensor]) -> None:
        changed: dict[Value, TensorSharding | None] = {}
        for tensor in tensors:
            value, layout = tensor.value, tensor.layout
            if (
                tensor.maker.strategies
                and self._program.layout_of(value, layout.scope) is not layout
            ):
                changed[value] = layout.sharding
        set_shardings(changed)

    def _deliver(self, tensor: Tensor) -> None:
        """Give each user the tensor in the layout that it wants."""
        value = tensor.value
        layouts: dict[Layout, list[Use]] = {}
        for node, slot in tensor.users:
            layouts.setdefault(node.choice.operands[slot], []).append(node.uses[slot])
        if tensor.is_free:
            versions = _remade(tensor, layouts)
        elif len(layouts) == 1 and tensor.layout in layouts:
            versions = {tensor.layout: value}
        else:
            versions = self._resharded(tensor, layouts)
        for layout, uses in layouts.items():
            for user, index in uses:
                if user.operands[index] is not versions[layout]:
                    user.set_operand(index, versions[layout])

    def _resharded(self, tensor: Tensor, layouts: dict[Layout, list[Use]]) -> dict[Layout, Value]:
        value = tensor.value
        sources = delivery(value.type, tensor.layout, frozenset(layouts)).sources
        # Each reshard goes as late as it can: before its first user, or the first of a later one.
        users = {layout: [user for user, _ in uses] for layout, uses in layouts.items()}
        for target, source in reversed(sources.items()):
            if source is not tensor.layout:
                users[source] = users[source] + users[target]
        versions = {tensor.layout: value}
        is_foreign = value.sharding and not self._program.is_native(value.sharding, tensor.scope)
        for target, source in sources.items():
            emit, start = _before_all(users[target], value), versions[source]
            # The cause is what left partial results, or else a constraint, or else the first user.
            cause = dict(tensor.constraints).get(target, emit.location)
            emit.location = value.location if source.unreduced else cause
            if start is value and is_foreign:
                start = _reshard(emit, value, source)
            versions[target] = _reshard(emit, start, target)
            self.statistics["reshards"] += 1
        return versions


def _reshard(emit: Builder, value: Value, layout: Layout) -> Value:
    return emit(sdy.Reshard(value, layout.sharding))


def _remade(tensor: Tensor, layouts: dict[Layout, list[Use]]) -> dict[Layout, Value]:
    """A copy of the tensor's op for each layout."""
    op, versions = tensor.maker.op, {tensor.layout: tensor.value}
    emit = Builder.after(op)
    for layout in layouts:
        if layout.reduced not in versions:
            copy = op.clone()
            copy.set_result_shardings([layout.reduced.sharding])
            versions[layout.reduced] = emit(copy)
        if layout not in versions:
            versions[layout] = _reshard(emit, versions[layout.reduced], layout)
    if not any(layout.reduced is tensor.layout for layout in layouts):
        op.detach()
    return versions


def _before_all(users: list[Operation], value: Value) -> Builder:
    """A builder before the first user: within a branch that has all of them, but outside loops."""
    block = value.block
    assert block is not None
    while True:
        anchors = {_ancestor(user, block): user for user in users}
        first = min(anchors, key=block.position) if len(anchors) > 1 else next(iter(anchors))
        branches = [run.region for run in first.runs() if run.is_branch and len(anchors) == 1]
        inner = (b.block for b in branches if all(user.ancestor_in(b.block) for user in users))
        if (branch := next(inner, None)) is None:
            return Builder(block, first, anchors[first].location)
        block = branch


def _ancestor(op: Operation, block: Block) -> Operation:
    found = op.ancestor_in(block)
    assert found is not None
    return found


def _remark_on_replication(node: Chooser, form: Form[Any]) -> None:
    """Say so if an operand is gathered because the op cannot be split the way that it is."""
    working = [axis for axes in node.choice.factors for axis in axes]
    idle: dict[AxisRef, None] = {}
    sent = 0
    for tensor, wanted, mapping in zip(node.operands, node.choice.operands, form.rule.operands):
        lost = [
            axis
            for axes, factors in zip(tensor.layout.dims, mapping)
            for axis in axes
            if factors[0] not in form.splittable and not any(map(axis.overlaps, working))
        ]
        if lost and not tensor.is_free:
            idle.update(dict.fromkeys(lost))
            sent += reshard_cost(tensor.value.type, tensor.layout.reduced, wanted).bytes_sent
    if sent:
        node.op.remark(
            f"cannot run on shards along {spell_axes(idle)}, so it is replicated there; "
            f"to gather its operands, each device sends {sent:,} bytes"
        )
