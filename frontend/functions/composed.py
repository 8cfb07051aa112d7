"""Functions that are a few lines of other NumPy functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from meshir.frontend.dispatch import FUNCTIONS, implements
from meshir.frontend.emit import axes_in, axis_in, lift, static
from meshir.frontend.places import fault
from meshir.frontend.symbolic import as_shape

FUNCTIONS[np.diagflat] = lambda v, k=0: np.diag(v.ravel(), k)
FUNCTIONS[np.ediff1d] = lambda ary: np.diff(ary.ravel())


def _ignoring_nan(function: Callable[..., Any], neutral: float) -> Callable[..., Any]:
    def apply(a: Any, *rest: Any, **options: Any) -> Any:
        clean = np.where(np.isnan(a), neutral, a) if a.dtype.kind not in "biu" else a
        return function(clean, *rest, **options)

    return apply


FUNCTIONS[np.nanargmax] = _ignoring_nan(np.argmax, -np.inf)
FUNCTIONS[np.nanargmin] = _ignoring_nan(np.argmin, np.inf)
FUNCTIONS[np.nancumsum] = _ignoring_nan(np.cumsum, 0)
FUNCTIONS[np.nancumprod] = _ignoring_nan(np.cumprod, 1)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    return a.take(np.resize(np.arange(static(a.size, "numpy.resize")), new_shape))


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *rest: Any, **options: Any
) -> Any:
    dim = axis_in(axis, arr.ndim)
    rows = np.moveaxis(arr, dim, -1)
    found: Any = np.stack(
        [lift(func1d(rows[at], *rest, **options)) for at in np.ndindex(rows.shape[:-1])]
    )
    added = range(arr.ndim - 1, arr.ndim + found.ndim - 2)
    found = found.reshape(rows.shape[:-1] + found.shape[1:])
    return np.moveaxis(found, added, range(dim, dim + len(added)))


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights = np.moveaxis(y, axis, -1)
    if x is not None:
        dx = np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return (dx * (heights[..., 1:] + heights[..., :-1]) / 2).sum(-1)


@implements(np.gradient)
def gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    dims = axes_in(axis, f.ndim)
    if any(map(np.ndim, spacings)) or len(spacings) not in (0, 1, len(dims)):
        raise fault("numpy.gradient can be traced with one spacing, or with a number for each axis")

    def slope(dim: int, step: Any) -> Any:
        y = np.moveaxis(f * 1.0, dim, 0)
        if y.shape[0] < 2:
            raise fault(f"numpy.gradient needs two elements along axis {dim} of a {f.describe()}")
        rises = np.concatenate([y[1:2] - y[:1], (y[2:] - y[:-2]) / 2, y[-1:] - y[-2:-1]])
        return np.moveaxis(rises / step, 0, dim)

    slopes = tuple(map(slope, dims, (spacings or (1.0,)) * len(dims)))
    return slopes[0] if len(dims) == 1 else slopes


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = np.cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(covariance.diagonal().real)
    return covariance / deviations[:, None] / deviations


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    rest, found = indices.astype(np.intp), []
    for size in reversed(as_shape(shape)):
        rest, position = divmod(rest, size)
        found.append(position)
    return tuple(reversed(found))
