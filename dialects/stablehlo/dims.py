"""Lists with an entry for each dimension: permutations, shapes and array indices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from meshir.ir.arrays import Array
from meshir.ir.spelling import bracketed
from meshir.ir.types import DYNAMIC

DimPairs = Sequence[Sequence[int]]  # the dimensions of the lhs, and those of the rhs


def is_increasing(dims: Sequence[int]) -> bool:
    return list(dims) == sorted(dims)


def inverse(places: Sequence[int]) -> tuple[int, ...]:
    """The order that sorts `places`, which for a permutation is the one that undoes it."""
    return tuple(sorted(range(len(places)), key=places.__getitem__))


def with_size(shape: Sequence[int], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


def in_pairs(amounts: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """The low and high padding of each dimension, from a flat list."""
    return tuple(zip(amounts[::2], amounts[1::2]))


def spell_shape(shape: Sequence[int]) -> str:
    return bracketed("?" if size == DYNAMIC else size for size in shape)


def indexed(x: Array, entries: Iterable[slice | int | Array]) -> Array:
    """`x[*entries]`, as an array even if no dimension is left."""
    key: Any = (*entries, ...)
    result: Array = x[key]
    return result
