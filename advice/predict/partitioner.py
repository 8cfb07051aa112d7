"""The pass that writes XLA's choices into a propagated program."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache

from meshir.advice.predict.execution import execution_of
from meshir.advice.predict.resharding import reshard_steps, scattering
from meshir.advice.predict.rules.factors import is_constrained
from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func, functions
from meshir.dialects.stablehlo.collectives import Collective as ManualCollective
from meshir.dialects.stablehlo.conversion import Convert
from meshir.dialects.stablehlo.shape import BroadcastInDim, Reshape, Transpose
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.equality import structural_key
from meshir.ir.flow import passed_through
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Access, Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type
from meshir.ir.values import Value
from meshir.passes.base import Pass, requires
from meshir.passes.partition.program import MeshedModule
from meshir.passes.partition.to_collectives import step_attributes
from meshir.passes.planning.exchanges import EXCHANGES, exchanges_attribute
from meshir.passes.planning.fusion.traits import is_splat
from meshir.passes.planning.routes import Step

_attributes = lru_cache(maxsize=1 << 14)(step_attributes)


class PartitionAsXla(Pass[Module], preserves=(SymbolTable,)):
    """Gives each op the shardings that it runs in, and makes every move a collective.

    As in XLA, equal moves of one value are made once, and so are equal ops.
    """

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        self._module = MeshedModule(root, self.symbols)
        self._layouts: dict[tuple[TensorSharding | None, Type, Scope], Layout] = {}
        self._made: dict[Hashable, Operation] = {}
        self._reductions: list[tuple[Operation, Layout, Layout]] = []
        self._as_made: dict[tuple[Value, Layout], Value] = {}  # results before they were moved
        self._bypassed: list[Value] = []
        for function in functions(root):
            for block in function.body.blocks:
                self._visit(block, self._module.scope)
        for reduction in self._reductions:
            self._scatter(*reduction)
        for value in self._bypassed:
            _erase_unused(value)

    def _visit(self, block: Block, scope: Scope) -> None:
        for op in block:
            if isinstance(op, sdy.Reshard):
                self._reshard(op, scope)
            elif isinstance(op, sdy.ManualComputation):
                self._manual(op, scope)
            elif op.is_terminator or isinstance(op, Call):
                self._hand_over(op, scope)
            elif (op.regions and op.runs()) or op.data_flow_edges():
                self._pass_through(op, scope)
            elif not isinstance(op, sdy.Collective):
                self._compute(op, scope)

    def _layout(self, sharding: TensorSharding | None, type: Type, scope: Scope) -> Layout:
        """On the mesh of `scope`, though its devices may be in another order."""
        key = sharding, type, scope
        if (layout := self._layouts.get(key)) is None:
            if sharding and not sharding.is_fully_replicated:
                mesh = sdy.resolve_mesh(sharding, self.symbols)
                if mesh.axes == scope.mesh.axes:
                    scope = Scope(mesh, sharding.mesh, scope.manual_axes)
            layout = self._layouts[key] = self._module.layout(sharding, type, scope)
        return layout

    def _layout_of(self, value: Value, scope: Scope) -> Layout:
        return self._layout(value.sharding, value.type, scope)

    def _reshard(self, op: sdy.Reshard, scope: Scope) -> None:
        source, target = self._layout_of(op.input, scope), self._layout_of(op.result, scope)
        if source is not target and source.scope is target.scope and not source.unreduced:
            self._deliver(op, 0, execution_of(op, [source, target.reduced]).taken[0], scope)
        self._deliver(op, 0, target, scope)
        if not any(isinstance(user, sdy.Collective) for user, _ in op.result.uses):
            op.result.replace_uses(op.input)
            op.erase()

    def _manual(self, op: sdy.ManualComputation, scope: Scope) -> None:
        inner = self._module.inner_scope(op, scope)
        for index, (value, sharding) in enumerate(zip(op.operands, op.in_shardings)):
            self._deliver(op, index, self._layout(sharding, value.type, scope), scope)
        self._visit(op.body.block, inner)
        end = op.body.block.terminator
        for index, (value, sharding) in enumerate(zip(end.operands, op.out_shardings)):
            self._deliver(end, index, self._layout(sharding, value.type, inner).reduced, inner)

    def _hand_over(self, op: Operation, scope: Scope) -> None:
        if isinstance(op, Call):
            shardings = self.symbols.get(op.callee, Func).input_shardings()
        elif isinstance(function := op.parent, Func) and op in function.exits():
            shardings = function.output_shardings()
        else:
            return
        for index, (value, sharding) in enumerate(zip(op.operands, shardings)):
            self._deliver(op, index, self._layout(sharding, value.type, scope), scope)

    def _pass_through(self, op: Operation, scope: Scope) -> None:
        for block in op.inner_blocks():
            self._visit(block, scope)
        for sources, targets in passed_through(op):
            for user, index in sources:
                self._deliver(user, index, self._layout_of(targets[0], scope), scope)

    def _compute(self, op: Operation, scope: Scope) -> None:
        count = len(op.operands)
        stated = [self._layout_of(value, scope) for value in (*op.operands, *op.results)]
        if all(layout.is_replicated for layout in stated):
            self._merge_with_equal(op)
            return
        own = next(x.scope for x in (*stated[count:], *stated) if not x.is_replicated)
        layouts = [x if x.scope is own else x.replace(scope=own) for x in stated]
        before, taken, made, after, exchanges, groups = execution_of(op, layouts)
        for index, steps in enumerate(before):
            if stated[index].scope is not own:
                self._deliver(op, index, taken[index], scope)
            elif steps and _is_one_number(op.operands[index]) and not taken[index].unreduced:
                self._fill_anew(op, index, taken[index])
            elif steps:
                emit, value = Builder.before(op), op.operands[index]
                op.set_operand(index, self._move(emit, value, stated[index], steps, groups[index]))
        if not all(map(_has_layout, op.results, made)):
            op.set_result_shardings([layout.sharding for layout in made])
        if not (op.is_elementwise or isinstance(op, ManualCollective) or op.access is Access.NONE):
            op.set_attribute(EXCHANGES, exchanges_attribute(exchanges))
        if not any(after):
            self._merge_with_equal(op)
            return
        is_pinned = is_constrained(op)
        emit, uses = Builder.after(op), [list(result.uses) for result in op.results]
        for result, source, steps, its_uses in zip(self._merge_with_equal(op), made, after, uses):
            moved = self._move(emit, result, source, steps if its_uses else ())
            if moved is not result and not (source.unreduced or is_pinned):
                self._as_made[moved, source] = result
            for user, index in its_uses:
                user.set_operand(index, moved)

    def _fill_anew(self, op: Operation, index: int, layout: Layout) -> None:
        """An array of one number is not moved, but made where it is wanted."""
        old = op.operands[index].op
        assert old is not None
        new = Builder.before(op).insert(old.clone())
        new.set_result_shardings([layout.sharding])
        op.set_operand(index, new.result)
        self._bypassed.append(old.result)

    def _merge_with_equal(self, op: Operation) -> Sequence[Value]:
        """Give the results that stand for those of `op` from now on."""
        if op.own_effects() or op.callees() or not op.results:
            return op.results
        if not op.operands and op.access is Access.NONE and op.constant_value() is None:
            return op.results  # its data is elided, and may differ
        key = structural_key(op) if op.regions else (op.signature(), *op.operands)
        first = self._made.setdefault((op.block, key), op)
        if first is not op:
            for old, new in zip(op.results, first.results):
                old.replace_uses(new)
            op.erase()
        return first.results

    def _deliver(self, op: Operation, index: int, target: Layout, scope: Scope) -> None:
        value = op.operands[index]
        source = self._layout_of(value, scope)
        if source.is_replicated and source.scope is not target.scope:
            source = source.replace(scope=target.scope)
        if source is not target and (steps := reshard_steps(value.type, source, target)):
            emit = Builder.before(op)
            if op.is_terminator:
                emit.location = value.location
            op.set_operand(index, self._move(emit, value, source, steps))

    def _move(
        self,
        emit: Builder,
        value: Value,
        source: Layout,
        steps: Sequence[Step],
        group: Hashable = None,
    ) -> Value:
        if steps and (made := self._as_made.get((value, steps[-1].after))):
            self._bypassed.append(value)
            return made
        is_stated = value.sharding or not steps or steps[0].kind.takes_unsharded_operand
        if steps and not (is_stated and _has_layout(value, source)):
            value = emit(sdy.Reshard(value, source.sharding))
        for kind, after in steps:
            key = emit.block, value, kind.name, after, group or None
            if (op := self._made.get(key)) is None:
                attributes = _attributes(source, kind, after)  # type: ignore[arg-type]
                op = self._made[key] = emit.insert(kind.create([value], [value.type], attributes))
                self.statistics[kind.name] += 1
                if kind is sdy.AllReduce:
                    self._reductions.append((op, source, after))
            value, source = op.results[0], after
        return value

    def _scatter(self, op: Operation, partial: Layout, reduced: Layout) -> None:
        """A sum of which each device reads only its own part is a reduce-scatter."""
        views, user = [], _sole_user(op)
        while isinstance(user, Transpose | Reshape | Convert):
            views.append(user)
            user = _sole_user(user)
        if not isinstance(user, sdy.AllSlice):
            return
        layouts = [self._layout_of(user.result, reduced.scope)]
        for view in reversed(views):
            stated = [reduced.scope.replicated(view.operands[0].type), layouts[0]]
            execution = execution_of(view, stated)
            if any(execution.after):
                return
            layouts.insert(0, execution.taken[0])
        if steps := scattering(partial, reduced, layouts[0]):
            op.result.replace_uses(self._move(Builder.before(op), op.operands[0], partial, steps))
            for view, layout in zip(views, layouts[1:]):
                view.set_result_shardings([layout.sharding])
            user.result.replace_uses(user.tensor)
            user.erase()
            op.erase()


def _is_one_number(value: Value) -> bool:
    return is_splat(value.op.x if isinstance(value.op, BroadcastInDim) else value)


def _erase_unused(value: Value) -> None:
    """With the collectives that lead up to it."""
    while (op := value.op) and op.block and op.is_unused:
        source = op.operands[0] if isinstance(op, sdy.Collective) else value
        op.erase()
        if not isinstance(source.op, sdy.Collective):
            return
        value = source


def _sole_user(op: Operation) -> Operation | None:
    return op.result.users[0] if len(op.result.uses) == 1 else None


def _has_layout(value: Value, layout: Layout) -> bool:
    """Whether the value's sharding says just what `layout` does, as a collective needs it to."""
    sharding = value.sharding
    return layout.is_replicated if sharding is None else sharding is layout.sharding
