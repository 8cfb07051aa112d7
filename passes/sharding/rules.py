"""Finding the sharding rule of an op."""

from __future__ import annotations

from collections.abc import Hashable

from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING_RULE
from meshir.ir.sharding_rule import ShardingRule


def sharding_rule_of(op: Operation, conservative: bool = False) -> ShardingRule | None:
    """The rule in the op's `sdy.sharding_rule` attribute, or else the one that the op states."""
    written = op.attributes.entries.get(SHARDING_RULE)
    if isinstance(written, ShardingRule):
        return written
    return op.conservative_sharding_rule() if conservative else op.sharding_rule()


class ShardingRules:
    """`sharding_rule_of`, worked out once for all ops that are alike."""

    def __init__(self, conservative: bool = False) -> None:
        self.conservative = conservative
        self._known: dict[Hashable, ShardingRule | None] = {}

    def of(self, op: Operation) -> ShardingRule | None:
        if op.rule_depends_on_context:
            return sharding_rule_of(op, self.conservative)
        signature = op.signature()
        if signature not in self._known:
            self._known[signature] = sharding_rule_of(op, self.conservative)
        return self._known[signature]
