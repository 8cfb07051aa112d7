"""Letting closed constraints dictate the sharding of their inputs, as propagation could not."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.dialects import func
from meshir.dialects.builtin import Module
from meshir.dialects.sdy import ManualComputation, ShardingConstraint
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import OPEN_DIM, SHARDING_RULE, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.ir.versions import shardy
from meshir.passes.base import Pass, option
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.data_flow import EDGE_OPS, DataFlow, can_hold_sharding
from meshir.passes.sharding.editing import set_sharding, set_shardings
from meshir.passes.sharding.listener import (
    IGNORED_OPTION,
    Cause,
    Listener,
    TakesListener,
    tell_copy,
)
from meshir.passes.sharding.rules import sharding_rule_of

_CONSTRAINING = frozenset({ShardingConstraint, ManualComputation})


class ApplyConstraints(
    TakesListener,
    Pass[Module],
    name="sdy-apply-sharding-constraints",
    preserves=(SymbolTable, CallGraph),
):
    """Copies closed constraints to their inputs, and moves later uses behind chains of them."""

    debug_sharding_origins: bool = option(default=False, help=IGNORED_OPTION)
    debug_propagation_edge_sharding: bool = option(default=False, help=IGNORED_OPTION)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        applier = _Applier(self.listener)
        for op in [op for op in root.walk() if type(op) in _CONSTRAINING]:
            if isinstance(op, ShardingConstraint):
                applier.follow_chain(op)
            for index in range(len(op.operands)):
                applier.dictate(op, index)
        set_shardings(applier.arguments)


class _Applier:
    def __init__(self, listener: Listener | None) -> None:
        self.arguments: dict[Value, TensorSharding] = {}  # to be stored all at once
        self._listener = listener
        self._flow = DataFlow()

    def follow_chain(self, first: ShardingConstraint) -> None:
        """Uses of the input that come after a whole chain of constraints take its result."""
        value = first.input
        if isinstance(value.op, ShardingConstraint) or self._has_sharding(value):
            return
        last = first
        while len(uses := last.result.uses) == 1:
            ((user, _),) = uses
            if not isinstance(user, ShardingConstraint):
                break
            last = user
        if last is first or any(_demands(last.result)):
            return
        if all(user is first for user, _ in _demands(value)):
            value.replace_uses(last.result, lambda user: _may_switch(user, last))

    def dictate(self, op: Operation, index: int) -> None:
        value, sharding = op.operands[index], _demanded(op, index)
        if not sharding.is_fully_closed or self._has_sharding(value):
            return
        if any(_demanded(*use) is not sharding for use in _demands(value)):
            return
        holder = self._flow.holder(value)
        if isinstance(holder.op, EDGE_OPS):
            _constrain_all_uses(value, op, sharding)
            if sharding.unreduced and shardy().puts_unreduced_on_edges:
                dims = (OPEN_DIM,) * len(sharding.dims)
                set_sharding(holder, sharding.replace(dims=dims, replicated=()))
        elif can_hold_sharding(holder):
            self._annotate(holder, op, index)

    def _annotate(self, value: Value, op: Operation, index: int) -> None:
        sharding = _demanded(op, index)
        if value.op is None:
            self.arguments[value] = sharding
        else:
            set_sharding(value, sharding)
        if rule := sharding_rule_of(op):  # Shardy leaves it there, and its tests expect it
            op.set_attribute(SHARDING_RULE, rule)
        if self._listener:
            source = op.regions[0].arguments[index] if op.regions else op.result
            tell_copy(self._listener, Cause.CONSTRAINT, op, source, value, None, sharding)

    def _has_sharding(self, value: Value) -> bool:
        holder = self._flow.holder(value)
        if holder in self.arguments or (found := holder.sharding) is None:
            return holder in self.arguments
        is_blank = bool(found.dims) and found is TensorSharding.open(found.mesh, len(found.dims))
        return not (is_blank and shardy().ignores_open_shardings)


def _demands(value: Value) -> Iterator[tuple[Operation, int]]:
    """The uses of `value` that ask for a sharding."""
    return (use for use in value.uses if type(use[0]) in _CONSTRAINING)


def _demanded(op: Operation, index: int) -> TensorSharding:
    if isinstance(op, ManualComputation):
        return op.in_shardings[index]
    assert isinstance(op, ShardingConstraint)
    return op.sharding


def _may_switch(user: Operation, last: Operation) -> bool:
    return user.block is last.block and not isinstance(user, func.Return) and last.is_before(user)


def _constrain_all_uses(value: Value, asker: Operation, sharding: TensorSharding) -> None:
    """The other targets of the edge of `value` stay free, so a constraint stands in for it."""
    constraint = asker
    if not isinstance(asker, ShardingConstraint):
        constraint = ShardingConstraint(value, sharding)
        constraint.location = asker.location
    emit = Builder.after_definition(value)
    emit.block.insert(constraint, emit.anchor)
    value.replace_uses(constraint.result, lambda user: user is not constraint)
