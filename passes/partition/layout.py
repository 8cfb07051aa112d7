"""Where the elements of a tensor lie: a sharding with nothing left but what moves data."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from meshir.ir.attributes import SymbolRef
from meshir.ir.interning import Interned
from meshir.ir.sharding import Axes, AxisRef, Mesh, TensorSharding, sharded_rank
from meshir.ir.types import Shape, TensorType, Type
from meshir.passes.sharding.axes import after_prefix, is_strict_prefix
from meshir.passes.sharding.exporting.resharding import without
from meshir.passes.sharding.projection import take_dividing


class Scope(Interned):
    """The mesh that a block runs on. Its values cannot be split along `manual_axes`."""

    mesh: Mesh
    mesh_name: SymbolRef | Mesh
    manual_axes: frozenset[str] = frozenset()

    @cached_property
    def free_axes(self) -> Axes:
        axes = self.mesh.axes
        return tuple(AxisRef(n) for n, size in axes if size > 1 and n not in self.manual_axes)

    @cached_property
    def all_manual(self) -> Scope:
        return self.replace(manual_axes=frozenset(self.mesh.sizes))

    def layout(
        self, dims: Iterable[Iterable[AxisRef]], unreduced: Iterable[AxisRef] = ()
    ) -> Layout:
        mesh = self.mesh
        return Layout(self, tuple(map(mesh.merged, dims)), mesh.merged(mesh.sorted(unreduced)))

    def replicated(self, type: Type) -> Layout:
        return Layout(self, ((),) * sharded_rank(type), ())


class Layout(Interned):
    """A dimension of size `n` that its axes split `k` ways has blocks of `ceil(n / k)`.

    Along `unreduced` axes the devices hold partial results that are still to be combined.
    """

    scope: Scope
    dims: tuple[Axes, ...]
    unreduced: Axes

    @cached_property
    def counts(self) -> Shape:
        """The number of blocks along each dimension."""
        return tuple(map(self.scope.mesh.size_of, self.dims))

    @cached_property
    def axes(self) -> Axes:
        return tuple(axis for axes in self.dims for axis in axes)

    @cached_property
    def is_replicated(self) -> bool:
        return not self.axes and not self.unreduced

    @cached_property
    def reduced(self) -> Layout:
        return Layout(self.scope, self.dims, ())

    @cached_property
    def sharding(self) -> TensorSharding:
        return TensorSharding.closed(self.scope.mesh_name, self.dims, self.unreduced)

    def local_shape(self, shape: Shape) -> Shape:
        return tuple(map(block_size, shape, self.counts))

    def local_type(self, type: Type) -> Type:
        if self.axes and isinstance(type, TensorType):
            return type.with_shape(self.local_shape(type.shape))
        return type

    def padded_shape(self, shape: Shape) -> Shape:
        return tuple(map(padded_size, shape, self.counts))

    def divides(self, type: Type) -> bool:
        return not isinstance(type, TensorType) or self.padded_shape(type.shape) == type.shape

    def dividing(self, type: Type) -> Layout:
        """Without the axes that leave a remainder, which no signature may have."""
        if not isinstance(type, TensorType) or self.divides(type):
            return self
        pairs = zip(self.dims, type.shape)
        dims = (take_dividing(axes, size, self.scope.mesh)[0] for axes, size in pairs)
        return self.scope.layout(dims, self.unreduced)


def added_axes(before: Layout, after: Layout) -> tuple[Axes, ...]:
    """For each dimension, the axes that it gains at its end."""
    mesh = before.scope.mesh
    return tuple(
        after_prefix(new, old, mesh) if is_strict_prefix(old, new) else ()
        for old, new in zip(before.dims, after.dims)
    )


def reduced_axes(before: Layout, after: Layout) -> Axes:
    return without(before.unreduced, after.unreduced, before.scope.mesh)


def block_size(size: int, count: int) -> int:
    return -(-size // count)


def padded_size(size: int, count: int) -> int:
    return block_size(size, count) * count


def blocks_nest(size: int, before: int, after: int) -> bool:
    """Whether a dimension can go from one count of blocks to another by joining or cutting them."""
    return 1 in (before, after) or padded_size(size, before) == padded_size(size, after)
