"""NumPy's ways of changing an array in place."""

from __future__ import annotations

import numpy as np

from meshir.frontend.dispatch import implements, require_traced, ufunc_method
from meshir.frontend.emit import axis_in, iota, lift, operand, replaced
from meshir.frontend.functions import ufuncs
from meshir.frontend.functions.indexing import assign
from meshir.frontend.functions.ufuncs import (
    Casting,
    cast,
    is_integral,
    loop_dtypes,
    promoted,
    promotion_key,
)
from meshir.frontend.places import fault
from meshir.frontend.symbolic import Shape, least, same
from meshir.frontend.tracer import Index, Operand, Tracer, is_weak


@ufunc_method("at")
def ufunc_at(ufunc: np.ufunc, a: object, indices: Index, b: Operand) -> None:
    target = require_traced(a)
    *_, dtype = loop_dtypes(ufunc, None, target.dtype, promotion_key(operand(b)))
    if dtype != target.dtype and (is_integral(target) or dtype.kind != target.dtype.kind):
        problem = f"{ufunc.__name__}.at would compute in {dtype}, and store that in {target.dtype}"
        raise fault(f"{problem}; convert the values first")
    assign(target, indices, b, ufunc)


@implements(np.copyto)
def copyto(
    dst: object, src: Operand, casting: Casting = "same_kind", where: Operand = True
) -> None:
    dst = require_traced(dst)
    src = cast(promoted(src, dst)[0] if is_weak(src) else src, dst.dtype, casting)
    assign(dst, ..., src if where is True else ufuncs.where(cast(where, bool), src, dst))


@implements(np.put_along_axis)
def put_along_axis(arr: object, indices: Operand, values: Operand, axis: int) -> None:
    arr = require_traced(arr)
    if lift(indices).ndim != arr.ndim:
        raise fault(f"the indices must have the rank of the {arr.describe()}")
    ones: Shape = (1,) * arr.ndim
    grid: list[Operand] = [
        iota(replaced(ones, dim, size), dim) for dim, size in enumerate(arr.shape)
    ]
    assign(arr, replaced(grid, axis_in(axis, arr.ndim), indices), values)


@implements(np.fill_diagonal)
def fill_diagonal(a: Tracer, val: Operand) -> None:
    if a.ndim < 2 or (a.ndim > 2 and not same(a.shape[1:], a.shape[:-1])):
        raise fault(f"a {a.describe()} has no diagonal")
    assign(a, (iota((least(*a.shape[:2]),), 0),) * a.ndim, val)
