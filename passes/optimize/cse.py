"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo.constant import Constant, ConstantLike
from meshir.ir.blocks import Block
from meshir.ir.effects import ANNOTATES
from meshir.ir.equality import structural_key
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.kept_shardings import is_annotation
from meshir.passes.optimize.evaluation import is_sdy


class _Scope:
    """What is known in a block and in the loops and branches within it.

    Any other region starts a new scope: a manual computation is isolated, and XLA lets the
    region of a reduction or a sort use nothing from outside.
    """

    def __init__(self, block: Block) -> None:
        self.block = block
        self.visible: dict[Hashable, Operation] = {}
        self.constants: dict[Hashable, Operation] = {}  # also those that are not visible


class Cse(Pass[Module], name="cse", preserves=(SymbolTable,)):
    """Replaces each pure op with an identical one that dominates it."""

    effects: EffectAnalysis = requires(EffectAnalysis)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        # Merging two values would also merge their groups and their unused constraints.
        annotations = [op for op in root.walk() if op.effects is ANNOTATES and is_annotation(op)]
        self._annotated = {value.op for op in annotations for value in op.operands}
        self._visit_regions(root, None)

    def _visit_regions(self, op: Operation, scope: _Scope | None) -> None:
        outer = scope if scope and not op.is_isolated and op.runs() else None
        for block in op.inner_blocks():
            self._visit(block, outer or _Scope(block))

    def _visit(self, block: Block, scope: _Scope) -> None:
        visible = scope.visible
        inherited = len(visible)
        for op in block:
            if op.regions:
                self._visit_regions(op, scope)
            if not op.results or op in self._annotated:
                continue
            key = _key(op)
            first = visible.setdefault(key, op)
            if first is op and type(op) is Constant:
                first = visible[key] = _shared_constant(op, key, scope)
            if first is not op and self._is_mergeable(op):
                self.statistics["ops merged"] += 1
                _merge(op, first)
        while len(visible) > inherited:
            visible.popitem()

    def _is_mergeable(self, op: Operation) -> bool:
        if isinstance(op, ConstantLike):
            return not is_sdy(op) and not op.is_elided
        return self.effects.is_pure(op) if op.regions or op.callees() else not op.own_effects()


def _key(op: Operation) -> Hashable:
    """Like `structural_key`, but quicker for the usual op."""
    if op.regions or len(op.results) != 1:
        return structural_key(op)
    operands = op.operands
    if op.is_commutative and id(operands[0]) > id(operands[-1]):
        operands = operands[::-1]
    return op.name, op.attributes, op.results[0].type, *operands


def _shared_constant(op: Operation, key: Hashable, scope: _Scope) -> Operation:
    """An equal constant from a region that has ended, moved to where both can use it; or `op`."""
    first = scope.constants.setdefault(key, op)
    if first is not op and first.block is None:  # it went with a duplicate loop or branch
        first = scope.constants[key] = op
    if first is not op:
        scope.block.insert(first, scope.block.first)
    return first


def _merge(duplicate: Operation, first: Operation) -> None:
    for old, new in zip(duplicate.results, first.results):
        old.replace_uses(new)
    duplicate.erase()
