"""Sharding rules: how the dimensions of an op's operands and results relate, through factors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING

from meshir.ir.attributes import Attribute
from meshir.ir.sharding import sharded_rank
from meshir.ir.spelling import bracketed, comma_separated
from meshir.ir.types import Shape, tensor_shape
from meshir.ir.versions import shardy

if TYPE_CHECKING:
    from meshir.ir.node import Node
    from meshir.ir.values import Value

TensorMapping = tuple[tuple[int, ...], ...]  # for each dimension, its factors, major first
FACTOR_MARKS = ("reduction", "need_replication", "permutation", "blocked_propagation")
Dims = int | Sequence[int | None] | None


class FactorKind(Enum):
    """What it takes to shard a factor of a rule."""

    PLAIN = auto()
    REDUCTION = auto()  # sharding it leaves partial results
    NEED_REPLICATION = auto()  # the op cannot run with it sharded
    PERMUTATION = auto()  # sharding it needs an exchange between neighbours

    __hash__ = object.__hash__  # Enum's own is written in Python


class PropagationClass(Enum):
    """Decides in which op-priority phases shardings cross an op."""

    PASS_THROUGH = auto()
    DYNAMIC_SLICE = auto()
    BROADCAST = auto()
    OTHER = auto()

    __hash__ = object.__hash__


class ShardingRule(Attribute):
    """`([i, k], [k, j])->([i, j]) {i=4, j=2, k=8} reduction={k}`, with factors as indices."""

    sizes: tuple[int, ...]
    operands: tuple[TensorMapping, ...]
    results: tuple[TensorMapping, ...]
    reduction: tuple[int, ...] = ()
    need_replication: tuple[int, ...] = ()
    permutation: tuple[int, ...] = ()
    blocked: tuple[int, ...] = ()
    is_custom: bool = False

    def kind(self, factor: int) -> FactorKind:
        if factor in self.reduction:
            return FactorKind.REDUCTION
        if factor in self.need_replication:
            return FactorKind.NEED_REPLICATION
        return FactorKind.PERMUTATION if factor in self.permutation else FactorKind.PLAIN

    def marks(self) -> dict[str, tuple[int, ...]]:
        """The sets of special factors, under their labels in the text."""
        sets = (self.reduction, self.need_replication, self.permutation, self.blocked)
        return dict(zip(FACTOR_MARKS, sets))

    def spell(self) -> str:
        text = f"({_spell_mappings(self.operands)})->({_spell_mappings(self.results)})"
        if self.sizes:
            sizes = (f"{factor_name(factor)}={size}" for factor, size in enumerate(self.sizes))
            text += f" {{{comma_separated(sizes)}}}"
        for label, factors in self.marks().items():
            if factors:
                text += f" {label}={{{comma_separated(map(factor_name, factors))}}}"
        return f"#sdy.op_sharding_rule<{text}{', custom' * self.is_custom}>"


def factor_name(factor: int) -> str:
    """`i` to `z`, then `z_1`, `z_2` and so on."""
    beyond_z = factor - (ord("z") - ord("i"))
    return f"z_{beyond_z}" if beyond_z > 0 else chr(ord("i") + factor)


def _spell_mappings(tensors: Iterable[TensorMapping]) -> str:
    return comma_separated(
        bracketed("".join(map(factor_name, factors)) for factors in tensor) for tensor in tensors
    )


class RuleBuilder:
    """Builds the rule of an op factor by factor. The order of the factors breaks ties."""

    def __init__(self, op: Node) -> None:
        self._operands, self._results = _unmapped(op.operands), _unmapped(op.results)
        self._sizes: list[int] = []
        self._marked: dict[FactorKind, tuple[int, ...]] = {}
        self._blocked: list[int] = []

    def add(
        self,
        size: int,
        operands: Dims = None,
        results: Dims = None,
        kind: FactorKind = FactorKind.PLAIN,
        blocked: bool = False,
    ) -> RuleBuilder:
        """Add a factor on the given dimension of each operand and result.

        A list has one dimension, or None, per tensor, and may stop early. One number stands for
        that dimension of every tensor of rank above 0.
        """
        factor = len(self._sizes)
        self._sizes.append(size)
        if kind is not FactorKind.PLAIN:
            self._marked[kind] = (*self._marked.get(kind, ()), factor)
        if blocked:
            self._blocked.append(factor)
        for tensors, dims in ((self._operands, operands), (self._results, results)):
            if dims is None:
                continue
            each = [dims] * len(tensors) if isinstance(dims, int) else dims
            for tensor, dim in zip(tensors, each):
                if dim is not None and tensor and (size != 1 or not tensor[dim]):
                    tensor[dim].append(factor)
        return self

    def add_pointwise(self, shape: Iterable[int]) -> RuleBuilder:
        """Add a plain factor for each of the leading dimensions, on every tensor."""
        for dim, size in enumerate(shape):
            self.add(size, dim, dim)
        return self

    def build(self) -> ShardingRule:
        """Dimensions that are still unmapped get a private factor of size 1."""
        for tensor in (*self._operands, *self._results):
            for factors in tensor:
                if not factors:
                    factors.append(len(self._sizes))
                    self.add(1)
        return ShardingRule(
            tuple(self._sizes),
            tuple([tuple(map(tuple, tensor)) for tensor in self._operands]),
            tuple([tuple(map(tuple, tensor)) for tensor in self._results]),
            self._marked.get(FactorKind.REDUCTION, ()),
            self._marked.get(FactorKind.NEED_REPLICATION, ()),
            self._marked.get(FactorKind.PERMUTATION, ()),
            tuple(self._blocked),
            False,
        )


def unsplit_kind() -> FactorKind:
    """For a factor of one tensor that the op does not carry over to any other."""
    return FactorKind.NEED_REPLICATION if shardy().marks_factors else FactorKind.PLAIN


def pointwise_rule(op: Node) -> ShardingRule:
    """One plain factor per dimension of the first result, shared by all tensors."""
    shape = tensor_shape(op.results[0].type)
    types = {value.type for value in (*op.operands, *op.results)}
    if len(types) == 1 or set(map(sharded_rank, types)) == {len(shape)}:
        return identity_rule(shape, len(op.operands), len(op.results))
    return RuleBuilder(op).add_pointwise(shape).build()


@lru_cache(maxsize=1024)
def identity_rule(shape: Shape, operand_count: int = 1, result_count: int = 1) -> ShardingRule:
    """The rule that ties some operands and results of this shape, dimension by dimension."""
    mapping: TensorMapping = tuple((dim,) for dim in range(len(shape)))
    operands, results = (mapping,) * operand_count, (mapping,) * result_count
    return ShardingRule(shape, operands, results, (), (), (), (), False)


def _unmapped(values: Iterable[Value]) -> list[list[list[int]]]:
    return [[[] for _ in range(sharded_rank(value.type))] for value in values]
