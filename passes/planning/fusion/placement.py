"""Where shardings change, as far as the module says so far."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from meshir.dialects import sdy
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.planning.op_cost import Shardings, reshard_plan
from meshir.passes.sharding.exporting.resharding import same_placement

SHARDED_COPIES = (sdy.ShardingConstraint, sdy.Reshard)


class Changes(NamedTuple):
    """The operands that are resharded before an op runs, and whether a result is afterwards."""

    operands: frozenset[int] = frozenset()
    results: bool = False


NO_CHANGES = Changes()


class Placement:
    """After propagation, a value without a sharding is replicated. Before, it may yet get any.

    With explicit axes JAX follows each op with a constraint. That settles the op's result if
    its operands are settled, and the constraint is then often idle.
    """

    def __init__(self, ops: Sequence[Operation], symbols: SymbolTable) -> None:
        self._symbols = symbols
        self._is_propagated = any(SHARDING in found for found in {op.attributes for op in ops})
        self._settled: dict[Value, TensorSharding] = {}
        if not self._is_propagated and any(type(op) in SHARDED_COPIES for op in ops):
            for op in ops:
                if len(op.results) == 1 and (sharding := self._settle(op)):
                    self._settled[op.result] = sharding

    def _settle(self, op: Operation) -> TensorSharding | None:
        if op.result.sharding:
            return None
        given = {self.of(value) for value in op.operands if not _fits_anywhere(value)}
        if None in given:
            return None
        asked = {user.result.sharding for user, _ in op.result.uses if type(user) in SHARDED_COPIES}
        candidates = asked or (given if op.is_elementwise else set())
        return candidates.pop() if len(candidates) == 1 else None

    def of(self, value: Value) -> TensorSharding | None:
        return self._settled.get(value) or value.sharding

    def around(self, op: Operation) -> Shardings:
        """The shardings of the operands, and then of the results."""
        return tuple([self.of(value) for value in (*op.operands, *op.results)])

    def changes(self, op: Operation) -> Changes:
        shardings, count = self.around(op), len(op.operands)
        if all(sharding is None or sharding.is_fully_replicated for sharding in shardings):
            return NO_CHANGES
        if (plan := reshard_plan(op, shardings, self._symbols)) is None:
            return Changes(frozenset(range(count)), bool(count) and self._is_propagated)
        moved = {index for index, wanted in enumerate(plan.wanted) if wanted}
        if self._is_propagated:
            is_reduced = bool(plan.reduced)
        else:
            is_reduced = bool(plan.reduced) and min(moved, default=count) >= count
            known = {index for index, sharding in enumerate(shardings) if sharding}
            moved &= known if len(known) > 1 else set()
        return Changes(frozenset(moved), is_reduced or max(moved, default=-1) >= count)

    def is_idle(self, op: Operation) -> bool:
        """Whether a constraint or reshard asks for nothing but what its operand has anyway."""
        (value,), wanted = op.operands, op.result.sharding
        assert wanted is not None
        if op.is_unused:
            return False
        if _fits_anywhere(value) or wanted is TensorSharding.open(wanted.mesh, len(wanted.dims)):
            return not wanted.unreduced
        given = self.of(value)
        if given is None and not self._is_propagated:
            return False
        if value.op and value in self._settled and self.changes(value.op) != NO_CHANGES:
            return False
        sums = given.unreduced if given else ()
        return sums == wanted.unreduced and same_placement(given, wanted, self._symbols)


def _fits_anywhere(value: Value) -> bool:
    """Whether every device has all of `value`, or can make it."""
    if (elements := value.constant) is not None:
        return elements.is_splat
    is_scalar = isinstance(value.type, TensorType) and not value.rank
    return is_scalar and not (value.sharding and value.sharding.unreduced)
