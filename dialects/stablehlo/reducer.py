"""Folding arrays with a combiner, a whole array at a time.

Short runs are combined one by one from the left, as a plain loop would. Longer ones are regrouped,
which StableHLO allows, but never reordered.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from meshir.dialects.stablehlo.arithmetic import rounded
from meshir.dialects.stablehlo.combiner import accumulator_elements, deciding_op
from meshir.dialects.stablehlo.dims import indexed
from meshir.dialects.stablehlo.numerics import total_order_key, widen
from meshir.dialects.stablehlo.pointwise import Monoid
from meshir.dialects.stablehlo.sliding import WindowDim, windows_along
from meshir.ir.arrays import Array, np
from meshir.ir.blocks import Region
from meshir.ir.operation import Operation

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

Arrays = list[Array]  # one for each tensor that is reduced, all of one shape
Combine = Callable[[Arrays, Arrays], Arrays]
_LONGEST_PLAIN_LOOP = 32


class Reducer:
    """Runs a combiner. If that only applies monoids, NumPy does so directly, in wide types."""

    def __init__(self, op: Operation, machine: Machine, body: Region) -> None:
        if any(argument.rank for argument in body.arguments):
            raise op.error("cannot be evaluated unless its region takes scalars")
        self._machine = machine
        self._body = body
        self._elements = accumulator_elements(body)
        found = [deciding_op(body, index) for index in range(len(self._elements))]
        monoids = [inner for inner in found if isinstance(inner, Monoid) and inner.ufunc_name]
        self._monoids = monoids if len(monoids) == len(found) else []

    def enter(self, arrays: Sequence[Array]) -> Arrays:
        """Operands, in the types that the other methods work in."""
        arrays = self.leave(arrays)
        return list(map(widen, arrays)) if self._monoids else arrays

    def leave(self, arrays: Sequence[Array]) -> Arrays:
        return list(map(rounded, arrays, self._elements))

    def combine(self, left: Arrays, right: Arrays) -> Arrays:
        if self._monoids:
            return [np.asarray(op.kernel(x, y)) for op, x, y in zip(self._monoids, left, right)]
        return self._machine.map_region(self._body, np.broadcast_arrays(*left, *right))

    def reduce(self, arrays: Arrays, initial: Arrays, axes: tuple[int, ...]) -> Arrays:
        if self._monoids:
            return [_reduce_monoid(*each, axes) for each in zip(self._monoids, arrays, initial)]
        kept = [axis for axis in range(arrays[0].ndim) if axis not in axes]
        shape = [arrays[0].shape[axis] for axis in kept]
        length = math.prod(arrays[0].shape[axis] for axis in axes)
        rows = [x.transpose((*kept, *sorted(axes))).reshape((*shape, length)) for x in arrays]
        initial = [np.broadcast_to(x, shape) for x in initial]
        if len(rows) == 2:
            from meshir.dialects.stablehlo.arg_extreme import arg_extreme  # not at start-up

            if found := arg_extreme(self._body, *rows):
                return self.combine(initial, found)
        return fold_last_axis(self.combine, rows, initial)

    def scatter(self, result: Array, targets: Array, values: Array) -> None:
        """Combine `values`, in order, into the places `targets` of the vector `result`."""
        if self._monoids and not self._monoids[0].is_idempotent:
            getattr(np, self._monoids[0].ufunc_name).at(result, targets, values)
            return
        while targets.size:
            places, first = np.unique(targets, return_index=True)
            result[places] = self.combine([result[places]], [values[first]])[0]
            targets, values = np.delete(targets, first), np.delete(values, first)


def _reduce_monoid(op: Monoid, x: Array, initial: Array, axes: tuple[int, ...]) -> Array:
    ufunc = getattr(np, op.ufunc_name)
    result = np.asarray(ufunc.reduce(x, axes, x.dtype, initial=initial[()]))
    if op.is_idempotent and x.dtype.kind == "f" and not result.all():
        # NumPy takes -0 and +0 as equal, but StableHLO orders them.
        key = ufunc.reduce(total_order_key(x), axes, initial=total_order_key(initial)[()])
        return np.where(result == 0, np.copysign(result, key, dtype=x.dtype), result)
    return result


def fold_last_axis(combine: Combine, arrays: Arrays, initial: Arrays | None = None) -> Arrays:
    """Without `initial`, the axis must not be empty."""
    left_over = []
    while (length := arrays[0].shape[-1]) > _LONGEST_PLAIN_LOOP:
        if length % 2:
            left_over.append([x[..., -1] for x in arrays])
        arrays = combine([x[..., :-1:2] for x in arrays], [x[..., 1::2] for x in arrays])
    columns = [[x[..., index] for x in arrays] for index in range(length)]
    return _fold(combine, [*columns, *reversed(left_over)], initial)


def _fold(combine: Combine, terms: Sequence[Arrays], initial: Arrays | None) -> Arrays:
    total, *rest = terms if initial is None else (initial, *terms)
    for term in rest:
        total = combine(total, term)
    return total


def fold_windows(
    combine: Combine, arrays: Arrays, window: Sequence[WindowDim], initial: Arrays | None = None
) -> Arrays:
    """Combine the elements of each window, of which there is at least one, over padded arrays."""
    sizes = [dim.size for dim in window]
    if math.prod(sizes) <= _LONGEST_PLAIN_LOOP:
        terms = [[_at_offset(x, window, at) for x in arrays] for at in np.ndindex(*sizes)]
        return _fold(combine, terms, initial)
    for axis, dim in reversed(list(enumerate(window))):
        length = arrays[0].shape[axis]
        if dim.positions_in_padded(length) * dim.size <= 2 * length:
            arrays = fold_last_axis(combine, [windows_along(x, axis, dim) for x in arrays])
        else:
            arrays = _fold_by_doubling(combine, arrays, axis, dim)
    return _fold(combine, [arrays], initial)


def _at_offset(x: Array, window: Sequence[WindowDim], offsets: Sequence[int]) -> Array:
    """The element at these offsets within each window."""
    return indexed(x, map(_each_window, window, x.shape, offsets))


def _each_window(dim: WindowDim, length: int, offset: int) -> slice:
    start = offset * dim.dilation
    return slice(start, start + (dim.positions_in_padded(length) - 1) * dim.stride + 1, dim.stride)


def _fold_by_doubling(combine: Combine, runs: Arrays, axis: int, dim: WindowDim) -> Arrays:
    """For windows that overlap much, as in a running sum: log(size) passes, in linear memory.

    `runs` holds the fold of the `width` elements from each position on. A window is made up of
    one run for each bit of its size.
    """

    def part(arrays: Arrays, where: slice) -> Arrays:
        return [indexed(x, [slice(None)] * axis + [where]) for x in arrays]

    length, width = runs[0].shape[axis], 1
    total: Arrays | None = None
    while True:
        if dim.size & width:
            run = part(runs, _each_window(dim, length, dim.size & (width - 1)))
            total = _fold(combine, [run], total)
        if total is not None and 2 * width > dim.size:
            return total
        shift = width * dim.dilation
        runs = combine(part(runs, slice(-shift)), part(runs, slice(shift, None)))
        width *= 2
