"""Reshaping, reordering, joining, splitting and padding."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from meshir.frontend import emit
from meshir.frontend.aliasing import SELF_ALIASING
from meshir.frontend.dispatch import FUNCTIONS, implements
from meshir.frontend.emit import axes_in, axis_in, lift, replaced, slice_along, static, strong
from meshir.frontend.functions.ufuncs import cast, promoted, shape_of
from meshir.frontend.places import fault
from meshir.frontend.symbolic import (
    Shape,
    ShapeLike,
    Size,
    as_shape,
    as_size,
    is_size,
    product,
    same,
)
from meshir.frontend.tracer import Axes, DTypeOption, Operand, Tracer
from meshir.ir.arrays import Array
from meshir.ir.diagnostics import did_you_mean

FUNCTIONS[np.shape] = lambda a: a.shape
FUNCTIONS[np.ndim] = lambda a: a.ndim
FUNCTIONS[np.size] = lambda a, axis=None: product(a.shape[d] for d in axes_in(axis, a.ndim))


def valid_shape(sizes: ShapeLike) -> Shape:
    shape = as_shape(sizes)
    if any(size < 0 for size in shape if isinstance(size, int)):
        raise fault(f"sizes cannot be negative, but the shape is {shape}")
    return shape


@implements(np.reshape)
def reshape(
    a: Tracer, shape: ShapeLike, order: str | None = "C", *, copy: bool | None = None
) -> Tracer:
    sizes = as_shape(shape)
    if order not in ("C", "F", None) or copy is False:
        option = "copy=False" if copy is False else f"order={order!r}"
        raise fault(f"{option} depends on the layout in memory, and a traced array has none")
    if order == "F":
        return transpose(reshape(transpose(a), sizes[::-1]))
    free = [dim for dim, size in enumerate(sizes) if isinstance(size, int) and size < 0]
    if len(free) == 1 and not same(rest := product(replaced(sizes, free[0])), 0):
        sizes, free = replaced(sizes, free[0], a.size // rest), []
    if free or not same(product(sizes), a.size):
        raise fault(f"cannot reshape a {a.describe()}, of {a.size} elements, to {as_shape(shape)}")
    return emit.reshape(a, sizes)


@implements(np.ravel)
def ravel(a: Tracer, order: str = "C") -> Tracer:
    return reshape(a, a.size, order)


def along(a: Operand, axis: int | None) -> tuple[Tracer, int]:
    """The array and the axis to work along. None stands for the flattened array."""
    a = lift(a)
    return (ravel(a), 0) if axis is None else (a, axis_in(axis, a.ndim))


@implements(np.expand_dims)
def expand_dims(a: Tracer, axis: int | Sequence[int]) -> Tracer:
    rank = a.ndim + np.size(axis)
    added, sizes = axes_in(axis, rank), iter(a.shape)
    return emit.reshape(a, tuple(1 if dim in added else next(sizes) for dim in range(rank)))


@implements(np.squeeze)
def squeeze(a: Tracer, axis: Axes = None) -> Tracer:
    dropped = [dim for dim in axes_in(axis, a.ndim) if axis is not None or a.shape[dim] == 1]
    if wrong := [dim for dim in dropped if not same(a.shape[dim], 1)]:
        raise fault(f"cannot squeeze axis {wrong[0]} of a {a.describe()}: its size is not 1")
    return emit.reshape(a, tuple(size for dim, size in enumerate(a.shape) if dim not in dropped))


def at_least(rank: int, a: Operand) -> Tracer:
    a = strong(a)
    shape = (*a.shape, 1) if rank == 3 and 0 < a.ndim < 3 else a.shape
    return emit.reshape(a, (1,) * (rank - len(shape)) + shape)


def _each_at_least(rank: int, *arrays: Operand) -> Tracer | tuple[Tracer, ...]:
    results = tuple(at_least(rank, a) for a in arrays)
    return results[0] if len(results) == 1 else results


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    FUNCTIONS[_function] = partial(_each_at_least, _rank)


@implements(np.transpose)
def transpose(a: Tracer, axes: Axes = None) -> Tracer:
    order = range(a.ndim)[::-1] if axes is None else axes_in(axes, a.ndim)
    if len(order) != a.ndim:
        raise fault(f"the axes {axes} must name each axis of a {a.describe()} once")
    return emit.transpose(a, order)


@implements(np.swapaxes)
def swapaxes(a: Tracer, axis1: int, axis2: int) -> Tracer:
    first, second = axis_in(axis1, a.ndim), axis_in(axis2, a.ndim)
    return emit.transpose(a, ({first: second, second: first}.get(d, d) for d in range(a.ndim)))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Tracer) -> Tracer:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Tracer, source: Axes, destination: Axes) -> Tracer:
    sources, targets = axes_in(source, a.ndim), axes_in(destination, a.ndim)
    if len(sources) != len(targets):
        raise fault(f"cannot move the axes {sources} to {targets}: the counts differ")
    moved, rest = dict(zip(targets, sources)), (d for d in range(a.ndim) if d not in sources)
    return emit.transpose(a, [moved[d] if d in moved else next(rest) for d in range(a.ndim)])


@implements(np.broadcast_to)
def broadcast_to(array: Tracer, shape: ShapeLike) -> Tracer:
    return emit.broadcast_to(array, valid_shape(shape))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Operand) -> tuple[Tracer, ...]:
    arrays = [lift(a) for a in args]
    shape = emit.broadcast_shapes([a.shape for a in arrays])
    return tuple(emit.broadcast_to(a, shape) for a in arrays)


@implements(np.flip)
def flip(m: Tracer, axis: Axes = None) -> Tracer:
    return emit.reverse(m, axes_in(axis, m.ndim))


FUNCTIONS[np.flipud] = lambda m: flip(m, 0)
FUNCTIONS[np.fliplr] = lambda m: flip(m, 1)


@implements(np.rot90)
def rot90(m: Tracer, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Tracer:
    axes_in(axes, m.ndim)
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[Operand], axis: int | None = 0, *, dtype: DTypeOption = None
) -> Tracer:
    parts = promoted(*arrays) if dtype is None else [cast(a, dtype) for a in arrays]
    parts = [ravel(part) for part in parts] if axis is None else parts
    first, dim = parts[0], axis_in(axis or 0, parts[0].ndim)
    for part in parts:
        if part.ndim != first.ndim or not same(*(replaced(x.shape, dim) for x in (part, first))):
            joined = f"a {first.describe()} and a {part.describe()}"
            raise fault(f"cannot join {joined} along axis {dim}: all other sizes must be equal")
    return emit.concatenate(parts, dim)


@implements(np.stack)
def stack(arrays: Sequence[Operand], axis: int = 0, *, dtype: DTypeOption = None) -> Tracer:
    parts = [strong(a) for a in arrays]
    if other := [part for part in parts if not same(part.shape, parts[0].shape)]:
        raise fault(f"cannot stack arrays of the shapes {parts[0].shape} and {other[0].shape}")
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Sequence[Operand], *, dtype: DTypeOption = None) -> Tracer:
    parts = [at_least(1, a) for a in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


FUNCTIONS[np.vstack] = lambda tup, dtype=None: concatenate(
    [at_least(2, a) for a in tup], dtype=dtype
)
FUNCTIONS[np.dstack] = lambda tup: concatenate([at_least(3, a) for a in tup], 2)
FUNCTIONS[np.append] = lambda arr, values, axis=None: concatenate(
    [strong(arr), strong(values)], axis
)


@implements(np.column_stack)
def column_stack(tup: Sequence[Operand]) -> Tracer:
    parts = map(lift, tup)
    return concatenate([a if a.ndim > 1 else reshape(a, (a.size, 1)) for a in parts], 1)


@implements(np.block)
def block(arrays: Operand) -> Tracer:
    def depth(part: Operand) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    def rank(part: Operand) -> int:
        return max(map(rank, part)) if isinstance(part, list) else len(shape_of(part))

    def joined(part: Operand) -> Tracer:
        if isinstance(part, list):
            return concatenate([joined(inner) for inner in part], -depth(part))
        x = strong(part)
        return emit.reshape(x, (1,) * (full_rank - x.ndim) + x.shape)

    full_rank = max(depth(arrays), rank(arrays))
    return joined(arrays)


@implements(np.delete)
def delete(arr: Tracer, obj: int | slice | Sequence[int], axis: int | None = None) -> Tracer:
    arr, dim = along(arr, axis)
    return arr.take(np.delete(np.arange(static(arr.shape[dim], "numpy.delete")), obj), dim)


@implements(np.array_split)
def array_split(
    ary: Tracer, indices_or_sections: int | Sequence[Size], axis: int = 0
) -> list[Tracer]:
    dim = axis_in(axis, ary.ndim)
    if isinstance(count := indices_or_sections, int | np.integer):
        if count < 1:
            raise fault(f"cannot split an array into {count} sections")
        size, longer = ary.shape[dim] // count, static(ary.shape[dim] % count, "splitting")
        cuts = list(accumulate(size + (index < longer) for index in range(count - 1)))
    else:
        cuts = list(count)
    return [ary[(slice(None),) * dim + (slice(*ends),)] for ends in pairwise([0, *cuts, None])]


@implements(np.split)
def split(ary: Tracer, indices_or_sections: int | Sequence[Size], axis: int = 0) -> list[Tracer]:
    size, count = ary.shape[axis_in(axis, ary.ndim)], indices_or_sections
    if is_size(count) and count > 0 and size % count:
        raise fault(f"cannot split an axis of size {size} into {count} equal sections")
    return array_split(ary, indices_or_sections, axis)


FUNCTIONS[np.vsplit] = lambda ary, indices_or_sections: split(
    ary, indices_or_sections, min(-ary.ndim, -2)
)
FUNCTIONS[np.hsplit] = lambda ary, indices_or_sections: split(
    ary, indices_or_sections, min(ary.ndim - 1, 1)
)
FUNCTIONS[np.dsplit] = lambda ary, indices_or_sections: split(ary, indices_or_sections, 2)
if hasattr(np, "unstack"):  # NumPy 2.1
    FUNCTIONS[np.unstack] = lambda x, axis=0: tuple(np.moveaxis(x, axis, 0))
    SELF_ALIASING.add(np.unstack)


@implements(np.tile)
def tile(A: Operand, reps: ShapeLike) -> Tracer:
    a, counts = lift(A), valid_shape(reps)
    rank = max(a.ndim, len(counts))
    sizes, counts = (1,) * (rank - a.ndim) + a.shape, (1,) * (rank - len(counts)) + counts
    interleaved = tuple(size for pair in zip(counts, sizes) for size in pair)
    tiles = emit.broadcast_in_dim(a, range(2 * (rank - a.ndim) + 1, 2 * rank, 2), interleaved)
    return emit.reshape(tiles, tuple(count * size for count, size in zip(counts, sizes)))


@implements(np.repeat)
def repeat(a: Tracer, repeats: ShapeLike, axis: int | None = None) -> Tracer:
    a, dim = along(a, axis)
    size = a.shape[dim]
    if not is_size(repeats):
        return a.take(np.arange(static(size, "numpy.repeat")).repeat(np.asarray(repeats)), dim)
    kept = [d + (d > dim) for d in range(a.ndim)]
    copies = emit.broadcast_in_dim(a, kept, replaced(a.shape, dim, size, *valid_shape(repeats)))
    return emit.reshape(copies, replaced(a.shape, dim, size * as_size(repeats)))


@implements(np.roll)
def roll(a: Tracer, shift: Operand, axis: Axes = None) -> Tracer:
    if axis is None:
        return emit.reshape(roll(ravel(a), shift, 0), a.shape)
    shifts = list(shift) if np.iterable(shift) else [shift]
    for place, each in np.broadcast(range(len(shifts)), axis):
        amount = shifts[place]
        dim = axis_in(each, a.ndim)
        size = a.shape[dim]
        if isinstance(amount, Tracer):
            a = a.take((emit.iota((size,), 0) - cast(amount, int) % size) % size, dim)
        elif not same(size, 0) and not same(cut := as_size(amount) % size, 0):
            parts = slice_along(a, dim, size - cut, cut), slice_along(a, dim, 0, size - cut)
            a = emit.concatenate(parts, dim)
    return a


_INDEXING_MODES = ("edge", "reflect", "symmetric", "wrap")


@implements(np.pad)
def pad(
    array: Tracer,
    pad_width: Operand,
    mode: str = "constant",
    *,
    constant_values: Operand | None = None,
) -> Tracer:
    widths = [as_shape(pair) for pair in _pair_per_axis(pad_width, array.ndim, "pad_width")]
    if any(width < 0 for pair in widths for width in pair):
        raise fault(f"pad_width cannot be negative, but is {pad_width}")
    if mode in _INDEXING_MODES:
        if constant_values is not None:
            raise fault(f"numpy.pad takes no constant_values in mode '{mode}'")
        for dim, pair in enumerate(widths):
            if any(pair):
                positions = np.arange(static(array.shape[dim], f"padding in mode '{mode}'"))
                array = array.take(np.pad(positions, pair, mode), dim)  # type: ignore[call-overload]
        return array
    if mode != "constant":
        modes = ("constant", *_INDEXING_MODES)
        hint = did_you_mean(str(mode), modes)
        raise fault(f"numpy.pad can be traced in the modes {', '.join(modes)}, not {mode!r}{hint}")
    constant_values = 0 if constant_values is None else constant_values
    if not isinstance(constant_values, Sequence) and not shape_of(constant_values):
        low, high = (tuple(pair[side] for pair in widths) for side in (0, 1))
        return emit.pad(array, constant_values, low, high)
    none: Shape = (0,) * array.ndim
    for dim, fillers in enumerate(_pair_per_axis(constant_values, array.ndim, "constant_values")):
        array = emit.pad(array, fillers[0], replaced(none, dim, widths[dim][0]), none)
        array = emit.pad(array, fillers[1], none, replaced(none, dim, widths[dim][1]))
    return array


def _pair_per_axis(entries: Operand, rank: int, what: str) -> Array:
    try:
        return np.broadcast_to(np.array(entries, object), (rank, 2))
    except ValueError:
        raise fault(f"{what} must give a pair for each of {rank} axes, but is {entries}") from None


@implements(np.diff)
def diff(
    a: Operand,
    n: int = 1,
    axis: int = -1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Tracer:
    a, dim = along(a, axis)
    if n < 0:
        raise fault(f"the order of a difference cannot be negative, but is {n}")
    parts = [lift(x) for x in (prepend, a, append) if x is not None]
    edge = replaced(a.shape, dim, 1)
    a = concatenate([x if x.shape else emit.broadcast_to(x, edge) for x in parts], dim) if n else a
    before = (slice(None),) * dim
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(-1))]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a
