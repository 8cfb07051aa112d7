"""From the dimensions of a tensor to the factors of a sharding rule, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from meshir.ir.axes import take_dividing
from meshir.ir.sharding import OPEN_DIM, Axes, DimSharding, Mesh, TensorSharding
from meshir.ir.sharding_rule import ShardingRule, TensorMapping


class FactorSharding(NamedTuple):
    """How one tensor splits one factor.

    `overflow` holds the axes of the dimension from the first one that does not fit the factor.
    `is_last` says that no other factor follows within the dimension.
    """

    axes: Axes
    is_closed: bool
    is_last: bool
    overflow: Axes = ()

    def with_axes(self, axes: Axes) -> FactorSharding:
        return FactorSharding(axes, self.is_closed, self.is_last, self.overflow)


Factors = Mapping[int, FactorSharding]  # of one tensor; it lacks the factors that are not keys


def project_all(
    rule: ShardingRule, shardings: Sequence[TensorSharding | None], mesh: Mesh
) -> list[Factors]:
    """The factors of each operand, and then of each result."""
    return [
        project(sharding, mapping, rule.sizes, mesh)
        for sharding, mapping in zip(shardings, rule.operands + rule.results, strict=True)
    ]


@lru_cache(maxsize=1 << 14)
def project(
    sharding: TensorSharding | None, mapping: TensorMapping, sizes: tuple[int, ...], mesh: Mesh
) -> Factors:
    """Deal the axes of each dimension out to its factors. No sharding counts as an open one."""
    projected: dict[int, FactorSharding] = {}
    for dim, factors in zip(sharding.dims if sharding else (OPEN_DIM,) * len(mapping), mapping):
        rest, overflow = dim.axes, False
        for factor in factors:
            is_last = factor == factors[-1]
            if overflow:
                projected[factor] = FactorSharding((), True, is_last)
                break
            if is_last:
                projected[factor] = FactorSharding(rest, dim.is_closed, True)
                break
            taken, rest = take_dividing(rest, sizes[factor], mesh)
            overflow = bool(rest) and mesh.size_of(taken) < sizes[factor]
            projected[factor] = FactorSharding(
                taken, dim.is_closed, False, rest if overflow else ()
            )
    return projected


def dimension_axes(
    factors: Factors, mapping: TensorMapping, sizes: Sequence[int], mesh: Mesh
) -> list[Axes]:
    """The axes of each dimension. Those behind a factor that is not wholly split are lost."""
    dims = []
    for dim_factors in mapping:
        axes: Axes = ()
        for factor in dim_factors:
            part = factors[factor]
            axes += part.axes + part.overflow
            if part.is_last or part.overflow or mesh.size_of(part.axes) < sizes[factor]:
                break
        dims.append(mesh.merged(axes) if len(axes) > 1 else axes)
    return dims


def unproject(
    factors: Factors,
    mapping: TensorMapping,
    sizes: Sequence[int],
    mesh: Mesh,
    like: TensorSharding,
) -> TensorSharding:
    """The sharding with these factors, and otherwise `like` without its priorities."""
    dim_axes = dimension_axes(factors, mapping, sizes, mesh)
    dims = [
        dim if axes == dim.axes and dim.priority is None else DimSharding(axes, dim.is_closed, None)
        for axes, dim in zip(dim_axes, like.dims)
    ]
    return TensorSharding(like.mesh, tuple(dims), like.replicated, like.unreduced, like.reduction)
