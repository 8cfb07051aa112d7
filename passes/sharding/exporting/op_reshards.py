"""What must move so that one op can run on local shards."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from meshir.dialects.sdy import resolve_mesh
from meshir.dialects.stablehlo import Add, Maximum, Minimum
from meshir.dialects.stablehlo.combiner import deciding_op
from meshir.dialects.stablehlo.shape import Reshape
from meshir.ir.attributes import SymbolRef
from meshir.ir.axes import without
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, Mesh, TensorSharding, sharded_rank
from meshir.ir.sharding_rule import ShardingRule
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.versions import shardy
from meshir.passes.sharding.exporting.factor_choice import FactorChoice, Situation
from meshir.passes.sharding.projection import Factors, FactorSharding, project_all, unproject

_REDUCTIONS: dict[type, str] = {Add: "sum", Maximum: "max", Minimum: "min"}


class OpPlan(NamedTuple):
    """`wanted` has, for each operand and then each result, a new sharding or None to keep it.

    `stated` has the shardings that they have, replicated for none. The results are partial
    along `reduced`.
    """

    stated: Sequence[TensorSharding]
    wanted: Sequence[TensorSharding | None]
    reduced: Axes


class ShardedOp:
    """An op's rule and shardings, on the mesh that it runs on."""

    def __init__(
        self,
        op: Operation,
        rule: ShardingRule,
        shardings: Sequence[TensorSharding | None],
        mesh_name: SymbolRef | Mesh,
        symbols: SymbolTable,
    ) -> None:
        types = op.operand_types + op.result_types
        self._rule, self._mesh_name, self._symbols = rule, mesh_name, symbols
        self._stated = [
            sharding or TensorSharding.whole(mesh_name, sharded_rank(type))
            for sharding, type in zip(shardings, types)
        ]
        self._mesh = resolve_mesh(TensorSharding(mesh_name, ()), symbols)
        counts = [type.element_count if isinstance(type, TensorType) else 0 for type in types]
        tensors = project_all(rule, self._stated, self._mesh)
        self._situation = Situation(rule, self._mesh, tensors, counts, isinstance(op, Reshape))

    def full_plan(self, choose: FactorChoice) -> OpPlan:
        chosen = choose(self._situation)
        wanted = [self._resharded(index, chosen) for index in range(len(self._stated))]
        return OpPlan(self._stated, wanted, self._left_to_reduce(chosen))

    def minimal_plan(self, is_dot: bool) -> OpPlan:
        """Nothing moves, except where XLA's partitioner would do badly or cannot know."""
        operands = self._situation.tensors[: len(self._rule.operands)]
        implied: list[Axes] = [()] * len(self._rule.sizes)
        for tensor in reversed(operands):
            for factor, part in tensor.items():
                implied[factor] = part.axes
        wanted: list[TensorSharding | None] = [None] * len(self._stated)
        if is_dot and self._is_reduce_scatter(implied):
            wanted[-1] = self._resharded(len(operands), implied)
        is_unreduced = self._rule.results and self._stated[len(operands)].unreduced
        return OpPlan(self._stated, wanted, self._left_to_reduce(implied) if is_unreduced else ())

    def _is_reduce_scatter(self, implied: Sequence[Axes]) -> bool:
        """Whether a dot's result trades one operand's free axes for the contracting ones."""
        lhs, rhs, result = self._situation.tensors
        if any(part.axes != implied[factor] for factor, part in rhs.items()):
            return False
        left, right = (_free_axes(a, b) for a, b in ((lhs, rhs), (rhs, lhs)))
        differing = [factor for factor, part in result.items() if part.axes != implied[factor]]
        if len(differing) != 1 or any(a.overlaps(b) for a in left for b in right):
            return False
        (factor,) = differing
        counts = self._situation.element_counts
        contracting = self._reduction_axes(implied)
        return (
            bool(implied[factor] and contracting)
            and any(
                factor in side and count >= counts[2] for side, count in zip((lhs, rhs), counts)
            )
            and result[factor].axes == contracting
        )

    def _resharded(self, index: int, chosen: Sequence[Axes]) -> TensorSharding | None:
        tensor, stated = self._situation.tensors[index], self._stated[index]
        fits = all(part.axes == chosen[f] and not part.overflow for f, part in tensor.items())
        is_anywhere = stated.is_fully_replicated and not shardy().confines_ops_to_one_mesh
        if fits and (is_anywhere or self._has_device_order(stated)):
            return None
        mapping = self._situation.mappings[index]
        factors = {f: FactorSharding(chosen[f], True, f == dim[-1]) for dim in mapping for f in dim}
        moved = unproject(factors, mapping, self._rule.sizes, self._mesh, stated)
        return moved.replace(
            mesh=self._mesh_name,
            replicated=without(moved.replicated, moved.splitting_axes, self._mesh),
            unreduced=without(moved.unreduced, moved.splitting_axes, self._mesh),
        )

    def _has_device_order(self, sharding: TensorSharding) -> bool:
        mesh = resolve_mesh(sharding, self._symbols)
        return mesh.is_empty or mesh.device_ids == self._mesh.device_ids

    def _reduction_axes(self, chosen: Sequence[Axes]) -> Axes:
        return tuple(axis for factor in self._rule.reduction for axis in chosen[factor])

    def _left_to_reduce(self, chosen: Sequence[Axes]) -> Axes:
        if not self._rule.results:
            return ()
        mesh, unreduced = self._mesh, self._stated[len(self._rule.operands)].unreduced
        return mesh.merged(mesh.sorted(without(self._reduction_axes(chosen), unreduced, mesh)))


def reduction_of(op: Operation) -> str | None:
    """How the partial results of `op` combine, if an `sdy.all_reduce` can say it."""
    if not op.regions:
        return "sum"
    body = op.regions[-1]
    kinds = {type(deciding_op(body, index)) for index in range(len(body.returned))}
    return _REDUCTIONS.get(kinds.pop()) if len(kinds) == 1 else None


def _free_axes(tensor: Factors, other: Factors) -> Axes:
    return tuple(axis for f, part in tensor.items() if f not in other for axis in part.axes)


def working_mesh(
    shardings: Sequence[TensorSharding | None], symbols: SymbolTable
) -> SymbolRef | Mesh | None:
    """The mesh that most sharded tensors are on; None if there is none to run the op on."""
    meshes = [resolve_mesh(sharding, symbols) for sharding in shardings if sharding]
    is_mixed = len({mesh.axes for mesh in meshes if not mesh.is_empty}) > 1
    return None if is_mixed else most_used_mesh(shardings, symbols)


def most_used_mesh(
    shardings: Sequence[TensorSharding | None], symbols: SymbolTable
) -> SymbolRef | Mesh | None:
    """Of the meshes of several devices, that is."""
    placed = [(s, resolve_mesh(s, symbols)) for s in shardings if s is not None]
    usable = [(sharding, mesh) for sharding, mesh in placed if not mesh.is_empty] or placed
    if not (usable := [(sharding, mesh) for sharding, mesh in usable if not mesh.is_maximal]):
        return None
    names = {mesh: sharding.mesh for sharding, mesh in reversed(usable)}
    best, most = usable[0][0].mesh, 0
    votes: Counter[SymbolRef | Mesh] = Counter()
    for sharding, mesh in usable:
        name = sharding.mesh if shardy().confines_ops_to_one_mesh else names[mesh]
        votes[name] += not sharding.is_fully_replicated
        if votes[name] > most:
            best, most = name, votes[name]
    return best
