"""The part of `numpy.linalg` and `numpy.fft` that StableHLO has ops for."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend import emit
from meshir.frontend.dispatch import FUNCTIONS, implements
from meshir.frontend.emit import axes_in, checked, lift, static
from meshir.frontend.functions.creation import eye, tril
from meshir.frontend.functions.indexing import take_along_axis
from meshir.frontend.functions.reductions import squared_size
from meshir.frontend.functions.shapes import concatenate, expand_dims, moveaxis, roll
from meshir.frontend.functions.ufuncs import (
    elementwise,
    inexact,
    isfinite,
    log,
    promoted,
    sqrt,
    where,
)
from meshir.frontend.places import fault
from meshir.frontend.symbolic import same
from meshir.frontend.tracer import Axes, Operand, Tracer


def _square(a: Operand, what: str) -> Tracer:
    matrices = lift(a)
    if matrices.ndim < 2 or not same(*matrices.shape[-2:]):
        raise fault(f"numpy.linalg.{what} needs square matrices, not a {matrices.describe()}")
    return matrices


@implements(np.linalg.vector_norm)
def vector_norm(x: Tracer, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tracer:
    x, over = inexact(x), {"axis": axis, "keepdims": keepdims}
    if ord == 2:
        return sqrt(squared_size(x).sum(**over))
    sizes = abs(x)
    if ord in (math.inf, -math.inf):
        return sizes.max(initial=0, **over) if ord > 0 else sizes.min(**over)
    if ord == 0:
        return lift(sizes != 0, sizes.dtype).sum(**over)
    return (sizes**ord).sum(**over) ** (1 / ord)


@implements(np.linalg.norm)
def norm(
    x: Tracer, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Tracer:
    dims = axes_in(axis, x.ndim)
    if ord is None or (len(dims) == 2 and ord == "fro"):
        return vector_norm(x, axis=dims, keepdims=keepdims)
    if len(dims) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=dims, keepdims=keepdims, ord=ord)
    if len(dims) != 2 or isinstance(ord, str) or ord not in (1, -1, math.inf, -math.inf):
        raise fault(f"the norm of order {ord!r} over {len(dims)} axes cannot be traced")
    sums = abs(inexact(x)).sum(dims[abs(ord) != 1], keepdims=True)
    return (sums.max if ord > 0 else sums.min)(dims, keepdims=keepdims)


FUNCTIONS[np.linalg.matrix_norm] = lambda x, keepdims=False, ord="fro": norm(
    x, ord, (-2, -1), keepdims
)
FUNCTIONS[np.linalg.multi_dot] = lambda arrays: reduce(np.dot, arrays)


@implements(np.linalg.cholesky)
def cholesky(a: Tracer, *, upper: bool = False) -> Tracer:
    a = inexact(_square(a, "cholesky"))
    if upper:
        return cholesky(a.mT.conj()).mT.conj()
    factor = tril(emit.emit(a.shape, hlo.Cholesky, a, True))
    is_definite = (factor.diagonal(0, -2, -1).real > 0).all(-1) | ~isfinite(a).all((-2, -1))
    problem = "the matrix is not positive definite"
    return checked(is_definite[..., None, None], factor, np.nan, problem)


def _eliminated(a: Tracer, b: Tracer | None = None) -> tuple[Tracer, Tracer]:
    """Gaussian elimination with row swaps, a step per column: `[U, b']`, and the swaps' sign."""
    size = static(a.shape[-1], "elimination")
    rows = a if b is None else concatenate([a, b], -1)
    sign = lift(1, a.dtype, a.shape[:-2])
    numbers = np.arange(size)[:, None]
    for step in range(size - 1):
        candidates = where(numbers >= step, abs(rows[..., step, None]), -1)
        best = candidates.argmax(-2, keepdims=True)
        pivot, displaced = take_along_axis(rows, best, -2), rows[..., step, None, :]
        rows = where(numbers == step, pivot, where(numbers == best, displaced, rows))
        sign = where(best[..., 0, 0] == step, sign, -sign)
        lead = pivot[..., step, None]
        factors = where(numbers > step, rows[..., step, None] / where(lead == 0, 1, lead), 0)
        rows = rows - factors * pivot
    return rows, sign


