"""Meshes and shardings: the vocabulary that the `sdy` dialect and the passes share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Self

from meshir.ir.attributes import Attribute, SymbolRef
from meshir.ir.interning import Spelled
from meshir.ir.spelling import bracketed, comma_separated, quoted
from meshir.ir.types import TensorType, Type

SHARDING = "sdy.sharding"
SHARDING_RULE = "sdy.sharding_rule"
REDUCTIONS = ("sum", "max", "min")  # how the partial results along unreduced axes combine


class Mesh(Attribute):
    """Named axes, major first. Without `device_ids`, devices are numbered in row-major order."""

    axes: tuple[tuple[str, int], ...]
    device_ids: tuple[int, ...] = ()

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return dict(self.axes)

    @cached_property
    def order(self) -> Mapping[str, int]:
        return {name: index for index, (name, _) in enumerate(self.axes)}

    @cached_property
    def _positions(self) -> Mapping[int, int]:
        return {device_id: position for position, device_id in enumerate(self.device_ids)}

    def position(self, device_id: int) -> int:
        """Where a device stands in row-major order."""
        return self._positions[device_id] if self.device_ids else device_id

    @property
    def device_count(self) -> int:
        return math.prod(self.sizes.values())

    @property
    def is_empty(self) -> bool:
        """`<[]>`: a placeholder that propagation replaces."""
        return not self.axes and not self.device_ids

    @property
    def is_maximal(self) -> bool:
        """One device holds everything."""
        return not self.axes and len(self.device_ids) == 1

    def size_of(self, axes: Iterable[AxisRef]) -> int:
        """Into how many parts these axes split."""
        return math.prod(axis.size_in(self) for axis in axes)

    def stride(self, axis: AxisRef) -> int:
        """How far apart, in row-major order, the devices lie that are neighbours along `axis`."""
        from_here = math.prod(size for _, size in self.axes[self.order[axis.name] :])
        return from_here // axis.span(self)[1]

    def index_along(self, axes: Iterable[AxisRef], device_id: int) -> int:
        """Which of the parts that `axes` make the device holds."""
        position, index = self.position(device_id), 0
        for axis in axes:
            size = axis.size_in(self)
            index = index * size + position // self.stride(axis) % size
        return index

    def sorted(self, axes: Iterable[AxisRef]) -> Axes:
        return tuple(sorted(axes, key=lambda axis: (self.order[axis.name], axis.span(self))))

    def merged(self, axes: Iterable[AxisRef]) -> Axes:
        """`axes`, with pieces that follow each other written as one."""
        result: list[AxisRef] = []
        for axis in axes:
            if result and result[-1].touches(axis):
                axis = self.piece(axis.name, result.pop().span(self)[0], axis.span(self)[1])
            result.append(axis)
        return tuple(result)

    def without_suffix(self, axes: Axes, suffix: Axes) -> Axes | None:
        """What is left of `axes` once `suffix` is off their end; None if they do not end in it."""
        rest = list(axes)
        for axis in reversed(suffix):
            if not rest or rest[-1].name != axis.name:
                return None
            (start, end), (cut, cut_end) = rest.pop().span(self), axis.span(self)
            if cut_end != end or cut % start:
                return None
            if cut != start:
                rest.append(self.piece(axis.name, start, cut))
        return tuple(rest)

    def piece(self, name: str, start: int, end: int) -> AxisRef:
        """The part of an axis with that span: a sub-axis, unless it is the whole."""
        whole = start == 1 and end == self.sizes[name]
        return AxisRef(name, None if whole else (start, end // start))

    def spell_body(self) -> str:
        axes = bracketed(f"{quoted(name)}={size}" for name, size in self.axes)
        ids = f", device_ids={bracketed(self.device_ids)}" if self.device_ids else ""
        return f"<{axes}{ids}>"

    def spell(self) -> str:
        return f"#sdy.mesh{self.spell_body()}"


class AxisRef(Spelled):
    """A mesh axis, or with `sub = (pre_size, size)` the sub-axis `"x":(pre_size)size`."""

    name: str
    sub: tuple[int, int] | None = None

    def size_in(self, mesh: Mesh) -> int:
        return self.sub[1] if self.sub else mesh.sizes[self.name]

    def span(self, mesh: Mesh) -> tuple[int, int]:
        """The axis as a multiplicative interval: of `"z"=4`, `"z":(2)2` spans 2 to 4."""
        return (self.sub[0], self.sub[0] * self.sub[1]) if self.sub else (1, mesh.sizes[self.name])

    def overlaps(self, other: AxisRef) -> bool:
        if self.name != other.name or not self.sub or not other.sub:
            return self.name == other.name
        return self.sub[0] < math.prod(other.sub) and other.sub[0] < math.prod(self.sub)

    def touches(self, following: AxisRef) -> bool:
        """Whether `following` is the next piece of the same axis."""
        if self.name != following.name or not self.sub or not following.sub:
            return False
        return math.prod(self.sub) == following.sub[0]

    def spell(self) -> str:
        return quoted(self.name) + (f":({self.sub[0]}){self.sub[1]}" if self.sub else "")


Axes = tuple[AxisRef, ...]


class DimSharding(Spelled):
    """The axes that split one dimension, major first. Propagation may extend an open one."""

    axes: Axes = ()
    is_closed: bool = True
    priority: int | None = None

    def with_axes(self, axes: Axes) -> DimSharding:
        """Other axes under the same marks, but a closed and empty dimension has no priority."""
        if axes == self.axes and self.priority is None:
            return self
        keeps_priority = axes or not self.is_closed
        return DimSharding(axes, self.is_closed, self.priority if keeps_priority else None)

    def spell(self) -> str:
        items = comma_separated(self.axes if self.is_closed else (*self.axes, "?"))
        return f"{{{items}}}" + ("" if self.priority is None else f"p{self.priority}")


OPEN_DIM, CLOSED_DIM = DimSharding((), False), DimSharding((), True)


class TensorSharding(Attribute):
    """`mesh` refers to an `sdy.mesh` op, or is a mesh written inline."""

    mesh: SymbolRef | Mesh
    dims: tuple[DimSharding, ...]
    replicated: Axes = ()
    unreduced: Axes = ()
    reduction: str = "sum"  # one of REDUCTIONS, and always "sum" without unreduced axes

    def __new__(
        cls,
        mesh: SymbolRef | Mesh,
        dims: tuple[DimSharding, ...],
        replicated: Axes = (),
        unreduced: Axes = (),
        reduction: str = "sum",
    ) -> Self:
        reduction = reduction if unreduced else "sum"
        return Attribute.__new__(cls, mesh, dims, replicated, unreduced, reduction)

    @staticmethod
    def open(mesh: SymbolRef | Mesh, rank: int) -> TensorSharding:
        return TensorSharding(mesh, (OPEN_DIM,) * rank)

    @staticmethod
    def whole(mesh: SymbolRef | Mesh, rank: int) -> TensorSharding:
        return TensorSharding(mesh, (CLOSED_DIM,) * rank)

    @staticmethod
    def closed(
        mesh: SymbolRef | Mesh,
        dim_axes: Iterable[Iterable[AxisRef]],
        unreduced: Axes = (),
        reduction: str = "sum",
    ) -> TensorSharding:
        dims = tuple(DimSharding(tuple(axes), True, None) for axes in dim_axes)
        return TensorSharding(mesh, dims, (), unreduced, reduction)

    @cached_property
    def dim_axes(self) -> tuple[Axes, ...]:
        return tuple([dim.axes for dim in self.dims])

    @cached_property
    def splitting_axes(self) -> Axes:
        return tuple([axis for dim in self.dims for axis in dim.axes])

    @cached_property
    def all_axes(self) -> Axes:
        return (*self.splitting_axes, *self.replicated, *self.unreduced)

    @property
    def is_fully_closed(self) -> bool:
        return all(dim.is_closed for dim in self.dims)

    @property
    def is_fully_replicated(self) -> bool:
        return not any(self.dim_axes) and not self.unreduced

    def children(self) -> Iterable[Attribute]:
        return (self.mesh,)

    def spell_body(self) -> str:
        return str(self).removeprefix("#sdy.sharding")

    def spell(self) -> str:
        mesh = f"mesh{self.mesh.spell_body()}" if isinstance(self.mesh, Mesh) else self.mesh
        rest = f", replicated={spell_axes(self.replicated)}" if self.replicated else ""
        if self.unreduced:
            reduction = "" if self.reduction == "sum" else self.reduction
            rest += f", unreduced={reduction}{spell_axes(self.unreduced)}"
        return f"#sdy.sharding<{mesh}, {bracketed(self.dims)}{rest}>"


class ShardingPerValue(Attribute):
    shardings: tuple[TensorSharding, ...]

    def get(self, index: int) -> TensorSharding | None:
        """None beyond the end, which only IR that is still being verified can reach."""
        return self.shardings[index] if index < len(self.shardings) else None

    def children(self) -> Iterable[Attribute]:
        return self.shardings

    def spell_body(self) -> str:
        return bracketed(sharding.spell_body() for sharding in self.shardings)

    def spell(self) -> str:
        return f"#sdy.sharding_per_value<{self.spell_body()}>"


def spell_axes(axes: Iterable[AxisRef]) -> str:
    return f"{{{comma_separated(axes)}}}"


def sharded_rank(type: Type) -> int:
    """How many dimensions a sharding of this type has: none for a token."""
    return len(type.shape) if isinstance(type, TensorType) else 0


def fill_open(
    shardings: Sequence[TensorSharding | None], types: Sequence[Type]
) -> ShardingPerValue | None:
    """One sharding per value, open where there was none; None if there was none at all."""
    if len(shardings) == len(types) and shardings and None not in shardings:
        return ShardingPerValue(tuple(shardings))  # type: ignore[arg-type]
    given = [(s, sharded_rank(type)) for s, type in zip(shardings, types, strict=True) if s]
    if not given:
        return None
    # Only on a maximal mesh does a sharding have fewer dimensions than its tensor: none.
    splittable = next((s.mesh for s, rank in given if len(s.dims) == rank), None)
    mesh = splittable or given[0][0].mesh
    return ShardingPerValue(
        tuple(
            sharding or TensorSharding.open(mesh, sharded_rank(type) if splittable else 0)
            for sharding, type in zip(shardings, types)
        )
    )
