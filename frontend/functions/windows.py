"""Functions that slide along an axis or look up between samples."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from meshir.frontend.dispatch import implements
from meshir.frontend.emit import axes_in, axis_in, lift, slice_along, static, strong
from meshir.frontend.functions.shapes import pad, stack
from meshir.frontend.functions.sorting import searchsorted
from meshir.frontend.functions.ufuncs import (
    cast,
    is_integral,
    isnan,
    maximum,
    minimum,
    promoted,
    where,
)
from meshir.frontend.places import fault
from meshir.frontend.symbolic import same
from meshir.frontend.tracer import Axes, Operand, Tracer


@implements(sliding_window_view)
def sliding_windows(x: Tracer, window_shape: int | Sequence[int], axis: Axes = None) -> Tracer:
    sizes = np.atleast_1d(window_shape).tolist()
    dims = axes_in(None, x.ndim) if axis is None else [axis_in(a, x.ndim) for a in np.ravel(axis)]
    if len(sizes) != len(dims):
        raise fault(f"a window of shape {sizes} cannot slide along {len(dims)} axes")
    for size, dim in zip(sizes, dims):
        if not 1 <= size <= x.shape[dim]:
            raise fault(f"a window of size {size} does not fit an axis of size {x.shape[dim]}")
        count = x.shape[dim] - size + 1
        x = stack([slice_along(x, dim, start, count) for start in range(size)], -1)
    return x


def _vectors(*arrays: Operand) -> list[Tracer]:
    vectors = promoted(*map(strong, arrays))
    if wrong := [x for x in vectors if x.ndim != 1 or same(x.size, 0)]:
        raise fault(f"expected a vector with elements, but got a {wrong[0].describe()}")
    return vectors


def _correlated(signal: Tracer, kernel: Tracer, mode: str) -> Tracer:
    size = static(kernel.size, "a sliding product")
    margins: dict[str, Operand] = {
        "full": size - 1,
        "same": (size // 2, (size - 1) // 2),
        "valid": 0,
    }
    if mode not in margins:
        raise fault(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    windows = sliding_windows(pad(signal, margins[mode]), size)
    if mode == "valid" or is_integral(kernel):
        return windows @ kernel
    # The padding must not meet the kernel: zero times infinity is NaN.
    inside = sliding_windows(pad(lift(True, bool, signal.shape), margins[mode]), size)
    return (windows * where(inside, kernel, 0)).sum(-1)


@implements(np.convolve)
def convolve(a: Operand, v: Operand, mode: str = "full") -> Tracer:
    signal, kernel = sorted(_vectors(a, v), key=lambda x: -x.size)
    return _correlated(signal, kernel[::-1], mode)


@implements(np.correlate)
def correlate(a: Operand, v: Operand, mode: str = "valid") -> Tracer:
    a, v = _vectors(a, v)
    v = v.conj()
    return _correlated(a, v, mode) if a.size >= v.size else _correlated(v, a, mode)[::-1]


@implements(np.interp)
def interp(
    x: Operand, xp: Operand, fp: Operand, left: Operand | None = None, right: Operand | None = None
) -> Tracer:
    x, (xp,), (fp,) = cast(x, float), _vectors(cast(xp, float)), _vectors(fp)
    if not same(xp.shape, fp.shape):
        raise fault(f"there are {xp.size} sample points, but {fp.size} values")
    fp, above = lift(fp, np.result_type(fp.dtype, float)), searchsorted(xp, x, "right")
    low, high = maximum(above - 1, 0), minimum(above, xp.size - 1)
    x0, x1, y0, y1, is_outside = xp[low], xp[high], fp[low], fp[high], low == high
    slope, inner = (y1 - y0) / where(is_outside, 1, x1 - x0), where(is_outside, x0, x)
    result = y0 + slope * (inner - x0)
    # An infinite sample gives NaN from one side only, or from both if its neighbour is the same.
    other = where((inner == x0) | (y0 == y1), y0, y1 + slope * (inner - x1))
    result = where(isnan(result), other, result)
    result = result if same(xp.size, 1) else where(isnan(x), x, result)
    result = result if left is None else where(x < xp[0], left, result)
    return result if right is None else where(x > xp[-1], right, result)
