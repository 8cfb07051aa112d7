"""The program as XLA hands it to Shardy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from meshir.dialects.builtin import Module
from meshir.dialects.chlo.base import ChloOp
from meshir.dialects.chlo.ragged_dot import RaggedDot
from meshir.dialects.chlo.top_k import TopK
from meshir.dialects.func import Func
from meshir.dialects.sdy import ShardingConstraint
from meshir.dialects.stablehlo.control_flow import While
from meshir.dialects.stablehlo.dims import is_increasing
from meshir.dialects.stablehlo.shape import BroadcastInDim, Concatenate, Reshape
from meshir.dialects.stablehlo.targets.rules import top_k
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.effects import ANNOTATES, PURE
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Replacement, Rewriter
from meshir.ir.sharding import SHARDING, SHARDING_RULE, TensorSharding
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule, pointwise_rule
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import is_static_tensor
from meshir.ir.values import Value
from meshir.passes.base import Pass, Pipeline
from meshir.passes.inlining import Inliner
from meshir.passes.optimize.dce import Dce
from meshir.passes.optimize.rules.control_flow import capture_loop_invariants
from meshir.passes.sharding.foreign.entry import ImportShardings
from meshir.passes.sharding.listener import TakesListener
from meshir.passes.sharding.propagation.pipeline import PropagationPipeline


class PrepareAsXla(Pipeline):
    """Inlines and simplifies, as XLA does before it propagates.

    Equal ops stay apart, since XLA merges them only once each has been sharded on its own.
    """

    def passes(self) -> Iterator[Pass[Any]]:
        yield from (ImportShardings(), _InlineAll(), _LowerToHlo(), Dce())


class _InlineAll(Inliner):
    def opens(self, call: Operation, callee: Func) -> bool:
        return bool(call.runs())


class _LowerToHlo(Pass[Module], preserves=(SymbolTable,)):
    """Makes the changes on the way to HLO that bear on propagation."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        pending = root.walk()[::-1]
        while pending:
            op = pending.pop()
            if (
                not isinstance(op, BroadcastInDim | Concatenate | While | ChloOp)
                or op.block is None
            ):
                continue
            emit = rewriter.before(op)
            emit.on_insert = lambda new: pending.extend(new.walk())
            if isinstance(op, ChloOp) and (rule := rule_of_expansion(op)):
                op.set_attribute(SHARDING_RULE, op.attributes.get(SHARDING_RULE) or rule)
            elif SHARDING not in op.attributes and (values := _simplified(op, emit)):
                rewriter.replace(op, values)


def _simplified(op: Operation, emit: Builder) -> Replacement | None:
    if isinstance(op, While):
        return capture_loop_invariants(op)
    if isinstance(op, BroadcastInDim):
        return _as_reshape(op, emit)
    if isinstance(op, Concatenate):
        return op.fold()
    if (made := op.decompose(emit)) is None:
        return None
    return [emit.place(value) for value in ([made] if isinstance(made, Value) else made) if value]


def _as_reshape(op: BroadcastInDim, emit: Builder) -> Value | None:
    """Shardings cross a reshape in the first round, but a broadcast only later."""
    source = op.x.tensor_type
    if not op.type.is_static or source.element_count != op.type.element_count:
        return None
    if source is op.type and is_increasing(op.broadcast_dimensions):
        return op.x
    return emit(Reshape(op.x, op.type)) if is_increasing(op.broadcast_dimensions) else None


def rule_of_expansion(op: Operation) -> ShardingRule | None:
    """For an op that stays whole, and is sharded as what XLA makes of it would be."""
    types = op.operand_types + op.result_types
    if not all(map(is_static_tensor, types)):
        return None
    if isinstance(op, TopK):
        return top_k(op)
    if isinstance(op, RaggedDot):
        return _ragged_dot_rule(op)
    has_one_shape = len({value.shape for value in (*op.operands, *op.results)}) == 1
    return pointwise_rule(op) if op.is_elementwise and has_one_shape else None


