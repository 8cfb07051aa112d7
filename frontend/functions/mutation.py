"""NumPy's ways of changing an array in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from meshir.frontend.dispatch import implements, ufunc_method
from meshir.frontend.emit import axis_in, iota, lift, replaced
from meshir.frontend.functions.indexing import assign
from meshir.frontend.symbolic import least


@ufunc_method("at")
def ufunc_at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    assign(a, indices, b, ufunc)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    assign(dst, ..., src if where is True else np.where(where, lift(src, dst.dtype), dst))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    ones = (1,) * arr.ndim
    grid = [iota(replaced(ones, dim, size), dim) for dim, size in enumerate(arr.shape)]
    assign(arr, replaced(grid, axis_in(axis, arr.ndim), indices), values)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    assign(a, (iota((least(*a.shape[:2]),), 0),) * a.ndim, val)
