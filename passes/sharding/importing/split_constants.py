"""Sharing a constant must not make its users share a sharding, so each gets its own copy."""

from __future__ import annotations

from collections.abc import Iterable

from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.stablehlo import BroadcastInDim, Constant, Iota, Reshape, Slice
from meshir.dialects.stablehlo.base import is_scalar
from meshir.ir.blocks import ValueMap
from meshir.ir.limits import MAX_EXPANDED_OPS
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.values import Value
from meshir.ir.versions import shardy
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.importing.function_copies import FunctionCopier

_REPEATABLE = (Constant, sdy.Constant, Iota, BroadcastInDim, Reshape, Slice)


class SplitConstants(Pass[Module], name="sdy-constant-or-scalar-splitter"):
    """Gives each use of a constant expression, or of a broadcast scalar, a copy of its own."""

    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        splitter = _Splitter(FunctionCopier(root, self.graph))
        for function in self.graph.bottom_up:
            splitter.split_in(function)


class _Splitter:
    def __init__(self, copier: FunctionCopier) -> None:
        self._copier = copier
        self._constant_functions: set[str] = set()
        self._constants: set[Value] = set()  # the results of constant expressions
        self._splittable: set[Value] = set()  # those and the broadcast scalars
        self._originals: list[Operation] = []
        self._copy_count = 0
        self._has_groups = False  # in the function at hand

    def split_in(self, function: Func) -> None:
        ops = function.body.walk()
        self._has_groups = sdy.ShardingGroup in set(map(type, ops))
        self._split(ops)
        if ops and self._keeps_constants(ops):
            self._constant_functions.add(function.sym_name)
        while self._originals:
            _erase_if_unused(self._originals.pop())

    def _split(self, ops: Iterable[Operation]) -> None:
        constants, splittable = self._constants, self._splittable
        for op in ops:
            if type(op) is Constant:
                _convert_constant(op)
            if constants.issuperset(op.operands) and self._keeps_constant(op):
                constants.update(op.results)
            elif type(op) is not BroadcastInDim or not is_scalar(op.operands[0].type):
                if not splittable.isdisjoint(op.operands) and type(op) is not sdy.ShardingGroup:
                    self._split_operands(op)
                continue
            splittable.update(op.results)
            self._originals.append(op)

    def _keeps_constant(self, op: Operation) -> bool:
        """Whether `op` makes constants from constants, and cheaply enough to be repeated."""
        if isinstance(op, _REPEATABLE):
            return True
        if isinstance(op, Call):
            return op.callee in self._constant_functions
        if isinstance(op, sdy.NamedComputation):
            return shardy().splits_named_computations and self._keeps_constants(op.body.block)
        return op.is_elementwise and not op.effects

    def _keeps_constants(self, body: Iterable[Operation]) -> bool:
        return all(op.is_terminator or self._keeps_constant(op) for op in body)

    def _split_operands(self, user: Operation) -> None:
        for index, value in enumerate(user.operands):
            if value in self._splittable and not is_scalar(value.type) and _is_shared(value):
                user.set_operand(index, self._copy_expression(value, user))

    def _copy_expression(self, root: Value, user: Operation) -> Value:
        copies: ValueMap = {}
        pending = [root]
        while pending:
            op = pending[-1].op
            assert op is not None
            missing = [v for v in op.operands if v not in copies and not is_scalar(v.type)]
            if missing:
                pending += reversed(missing)
            elif pending.pop() not in copies:
                self._copy(op, copies, user)
        return copies[root]

    def _copy(self, op: Operation, copies: ValueMap, user: Operation) -> None:
        self._copy_count += 1
        if self._copy_count > MAX_EXPANDED_OPS:
            raise user.error(
                "needs its own copy of a constant expression, and such copies take the module "
                f"past the limit of {MAX_EXPANDED_OPS:,} ops"
            )
        assert op.block is not None
        copy = op.block.insert(op.clone(copies), op)
        if isinstance(op, Call) and isinstance(copy, Call):
            self._copier.give_own_callee(copy)
            if op.callee in self._constant_functions:
                self._constant_functions.add(copy.callee)
        for result in op.results if self._has_groups else ():
            for membership in reversed(_memberships(result)):
                op.block.insert(membership.clone(copies), op)


def _convert_constant(op: Operation) -> None:
    """In place, as the two ops differ only in name. No pass folds or merges an sdy.constant."""
    result = op.results[0]
    result.name = result.authored_name
    op.become(sdy.Constant)


def _is_shared(root: Value) -> bool:
    """Whether the expression needs a copy: if nothing else uses any part of it, it can stay."""
    pending = [root]
    while pending:
        value = pending.pop()
        op = value.op
        assert op is not None
        if len(value.uses) > 1 or len(op.results) > 1 or isinstance(op, Call):
            return True
        pending += [operand for operand in op.operands if not is_scalar(operand.type)]
    return False


def _memberships(value: Value) -> list[Operation]:
    return [user for user, _ in value.uses if type(user) is sdy.ShardingGroup]


def _erase_if_unused(op: Operation) -> None:
    for result in op.results:
        for user, _ in result.uses:
            if type(user) is not sdy.ShardingGroup:
                return
    for result in op.results:
        for membership in _memberships(result) if result.uses else ():
            membership.erase()
    op.erase()
