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
        routine = _routine("gesvd" if "gesvd" in op.call_target_name else "gesdd", a)
        u, s, vt, info = routine(matrix, compute_uv=wanted, full_matrices=mode == _ALL)
        return matrix, s, u if wanted else None, vt if wanted else None, info

    return _per_matrix(op, [a], solve)


def triangular_solve(
    a: Array, b: Array, *, op: CustomCall, side: int, uplo: int, trans_x: int, diag: int
) -> list[Array]:
    trsm = _linalg.get_blas_funcs("trsm", (a,))
    options = {"side": side == _RIGHT, "lower": uplo == _LOWER, "diag": diag == _UNIT}
    transpose = "NTC".index(chr(trans_x))
    return _per_matrix(op, [a, b], lambda m, x: [trsm(1, m, x, trans_a=transpose, **options)])


def pivoted_qr(a: Array, first: Array, *, op: CustomCall) -> list[Array]:
    if first.any():
        raise op.error("cannot be evaluated with columns that are fixed in advance")
    return _per_matrix(op, [a], _routine("geqp3", a))


def householder_multiply(
    a: Array, scales: Array, c: Array, *, op: CustomCall, left: bool, transpose: bool
) -> list[Array]:
    is_complex, room = a.dtype.kind == "c", max(*c.shape[-2:], 1)
    form = ("C" if is_complex else "T") if transpose else "N"
    multiply = _routine("unmqr" if is_complex else "ormqr", a)
    return _per_matrix(
        op, [a, scales, c], lambda m, t, x: multiply("RL"[left], form, m[:, : len(t)], t, x, room)
    )


def eig(a: Array, *, op: CustomCall, compute_left: int, compute_right: int) -> list[Array]:
    def solve(matrix: Array) -> Sequence[Any]:
        if not np.isfinite(matrix).all():
            return [None] * (len(op.results) - 1) + [-4]  # LAPACK's code for a bad matrix
        values, left, right = _linalg.eig(matrix, left=True)
        parts = [values] if a.dtype.kind == "c" else [values.real, values.imag]
        wanted = zip((left, right), (compute_left, compute_right))
        return *parts, *(None if mode == _NONE else vectors for vectors, mode in wanted), 0

    return _per_matrix(op, [a], solve)


def schur(a: Array, *, op: CustomCall, mode: int) -> list[Array]:
    def solve(matrix: Array) -> Sequence[Any]:
        form, count, *values, vectors, _, info = _routine("gees", a)(lambda *_: None, matrix)
        return form, None if mode == _NONE else vectors, *values, count, info

    return _per_matrix(op, [a], solve)


def hessenberg(a: Array, *, op: CustomCall, low: int, high: int) -> list[Array]:
    return _per_matrix(op, [a], lambda m: _routine("gehrd", a)(m, low - 1, high - 1))


def tridiagonal(a: Array, *, op: CustomCall, uplo: int) -> list[Array]:
    reduce = _routine("hetrd" if a.dtype.kind == "c" else "sytrd", a)
    return _per_matrix(op, [a], lambda m: reduce(m, lower=uplo == _LOWER))


def _bands(below: Array, diagonal: Array, above: Array) -> Array:
    """As LAPACK factors a band matrix: with a spare row on top for what pivoting fills in."""
    return np.stack([0 * diagonal, np.roll(above, 1), diagonal, np.roll(below, -1)])


def tridiagonal_solve(
    below: Array, diagonal: Array, above: Array, b: Array, *, op: CustomCall
) -> list[Array]:
    def solve(x: Array, *diagonals: Array) -> Sequence[Any]:
        *_, solution, info = _routine("gbsv", b)(1, 1, _bands(*diagonals), x)
        return *diagonals, solution, info

    return _per_matrix(op, [b, below, diagonal, above], solve)


def perturbed_tridiagonal_solve(
    below: Array, diagonal: Array, above: Array, b: Array, *, op: CustomCall
) -> list[Array]:
    """A pivot that is nearly zero is raised to the rounding error of the largest entry."""

    def solve(x: Array, *diagonals: Array) -> Sequence[Any]:
        factors, pivots, _ = _routine("gbtrf", b)(_bands(*diagonals), 1, 1)
        limits = np.finfo(b.dtype)
        least = max(limits.eps * np.abs(factors[:3]).max(), limits.tiny)
        factors[2, np.abs(factors[2]) < least] = least
        return tuple(_routine("gbtrs", b)(factors, 1, 1, x, pivots))

    return _per_matrix(op, [b, below, diagonal, above], solve)
