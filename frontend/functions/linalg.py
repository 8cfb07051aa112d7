"""The part of `numpy.linalg` and `numpy.fft` that StableHLO has ops for."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend import emit
from meshir.frontend.dispatch import FUNCTIONS, implements
from meshir.frontend.emit import axes_in, lift, static
from meshir.frontend.functions.creation import eye, tril
from meshir.frontend.functions.shapes import expand_dims, moveaxis
from meshir.frontend.functions.ufuncs import is_integral, promoted
from meshir.frontend.places import fault
from meshir.frontend.symbolic import same
from meshir.frontend.tracer import Tracer


def _inexact(x: Any) -> Tracer:
    array = lift(x)
    return lift(array, float) if is_integral(array) else array


def _square(a: Any, what: str) -> Tracer:
    matrices = lift(a)
    if matrices.ndim < 2 or not same(*matrices.shape[-2:]):
        raise fault(f"numpy.linalg.{what} needs square matrices, not a {matrices.describe()}")
    return matrices


@implements(np.linalg.vector_norm)
def vector_norm(x: Tracer, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, over = _inexact(x), {"axis": axis, "keepdims": keepdims}
    if ord == 2:
        return np.sqrt((x * x.conj()).real.sum(**over))
    sizes = abs(x)
    if ord in (math.inf, -math.inf):
        return sizes.max(**over) if ord > 0 else sizes.min(**over)
    if ord == 0:
        return lift(sizes != 0, sizes.dtype).sum(**over)
    return (sizes**ord).sum(**over) ** (1 / ord)


@implements(np.linalg.norm)
def norm(x: Tracer, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    dims = axes_in(axis, x.ndim)
    if ord is None or (len(dims) == 2 and ord == "fro"):
        return vector_norm(x, axis=dims, keepdims=keepdims)
    if len(dims) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=dims, keepdims=keepdims, ord=ord)
    if len(dims) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise fault(f"the norm of order {ord!r} over {len(dims)} axes cannot be traced")
    sums = abs(_inexact(x)).sum(dims[abs(ord) != 1], keepdims=True)
    return (sums.max if ord > 0 else sums.min)(dims, keepdims=keepdims)


FUNCTIONS[np.linalg.matrix_norm] = lambda x, keepdims=False, ord="fro": norm(
    x, ord, (-2, -1), keepdims
)
FUNCTIONS[np.linalg.multi_dot] = lambda arrays: reduce(np.dot, arrays)


@implements(np.linalg.cholesky)
def cholesky(a: Tracer, *, upper: bool = False) -> Any:
    a = _inexact(_square(a, "cholesky"))
    if upper:
        return cholesky(a.mT.conj()).mT.conj()
    return tril(emit.emit(a.shape, hlo.Cholesky, a, True))


def _eliminated(a: Tracer, b: Tracer | None = None) -> tuple[Any, Any]:
    """Gaussian elimination with row swaps, a step per column: `[U, b']`, and the swaps' sign."""
    size = static(a.shape[-1], "elimination")
    rows: Any = a if b is None else np.concatenate([a, b], -1)
    sign: Any = lift(1, a.dtype, a.shape[:-2])
    numbers = np.arange(size)[:, None]
    for step in range(size - 1):
        candidates = np.where(numbers >= step, abs(rows[..., step, None]), -1)
        best = candidates.argmax(-2, keepdims=True)
        pivot, displaced = np.take_along_axis(rows, best, -2), rows[..., step, None, :]
        rows = np.where(numbers == step, pivot, np.where(numbers == best, displaced, rows))
        sign = np.where(best[..., 0, 0] == step, sign, -sign)
        lead = pivot[..., step, None]
        factors = np.where(numbers > step, rows[..., step, None] / np.where(lead == 0, 1, lead), 0)
        rows = rows - factors * pivot
    return rows, sign


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = promoted(_inexact(_square(a, "solve")), _inexact(b))
    if b.ndim == 1:
        return solve(a, expand_dims(b, 1))[..., 0]
    size = a.shape[-1]
    if b.ndim < 2 or not same(b.shape[-2], size):
        raise fault(f"a {a.describe()} cannot be solved for a {b.describe()}")
    stack = emit.broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    rows, _ = _eliminated(*(emit.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b)))
    upper, rest = rows[..., :size], rows[..., size:]
    return emit.emit(
        rest.shape, hlo.TriangularSolve, upper, rest, True, False, False, "NO_TRANSPOSE"
    )


@implements(np.linalg.inv)
def inv(a: Tracer) -> Any:
    return solve(a, eye(_square(a, "inv").shape[-1], dtype=a.dtype))


@implements(np.linalg.det)
def det(a: Tracer) -> Any:
    upper, sign = _eliminated(_inexact(_square(a, "det")))
    return sign * upper.diagonal(0, -2, -1).prod(-1)


@implements(np.linalg.slogdet)
def slogdet(a: Tracer) -> Any:
    upper, sign = _eliminated(_inexact(_square(a, "slogdet")))
    pivots = upper.diagonal(0, -2, -1)
    result = type(np.linalg.slogdet(np.eye(1)))
    return result(sign * np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1))


@implements(np.linalg.matrix_power)
def matrix_power(a: Tracer, n: int) -> Any:
    a = _square(a, "matrix_power")
    if n <= 0:
        return matrix_power(inv(a), -n) if n else lift(eye(a.shape[-1]), a.dtype, a.shape)
    if n == 1:
        return a
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _fft(kind: str, a: Tracer, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    x = moveaxis(_inexact(a), axis, -1)
    size = static(x.shape[-1], "a Fourier transform")
    length = n or (2 * (size - 1) if kind == "IRFFT" else size)
    taken, given = (length // 2 + 1 if kind == half else length for half in ("IRFFT", "RFFT"))
    x = lift(x, np.result_type(x.dtype, np.float32 if kind == "RFFT" else np.complex64))
    if taken != size:
        none = (0,) * x.ndim
        x = emit.pad(x, 0, none, (*none[1:], taken - size))
    result: Any = emit.emit((*x.shape[:-1], given), hlo.Fft, x, kind, (length,))
    powers = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
    if norm not in powers:
        raise fault(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if power := powers[norm]:
        result = result * length ** (power if kind[0] == "I" else -power)
    return moveaxis(result, -1, axis)


def _fft_along(kind: str, default: Any, a: Any, *, axes: Any = None, norm: Any = None) -> Any:
    for dim in axes_in(default if axes is None else axes, a.ndim):
        a = _fft(kind, a, None, dim, norm)
    return a


def _shifted(sign: int, x: Any, axes: Any = None) -> Any:
    dims = axes_in(axes, x.ndim)
    return np.roll(x, [sign * (x.shape[dim] // 2) for dim in dims], dims)


for _name in ("fft", "ifft", "rfft", "irfft"):
    FUNCTIONS[getattr(np.fft, _name)] = partial(_fft, _name.upper())
for _name, _sign in (("fft", 1), ("ifft", -1)):
    FUNCTIONS[getattr(np.fft, f"{_name}2")] = partial(_fft_along, _name.upper(), (-2, -1))
    FUNCTIONS[getattr(np.fft, f"{_name}n")] = partial(_fft_along, _name.upper(), None)
    FUNCTIONS[getattr(np.fft, f"{_name}shift")] = partial(_shifted, _sign)
