"""Chains of reshapes, transposes and broadcasts: the ops that only renumber elements."""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate
from operator import mul

from meshir.dialects.stablehlo import Broadcast, BroadcastInDim, Iota, Reshape, Reverse, Transpose
from meshir.dialects.stablehlo.building import remade
from meshir.dialects.stablehlo.dims import inverse, is_increasing
from meshir.dialects.stablehlo.pointwise import Pointwise
from meshir.ir.operation import Operation
from meshir.ir.patterns import canonicalization
from meshir.ir.types import Shape, TensorType
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import is_plain, known_splat
from meshir.passes.optimize.rules.sets import has_one_user, spread

VIEWS = (BroadcastInDim, Reshape, Transpose)
View = BroadcastInDim | Reshape | Transpose
Places = dict[int, int]  # the result dimension that an operand dimension becomes


def places_of(op: View) -> Places:
    """Where the operand's dimensions go, but for those of size 1 and those that are reshaped."""
    shape = op.x.shape
    if isinstance(op, Reshape):
        return _surviving_dims(shape, op.type.shape)
    targets = inverse(op.permutation) if isinstance(op, Transpose) else op.broadcast_dimensions
    return {dim: target for dim, target in enumerate(targets) if shape[dim] != 1}


def is_complete(places: Places, shape: Shape) -> bool:
    return len(places) == len(shape) - shape.count(1)


@lru_cache(maxsize=4096)
def _surviving_dims(source: Shape, target: Shape) -> Places:
    ends = {span: dim for dim, span in enumerate(zip(accumulate(target, mul), target))}
    spans = enumerate(zip(accumulate(source, mul), source))
    return {dim: ends[span] for dim, span in spans if span[1] != 1 and span in ends}


def is_static_view(op: View) -> bool:
    return is_plain(op.x) and is_plain(op.result) and op.result.tensor_type.element_count > 0


def is_reshape(op: View) -> bool:
    """Whether a static view keeps all elements in their order, once each."""
    if op.x.tensor_type.element_count != op.result.tensor_type.element_count:
        return False
    return isinstance(op, Reshape) or is_increasing([*places_of(op).values()])


def reshaped(x: Value, type: TensorType) -> Value:
    return x if x.type is type else Reshape(x, type).result


def view_with(x: Value, places: Places, type: TensorType) -> Value | None:
    """`x` with its dimensions at `places` and repeated along the others, if one op can do that."""
    repeats = x.tensor_type.element_count != type.element_count
    if not repeats and is_increasing([*places.values()]):
        return reshaped(x, type)
    if x.rank > type.rank:
        return None
    free = [dim for dim in range(type.rank) if dim not in places.values()]
    dims: list[int] = []
    for dim in range(x.rank):
        if dim in places:
            dims.append(places[dim])
        else:  # a dimension of size 1 may go anywhere; keep the order where that is possible
            dims.append(next((d for d in free if d > max(dims, default=-1)), free[0]))
            free.remove(dims[-1])
    if not repeats and x.rank == type.rank:
        return Transpose(x, inverse(dims)).result
    return BroadcastInDim(x, tuple(dims), type).result


def composed(outer: View, inner: View, x: Value) -> Value | None:
    """`outer(inner(x))` as at most one op."""
    if not (is_static_view(outer) and is_static_view(inner)):
        return None
    type = outer.result.tensor_type.with_element_type(x.element_type)
    if is_reshape(inner) and is_reshape(outer):
        return reshaped(x, type)
    first, second = places_of(inner), places_of(outer)
    if is_complete(first, x.shape) and all(dim in second for dim in first.values()):
        return view_with(x, {dim: second[middle] for dim, middle in first.items()}, type)
    return None


@canonicalization(Broadcast)
def name_broadcast_dims(op: Broadcast) -> Operation | None:
    if not is_plain(op.result):
        return None
    dims = range(len(op.broadcast_sizes), op.result.rank)
    return BroadcastInDim(op.x, tuple(dims), op.result.tensor_type)


@canonicalization(*VIEWS, benefit=2, fed_by=VIEWS)
def merge_views(op: View) -> Operation | Value | None:
    inner = op.operands[0].op
    if not isinstance(inner, VIEWS):
        return None
    if isinstance(op, Transpose) and isinstance(inner, Transpose):  # of any type, dynamic too
        order = tuple(inner.permutation[dim] for dim in op.permutation)
        merged = inner.x if is_increasing(order) else Transpose(inner.x, order).result
        return merged if merged.type is op.result.type else None
    if isinstance(op, Reshape) and isinstance(inner, Transpose) and not has_one_user(op.x):
        return None  # the elements would be moved twice, where a reshape costs nothing
    return composed(op, inner, inner.x)


@canonicalization(*VIEWS, benefit=2, fed_by=Iota)
def view_of_iota(op: View) -> Operation | None:
    match op.operands[0].op:
        case Iota(dim) if is_static_view(op) and dim in places_of(op):
            return Iota(places_of(op)[dim], op.result.tensor_type)
    return None


@canonicalization(Reverse)
def merge_reverses(op: Reverse) -> Operation | None:
    match op.x.op:
        case Reverse(x, dims) if x.type is op.result.type:
            return Reverse(x, tuple(sorted({*dims} ^ {*op.dimensions})))
    return None


@canonicalization(Pointwise, fed_by=VIEWS)
def compute_before_view(op: Operation) -> Operation | None:
    """Elementwise work is done before a broadcast, and before a view that can then be merged."""
    for value in op.operands:
        if isinstance(view := value.op, VIEWS):
            break
    else:
        return None
    if not all(_is_seen_through(view, value) for value in op.operands):
        return None
    if not (op.is_elementwise and is_plain(op.result) and is_static_view(view)):
        return None
    if not isinstance(view, BroadcastInDim) and not _merges_with_user(view, op.result):
        return None
    shape = view.x.shape
    operands = {value: _before_view(value, shape) for value in op.operands}
    early = remade(
        op, map(operands.__getitem__, op.operands), op.result.tensor_type.with_shape(shape)
    )
    return remade(view, early.results, op.result.type)


def _is_seen_through(view: View, value: Value) -> bool:
    """Whether `value` is a splat, or a view like `view` that nothing else needs."""
    op = value.op
    if op is None or type(op) is not type(view):
        return known_splat(value) is not None
    is_alike = op.attributes is view.attributes and op.operands[0].shape == view.x.shape
    return is_alike and has_one_user(value) and is_plain(value)


def _merges_with_user(view: View, result: Value) -> bool:
    user = result.users[0] if len(result.uses) == 1 else None
    return isinstance(user, VIEWS) and composed(user, view, view.x) is not None


def _before_view(value: Value, shape: Shape) -> Value:
    if splat := known_splat(value):
        return spread(splat, value.tensor_type.with_shape(shape)).result
    assert value.op is not None
    return value.op.operands[0]
