"""Reading elements by NumPy's basic and advanced indexing, and replacing them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeGuard, TypeVar

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend import emit
from meshir.frontend.aliasing import Slice, is_current_slice, overwrite, view
from meshir.frontend.dispatch import FUNCTIONS, REFUSALS, implements, require_traced
from meshir.frontend.emit import axis_in, checked, lift, operand, replaced
from meshir.frontend.functions.shapes import along, broadcast_arrays, moveaxis, stack
from meshir.frontend.functions.ufuncs import (
    cast,
    narrowed,
    promoted,
    promotion_key,
    shape_of,
    where,
)
from meshir.frontend.places import fault
from meshir.frontend.symbolic import (
    Dim,
    Shape,
    Size,
    as_size,
    greatest,
    is_size,
    is_static,
    least,
    same,
)
from meshir.frontend.tracer import DTypeOption, Index, Operand, Tracer
from meshir.ir.arrays import Array

_DATA_DEPENDENT = "the shape of its result depends on the values; mask with np.where instead"
for _name in ("nonzero", "flatnonzero", "argwhere", "unique", "compress", "extract", "bincount"):
    REFUSALS[getattr(np, _name)] = _DATA_DEPENDENT
for _name in ("put", "putmask", "place"):
    REFUSALS[getattr(np, _name)] = "write x[index] = y"


_Picks = Tracer | Array  # integers, or a mask
_Entry = int | Dim | _Picks | slice | EllipsisType | None
NumbersT = TypeVar("NumbersT")


class _Range(NamedTuple):
    """Elements in ascending order; `backward` if they are wanted in the other."""

    start: Size
    length: Size
    stride: int = 1
    backward: bool = False


def _range_of(part: slice, size: Size) -> _Range:
    for bound in (part.start, part.stop, part.step):
        if isinstance(bound, Tracer):
            raise bound.error(
                "the bounds of a slice decide its shape, so they cannot be traced; "
                "index with start + np.arange(length) instead"
            )
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise fault("the step of a slice cannot be zero")
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        bound = as_size(bound)
        return greatest(bound + size, first) if bound < 0 else least(bound, last)

    if step > 0:
        start, stop = clamped(part.start, first), clamped(part.stop, last)
        return _Range(start, greatest((stop - start + step - 1) // step, 0), step)
    start, stop = clamped(part.start, last), clamped(part.stop, first)
    length = greatest((start - stop - step - 1) // -step, 0)
    return _Range(0 if same(length, 0) else start + (length - 1) * step, length, -step, True)


def _entries(x: Tracer, index: Index) -> list[_Entry]:
    """The index as sizes, slices, None and integer arrays. `...` stays, followed by its slices."""
    entries: list[_Entry] = []
    for entry in index if isinstance(index, tuple) else (index,):
        if entry is None or entry is ... or isinstance(entry, slice):
            entries.append(entry)
        elif is_size(entry) and not isinstance(entry, bool):
            entries.append(as_size(entry))
        else:
            entries.append(_index_array(entry))
    used = sum(map(_dims_taken, entries))
    if used > x.ndim:
        raise fault(f"a {x.describe()} has {x.ndim} axes, but is indexed along {used}")
    ellipses = [at for at, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        raise fault("an index can hold only one ...")
    after = ellipses[0] + 1 if ellipses else len(entries)
    entries[after:after] = [slice(None)] * (x.ndim - used)
    expanded: list[_Entry] = []
    dim = 0
    for entry in entries:
        covered, dim = x.shape[dim : dim + _dims_taken(entry)], dim + _dims_taken(entry)
        if _is_mask(entry) and not same(entry.shape, covered):
            raise fault(f"a mask of shape {entry.shape} does not fit the axes of sizes {covered}")
        expanded += entry.nonzero() if _is_mask(entry) else [entry]
    return expanded


def _index_array(entry: object) -> _Picks:
    array = operand(entry)
    if not isinstance(array, Tracer):
        array = np.asarray(array, int if isinstance(entry, list) and not np.size(array) else None)
    if isinstance(array, Tracer) and array.dtype.kind == "b":
        raise array.error(f"a traced mask cannot index an array: {_DATA_DEPENDENT}")
    if array.dtype.kind not in "iu" and not (_is_mask(array) and array.ndim):
        raise fault(f"indices must be integers or a mask, not {array.dtype} of shape {array.shape}")
    return array


def _is_mask(entry: object) -> TypeGuard[Array]:
    return isinstance(entry, np.ndarray) and entry.dtype.kind == "b"


def _dims_taken(entry: _Entry) -> int:
    return 0 if entry is None or entry is ... else entry.ndim if _is_mask(entry) else 1


def _from_start(index: Size | _Picks, size: Size) -> Size | _Picks:
    """The index counted from the start. It must be in range."""
    if isinstance(index, np.ndarray) and not isinstance(size, Dim):
        for extreme in (index.min(), index.max()) if index.size else ():
            _position(int(extreme), size)
        return np.where(index < 0, index.astype(int) + size, index).astype(int)
    if not isinstance(index, Tracer | np.ndarray):
        return _position(index, size)
    index = lift(index)
    index = lift(index, emit.SIZE if np.can_cast(index.dtype, emit.SIZE) else np.int64)
    return within(where(index < 0, index + emit.size_value(size), index), size, index)


def within(position: Tracer, size: Size, written: Tracer | None = None) -> Tracer:
    """`position`, which must be below `size` and not negative."""
    holds = (position >= 0) & (position < emit.size_value(size))
    problem = f"index {{}} is out of range for an axis of size {size}"
    return checked(holds, position, position + 0 if written is None else written, problem)


def _position(index: Size, size: Size) -> Size:
    if not -size <= index < size:
        raise fault(f"index {index} is out of range for an axis of size {size}")
    return index + size if index < 0 else index


class _Selection:
    """An index taken apart: a range along each axis, and then arrays that pick along some."""

    def __init__(self, x: Tracer, index: Index) -> None:
        self.key, entries = index, _entries(x, index)
        self.ranges: list[_Range] = []
        self.arrays: dict[int, Size | _Picks] = {}
        has_arrays = any(isinstance(entry, Tracer | np.ndarray) for entry in entries)
        sizes: list[Size] = []
        picks: list[tuple[int, int, int]] = []  # places in the index, the result and the window
        for at, entry in enumerate(entries):
            dim = len(self.ranges)
            if entry is None:
                sizes.append(1)
            elif isinstance(entry, slice):
                self.ranges.append(_range_of(entry, x.shape[dim]))
                sizes.append(self.ranges[-1].length)
            elif entry is not ... and has_arrays:
                picks.append((at, len(sizes), dim))
                self.arrays[dim] = _from_start(entry, x.shape[dim])
                self.ranges.append(_Range(0, x.shape[dim]))
            elif entry is not ...:
                self.ranges.append(_Range(_position(as_size(entry), x.shape[dim]), 1))
        # The axes of the arrays go where the arrays stand, if they stand together; else first.
        together = picks and picks[-1][0] - picks[0][0] == len(picks) - 1
        _, place, self.position = picks[0] if together else (0, 0, 0)
        shapes = [getattr(array, "shape", ()) for array in self.arrays.values()]
        self.batch = emit.broadcast_shapes([(), *shapes])
        self.shape = (*sizes[:place], *self.batch, *sizes[place:])
        self.backward = [dim for dim, found in enumerate(self.ranges) if found.backward]
        self.starts = tuple(found.start for found in self.ranges)
        self.lengths = tuple(found.length for found in self.ranges)
        self.strides = [found.stride for found in self.ranges]

    def window_of(self, x: Tracer) -> Tracer:
        return emit.reverse(emit.window(x, self.starts, self.lengths, self.strides), self.backward)

    def written_back(self, x: Tracer, window: Tracer) -> Tracer:
        window = emit.reverse(window, self.backward)
        if same(window.shape, x.shape):
            return window
        if set(self.strides) == {1}:
            return emit.update_window(x, window, [emit.size_value(at) for at in self.starts])
        gaps = [stride - 1 for stride in self.strides]
        high = tuple(
            size - start - (length - 1) * stride - 1
            for size, (start, length, stride, _) in zip(x.shape, self.ranges)
        )
        inside = emit.pad(lift(True, bool, window.shape), False, self.starts, high, gaps)
        return where(inside, emit.pad(window, 0, self.starts, high, gaps), x)

    def updated(self, x: Tracer, value: Tracer, ufunc: np.ufunc | None = None) -> Tracer:
        while value.ndim > len(self.shape) and same(value.shape[0], 1):
            value = emit.reshape(value, value.shape[1:])
        value = emit.broadcast_to(value, self.shape)
        if same(value.size, 0):
            return x
        if self.arrays:
            window = self.points().combine(self.window_of(x), value, ufunc)
        else:
            window = emit.reshape(value, self.lengths)
            window = ufunc(self.window_of(x), window) if ufunc else window
        return self.written_back(x, window)

    def positions(self) -> list[range | None]:
        return [
            range(start, start + length * stride, stride)
            if isinstance(start, int) and isinstance(length, int)
            else None
            for start, length, stride, _ in self.ranges
        ]

    def part(self) -> Slice:
        return Slice(self.key, self.positions, self.updated)

    def points(self) -> _Points:
        return _Points(self.lengths, self.arrays, self.batch, self.position)


class _Points:
    """Positions along some axes of an array of shape `source`, for a gather or a scatter."""

    def __init__(
        self, source: Shape, arrays: dict[int, Size | _Picks], batch: Shape, position: int
    ) -> None:
        self.dims, self.batch = tuple(arrays), batch
        wide = any(isinstance(x, Tracer) and x.itemsize > 4 for x in arrays.values())
        self.dtype = np.dtype(np.int64 if wide else emit.SIZE)
        self.columns = [lift(array, self.dtype, batch) for array in arrays.values()]
        self.sizes = tuple(1 if dim in arrays else size for dim, size in enumerate(source))
        rest = [size for dim, size in enumerate(source) if dim not in arrays]
        self.shape = (*rest[:position], *batch, *rest[position:])
        self.window_dims = tuple(d + len(batch) * (d >= position) for d in range(len(rest)))

    def numbers(self, cls: Callable[..., NumbersT]) -> NumbersT:
        return cls(self.window_dims, self.dims, (), (), self.dims, len(self.batch))

    def indices(self) -> Tracer:
        columns = [emit.reshape(column, (*self.batch, 1)) for column in self.columns]
        return emit.concatenate(columns, len(self.batch))

    def read(self, x: Tracer) -> Tracer:
        if self.batch or not is_static(self.sizes):
            numbers = self.numbers(hlo.GatherDimensionNumbers)
            return _gather(x, self.indices(), numbers, self.sizes, self.shape)
        starts = dict(zip(self.dims, self.columns))
        corner = [starts[d] if d in starts else lift(0, self.dtype) for d in range(x.ndim)]
        return emit.dynamic_window(x, corner, self.sizes)

    def combine(self, x: Tracer, updates: Tracer, ufunc: np.ufunc | None) -> Tracer:
        body = emit.region(ufunc or (lambda old, new: new), [x.dtype] * 2)
        numbers = self.numbers(hlo.ScatterDimensionNumbers)
        updates = emit.reshape(updates, self.shape)
        unique = not self.batch
        return emit.emit(
            x.shape, hlo.Scatter, [x], self.indices(), [updates], numbers, body, False, unique
        )


def _gather(
    x: Tracer, indices: Tracer, numbers: hlo.GatherDimensionNumbers, sizes: Shape, shape: Shape
) -> Tracer:
    if any(same(size, 0) for size in shape):
        return lift(0, x.dtype, shape)
    if any(same(size, 0) for size in x.shape):
        raise fault(f"cannot take elements from the empty {x.describe()}")
    if is_static(sizes):
        return emit.emit(shape, hlo.Gather, x, indices, numbers, sizes)
    return emit.emit(shape, hlo.DynamicGather, x, indices, numbers, emit.size_vector(sizes))


@implements(operator.getitem)
def getitem(x: Tracer, index: Index) -> Tracer:
    selection = _Selection(x, index)
    window = selection.window_of(x)
    picked = selection.points().read(window) if selection.arrays else window
    result = emit.reshape(picked, selection.shape)
    return result.detached() if selection.batch else view(result, x, selection.part())


@implements(operator.setitem)
def assign(x: object, index: Index, value: Operand, ufunc: np.ufunc | None = None) -> None:
    x = require_traced(x)
    if _is_masked_fill(index, value):
        overwrite(x, lift(_updated(x, index, value, ufunc)))
    elif ufunc or not is_current_slice(value, x, index):
        selection = _Selection(x, index)
        overwrite(x, selection.updated(x, narrowed(value, x.dtype), ufunc), selection.part())


def _is_masked_fill(index: Index, value: Operand) -> TypeGuard[Tracer]:
    return (
        isinstance(index, Tracer)
        and index.dtype.kind == "b"
        and not isinstance(value, Sequence)
        and not shape_of(value)
    )


def _updated(x: Operand, index: Any, value: Operand, ufunc: np.ufunc | None) -> Tracer | Array:
    if not emit.holds_tracer((x, index, value)):
        copy = np.array(x)
        if ufunc is None:
            copy[index] = value
        else:
            ufunc.at(copy, index, np.asarray(value, copy.dtype))
        return copy
    x = lift(x)
    if _is_masked_fill(index, value):
        if not same(index.shape, covered := x.shape[: index.ndim]):
            raise fault(f"a mask of shape {index.shape} does not fit the axes of sizes {covered}")
        mask = emit.reshape(index, index.shape + (1,) * (x.ndim - index.ndim))
        value = narrowed(value, x.dtype)
        return emit.broadcast_to(where(mask, ufunc(x, value) if ufunc else value, x), x.shape)
    return _Selection(x, index).updated(x, narrowed(value, x.dtype), ufunc).detached()


class Updates:
    """Copies of an array with some elements changed. Repeated indices all count."""

    def __init__(self, x: Operand, index: Index = ...) -> None:
        self._x, self._index = x, index

    def __getitem__(self, index: Index) -> Updates:
        return Updates(self._x, index)

    def set(self, value: Operand) -> Tracer | Array:
        return _updated(self._x, self._index, value, None)

    def add(self, value: Operand) -> Tracer | Array:
        return _updated(self._x, self._index, value, np.add)

    def multiply(self, value: Operand) -> Tracer | Array:
        return _updated(self._x, self._index, value, np.multiply)

    def min(self, value: Operand) -> Tracer | Array:
        return _updated(self._x, self._index, value, np.minimum)

    def max(self, value: Operand) -> Tracer | Array:
        return _updated(self._x, self._index, value, np.maximum)


def at(x: Operand) -> Updates:
    """`at(x)[index].set(y)` is a copy of `x` after `x[index] = y`. It works on any array."""
    return Updates(x)


FUNCTIONS["at"] = at


@implements(np.take)
def take(a: Tracer, indices: Operand, axis: int | None = None, *, mode: str = "raise") -> Tracer:
    a, dim = along(a, axis)
    picks = operand(indices)
    if np.dtype(promotion_key(picks)).kind == "b" or mode != "raise":
        picks = cast(picks, np.intp)
        if mode not in ("raise", "wrap", "clip"):
            raise fault(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
        picks = picks % a.shape[dim] if mode == "wrap" else picks
        picks = picks.clip(0, a.shape[dim] - 1) if mode == "clip" else picks
    return getitem(a, (slice(None),) * dim + (picks,))


@implements(np.take_along_axis)
def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Tracer:
    arr, dim = along(arr, axis)
    picks = lift(_from_start(_index_array(indices), arr.shape[dim]))
    if _is_mask(indices):
        raise fault("indices must be integers, not a mask")
    if picks.ndim != arr.ndim:
        raise fault(f"indices of shape {picks.shape} must have the rank of the {arr.describe()}")
    shape = emit.broadcast_shapes([replaced(arr.shape, dim, 1), picks.shape])
    arr = emit.broadcast_to(arr, replaced(shape, dim, arr.shape[dim]))
    # As batching dimensions, the other axes can stay sharded.
    others = replaced(range(arr.ndim), dim)
    numbers = hlo.GatherDimensionNumbers((), (dim,), others, others, (dim,), arr.ndim)
    points = emit.reshape(lift(picks, None, shape), (*shape, 1))
    return _gather(arr, points, numbers, (1,) * arr.ndim, shape)


@implements(np.choose)
def choose(a: Operand, choices: Sequence[Operand]) -> Tracer:
    picks, *options = broadcast_arrays(cast(a, np.intp, "safe"), *promoted(*choices))
    return take_along_axis(stack(options), within(picks, len(options))[None], 0)[0]


@implements(np.diagonal)
def diagonal(a: Tracer, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    a = moveaxis(a, (axis_in(axis1, a.ndim), axis_in(axis2, a.ndim)), (-2, -1))
    a = a[..., max(-offset, 0) :, max(offset, 0) :]
    steps = emit.iota((least(*a.shape[-2:]),), 0)
    arrays: dict[int, Size | _Picks] = {a.ndim - 2: steps, a.ndim - 1: steps}
    return _Points(a.shape, arrays, steps.shape, a.ndim - 2).read(a)


@implements(np.trace)
def trace(
    a: Tracer, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeOption = None
) -> Tracer:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


FUNCTIONS[np.linalg.diagonal] = lambda x, offset=0: diagonal(x, offset, -2, -1)
FUNCTIONS[np.linalg.trace] = lambda x, offset=0, dtype=None: trace(x, offset, -2, -1, dtype)
