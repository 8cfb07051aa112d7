"""Sums of products on NumPy arrays of any element type, through BLAS wherever that is exact."""

from __future__ import annotations

import math
from collections.abc import Sequence

from meshir.dialects.stablehlo.base import is_quantized
from meshir.dialects.stablehlo.numerics import wide_dtype, widen
from meshir.ir.arrays import Array, dtype_of, np
from meshir.ir.types import Type

_EXACT_IN_F64 = 1 << 53
_FEWEST_PRODUCTS_FOR_BLAS = 1 << 12
_MOST_PATCH_ELEMENTS = 1 << 22


def promoted(operands: Sequence[Array], result: Type) -> list[Array]:
    """The operands in the type to multiply and add in. Integers go straight to the result's."""
    operands = [widen(x) for x in operands]
    dtypes = [x.dtype for x in operands]
    if not is_quantized(result):
        exact = all(dtype.kind in "biu" for dtype in dtypes)
        dtypes = [wide_dtype(dtype_of(result)), *(() if exact else dtypes)]
    return [x.astype(np.result_type(*dtypes), copy=False) for x in operands]


def matmul(a: Array, b: Array) -> Array:
    """Stacks of matrices of one dtype."""
    if a.shape[-1] == 1:
        return np.asarray(a * b + a.dtype.type(0))  # the sum starts from +0
    if a.dtype.kind in "fc":
        return np.asarray(_fit_for_blas(a) @ _fit_for_blas(b))
    is_large = a.size * b.shape[-1] >= _FEWEST_PRODUCTS_FOR_BLAS
    if is_large and _magnitude(a) * _magnitude(b) * a.shape[-1] < _EXACT_IN_F64:
        return matmul(a.astype(np.float64), b.astype(np.float64)).astype(np.int64).astype(a.dtype)
    return np.asarray(a @ b)


def _magnitude(x: Array) -> int:
    return max(int(x.max()), -int(x.min()))


def _fit_for_blas(x: Array) -> Array:
    """BLAS takes matrices whose rows, or whose columns, are contiguous and do not overlap."""
    (rows, columns), (row_step, column_step), item = x.shape[-2:], x.strides[-2:], x.itemsize
    by_rows = column_step == item and row_step >= columns * item
    by_columns = row_step == item and column_step >= rows * item
    return x if by_rows or by_columns else np.ascontiguousarray(x)


def contract(a: Array, b: Array, batch_rank: int, summed_rank: int) -> Array:
    """`[batch, rows, summed]` times `[batch, summed, columns]`, each of several dimensions."""
    batch, rows = a.shape[:batch_rank], a.shape[batch_rank : a.ndim - summed_rank]
    depth = math.prod(a.shape[a.ndim - summed_rank :])
    columns = b.shape[batch_rank + summed_rank :]
    a = a.reshape(*batch, math.prod(rows), depth)
    b = b.reshape(*batch, depth, math.prod(columns))
    return matmul(a, b).reshape((*batch, *rows, *columns))


def contract_patches(patches: Array, kernels: Array) -> Array:
    """`[group, rows, summed]` times `[group, summed, column]`, where `patches` is a view of
    overlapping windows. It is copied out piece by piece, so that memory stays bounded.
    """
    summed_rank = kernels.ndim - 2
    rows = patches.shape[1 : patches.ndim - summed_rank]
    axis = next((axis for axis, size in enumerate(rows, 1) if size > 1), None)
    if axis is None or patches.size <= _MOST_PATCH_ELEMENTS:
        return contract(patches, kernels, 1, summed_rank)
    count = min(patches.shape[axis], -(-patches.size // _MOST_PATCH_ELEMENTS))
    pieces = np.array_split(patches, count, axis)
    return np.concatenate([contract_patches(piece, kernels) for piece in pieces], axis)
