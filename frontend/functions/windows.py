"""Functions that slide along an axis or look up between samples."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from meshir.frontend.dispatch import implements
from meshir.frontend.emit import axes_in, axis_in, lift, slice_along, static
from meshir.frontend.functions.shapes import pad, stack
from meshir.frontend.functions.sorting import searchsorted
from meshir.frontend.functions.ufuncs import promoted
from meshir.frontend.places import fault
from meshir.frontend.symbolic import same
from meshir.frontend.tracer import Tracer


@implements(sliding_window_view)
def sliding_windows(x: Tracer, window_shape: Any, axis: Any = None) -> Tracer:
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


def _vectors(*arrays: Any) -> list[Tracer]:
    vectors = promoted(*(lift(x).weakened(False) for x in arrays))
    if wrong := [x for x in vectors if x.ndim != 1 or same(x.size, 0)]:
        raise fault(f"expected a vector with elements, but got a {wrong[0].describe()}")
    return vectors


def _correlated(signal: Tracer, kernel: Tracer, mode: str) -> Any:
    size = static(kernel.size, "a sliding product")
    margins = {"full": size - 1, "same": (size // 2, (size - 1) // 2), "valid": 0}
    if mode not in margins:
        raise fault(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    return sliding_windows(pad(signal, margins[mode]), size) @ kernel


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    signal, kernel = sorted(_vectors(a, v), key=lambda x: -x.size)
    return _correlated(signal, kernel[::-1], mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = _vectors(a, v)
    v = v.conj() if v.dtype.kind == "c" else v
    return _correlated(a, v, mode) if a.size >= v.size else _correlated(v, a, mode)[::-1]


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, (xp,), (fp,) = lift(x, float), _vectors(lift(xp, float)), _vectors(lift(fp) * np.float64(1))
    if not same(xp.shape, fp.shape):
        raise fault(f"there are {xp.size} sample points, but {fp.size} values")
    above = searchsorted(xp, x, "right")
    low, high = np.maximum(above - 1, 0), np.minimum(above, xp.size - 1)
    span = np.where(low == high, 1, xp[high] - xp[low])
    result = fp[low] + (fp[high] - fp[low]) * (x - xp[low]) / span
    result = result if left is None else np.where(x < xp[0], left, result)
    return result if right is None else np.where(x > xp[-1], right, result)
