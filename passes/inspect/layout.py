"""Which device holds which block of a sharded tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

from meshir.ir.sharding import AxisRef, Mesh, TensorSharding
from meshir.ir.types import DYNAMIC, Shape
from meshir.passes.sharding.exporting.resharding import without

BlockIndex = tuple[int, ...]  # which part of each dimension


def _offset(mesh: Mesh, index: int, axes: Sequence[AxisRef]) -> int:
    """The first row-major place in the mesh whose index along `axes` is `index`."""
    position = 0
    for axis in reversed(axes):
        index, digit = divmod(index, axis.size_in(mesh))
        position += digit * mesh.stride(axis)
    return position


class Layout:
    """A tensor cut into blocks. Nothing is listed in advance, so the mesh may be of any size."""

    def __init__(self, shape: Shape, sharding: TensorSharding, mesh: Mesh) -> None:
        self.shape = shape
        self.mesh = mesh
        self.dim_axes = sharding.dim_axes or ((),) * len(shape)  # a maximal mesh has no dimensions
        self.parts = tuple(map(mesh.size_of, self.dim_axes))
        real_axes = tuple(AxisRef(name) for name, size in mesh.axes if size > 1)
        self.copy_axes = without(real_axes, sharding.splitting_axes, mesh)
        self.copies = mesh.size_of(self.copy_axes)  # how many devices hold each block

    @property
    def block_count(self) -> int:
        return math.prod(self.parts)

    @cached_property
    def block_shape(self) -> Shape:
        """The shape on each device. Where parts do not divide a size, the last are padded."""
        pairs = zip(self.shape, self.parts)
        return tuple(size if size == DYNAMIC else -(-size // parts) for size, parts in pairs)

    def blocks(self) -> Iterator[BlockIndex]:
        """In row-major order."""
        for number in range(self.block_count):
            index = []
            for parts in reversed(self.parts):
                number, part = divmod(number, parts)
                index.append(part)
            yield tuple(reversed(index))

    def span(self, dim: int, part: int) -> range | None:
        """The indices in one part of a dimension; None if its size is dynamic."""
        size, step = self.shape[dim], self.block_shape[dim]
        if size == DYNAMIC:
            return None
        return range(min(part * step, size), min((part + 1) * step, size))

    def devices(self, block: BlockIndex) -> Iterator[int]:
        """The ids of the devices that hold a block."""
        mesh = self.mesh
        first = sum(_offset(mesh, part, axes) for part, axes in zip(block, self.dim_axes))
        for copy in range(self.copies):
            position = first + _offset(mesh, copy, self.copy_axes)
            yield mesh.device_ids[position] if mesh.device_ids else position

    def block_on(self, device: int) -> BlockIndex:
        return tuple(self.mesh.index_along(axes, device) for axes in self.dim_axes)
