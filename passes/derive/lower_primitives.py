"""Replacing the ops of users' dialects with standard ones, which other compilers can read."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.ir.builder import Builder
from meshir.ir.dialect import BUNDLED_DIALECTS
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.passes.base import Pass
from meshir.passes.derive.editing import annotated, rule_outcome
from meshir.passes.directives import hand_down_directives


class LowerPrimitives(Pass[Module], name="lower-primitives"):
    """Replaces each op of a user's dialect with its decomposition."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        # Each op comes with the classes whose decompositions it stems from.
        pending: list[tuple[Operation, frozenset[type]]] = [(op, frozenset()) for op in root.walk()]
        while pending:
            op, origins = pending.pop()
            if op.is_registered and op.dialect.name not in BUNDLED_DIALECTS:
                if type(op) in origins:
                    raise op.error("cannot be lowered, as its decomposition leads back to it")
                made = _lower(op, rewriter)
                pending += ((new, origins | {type(op)}) for new in made)
                self.statistics["ops lowered"] += 1


def _lower(op: Operation, rewriter: Rewriter) -> list[Operation]:
    """Give the new ops."""
    made: list[Operation] = []
    emit = Builder.before(op)
    emit.on_insert = made.append
    values = rule_outcome(op, "decompose", emit, op.decompose(emit), op.result_types)
    if values is None:
        raise op.error(
            "has no decomposition to be lowered to; give it one with define_decomposition"
        )
    hand_down_directives(op, made)
    pairs = zip(filter(None, values), op.results)
    rewriter.replace(op, [annotated(emit, value, result.sharding, op) for value, result in pairs])
    return [member for new in made for member in new.walk()]
