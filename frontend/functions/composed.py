"""Functions that are a few lines of other NumPy functions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from meshir.frontend.dispatch import FUNCTIONS, implements
from meshir.frontend.emit import axes_in, axis_in, lift, static
from meshir.frontend.functions.indexing import within
from meshir.frontend.functions.reductions import cov
from meshir.frontend.functions.shapes import concatenate, diff, moveaxis, stack
from meshir.frontend.functions.ufuncs import cast, inexact, sqrt
from meshir.frontend.places import fault
from meshir.frontend.symbolic import ShapeLike, as_shape, product
from meshir.frontend.tracer import Axes, Operand, Tracer

FUNCTIONS[np.diagflat] = lambda v, k=0: np.diag(v.ravel(), k)
FUNCTIONS[np.ediff1d] = lambda ary: ary.ravel()[1:] - ary.ravel()[:-1]


@implements(np.resize)
def resize(a: Tracer, new_shape: Sequence[int]) -> Tracer:
    return a.take(np.resize(np.arange(static(a.size, "numpy.resize")), new_shape))


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Callable[..., Operand], axis: int, arr: Tracer, *rest: object, **options: object
) -> Tracer:
    dim = axis_in(axis, arr.ndim)
    rows = moveaxis(arr, dim, -1)
    found = stack(
        [
            lift(func1d(rows[at], *rest, **options))
            for at in np.ndindex(*map(operator.index, rows.shape[:-1]))
        ]
    )
    added = range(arr.ndim - 1, arr.ndim + found.ndim - 2)
    found = found.reshape(rows.shape[:-1] + found.shape[1:])
    return moveaxis(found, added, range(dim, dim + len(added)))


@implements(np.trapezoid)
def trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Tracer:
    heights = moveaxis(lift(y), axis, -1)
    if x is not None:
        x = lift(x)
        dx = diff(x if x.ndim == 1 else moveaxis(x, axis, -1))
    return (dx * (heights[..., 1:] + heights[..., :-1]) / 2).sum(-1)


@implements(np.gradient)
def gradient(
    f: Tracer, *spacings: Tracer | float, axis: Axes = None
) -> Tracer | tuple[Tracer, ...]:
    dims = axes_in(axis, f.ndim)
    if any(map(np.ndim, spacings)) or len(spacings) not in (0, 1, len(dims)):
        raise fault("numpy.gradient can be traced with one spacing, or with a number for each axis")

    def slope(dim: int, step: Tracer | float) -> Tracer:
        y = moveaxis(inexact(f), dim, 0)
        if y.shape[0] < 2 or f.dtype.kind == "b":
            raise fault(f"numpy.gradient needs two numbers along axis {dim} of a {f.describe()}")
        rises = concatenate([y[1:2] - y[:1], (y[2:] - y[:-2]) / 2, y[-1:] - y[-2:-1]])
        return moveaxis(lift(rises / step, y.dtype), 0, dim)

    slopes = tuple(map(slope, dims, (spacings or (1.0,)) * len(dims)))
    return slopes[0] if len(dims) == 1 else slopes


@implements(np.corrcoef)
def corrcoef(x: Operand, y: Operand | None = None, rowvar: bool = True) -> Tracer:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviations = sqrt(covariance.diagonal().real)
    ratios = covariance / deviations[:, None] / deviations
    return ratios if ratios.dtype.kind == "c" else ratios.clip(-1, 1)


@implements(np.unravel_index)
def unravel_index(indices: Tracer, shape: ShapeLike) -> tuple[Tracer, ...]:
    rest, found = within(cast(indices, np.intp), product(as_shape(shape))), []
    for size in reversed(as_shape(shape)):
        rest, position = divmod(rest, size)
        found.append(position)
    return tuple(reversed(found))
