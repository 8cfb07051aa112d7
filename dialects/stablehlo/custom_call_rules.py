"""The sharding rules of the custom calls that XLA knows. Operands of other shapes get no rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from meshir.ir.operation import Operation
from meshir.ir.sharding_rule import (
    FactorKind,
    RuleBuilder,
    ShardingRule,
    pointwise_rule,
    unsplit_kind,
)
from meshir.ir.versions import shardy

_WHOLE = FactorKind.NEED_REPLICATION


def _has_ranks(op: Operation, operands: Sequence[int], results: Sequence[int]) -> bool:
    found = [value.rank for value in op.operands], [value.rank for value in op.results]
    return found == (list(operands), list(results))


def _pointwise(op: Operation) -> ShardingRule | None:
    rank = op.results[0].rank
    fits = all(value.rank == 0 or value.rank >= rank for value in (*op.operands, *op.results))
    return pointwise_rule(op) if fits else None


def _x64_combine(op: Operation) -> ShardingRule | None:
    result = op.results[0]
    is_state = any(user.name == "stablehlo.rng_bit_generator" for user in result.users)
    if is_state and result.rank == 1:
        return RuleBuilder(op).add(result.shape[0], 0, 0, _WHOLE, blocked=True).build()
    return _pointwise(op)


def _eigh(op: Operation) -> ShardingRule | None:
    shape = op.results[0].shape
    row, column = len(shape) - 2, len(shape) - 1
    if row < 0 or not _has_ranks(op, [len(shape)], [len(shape), column]):
        return None
    rule = RuleBuilder(op).add_pointwise(shape[:row]).add(shape[row], row, [row], unsplit_kind())
    return rule.add(shape[column], column, [column, row], unsplit_kind()).build()


def _matrix_and_scales(op: Operation, scales_are_operand: bool) -> ShardingRule | None:
    """A matrix in and out, and a vector of Householder scales on one side."""
    shape = op.results[0].shape
    row, column = len(shape) - 2, len(shape) - 1
    alone, paired = [len(shape)], [len(shape), column]
    ranks = (paired, alone) if scales_are_operand else (alone, paired)
    if row < 0 or not _has_ranks(op, *ranks):
        return None
    rule = RuleBuilder(op).add_pointwise(shape[:row])
    for dim in (row, column):
        rule.add(shape[dim], [dim], [dim], _WHOLE)
    if scales_are_operand:
        return rule.add(op.operands[1].shape[row], [None, row], None, _WHOLE).build()
    return rule.add(op.results[1].shape[row], None, [None, row], _WHOLE).build()


def _qr(op: Operation) -> ShardingRule | None:
    return _matrix_and_scales(op, scales_are_operand=False)


def _householder_product(op: Operation) -> ShardingRule | None:
    return _matrix_and_scales(op, scales_are_operand=True)


def _top_k(op: Operation) -> ShardingRule | None:
    rank = op.results[0].rank
    if not _has_ranks(op, [rank], [rank] * len(op.results)):
        return None
    rule = RuleBuilder(op)
    for dim, (size, kept) in enumerate(zip(op.operands[0].shape, op.results[0].shape)):
        rule.add(size, dim, dim, FactorKind.PLAIN if size == kept else _WHOLE, size != kept)
    return rule.build()


def _approximate_top_k(op: Operation) -> ShardingRule | None:
    rank = op.results[0].rank
    if [value.rank for value in (*op.operands[:2], *op.results)] != [rank] * 4:
        return None
    rule = RuleBuilder(op)
    for dim, (size, kept) in enumerate(zip(op.operands[0].shape, op.results[0].shape)):
        if size == kept:
            rule.add(size, [dim, dim], dim)
        else:
            rule.add(size, [dim, dim]).add(kept, None, dim, _WHOLE, blocked=True)
    return rule.build()


TargetRule = Callable[[Operation], ShardingRule | None]


def _internal(build: TargetRule) -> TargetRule:
    return lambda op: build(op) if shardy().has_internal_call_rules else None


_POINTWISE_TARGETS = """
    annotate_device_placement Cholesky InspectSharding LayoutConstraint mhlo.erf MoveToDevice
    MoveToHost xla.megascale.provide_metadata
"""
_INTERNAL_POINTWISE_TARGETS = """
    CompactWyHelper InvertDiagBlocksLowerTriangular InvertDiagBlocksUpperTriangular X64SplitHigh
    X64SplitLow _SPMDInternalOp_MultiPad _SPMDInternalOp_MultiRotate _SPMDInternalOp_MultiSlice
    _SPMDInternalOp_RotateRight _SPMDInternalOp_Wrap
"""
RULES_BY_TARGET: dict[str, TargetRule] = {
    **dict.fromkeys(_POINTWISE_TARGETS.split(), _pointwise),
    **dict.fromkeys(_INTERNAL_POINTWISE_TARGETS.split(), _internal(_pointwise)),
    "X64Combine": _internal(_x64_combine),
    "Eigh": _eigh,
    "Qr": _qr,
    "QrDecompositionBlock": _internal(_qr),
    "ProductOfElementaryHouseholderReflectors": _householder_product,
    "mhlo.topk": _top_k,
    "ApproxTopK": _approximate_top_k,
    "PartialReduce": _internal(_approximate_top_k),
}
