"""Which device holds which block of a tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import product

from meshir.ir.attributes import SymbolRef
from meshir.ir.axes import after_prefix, is_strict_prefix, same_devices, take_dividing, without
from meshir.ir.interning import Interned
from meshir.ir.sharding import Axes, AxisRef, Mesh, TensorSharding, sharded_rank
from meshir.ir.types import DYNAMIC, Shape, TensorType, Type

BlockIndex = tuple[int, ...]  # which part of each dimension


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
        self,
        dims: Iterable[Iterable[AxisRef]],
        unreduced: Iterable[AxisRef] = (),
        reduction: str = "sum",
    ) -> Layout:
        mesh = self.mesh
        partial = mesh.merged(mesh.sorted(unreduced))
        return Layout(self, tuple(map(mesh.merged, dims)), partial, reduction if partial else "sum")

    def nearest(self, sharding: TensorSharding, mesh: Mesh) -> Layout:
        """How a sharding on `mesh`, which may be another one, lies along the free axes."""

        def free(axes: Axes) -> list[AxisRef]:
            axes = tuple(axis for axis in axes if axis.size_in(mesh) > 1)
            if mesh.axes != self.mesh.axes:
                axes = tuple(same_devices(axes, mesh, self.mesh))
            return [axis for axis in axes if axis.name not in self.manual_axes]

        return self.layout(
            map(free, sharding.dim_axes), free(sharding.unreduced), sharding.reduction
        )

    def replicated(self, type: Type) -> Layout:
        return Layout(self, ((),) * sharded_rank(type), (), "sum")


class Layout(Interned):
    """A sharding with nothing left but what moves data.

    A dimension of size `n` that its axes split `k` ways has blocks of `ceil(n / k)`. Along
    `unreduced` axes the devices hold partial results, which `reduction` is still to combine.
    """

    scope: Scope
    dims: tuple[Axes, ...]
    unreduced: Axes
    reduction: str = "sum"

    @staticmethod
    @lru_cache(maxsize=1 << 12)
    def of(sharding: TensorSharding, mesh: Mesh) -> Layout:
        """The sharding as it is written."""
        scope = Scope(mesh, sharding.mesh)
        return Layout(scope, sharding.dim_axes, sharding.unreduced, sharding.reduction)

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
        return Layout(self.scope, self.dims, (), "sum")

    @cached_property
    def sharding(self) -> TensorSharding:
        return TensorSharding.closed(
            self.scope.mesh_name, self.dims, self.unreduced, self.reduction
        )

    def local_shape(self, shape: Shape) -> Shape:
        return tuple(map(block_size, shape, self.counts))

    def local_type(self, type: Type) -> Type:
        if self.axes and isinstance(type, TensorType):
            return type.with_shape(self.local_shape(type.shape))
        return type

    def block_on(self, device_id: int) -> BlockIndex:
        return tuple(self.scope.mesh.index_along(axes, device_id) for axes in self.dims)

    def slices(self, shape: Shape, block: BlockIndex) -> tuple[slice, ...]:
        """The elements in a block. The last blocks of an uneven dimension have fewer, or none."""
        return tuple(
            slice(min(part * step, size), min((part + 1) * step, size))
            for size, step, part in zip(shape, self.local_shape(shape), block)
        )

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
        return self.scope.layout(dims, self.unreduced, self.reduction)


class Tiling:
    """A tensor of one shape in one layout. Nothing is listed in advance: any mesh will do."""

    def __init__(self, shape: Shape, sharding: TensorSharding, mesh: Mesh) -> None:
        self.shape, self.mesh = shape, mesh
        self.dim_axes = sharding.dim_axes or ((),) * len(shape)  # a maximal mesh has no dimensions
        self._layout = layout = Layout(Scope(mesh, mesh), self.dim_axes, ())
        self.parts = layout.counts
        self.block_count = math.prod(self.parts)
        self.block_shape = layout.local_shape(shape)
        self.block_on = layout.block_on
        self.copy_axes = without(layout.scope.free_axes, layout.axes, mesh)
        self.copies = mesh.size_of(self.copy_axes)  # how many devices hold each block

    def blocks(self) -> Iterator[BlockIndex]:
        """In row-major order."""
        return product(*map(range, self.parts))

    def span(self, dim: int, part: int) -> range | None:
        """The indices in one part of a dimension; None if its size is dynamic."""
        cut = self._layout.slices(self.shape, (part,) * len(self.shape))[dim]
        return None if self.shape[dim] == DYNAMIC else range(cut.start, cut.stop)

    def devices(self, block: BlockIndex) -> Iterator[int]:
        """The ids of the devices that hold a block."""
        first = sum(map(self._offset, block, self.dim_axes))
        for copy in range(self.copies):
            position = first + self._offset(copy, self.copy_axes)
            yield self.mesh.device_ids[position] if self.mesh.device_ids else position

    def _offset(self, index: int, axes: Axes) -> int:
        """The first row-major place in the mesh whose index along `axes` is `index`."""
        position = 0
        for axis in reversed(axes):
            index, digit = divmod(index, axis.size_in(self.mesh))
            position += digit * self.mesh.stride(axis)
        return position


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
    return size if size == DYNAMIC else -(-size // count)


def padded_size(size: int, count: int) -> int:
    return size if size == DYNAMIC else block_size(size, count) * count


def blocks_nest(size: int, before: int, after: int) -> bool:
    """Whether a dimension can go from one count of blocks to another by joining or cutting them."""
    return 1 in (before, after) or padded_size(size, before) == padded_size(size, after)
