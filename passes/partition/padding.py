"""Growing sharded dimensions until their axes divide them."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call
from meshir.dialects.sdy.base import IdentityOp
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.dense import Scalar
from meshir.ir.flow import passed_through
from meshir.ir.layout import Layout, Scope, blocks_nest, padded_size
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING_RULE
from meshir.ir.sharding_rule import ShardingRule, TensorMapping
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Shape, TensorType
from meshir.ir.values import Use, Value
from meshir.passes.base import Pass, requires
from meshir.passes.partition.forms import Strategy
from meshir.passes.partition.program import MeshedModule
from meshir.passes.partition.strategies import Catalog


class PadForDivisibility(Pass[Module], name="sdy-pad-for-divisibility", preserves=(SymbolTable,)):
    """Pads each dimension that its axes do not divide, and masks the padding before reductions.

    Ops that move elements along a dimension keep its true size there. Neither the slice before
    them nor the pad after them changes what a device holds.
    """

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        self._program, self._catalog = MeshedModule(root, self.symbols), Catalog()
        self._cuts: dict[Value, Value] = {}  # from a value at its true size to the padded one
        self._divides: dict[object, bool] = {}
        self._uneven: set[Value] = set()  # the values that have or need padding
        for function, scope in self._program.functions():
            self._pad_block(function.body.block, scope)
        for value in self._cuts:
            if not value.uses and value.op is not None:
                value.op.erase()

    def _pad_block(self, block: Block, scope: Scope) -> None:
        program, uneven = self._program, self._uneven
        self._note_uneven(block.arguments, scope)
        for op in block:
            if op.results and op.results[0] in self._cuts:
                continue
            self._note_uneven(op.results, scope)
            if op.callees():
                program.reach(op, scope)
            if program.passes_shards(op):
                self._pad_control_flow(op, scope)
            elif isinstance(op, sdy.ManualComputation):
                self._pad_block(op.body.block, program.inner_scope(op, scope))
            elif uneven and not (uneven.isdisjoint(op.operands) and uneven.isdisjoint(op.results)):
                self._pad_op(op, scope)

    def _note_uneven(self, values: Sequence[Value], scope: Scope) -> None:
        for value in values:
            key = value.type, value.sharding, scope
            if key not in self._divides:
                self._divides[key] = self._program.layout_of(value, scope).divides(value.type)
            if not self._divides[key]:
                self._uneven.add(value)

    def _pad_op(self, op: Operation, scope: Scope) -> None:
        if isinstance(op, sdy.Collective):
            self._pad_collective(op, scope)
        elif not (op.is_terminator or isinstance(op, Call | IdentityOp | sdy.ShardingGroup)):
            self._pad_factors(op, scope)

    def _pad_collective(self, op: sdy.Collective, scope: Scope) -> None:
        shape = op.tensor.shape
        before, after = (self._program.layout_of(x, scope) for x in (op.tensor, op.result))
        if 0 not in shape and all(map(blocks_nest, shape, before.counts, after.counts)):
            padded = tuple(map(max, before.padded_shape(shape), after.padded_shape(shape)))
            self._grow_operand((op, 0), padded)
            self._grow(op.result, padded)

    def _pad_control_flow(self, op: Operation, scope: Scope) -> None:
        grown: list[tuple[Use, Shape]] = []
        for sources, targets in passed_through(op):
            layout = self._program.layout_of(targets[0], scope)
            if not layout.divides(targets[0].type):
                padded = layout.padded_shape(targets[0].shape)
                grown += [(source, padded) for source in sources]
                for target in targets:
                    self._grow(target, padded)
        for region in op.regions:
            self._pad_block(region.block, scope)
        for source, shape in grown:
            self._grow_operand(source, shape)

    def _pad_factors(self, op: Operation, scope: Scope) -> None:
        layouts = [
            [self._program.layout_of(x, scope) for x in xs] for xs in (op.operands, op.results)
        ]
        form, strategy = self._catalog.running(op, scope, *layouts)
        rule = form.rule

        def padded(value: Value, layout: Layout, mapping: TensorMapping) -> Shape:
            dims = zip(value.shape, layout.counts, mapping)
            return tuple(n if fs[0] in rule.permutation else padded_size(n, k) for n, k, fs in dims)

        emit, operands = Builder.before(op), list(op.operands)
        for index, (x, layout, mapping) in enumerate(
            zip(operands, strategy.operands, rule.operands)
        ):
            if layout.axes:
                shape = padded(x, layout, mapping)
                dims = enumerate(zip(x.shape, shape, mapping))
                masked = [dim for dim, (a, b, fs) in dims if a != b and fs[0] in rule.reduction]
                operands[index] = self._resized(
                    emit, x, shape, masked, form.neutral(index) if masked else 0
                )
        types = [
            x.tensor_type.with_shape(padded(x, layout, mapping)) if layout.axes else x.type
            for x, layout, mapping in zip(op.results, strategy.results, rule.results)
        ]
        if operands == op.operands and tuple(types) == op.result_types:
            return
        new = emit.insert(form.build(operands, types, [region.take() for region in op.regions]))
        new.set_result_shardings([result.sharding for result in op.results])
        if op.attributes.get(SHARDING_RULE) is rule:
            new.set_attribute(SHARDING_RULE, _resized_rule(rule, strategy, scope))
        for old, result in zip(op.results, new.results):
            result.name = old.name
            old.replace_uses(
                result if result.type is old.type else self._cut(emit, result, old.shape)
            )
        op.detach()

    def _grow_operand(self, use: Use, shape: Shape) -> None:
        user, index = use
        user.set_operand(index, self._resized(Builder.before(user), user.operands[index], shape))

    def _grow(self, value: Value, shape: Shape) -> None:
        """Give a value a larger type. Its users get it cut back to size."""
        if shape != value.shape:
            true_shape, uses = value.shape, list(value.uses)
            value.set_type(value.tensor_type.with_shape(shape))
            cut = self._cut(Builder.after_definition(value), value, true_shape)
            for user, index in uses:
                user.set_operand(index, cut)

    def _cut(self, emit: Builder, padded: Value, shape: Shape) -> Value:
        cut = _sliced(emit, padded, shape)
        self._cuts[cut] = padded
        self._uneven.add(cut)
        return cut

    def _resized(
        self,
        emit: Builder,
        x: Value,
        shape: Shape,
        masked: Sequence[int] = (),
        fill: Scalar | None = 0,
    ) -> Value:
        """`x`, which has its true size, in a larger shape; with `fill` behind it along `masked`."""
        if shape == x.shape:
            return x
        padded = self._cuts.get(x, x)
        sizes = enumerate(zip(x.shape, padded.shape, shape))
        kept = tuple(true if dim in masked else min(old, new) for dim, (true, old, new) in sizes)
        x = x if kept == x.shape else _sliced(emit, padded, kept)
        if kept == shape:
            return x
        assert fill is not None
        zeros, high = (0,) * x.rank, tuple(new - old for old, new in zip(kept, shape))
        pad = hlo.Pad(
            x, hlo.Constant.splat(TensorType((), x.element_type), fill).result, zeros, high, zeros
        )
        pad.set_result_shardings([x.sharding])
        return emit(pad)


def _sliced(emit: Builder, x: Value, shape: Shape) -> Value:
    if shape == x.shape:
        return x
    op = hlo.Slice(x, (0,) * x.rank, shape, (1,) * x.rank)
    op.set_result_shardings([x.sharding])
    return emit(op)


def _resized_rule(rule: ShardingRule, strategy: Strategy, scope: Scope) -> ShardingRule:
    counts = map(scope.mesh.size_of, strategy.factors)
    return rule.replace(sizes=tuple(map(padded_size, rule.sizes, counts)))
