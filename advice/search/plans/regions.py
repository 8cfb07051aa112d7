"""Tensors that are worth sharding alike, and the classes that their dimensions form."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from meshir.advice.search.dimensions import Classes, Dimension
from meshir.advice.search.plans.sites import Domain, Factor, Port, Site
from meshir.ir.layout import Scope
from meshir.ir.sharding_rule import TensorMapping
from meshir.ir.types import tensor_shape
from meshir.ir.values import Value


def long_dims(value: Value) -> list[int]:
    """The dimensions that could be split."""
    return [dim for dim, size in enumerate(tensor_shape(value.type)) if size > 1]


class Regions:
    """Each region becomes a site, whose factors are its classes of dimensions."""

    def __init__(self) -> None:
        self._values = Classes[Value]()
        self._dims = Classes[Dimension]()

    def tie(self, values: Sequence[Value], mappings: Sequence[TensorMapping] = ()) -> None:
        """Join the dimensions that have the same factors, or by default the same place."""
        leaders: dict[object, Dimension] = {}
        for at, value in enumerate(values):
            self._values.join(values[0], value)
            for dim in long_dims(value):
                leader = leaders.setdefault(mappings[at][dim] if mappings else dim, (value, dim))
                if not self._conflict(leader, (value, dim)):
                    self._dims.join(leader, (value, dim))

    def _conflict(self, a: Dimension, b: Dimension) -> bool:
        """Whether one tensor has dimensions in both classes, as happens in `x + x.T`."""
        small, large = sorted((self._dims.members(a), self._dims.members(b)), key=len)
        return small[0] != large[0] and any(
            self._dims.of((value, other)) == large[0]
            for value, _ in small
            for other in long_dims(value)
        )

    def ports(self, values: Iterable[Value], even: set[Value], scope: Scope) -> dict[Value, Port]:
        """Factors are numbered in the order of `values`, so that like regions agree on them."""
        regions: dict[Value, list[Value]] = {}
        for value in values:
            regions.setdefault(self._values.of(value), []).append(value)
        ports = {}
        for members in regions.values():
            leaders = (self._dims.of((value, dim)) for value in members for dim in long_dims(value))
            classes = list(map(self._dims.members, dict.fromkeys(leaders)))
            numbers = {dim: (at,) for at, dims in enumerate(classes) for dim in dims}
            site = Site(Domain(scope, tuple(_factor(dims, even) for dims in classes)))
            for value in members:
                mapping = tuple(numbers.get((value, dim), ()) for dim in range(value.rank))
                ports[value] = Port(site, mapping)
        return ports


def _factor(dims: Sequence[Dimension], even: set[Value]) -> Factor:
    exact = math.gcd(*(value.shape[dim] for value, dim in dims if value in even))
    return Factor(max(value.shape[dim] for value, dim in dims), exact)
