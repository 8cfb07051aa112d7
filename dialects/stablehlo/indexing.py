"""How gather and scatter address a tensor: the half that is the same for both.

Both relate an *operand* to *slices* (gather's result, scatter's updates) through *indices*. Each
dimension of the slices is a window dimension, which runs within the operand, or a batch dimension,
which runs over the indices.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from meshir.dialects.stablehlo.base import StableHloOp
from meshir.dialects.stablehlo.dims import is_increasing
from meshir.ir.arrays import Array, np
from meshir.ir.spelling import counted
from meshir.ir.types import Shape, sizes_compatible


class SliceDim(NamedTuple):
    """A dimension of the slices, with those of the operand and the indices that it runs along."""

    operand: int | None
    indices: int | None


class Indexing(NamedTuple):
    """The dimension numbers of either op under common names, in the order that both list them."""

    window_dims: tuple[int, ...]
    collapsed_dims: tuple[int, ...]
    operand_batching_dims: tuple[int, ...]
    indices_batching_dims: tuple[int, ...]
    index_map: tuple[int, ...]
    index_vector_dim: int

    def operand_window_dims(self, rank: int) -> list[int]:
        """The operand dimensions that `window_dims` stand for."""
        dropped = self.collapsed_dims + self.operand_batching_dims
        return [dim for dim in range(rank) if dim not in dropped]

    def batch_dims(self, indices_rank: int) -> list[int]:
        """The dimensions of the indices that the slices have too."""
        return [dim for dim in range(indices_rank) if dim != self.index_vector_dim]

    def slices_rank(self, indices_rank: int) -> int:
        return len(self.window_dims) + len(self.batch_dims(indices_rank))

    def slice_dims(self, operand_rank: int, indices_rank: int) -> list[SliceDim]:
        paired = dict(zip(self.indices_batching_dims, self.operand_batching_dims))
        dims = [SliceDim(paired.get(dim), dim) for dim in self.batch_dims(indices_rank)]
        for position, dim in zip(self.window_dims, self.operand_window_dims(operand_rank)):
            dims.insert(position, SliceDim(dim, None))
        return dims

    def starts(self, indices: Array, shape: Shape) -> dict[int, Array]:
        """Where the windows start, in the batch shape, for each operand dimension that varies.

        Starts are 64-bit, and far-off ones are pulled in to just outside the operand.
        """
        if self.index_vector_dim == indices.ndim:
            indices = indices[..., None]
        vectors = np.moveaxis(indices, self.index_vector_dim, 0)
        starts = {dim: _near(vectors[i, ...], shape[dim]) for i, dim in enumerate(self.index_map)}
        positions = np.indices(vectors.shape[1:], np.int64, sparse=True)
        for dim, paired in zip(self.operand_batching_dims, self.indices_batching_dims):
            position = paired - (paired > self.index_vector_dim)
            starts[dim] = np.broadcast_to(positions[position], vectors.shape[1:])
        return starts

    def verify(self, op: StableHloOp, names: Sequence[str], operand: Shape, indices: Shape) -> None:
        """`names` are those that `op` has for the fields."""
        window, collapsed, batching, paired, index_map, vector_dim = names
        rank = len(operand)
        if len(self.window_dims + self.collapsed_dims + self.operand_batching_dims) != rank:
            raise op.error(
                f"{window}, {collapsed} and {batching} must have one entry for each of the "
                f"operand's {counted(rank, 'dimension')} between them, but have "
                f"{len(self.window_dims)}, {len(self.collapsed_dims)} and "
                f"{len(self.operand_batching_dims)}"
            )
        self._verify_index_vector(op, index_map, vector_dim, indices)
        op.check_dims(index_map, self.index_map, rank)
        for name, dims, limit in (
            (window, self.window_dims, self.slices_rank(len(indices))),
            (collapsed, self.collapsed_dims, rank),
            (batching, self.operand_batching_dims, rank),
        ):
            op.check_dims(name, dims, limit)
            if not is_increasing(dims):
                raise op.error(f"{name} {list(dims)} must be in increasing order")
        for name, dims in ((collapsed, self.collapsed_dims), (index_map, self.index_map)):
            if shared := set(dims) & set(self.operand_batching_dims):
                raise op.error(f"dimension {min(shared)} cannot be in both {name} and {batching}")
        self._verify_batching(op, batching, paired, operand, indices)

    def _verify_index_vector(
        self, op: StableHloOp, index_map: str, vector_dim: str, indices: Shape
    ) -> None:
        if not 0 <= self.index_vector_dim <= len(indices):
            raise op.error(
                f"{vector_dim} is {self.index_vector_dim}, but must be from 0 to the rank of "
                f"the indices, {len(indices)}"
            )
        length = (*indices, 1)[self.index_vector_dim]
        if not sizes_compatible(length, len(self.index_map)):
            raise op.error(
                f"{index_map} {list(self.index_map)} must have one entry for each element of an "
                f"index vector, of which there are {length}"
            )

    def _verify_batching(
        self, op: StableHloOp, batching: str, paired: str, operand: Shape, indices: Shape
    ) -> None:
        ours, theirs = self.operand_batching_dims, self.indices_batching_dims
        op.check_dims(paired, theirs, len(indices))
        if self.index_vector_dim in theirs:
            raise op.error(f"{paired} must not include index_vector_dim, {self.index_vector_dim}")
        if len(ours) != len(theirs):
            raise op.error(f"{batching} {list(ours)} and {paired} {list(theirs)} must pair up")
        for dim, other in zip(ours, theirs):
            if not sizes_compatible(operand[dim], indices[other]):
                raise op.error(
                    f"batching dimension {dim} of the operand has size {operand[dim]}, but its "
                    f"partner, dimension {other} of the indices, has size {indices[other]}"
                )


def _near(indices: Array, size: int) -> Array:
    """Indices of any integer type as int64 in `[-size, size]`, where sums cannot overflow."""
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, np.uint64(size))
    return np.asarray(np.clip(indices.astype(np.int64, copy=False), -size, size))
