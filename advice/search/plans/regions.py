"""Tensors that are worth sharding alike, and the classes that their dimensions form."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from meshir.advice.search.plans.sites import Domain, Factor, Port, Site
from meshir.ir.layout import Scope
from meshir.ir.sharding_rule import TensorMapping
from meshir.ir.types import TensorType
from meshir.ir.values import Value

T = TypeVar("T", bound=Hashable)
Dim = tuple[Value, int]


def long_dims(value: Value) -> list[int]:
    """The dimensions that could be split."""
    shape = value.type.shape if isinstance(value.type, TensorType) else ()
    return [dim for dim, size in enumerate(shape) if size > 1]


class _Partition(Generic[T]):
    def __init__(self) -> None:
        self._classes: dict[T, list[T]] = {}

    def of(self, member: T) -> list[T]:
        return self._classes.get(member) or self._classes.setdefault(member, [member])

    def join(self, a: T, b: T) -> None:
        small, large = sorted((self.of(a), self.of(b)), key=len)
        if small is not large:
            large += small
            self._classes.update(dict.fromkeys(small, large))


class Regions:
    """Each region becomes a site, whose factors are its classes of dimensions."""

    def __init__(self) -> None:
        self._values = _Partition[Value]()
        self._dims = _Partition[Dim]()

    def tie(self, values: Sequence[Value], mappings: Sequence[TensorMapping] = ()) -> None:
        """Join the dimensions that have the same factors, or by default the same place."""
        leaders: dict[object, Dim] = {}
        for at, value in enumerate(values):
            self._values.join(values[0], value)
            for dim in long_dims(value):
                leader = leaders.setdefault(mappings[at][dim] if mappings else dim, (value, dim))
                if not self._conflict(leader, (value, dim)):
                    self._dims.join(leader, (value, dim))

    def _conflict(self, a: Dim, b: Dim) -> bool:
        """Whether one tensor has dimensions in both classes, as happens in `x + x.T`."""
        small, large = sorted((self._dims.of(a), self._dims.of(b)), key=len)
        return small is not large and any(
            self._dims.of((value, other)) is large
            for value, _ in small
            for other in long_dims(value)
        )

    def ports(self, values: Iterable[Value], even: set[Value], scope: Scope) -> dict[Value, Port]:
        """Factors are numbered in the order of `values`, so that like regions agree on them."""
        regions: dict[int, list[Value]] = {}
        for value in values:
            regions.setdefault(id(self._values.of(value)), []).append(value)
        ports = {}
        for members in regions.values():
            classes = [self._dims.of((value, dim)) for value in members for dim in long_dims(value)]
            distinct = {id(dims): dims for dims in classes}
            numbers = {dim: (at,) for at, dims in enumerate(distinct.values()) for dim in dims}
            site = Site(Domain(scope, tuple(_factor(dims, even) for dims in distinct.values())))
            for value in members:
                mapping = tuple(numbers.get((value, dim), ()) for dim in range(value.rank))
                ports[value] = Port(site, mapping)
        return ports


def _factor(dims: Sequence[Dim], even: set[Value]) -> Factor:
    exact = math.gcd(*(value.shape[dim] for value, dim in dims if value in even))
    return Factor(max(value.shape[dim] for value, dim in dims), exact)
