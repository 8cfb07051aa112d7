"""One step of propagation: from the shardings of an op's tensors to longer ones."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from meshir.ir.attributes import SymbolRef
from meshir.ir.axes import is_prefix, is_strict_prefix, whole_axes
from meshir.ir.sharding import Axes, Mesh, TensorSharding
from meshir.ir.sharding_rule import ShardingRule
from meshir.passes.sharding.projection import Factors, project_all, unproject
from meshir.passes.sharding.propagation.offers import candidate, fit_beside_others, fit_factor
from meshir.passes.sharding.propagation.phases import BACKWARD, BOTH, FORWARD, Directions

MeshRef = SymbolRef | Mesh
Shardings = tuple[TensorSharding | None, ...]  # of the operands, and then of the results
Changes = tuple[tuple[int, TensorSharding], ...]  # positions among those, with new shardings


class Meshes:
    """Resolves the meshes that shardings name."""

    def __init__(self, named: Mapping[SymbolRef, Mesh]) -> None:
        self._named = named

    def resolve(self, mesh: MeshRef) -> Mesh:
        return mesh if isinstance(mesh, Mesh) else self._named[mesh]

    def common(self, shardings: Shardings) -> MeshRef | None:
        """The first mesh that is not empty, if all such are equal."""
        first: MeshRef | None = None
        for sharding in shardings:
            if sharding is None or sharding.mesh is first:
                continue
            if not (mesh := self.resolve(sharding.mesh)).is_empty:
                if first is None:
                    first = sharding.mesh
                elif self.resolve(first) is not mesh:
                    return None
        return first


class StepKind(NamedTuple):
    """All that decides the outcome of a step, apart from the shardings."""

    rule: ShardingRule
    directions: Directions
    is_aggressive: bool
    is_elementwise: bool = False
    is_conservative: bool = False


@lru_cache(maxsize=1024)
def outline(rule: ShardingRule) -> Hashable:
    """What an `Exchange` sees of a rule. Rules with the same outline can share their steps.

    Unless a dimension has several factors, sizes only say which tensor outweighs which.
    """
    sizes, weights = rule.sizes, []
    for mapping in rule.operands + rule.results:
        weight = 1
        for factors in mapping:
            if len(factors) != 1:
                return rule
            weight *= sizes[factors[0]]
        weights.append(weight)
    places = {weight: place for place, weight in enumerate(sorted(weights))}
    return len(sizes), *rule.field_values()[1:], *map(places.get, weights)


class Step(dict[Shardings, Changes]):
    """`step[shardings]` is what the step changes. Each outcome is worked out once."""

    __slots__ = ("kind", "meshes")

    def __init__(self, kind: StepKind, meshes: Meshes) -> None:
        self.kind = kind
        self.meshes = meshes

    def __missing__(self, shardings: Shardings) -> Changes:
        changes = self[shardings] = self.compute(shardings)
        return changes

    def seen(self, shardings: Shardings) -> Shardings:
        """The shardings as the rule sees them."""
        return shardings

    def compute(self, shardings: Shardings) -> Changes:
        is_split, is_open = False, None in shardings
        for sharding in filter(None, shardings):
            for dim in sharding.dims:
                is_split, is_open = is_split or bool(dim.axes), is_open or not dim.is_closed
        if not (is_split and is_open):
            return ()
        mesh = self.meshes.common(shardings)
        if mesh is None:
            return ()
        exchange = Exchange(self.kind, shardings, self.meshes.resolve(mesh))
        if self.kind.is_aggressive:
            exchange.serve_each_tensor()
        else:
            exchange.serve_all_or_none()
        return exchange.changes(mesh)


class Exchange:
    """The tensors of one op, by factor, while they take axes from each other."""

    def __init__(self, kind: StepKind, shardings: Shardings, mesh: Mesh) -> None:
        self.kind = kind
        self.rule = kind.rule
        self.shardings = shardings
        self.mesh = mesh
        self.tensors = project_all(kind.rule, shardings, mesh)
        self.operand_count = len(kind.rule.operands)
        self._gainers: set[int] = set()

    def candidate(self, factor: int) -> Axes:
        direction, count = self.kind.directions[factor], self.operand_count
        if direction == BOTH:
            return candidate(factor, self.tensors)
        if direction == FORWARD:
            return candidate(factor, self.tensors[:count], self.tensors[count:])
        if direction == BACKWARD:
            return candidate(factor, self.tensors[count:], self.tensors[:count])
        return ()

    def source(self, factor: int, axes: Axes) -> int:
        """The heaviest tensor that has these axes for the factor; of equals, the first."""
        having = (
            position
            for position, tensor in enumerate(self.tensors)
            if factor in tensor and is_prefix(axes, tensor[factor].axes)
        )
        return max(having, key=self._weight)

    def fit_factor(self, axes: Axes, factor: int, position: int) -> Axes:
        part, size = self.tensors[position][factor], self.rule.sizes[factor]
        return fit_factor(axes, part, size, self.shardings[position], self.mesh)

    def limit_to_result(self, axes: Axes, factor: int, position: int) -> Axes:
        """An operand of an elementwise op takes no more than the result has."""
        if self.kind.is_elementwise and position < self.operand_count:
            for result in self.tensors[self.operand_count :]:
                if factor in result and is_strict_prefix(result[factor].axes, axes):
                    return result[factor].axes
        return axes

    def serve_all_or_none(self) -> None:
        """The basic strategy: one tensor that cannot take an axis stops it for all."""
        for factor in range(len(self.rule.sizes)):
            axes = self.candidate(factor)
            for position, tensor in enumerate(self.tensors):
                axes = fit_beside_others(axes, factor, tensor)
                if factor in tensor:
                    axes = self.fit_factor(axes, factor, position)
            axes = whole_axes(axes) if self.kind.is_conservative else axes
            for position, tensor in enumerate(self.tensors):
                if factor in tensor:
                    self._offer(axes, factor, position)

    def serve_each_tensor(self) -> None:
        """The aggressive strategy: each tensor takes what it can, the strongest factor first."""
        offers = self._ranked_offers()
        for position in (*range(self.operand_count, len(self.tensors)), *range(self.operand_count)):
            for factor, axes in offers:
                tensor = self.tensors[position]
                if factor not in tensor or tensor[factor].is_closed or tensor[factor].axes == axes:
                    continue
                fitting = fit_beside_others(self.fit_factor(axes, factor, position), factor, tensor)
                fitting = whole_axes(fitting) if self.kind.is_conservative else fitting
                self._offer(self.limit_to_result(fitting, factor, position), factor, position)

    def changes(self, mesh: MeshRef) -> Changes:
        mappings = self.rule.operands + self.rule.results
        changes = []
        for position in sorted(self._gainers):
            mapping, old = mappings[position], self.shardings[position]
            like = old or TensorSharding.open(mesh, len(mapping))
            like = like if like.mesh is mesh else like.replace(mesh=mesh)
            new = unproject(self.tensors[position], mapping, self.rule.sizes, self.mesh, like)
            if new is not (old or like):
                changes.append((position, new))
        return tuple(changes)

    def _ranked_offers(self) -> Sequence[tuple[int, Axes]]:
        def rank(offer: tuple[int, Axes]) -> tuple[int, int, int]:
            source = self.source(*offer)
            parts = self.mesh.size_of(offer[1]) if self.kind.is_elementwise else 0
            return -self._weight(source), -parts, source

        split = {f for tensor in self.tensors for f, part in tensor.items() if part.axes}
        offers = [(factor, axes) for factor in sorted(split) if (axes := self.candidate(factor))]
        if len(offers) > 1 and _share_an_axis(offers):
            offers.sort(key=rank)
        return offers

    def _weight(self, position: int) -> int:
        return prod([self.rule.sizes[factor] for factor in self.tensors[position]])

    def _offer(self, axes: Axes, factor: int, position: int) -> None:
        tensor: Factors = self.tensors[position]
        if is_strict_prefix(tensor[factor].axes, axes):
            self.tensors[position] = {**tensor, factor: tensor[factor].with_axes(axes)}
            self._gainers.add(position)


def _share_an_axis(offers: Sequence[tuple[int, Axes]]) -> bool:
    """If not, the order in which the offers are served makes no difference."""
    names = [axis.name for _, axes in offers for axis in axes]
    return len(set(names)) < len(names)
