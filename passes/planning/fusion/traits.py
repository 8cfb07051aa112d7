"""What fusion needs to know about an op, worked out once for all ops that are alike."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.base import Movement
from meshir.dialects.stablehlo.contraction import Contraction, Product
from meshir.dialects.stablehlo.trip_counts import counting_ops
from meshir.ir.effects import ANNOTATES, COMMUNICATES
from meshir.ir.operation import Operation
from meshir.ir.sharding_rule import ShardingRule
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.directives import has_directives
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.fusion.placement import NO_CHANGES, SHARDED_COPIES, Changes, Placement
from meshir.passes.planning.op_cost import local_bytes
from meshir.passes.planning.work import Kernel

# Every element of the operand is in the result, in a place that follows from its index.
_REARRANGEMENTS = (hlo.Broadcast, hlo.BroadcastInDim, hlo.Reshape, hlo.Transpose)
VIEWS = (*_REARRANGEMENTS, hlo.Convert, *SHARDED_COPIES)
LOADS = (*VIEWS, hlo.Slice)  # what a contraction can do as it loads an operand
_REGULAR = (*_REARRANGEMENTS, Contraction, hlo.Reduce, hlo.BatchNormInference)
_SINKS = (hlo.DynamicUpdateSlice, hlo.Scatter, hlo.SelectAndScatter, hlo.Sort)
_MOST_TENSORS = 1024  # an op with more would not fit in the parameters of a kernel


class Role(Enum):
    LOOP = auto()  # any one element of the result can be computed on its own, cheaply
    REDUCTION = auto()
    CONTRACTION = auto()
    SINK = auto()  # it can compute its operands as it reads them, but writes its result to memory


class Traits(NamedTuple):
    """`work` is that of the op on its own, and `sizes` has the bytes of operands, then results.

    An op `covers` its operands if it reads all of each, at indices that `rule` describes; `rule`
    is None for an elementwise op.
    """

    role: Role
    work: Kernel
    sizes: Sequence[int]
    rule: ShardingRule | None
    covers: bool
    changes: Changes


class TraitTable:
    def __init__(
        self,
        ops: Sequence[Operation],
        symbols: SymbolTable,
        effects: EffectAnalysis,
        costs: CostModel,
    ) -> None:
        self._symbols, self._effects, self._costs = symbols, effects, costs
        self._placement = Placement(ops, symbols)
        self._like_ops: dict[Hashable, Traits | None] = {}
        loops = (op for op in ops if isinstance(op, hlo.While))
        # These stay out, so that a counted loop can still be recognized as one.
        self._of_op: dict[Operation, Traits | None] = {
            op: None for loop in loops for op in counting_ops(loop)
        }

    def of(self, op: Operation) -> Traits | None:
        """None for an op that stays out of all kernels."""
        if op not in self._of_op:
            self._of_op[op] = self._look_up(op)
        return self._of_op[op]

    def is_fence(self, op: Operation) -> bool:
        """Whether the ops on one side of `op` may not join those on the other, related or not."""
        return self.of(op) is None and not self._effects.of(op) <= ANNOTATES | COMMUNICATES

    def _look_up(self, op: Operation) -> Traits | None:
        if op.regions and not self._is_self_contained(op):
            return None
        if isinstance(op, SHARDED_COPIES) and not self._placement.is_idle(op):
            return None
        key = op.signature(), self._placement.around(op), op.flops() if op.regions else 0
        if key not in self._like_ops:
            role = role_of(op)
            self._like_ops[key] = self._traits(op, role) if role and is_plain(op) else None
        return self._like_ops[key]

    def _is_self_contained(self, op: Operation) -> bool:
        return (
            role_of(op) is not None
            and self._effects.only_annotates(op)
            and all(map(is_splat, op.captured_values()))
        )

    def _traits(self, op: Operation, role: Role) -> Traits:
        values = (*op.operands, *op.results)
        sizes = [local_bytes(value.type, value.sharding, self._symbols) or 0 for value in values]
        work = next(iter(self._costs.of(op).kernels), Kernel(0, 0, 0))
        rule = None if op.is_elementwise else op.sharding_rule()
        covers = op.is_elementwise or (isinstance(op, _REGULAR) and rule is not None)
        return Traits(
            role,
            work,
            sizes,
            rule,
            covers,
            NO_CHANGES if isinstance(op, SHARDED_COPIES) else self._placement.changes(op),
        )


def is_splat(value: Value) -> bool:
    """Whether `value` is a constant of one number, which any kernel can hold for nothing."""
    elements = value.constant
    return elements is not None and elements.is_splat


def role_of(op: Operation) -> Role | None:
    if isinstance(op, SHARDED_COPIES):
        return Role.LOOP
    if op.own_effects() or isinstance(op, sdy.SdyOp):
        return None
    if isinstance(op, Product):
        return Role.CONTRACTION
    if isinstance(op, hlo.Reduce | hlo.ReduceWindow):
        return Role.REDUCTION
    if isinstance(op, _SINKS):
        return Role.SINK
    only_moves = isinstance(op, Movement) and op.flops() == 0
    is_loop = only_moves or op.is_elementwise or isinstance(op, hlo.BatchNormInference)
    return Role.LOOP if is_loop else None


def is_plain(op: Operation) -> bool:
    """Whether the sizes are known, and nothing ties the op to its place."""
    types = op.operand_types + op.result_types
    return (
        bool(op.results)
        and len(types) <= _MOST_TENSORS
        and all(isinstance(type, TensorType) and type.byte_size > 0 for type in types)
        and not has_directives(op)
    )
