"""The unknowns of the search: at each site, which mesh axes split which factor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from meshir.ir.axes import is_prefix
from meshir.ir.layout import Layout, Scope, padded_size
from meshir.ir.sharding import Axes, DimSharding
from meshir.ir.sharding_rule import TensorMapping

Split = tuple[Axes, ...]  # the axes of each factor of a site
_MOST_PADDING = 1 / 8  # of a dimension that its axes do not divide


class Factor(NamedTuple):
    """A class of dimensions that are split alike. Its axes must divide `exact`, unless it is 0."""

    size: int
    exact: int = 0
    stated: DimSharding = DimSharding((), False)


class Domain(NamedTuple):
    """The splits that a site may have. `banned` axes are those that the user keeps off it."""

    scope: Scope
    factors: tuple[Factor, ...]
    banned: Axes = ()

    @property
    def start(self) -> Split:
        return tuple(factor.stated.axes for factor in self.factors)

    def allows(self, split: Split) -> bool:
        for (size, exact, stated), axes in zip(self.factors, split):
            if axes == stated.axes:
                continue
            count = self.scope.mesh.size_of(axes)
            if stated.is_closed or not is_prefix(stated.axes, axes) or exact % count:
                return False
            if padded_size(size, count) > size * (1 + _MOST_PADDING):
                return False
        return True


class Site:
    """Tensors that lie alike, or the operands of one op."""

    __slots__ = ("domain",)

    def __init__(self, domain: Domain) -> None:
        self.domain = domain


class Port(NamedTuple):
    """One tensor of a site: the factors of each of its dimensions."""

    site: Site
    mapping: TensorMapping

    def layout(self, split: Split) -> Layout:
        return layout_of(self.site.domain.scope, self.mapping, split)


@lru_cache(maxsize=1 << 16)
def layout_of(scope: Scope, mapping: TensorMapping, split: Split) -> Layout:
    return scope.layout([axis for factor in dim for axis in split[factor]] for dim in mapping)


@lru_cache(maxsize=1 << 14)
def variations(domain: Domain, split: Split, groups: tuple[Axes, ...]) -> Sequence[Split]:
    """`split`, and then all that differ from it only in where each group of axes lies."""
    found = [split]
    for group in groups:
        found = [moved for before in found for moved in _moved(domain, before, group)]
    return list(
        dict.fromkeys([split, *filter(domain.allows, found), *_traded(domain, split, groups)])
    )


def _moved(domain: Domain, split: Split, group: Axes) -> Iterator[Split]:
    fixed = [*domain.banned, *(axis for axes in domain.start for axis in axes)]
    group = tuple(axis for axis in group if not any(map(axis.overlaps, fixed)))
    rest = tuple(tuple(axis for axis in axes if axis not in group) for axes in split)
    yield rest
    for factor, axes in enumerate(rest):
        for at in range(len(axes), -1, -1):
            yield (*rest[:factor], axes[:at] + group + axes[at:], *rest[factor + 1 :])


def _traded(domain: Domain, split: Split, groups: tuple[Axes, ...]) -> Iterator[Split]:
    """Two axes that change places, which neither could do alone."""
    if len(groups) == 1 and len(groups[0]) == 2:
        other = dict(zip(groups[0], reversed(groups[0])))
        traded = tuple(tuple(other.get(axis, axis) for axis in axes) for axes in split)
        if domain.allows(traded) and not domain.banned:
            yield traded