def _ragged_dot_rule(op: RaggedDot) -> ShardingRule:
    """That of a dot, but a device needs all of the ragged dimension to find its groups."""
    numbers, rule = op.ragged_dot_dimension_numbers, RuleBuilder(op)
    batch, rows, depth = numbers.lhs_runs(op.lhs.rank)
    _, rhs_batch, rhs_depth, columns = numbers.rhs_runs(op.rhs.rank)
    kept = [*zip(batch, rhs_batch), *((d, None) for d in rows), *((None, d) for d in columns)]

    def kind(dim: int | None, usual: FactorKind) -> FactorKind:
        return FactorKind.NEED_REPLICATION if dim in numbers.lhs_ragged_dimensions else usual

    for place, pair in enumerate(kept, op.type.rank - len(kept)):
        rule.add(op.type.shape[place], pair, place, kind(pair[0], FactorKind.PLAIN))
    for left, right in zip(depth, rhs_depth):
        rule.add(op.lhs.shape[left], (left, right), None, kind(left, FactorKind.REDUCTION))
    return rule.build()


class PropagateAsXla(TakesListener, Pipeline):
    """Propagates in a prepared program.

    The order of ops decides races between shardings, so meanwhile they stand as HLO lists them.
    """

    def passes(self) -> Iterator[Pass[Any]]:
        ops = self.analyses.module.walk()
        written = {op: place for place, op in enumerate(ops)}

        def as_written(block: Block) -> list[Operation]:
            known = (op for op in block if op in written and not op.is_terminator)
            return [*sorted(known, key=written.__getitem__), *block]

        yield from through_hlo()
        yield from (PropagationPipeline().with_listener(self.listener), _Reorder(as_written))


def through_hlo() -> list[Pass[Module]]:
    """What HLO does to a prepared program. It lists ops depth first, and effects in their order."""
    order = _Reorder(lambda block: [op for op in block if op.is_unused or _may_have_effects(op)])
    return [_OpenLoopCaptures(), order]


def _may_have_effects(op: Operation) -> bool:
    members = op.walk() if op.regions else (op,)
    return any(
        member.callees() or member.own_effects() not in (PURE, ANNOTATES)
        for member in members
        if not member.is_terminator
    )


class _Reorder(Pass[Module], preserves=(SymbolTable,)):
    """Puts the `wanted` ops of each block in that order, each behind those that it needs."""

    def __init__(self, wanted: Callable[[Block], list[Operation]]) -> None:
        super().__init__()
        self._wanted = wanted

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for op in root.walk():
            if op.regions and (isinstance(op, Func) or op.runs()):
                for block in op.inner_blocks():
                    self._reorder(block)

    def _reorder(self, block: Block) -> None:
        pending = [(op, False) for op in reversed(self._wanted(block))]
        seen = set()
        while pending:
            op, is_ready = pending.pop()
            if is_ready:
                block.insert(op, None)
            elif op not in seen:
                seen.add(op)
                makers = (value.op for value in reversed(op.values_read()))
                needed = (at for at in makers if at and at.block is block and at not in seen)
                pending += [(op, True), *((at, False) for at in needed)]


class _OpenLoopCaptures(Pass[Module], preserves=(SymbolTable,)):
    """Lets a loop see an annotated value from outside in a sharding of its own choice.

    So a weight that the loop wants in another layout is moved once, and not in every trip.
    """

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for loop in [op for op in root.walk() if type(op) is While]:
            inside = set(loop.walk()[1:])
            for value in loop.captured_values():
                if (sharding := value.sharding) and sharding.dims and not sharding.unreduced:
                    opened = TensorSharding.open(sharding.mesh, len(sharding.dims))
                    constrained = rewriter.before(loop)(ShardingConstraint(value, opened))
                    value.replace_uses(constrained, where=inside.__contains__)
