"""StableHLO ops on tracers, one function each, with the dynamic form where sizes are symbolic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend.places import fault, here
from meshir.frontend.scope import Scope, current_scope
from meshir.frontend.symbolic import Dim, Shape, Size, is_static, same
from meshir.frontend.tracer import Axes, DTypeOption, Operand, Tracer, is_weak, tensor_type
from meshir.frontend.trees import leaves_of
from meshir.ir import DenseElements, Operation, Region, StringAttr, Value
from meshir.ir.arrays import Array, DType, from_array
from meshir.ir.diagnostics import Error

SIZE = np.dtype(np.int32)
REQUIRES = "meshir.requires"  # on a select: what is wrong where its predicate is false
T = TypeVar("T")
OpT = TypeVar("OpT", bound=Operation)


def values(operands: Sequence[Tracer]) -> list[Value]:
    """The operands as the current block sees them."""
    scope = current_scope(*operands)
    return [scope.use(x) for x in operands]


def build(cls: Callable[..., OpT], *fields: object, **named: object) -> OpT:
    """Add an op. Its fields are given as to its class, with tracers in place of values."""

    def lowered(field: object) -> object:
        if isinstance(field, Tracer):
            return current_scope(field).use(field)
        return [lowered(item) for item in field] if isinstance(field, list) else field

    try:
        op = cls(*map(lowered, fields), **named)
    except Error as error:
        raise error.locate(here()) from None
    return current_scope().insert(op)


def emit(shape: Shape, cls: Callable[..., Operation], *fields: object, **named: object) -> Tracer:
    """`build` an op with one result, of this shape."""
    result = build(cls, *fields, **named).result
    result.type = tensor_type(shape, np.dtype(bool)).with_element_type(result.element_type)
    return Tracer(current_scope(), result, shape)


def pointwise(cls: type[Operation], *operands: Tracer) -> Tracer:
    """An op without attributes whose result is like its last operand."""
    scope, model = current_scope(operands[0]), operands[-1]
    op = cls.create([scope.use(x) for x in operands], (model.value.type,))
    return Tracer(scope, scope.insert(op).results[0], model.shape)


def argument(shape: Shape, dtype: DType, weak: bool = False) -> Tracer:
    """A new argument of the current block."""
    scope = current_scope()
    return Tracer(scope, scope.block.add_argument(tensor_type(shape, dtype), here()), shape, weak)


def results(found: Iterable[Value], models: Iterable[Tracer]) -> list[Tracer]:
    """Tracers for values of the current block that have the sizes of `models`."""
    scope = current_scope()
    return [Tracer(scope, value, x.shape, x.weak) for value, x in zip(found, models)]


def region(function: Callable[..., Tracer], dtypes: Iterable[DType]) -> Region:
    """A combiner or comparator: `function` of scalars."""
    with Scope("a combiner") as scope:
        build(hlo.Return, [function(*[argument((), dtype) for dtype in dtypes])])
    return Region(scope.block)


def holds_tracer(tree: object) -> bool:
    return any(isinstance(leaf, Tracer | Dim) for leaf in leaves_of(tree))


def operand(x: object) -> Tracer | Array | complex:
    """`x` as something with a shape and a dtype, or as a Python number. Constants stay concrete."""
    if isinstance(x, Tracer) or (isinstance(x, int | float | complex) and is_weak(x)):
        return x
    if isinstance(x, Dim):
        return _python_int(x)
    if isinstance(x, list | tuple) and holds_tracer(x):
        return lift(np.stack([lift(item) for item in x]))
    try:
        array = np.asarray(x)
    except ValueError as problem:
        raise fault(f"this {type(x).__name__} is not an array: {problem}") from None
    if array.dtype.kind in "OSUMm":
        raise fault(f"expected an array or a number, but got a value of type {type(x).__name__}")
    return array


def lift(x: object, dtype: DTypeOption = None, shape: Shape | None = None) -> Tracer:
    """`x` as a tracer, converted and broadcast if a dtype and a shape are given."""
    x = operand(x)
    if isinstance(x, Tracer):
        x = x if dtype is None else convert(x, np.dtype(dtype))
        return x if shape is None else broadcast_to(x, shape)
    try:
        array = np.asarray(x, dtype)
    except OverflowError:
        raise fault(f"the Python integer {x} does not fit in {np.dtype(dtype)}") from None
    if shape is not None and array.size == 1 and array.ndim <= len(shape) and is_static(shape):
        return _constant(DenseElements.from_bytes(tensor_type(shape, array.dtype), array.tobytes()))
    tensor_type((), array.dtype)  # refuses a dtype that StableHLO lacks
    result = _constant(from_array(array))
    result.weak = dtype is None and is_weak(x)
    return result if shape is None else broadcast_to(result, shape)


def strong(x: object) -> Tracer:
    """`x` as an array, which unlike a Python number does not yield to other dtypes."""
    return lift(x).weakened(False)


def checked(holds: Tracer, x: Tracer, otherwise: Operand, problem: str) -> Tracer:
    """`x` where `holds`. Elsewhere NumPy would raise, and so does calling the module.

    StableHLO cannot raise, so any other way of running it gets `otherwise`, which is also what
    `{}` stands for in `problem`.
    """
    here = current_scope(x)
    guarded = [(scope, scope.is_skipped) for scope in here.chain() if scope.is_skipped]
    if any(scope.root is not here.root for scope, _ in guarded):
        return x  # a custom rule cannot ask whether the branch around it is taken
    for scope, is_skipped in guarded:
        scope.is_skipped = None  # a loop's condition may hold checks too
        holds, scope.is_skipped = holds | is_skipped(), is_skipped
    result = pointwise(
        hlo.Select, broadcast_to(holds, x.shape), x, lift(otherwise, x.dtype, x.shape)
    )
    assert result.value.op is not None
    result.value.op.set_attribute(REQUIRES, StringAttr(problem))
    return result


def _constant(elements: DenseElements) -> Tracer:
    scope = current_scope()
    root, limit = scope.root, scope.root.hoist_above
    if limit is not None and len(elements.data) > limit and not elements.is_splat:
        if elements not in root.hoisted:
            added = root.block.add_argument(elements.type, here())
            added.name = f"constant{len(root.hoisted)}"
            root.hoisted[elements] = Tracer(root, added)
        return root.hoisted[elements]
    if elements not in scope.constants:
        scope.constants[elements] = scope.insert(hlo.Constant(elements)).result
    return Tracer(scope, scope.constants[elements])


def size_value(size: Size, dtype: DType = SIZE) -> Tracer:
    """Arithmetic is in 64 bits, as its steps may be far larger than any size."""
    if not isinstance(size, Dim):
        return lift(size, dtype)
    known = current_scope().root.sizes
    if missing := size.symbols - known.keys():
        raise fault(f"the symbolic dimension '{min(missing)}' is no size of an input of this trace")
    if str(size) in known:
        return lift(known[str(size)], dtype)
    wide = np.promote_types(dtype, np.int64)
    return lift(size.evaluate({x: lift(known[x], wide) for x in sorted(size.symbols)}), dtype)


def _python_int(size: Dim) -> Tracer:
    value = size_value(size, np.dtype(np.int64))
    if sum(abs(scale) << 31 * len(factors) for factors, scale in size.terms) >= 2**63:
        fits = abs(size_value(size, np.dtype(float))) < 2.0**63
        value = checked(fits, value, 0, f"the size {size} does not fit in 64 bits")
    return value.weakened()


def size_vector(sizes: Sequence[Size]) -> Tracer:
    if is_static(sizes):
        return lift(np.array(sizes, SIZE))
    return concatenate([reshape(size_value(size), (1,)) for size in sizes], 0)


def static(size: Size, what: str) -> int:
    if isinstance(size, Dim):
        raise fault(f"{what} needs a size that is known while tracing, not the symbolic {size}")
    return size


def axis_in(axis: int, rank: int) -> int:
    index = operator.index(axis)
    if not -rank <= index < rank:
        raise fault(f"axis {index} is out of range for an array of rank {rank}")
    return index % rank


def axes_in(axes: Axes, rank: int) -> tuple[int, ...]:
    """One axis, several, or with None all of them."""
    if axes is None:
        return tuple(range(rank))
    found = tuple(axis_in(axis, rank) for axis in np.ravel(axes).tolist())
    if len(set(found)) < len(found):
        raise fault(f"the axes {axes} name one axis twice")
    return found


def replaced(entries: Sequence[T], index: int, *new: T) -> tuple[T, ...]:
    """`entries`, with any number of others in place of one."""
    return (*entries[:index], *new, *entries[index + 1 :])


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape:
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if same(result[dim], 1):
                result[dim] = size
            elif not same(size, 1) and not same(size, result[dim]):
                listed = " and ".join(map(str, shapes))
                reason = f"the sizes {result[dim]} and {size} {differ(size, result[dim])}"
                raise fault(f"the shapes {listed} do not broadcast together: {reason}")
    return tuple(result)


def differ(*sizes: Size) -> str:
    return "differ" if is_static(sizes) else "cannot be shown to be equal"


def convert(x: Tracer, dtype: DType) -> Tracer:
    if x.dtype == dtype:
        return x.weakened(False) if x.weak else x
    if x.dtype.kind == "c" and dtype.kind != "c":
        return x != 0 if dtype.kind == "b" else convert(emit(x.shape, hlo.Real, x), dtype)
    return emit(x.shape, hlo.Convert, x, tensor_type(x.shape, dtype))


def compare(x: Tracer, direction: str, y: Tracer) -> Tracer:
    return emit(x.shape, hlo.Compare, x, y, direction)


def broadcast_in_dim(x: Tracer, dims: Iterable[int], shape: Shape) -> Tracer:
    type, dims = tensor_type(shape, x.dtype), tuple(dims)
    if type.is_static:
        return emit(shape, hlo.BroadcastInDim, x, dims, type)
    return emit(shape, hlo.DynamicBroadcastInDim, x, size_vector(shape), dims, type)


def broadcast_to(x: Tracer, shape: Shape) -> Tracer:
    if same(x.shape, shape):
        return x
    if not same(broadcast_shapes([x.shape, shape]), shape):
        raise fault(f"an array of shape {x.shape} does not broadcast to the shape {shape}")
    return broadcast_in_dim(x, range(len(shape) - x.ndim, len(shape)), shape)


def reshape(x: Tracer, shape: Shape) -> Tracer:
    if same(x.shape, shape):
        return x
    type = tensor_type(shape, x.dtype)
    if type.is_static:
        return emit(shape, hlo.Reshape, x, type)
    return emit(shape, hlo.DynamicReshape, x, size_vector(shape), type)


def transpose(x: Tracer, order: Iterable[int]) -> Tracer:
    order = tuple(order)
    if order == tuple(range(x.ndim)):
        return x
    return emit(tuple(x.shape[dim] for dim in order), hlo.Transpose, x, order)


def reverse(x: Tracer, dims: Sequence[int]) -> Tracer:
    return emit(x.shape, hlo.Reverse, x, tuple(dims)) if dims else x


def iota(shape: Shape, dim: int, dtype: DType = SIZE) -> Tracer:
    type = tensor_type(shape, dtype)
    if type.is_static:
        return emit(shape, hlo.Iota, dim, type)
    return emit(shape, hlo.DynamicIota, size_vector(shape), dim, type)


def concatenate(parts: Sequence[Tracer], dim: int) -> Tracer:
    shape = replaced(parts[0].shape, dim, sum(part.shape[dim] for part in parts))
    return emit(shape, hlo.Concatenate, list(parts), dim) if len(parts) > 1 else parts[0]


def window(x: Tracer, starts: Shape, shape: Shape, strides: Sequence[int]) -> Tracer:
    """The elements at `start + stride * i`, for each `i` within `shape`."""
    if same(x.shape, shape):
        return x
    limits = [
        start if same(count, 0) else start + (count - 1) * stride + 1
        for start, count, stride in zip(starts, shape, strides)
    ]
    if is_static((*starts, *limits)):
        return emit(shape, hlo.Slice, x, starts, tuple(limits), tuple(strides))
    ranges = map(size_vector, (starts, limits, strides))
    return emit(shape, hlo.RealDynamicSlice, x, *ranges, tensor_type(shape, x.dtype))


def slice_along(x: Tracer, dim: int, start: Size, count: Size) -> Tracer:
    starts = replaced([0] * x.ndim, dim, start)
    return window(x, starts, replaced(x.shape, dim, count), [1] * x.ndim)


def dynamic_window(x: Tracer, starts: Sequence[Tracer], shape: Shape) -> Tracer:
    """A window at traced starts, moved as far as it takes to lie within `x`."""
    if is_static(shape):
        return emit(shape, hlo.DynamicSlice, x, list(starts), shape)
    sizes = size_vector(shape)
    first = lift(list(starts), SIZE).clip(0, size_vector(x.shape) - sizes)
    ranges = first, first + sizes, size_vector([1] * x.ndim)
    return emit(shape, hlo.RealDynamicSlice, x, *ranges, tensor_type(shape, x.dtype))


def update_window(x: Tracer, part: Tracer, starts: Sequence[Tracer]) -> Tracer:
    return emit(x.shape, hlo.DynamicUpdateSlice, x, part, list(starts))


def pad(x: Tracer, value: Operand, low: Shape, high: Shape, interior: Sequence[int] = ()) -> Tracer:
    interior, filler = tuple(interior or [0] * x.ndim), lift(value, x.dtype)
    shape = tuple(
        before + size + after + (0 if same(size, 0) else (size - 1) * gap)
        for size, before, after, gap in zip(x.shape, low, high, interior)
    )
    if is_static((*low, *high)):
        return emit(shape, hlo.Pad, x, filler, low, high, interior)
    amounts = map(size_vector, (low, high, interior))
    return emit(shape, hlo.DynamicPad, x, filler, *amounts, tensor_type(shape, x.dtype))
