"""Reshards become the collectives that carry them out."""

from __future__ import annotations

from collections.abc import Callable

from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.ir.attributes import Dictionary
from meshir.ir.builder import Builder
from meshir.ir.layout import Layout, Scope, added_axes, reduced_axes
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type
from meshir.ir.values import Value
from meshir.passes.base import Pass, option, requires
from meshir.passes.planning.routes import Step, changing_order, route
from meshir.passes.sharding.exporting.resharding import replicated_like

Recipe = list[tuple[type[Operation], Dictionary]]


class ReshardToCollectives(
    Pass[Module], name="sdy-reshard-to-collectives", preserves=(SymbolTable,)
):
    """Replaces each reshard with the collectives that send the least, and shares equal ones."""

    keep_redundant_reshards: bool = option(default=False, help="leave reshards that move nothing")
    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        self._recipes: dict[tuple[object, ...], Recipe | None] = {}
        self._made: dict[tuple[object, ...], Value] = {}
        for op in root.walk():
            if type(op) is sdy.Reshard:
                self._expand(op, rewriter)

    def _expand(self, op: sdy.Reshard, rewriter: Rewriter) -> None:
        (value,) = op.operands
        bound = (a for o in op.ancestors() if isinstance(o, sdy.SdyOp) for a in o.bound_axes())
        key = value.type, value.sharding, op.sharding, frozenset(bound)
        if key not in self._recipes:
            self._recipes[key] = self._recipe(*key)
        recipe = self._recipes[key]
        if recipe is None or (not recipe and self.keep_redundant_reshards):
            return
        emit = Builder.before(op)
        for kind, attributes in recipe:
            step = op.block, value, kind, attributes
            if step not in self._made:
                self._made[step] = emit(kind.create([value], [value.type], attributes))
                self.statistics[kind.name] += 1
            value = self._made[step]
        rewriter.replace(op, value)

    def _recipe(
        self,
        type: Type,
        source: TensorSharding | None,
        target: TensorSharding,
        bound: frozenset[str],
    ) -> Recipe | None:
        """None if no collectives lead from the one mesh to the other."""
        start = source or replicated_like(target)
        old, new = (
            Scope(sdy.resolve_mesh(sharding, self.symbols), sharding.mesh, bound)
            for sharding in (start, target)
        )
        if old.mesh.axes != new.mesh.axes:
            if start.is_fully_replicated or not target.is_fully_replicated:
                return None
            new = old
        stated = [Layout.of(sharding, old.mesh).replace(scope=old) for sharding in (start, target)]
        if old.mesh is new.mesh and stated[0] is stated[1]:
            return []
        first, last = (old.nearest(sharding, old.mesh) for sharding in (start, target))
        steps = [Step(sdy.CollectivePermute, first)] * (first is not stated[0])
        steps += route(type, first, last)
        steps += [Step(sdy.CollectivePermute, stated[1])] * (last is not stated[1])
        if old.mesh is not new.mesh:
            steps = changing_order(steps, stated[0], new)
        if source is None and not steps[0].kind.takes_unsharded_operand:
            steps.insert(0, Step(sdy.AllSlice, stated[0]))
        befores = [stated[0], *(step.after for step in steps)]
        return [(step.kind, step_attributes(before, *step)) for before, step in zip(befores, steps)]


def step_attributes(before: Layout, kind: type[sdy.Collective], after: Layout) -> Dictionary:
    """The attributes of the collective that takes this step."""
    op = kind.create()
    op.update(out_sharding=after.sharding)
    if kind is not sdy.CollectivePermute:
        field, describe = _PARAMETERS[kind]
        op.update(**{field: describe(before, after)})
    if kind in (sdy.AllReduce, sdy.ReduceScatter):
        op.update(reduction_op=before.reduction)
    return op.attributes


def _moves(before: Layout, after: Layout) -> list[sdy.AxisMove]:
    gained = added_axes(before, after)
    lost = enumerate(added_axes(after, before))
    return [sdy.AxisMove(axes, source, gained.index(axes)) for source, axes in lost if axes]


_PARAMETERS: dict[type[sdy.Collective], tuple[str, Callable[[Layout, Layout], object]]] = {
    sdy.AllSlice: ("slicing_axes", added_axes),
    sdy.ReduceScatter: ("reduce_scatter_axes", added_axes),
    sdy.AllGather: ("gathering_axes", lambda before, after: added_axes(after, before)),
    sdy.ShardedToUnreduced: ("axes", lambda before, after: added_axes(after, before)),
    sdy.AllReduce: ("reduction_axes", reduced_axes),
    sdy.ReplicatedToUnreduced: ("axes", lambda before, after: reduced_axes(after, before)),
    sdy.AllToAll: ("params", _moves),
}
