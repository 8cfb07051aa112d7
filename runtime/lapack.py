"""The LAPACK custom calls of JAX's CPU lowering, through SciPy's LAPACK.

Options arrive as the character codes that LAPACK uses, such as `uplo = 76` for "L".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from meshir.dialects.stablehlo import CustomCall
from meshir.ir.arrays import Array, LazyModule, dtype_of

_linalg: Any = LazyModule("scipy.linalg")
_LOWER, _RIGHT, _UNIT, _ALL, _NONE = map(ord, "LRUAN")


def _routine(name: str, matrix: Array) -> Any:
    return _linalg.get_lapack_funcs(name, (matrix,))


def _per_matrix(
    op: CustomCall, operands: Sequence[Array], solve: Callable[..., Sequence[Any]]
) -> list[Array]:
    """Run `solve` on each matrix of a batch. A result that it gives as None stays zero."""
    batch = operands[0].shape[:-2]
    results = [
        np.zeros((*batch, *result.shape[len(batch) :]), dtype_of(result.element_type))
        for result in op.results
    ]
    for index in np.ndindex(batch) if operands[0].size else ():
        for result, value in zip(results, solve(*(operand[index] for operand in operands))):
            if value is not None:
                result[index] = value
    return results


def cholesky(a: Array, *, op: CustomCall, uplo: int) -> list[Array]:
    potrf = _routine("potrf", a)
    return _per_matrix(op, [a], lambda m: potrf(m, lower=uplo == _LOWER, clean=False))


def lu(a: Array, *, op: CustomCall) -> list[Array]:
    def solve(matrix: Array) -> Sequence[Any]:
        factors, pivots, info = _routine("getrf", a)(matrix)
        return factors, pivots + 1, info  # LAPACK counts rows from 1, and SciPy from 0

    return _per_matrix(op, [a], solve)


def qr(a: Array, *, op: CustomCall) -> list[Array]:
    return _per_matrix(op, [a], _routine("geqrf", a))


def householder_product(a: Array, scales: Array, *, op: CustomCall) -> list[Array]:
    return _per_matrix(op, [a, scales], _routine("ungqr" if a.dtype.kind == "c" else "orgqr", a))


def eigh(a: Array, *, op: CustomCall, uplo: int) -> list[Array]:
    def solve(matrix: Array) -> Sequence[Any]:
        routine = _routine("heevd" if a.dtype.kind == "c" else "syevd", a)
        values, vectors, info = routine(matrix, lower=uplo == _LOWER)
        return vectors, values, info

    return _per_matrix(op, [a], solve)


def svd(a: Array, *, op: CustomCall, mode: int) -> list[Array]:
    def solve(matrix: Array) -> Sequence[Any]:
        wanted = mode != _NONE
        u, s, vt, info = _routine("gesdd", a)(matrix, compute_uv=wanted, full_matrices=mode == _ALL)
        return matrix, s, u if wanted else None, vt if wanted else None, info

    return _per_matrix(op, [a], solve)


def triangular_solve(
    a: Array, b: Array, *, op: CustomCall, side: int, uplo: int, trans_x: int, diag: int
) -> list[Array]:
    trsm = _linalg.get_blas_funcs("trsm", (a,))
    options = {"side": side == _RIGHT, "lower": uplo == _LOWER, "diag": diag == _UNIT}
    transpose = "NTC".index(chr(trans_x))
    return _per_matrix(op, [a, b], lambda m, x: [trsm(1, m, x, trans_a=transpose, **options)])


_ROUTINES: Sequence[tuple[str, str, Callable[..., Any]]] = (
    ("sdcz", "potrf", cholesky),
    ("sdcz", "getrf", lu),
    ("sdcz", "geqrf", qr),
    ("sd", "orgqr", householder_product),
    ("cz", "ungqr", householder_product),
    ("sd", "syevd", eigh),
    ("cz", "heevd", eigh),
    ("sdcz", "gesdd", svd),
    ("sdcz", "trsm", triangular_solve),
)
LAPACK_TARGETS = {
    f"lapack_{precision}{name}_ffi": function
    for precisions, name, function in _ROUTINES
    for precision in precisions
}