@implements(np.linalg.solve)
def solve(a: Operand, b: Operand) -> Tracer:
    a, b = promoted(inexact(_square(a, "solve")), inexact(b))
    if b.ndim == 1:
        return solve(a, expand_dims(b, 1))[..., 0]
    size = a.shape[-1]
    if b.ndim < 2 or not same(b.shape[-2], size):
        raise fault(f"a {a.describe()} cannot be solved for a {b.describe()}")
    stack = emit.broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    rows, _ = _eliminated(*(emit.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b)))
    upper, rest = rows[..., :size], rows[..., size:]
    is_regular = (upper.diagonal(0, -2, -1) != 0).all(-1)[..., None, None]
    rest = checked(is_regular, rest, np.nan, "the matrix is singular")
    return emit.emit(
        rest.shape, hlo.TriangularSolve, upper, rest, True, False, False, "NO_TRANSPOSE"
    )


@implements(np.linalg.inv)
def inv(a: Tracer) -> Tracer:
    return solve(a, eye(_square(a, "inv").shape[-1], dtype=a.dtype))


@implements(np.linalg.det)
def det(a: Tracer) -> Tracer:
    upper, sign = _eliminated(inexact(_square(a, "det")))
    return sign * upper.diagonal(0, -2, -1).prod(-1)


@implements(np.linalg.slogdet)
def slogdet(a: Tracer) -> object:
    upper, sign = _eliminated(inexact(_square(a, "slogdet")))
    pivots = upper.diagonal(0, -2, -1)
    result = type(np.linalg.slogdet(np.eye(1)))
    return result(sign * elementwise(np.sign)(pivots).prod(-1), log(abs(pivots)).sum(-1))


@implements(np.linalg.matrix_power)
def matrix_power(a: Tracer, n: int) -> Tracer:
    a = _square(a, "matrix_power")
    if n <= 0:
        return matrix_power(inv(a), -n) if n else lift(eye(a.shape[-1]), a.dtype, a.shape)
    if n == 1:
        return a
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _fft(
    kind: str, a: Tracer, n: int | None = None, axis: int = -1, norm: str | None = None
) -> Tracer:
    x = moveaxis(inexact(a), axis, -1)
    size = static(x.shape[-1], "a Fourier transform")
    length = (2 * (size - 1) if kind == "IRFFT" else size) if n is None else n
    if length < 1 or (kind == "RFFT" and x.dtype.kind == "c"):
        raise fault(f"a {a.describe()} has no {kind.lower()} of length {length}")
    taken, given = (length // 2 + 1 if kind == half else length for half in ("IRFFT", "RFFT"))
    x = lift(x, np.result_type(x.dtype, np.float32 if kind == "RFFT" else np.complex64))
    if taken != size:
        none = (0,) * x.ndim
        x = emit.pad(x, 0, none, (*none[1:], taken - size))
    result = emit.emit((*x.shape[:-1], given), hlo.Fft, x, kind, (length,))
    powers = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
    if norm not in powers:
        raise fault(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if power := powers[norm]:
        result = result * length ** (power if kind[0] == "I" else -power)
    return moveaxis(result, -1, axis)


def _fft_along(
    kind: str, default: Axes, a: Tracer, *, axes: Axes = None, norm: str | None = None
) -> Tracer:
    for dim in axes_in(default if axes is None else axes, a.ndim):
        a = _fft(kind, a, None, dim, norm)
    return a


def _shifted(sign: int, x: Tracer, axes: Axes = None) -> Tracer:
    dims = axes_in(axes, x.ndim)
    return roll(x, [sign * (x.shape[dim] // 2) for dim in dims], dims)


for _name in ("fft", "ifft", "rfft", "irfft"):
    FUNCTIONS[getattr(np.fft, _name)] = partial(_fft, _name.upper())
for _name, _sign in (("fft", 1), ("ifft", -1)):
    FUNCTIONS[getattr(np.fft, f"{_name}2")] = partial(_fft_along, _name.upper(), (-2, -1))
    FUNCTIONS[getattr(np.fft, f"{_name}n")] = partial(_fft_along, _name.upper(), None)
    FUNCTIONS[getattr(np.fft, f"{_name}shift")] = partial(_shifted, _sign)
