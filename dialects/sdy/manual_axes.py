"""How a tensor and its sharding look from inside a manual computation, and back."""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache

from meshir.ir.sharding import Axes, DimSharding, Mesh, TensorSharding
from meshir.ir.types import DYNAMIC, TensorType


def local_type(
    type: TensorType, sharding: TensorSharding, mesh: Mesh, manual_axes: Container[str]
) -> TensorType:
    """The shard of `type` that one run of the body has."""
    shape = list(type.shape)
    for dim, axes in enumerate(sharding.dim_axes):
        if shape[dim] != DYNAMIC:
            shape[dim] //= mesh.size_of(axis for axis in axes if axis.name in manual_axes)
    return type.with_shape(shape)


def global_type(
    type: TensorType, sharding: TensorSharding, mesh: Mesh, manual_axes: Container[str]
) -> TensorType:
    """The whole of which each run of the body has a shard of `type`."""
    shape = list(type.shape)
    for dim, axes in enumerate(sharding.dim_axes):
        if shape[dim] != DYNAMIC:
            shape[dim] *= mesh.size_of(axis for axis in axes if axis.name in manual_axes)
    return type.with_shape(shape)


@lru_cache(maxsize=1024)
def without_manual_axes(sharding: TensorSharding, manual_axes: tuple[str, ...]) -> TensorSharding:
    def free(axes: Axes) -> Axes:
        return tuple(axis for axis in axes if axis.name not in manual_axes)

    dims = tuple(dim.with_axes(free(dim.axes)) for dim in sharding.dims)
    return sharding.replace(
        dims=dims, replicated=free(sharding.replicated), unreduced=free(sharding.unreduced)
    )


@lru_cache(maxsize=1024)
def with_manual_axes(
    inner: TensorSharding, outer: TensorSharding, manual_axes: tuple[str, ...]
) -> TensorSharding:
    """`outer`, an in or out sharding, with its free axes replaced by those of `inner`."""

    def combined(old: DimSharding, new: DimSharding) -> DimSharding:
        return new.with_axes((*(axis for axis in old.axes if axis.name in manual_axes), *new.axes))

    return outer.replace(mesh=inner.mesh, dims=tuple(map(combined, outer.dims, inner.dims)))
