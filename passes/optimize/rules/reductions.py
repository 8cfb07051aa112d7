"""Reductions, and the dimensions of size 1 that come and go around them."""

from __future__ import annotations

from meshir.dialects.stablehlo import BroadcastInDim, Reduce, Reshape
from meshir.dialects.stablehlo.building import remade
from meshir.dialects.stablehlo.dims import is_increasing
from meshir.ir.operation import Operation
from meshir.ir.patterns import canonicalization
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import is_plain, known
from meshir.passes.optimize.rules.sets import has_one_user, regroups_exactly
from meshir.passes.optimize.rules.views import (
    VIEWS,
    is_complete,
    is_static_view,
    places_of,
    reshaped,
)


def is_simple(op: Reduce) -> bool:
    """Whether `op` applies a monoid to one static tensor, in that tensor's own element type."""
    if len(op.results) != 1 or op.monoid is None:
        return False
    x, initial = op.operands
    is_same = x.element_type is initial.element_type is op.result.element_type
    return is_same and is_plain(x) and is_plain(op.result) and not initial.rank


@canonicalization(Reduce)
def reduce_single_elements(op: Reduce) -> Operation | None:
    x = op.operands[0]
    if any(x.shape[dim] != 1 for dim in op.dimensions) or not is_simple(op):
        return None
    type, monoid = op.result.tensor_type, op.monoid
    assert monoid is not None
    return remade(monoid, (BroadcastInDim(op.operands[1], (), type).result, reshaped(x, type)))


@canonicalization(Reduce, fed_by=VIEWS)
def reduce_through_view(op: Reduce) -> Value | None:
    """Transposes, and reshapes of dimensions of size 1, are not needed to reduce."""
    view = op.operands[0].op
    if not isinstance(view, VIEWS) or not is_static_view(view) or not is_simple(op):
        return None
    x, places, type = view.x, places_of(view), op.result.tensor_type
    repeats = x.tensor_type.element_count != view.result.tensor_type.element_count
    kept = [dim for dim, place in places.items() if place not in op.dimensions]
    if repeats or not is_complete(places, x.shape) or not is_increasing([places[d] for d in kept]):
        return None
    dims = tuple(dim for dim in range(x.rank) if dim not in kept)
    if len(kept) != type.rank and not has_one_user(view.result):
        return None  # it would add a reshape, and remove nothing
    return reshaped(remade(op, (x, op.operands[1]), dimensions=dims).result, type)


@canonicalization(Reshape, fed_by=Reduce)
def reduce_unit_dims_too(op: Reshape) -> Operation | None:
    inner = op.operands[0].op
    if not isinstance(inner, Reduce) or not has_one_user(op.x) or not is_simple(inner):
        return None
    if op.type.shape != tuple(size for size in op.x.shape if size != 1):
        return None
    sizes = enumerate(inner.operands[0].shape)
    dims = tuple(dim for dim, size in sizes if size == 1 or dim in inner.dimensions)
    return remade(inner, inner.operands, dimensions=dims)


def merged_reduces(op: Reduce) -> Operation | None:
    """Two reductions in a row as one, which may combine the elements in another order."""
    inner = op.operands[0].op
    if not isinstance(inner, Reduce) or not (is_simple(op) and is_simple(inner)):
        return None
    start = known(inner.operands[1])
    if type(op.monoid) is not type(inner.monoid) or not has_one_user(inner.result):
        return None
    assert op.monoid is not None
    if start is None or start.splat_value != op.monoid.identity(op.result.element_type):
        return None
    x = inner.operands[0]
    kept = inner.kept(range(x.rank))
    dims = sorted({*inner.dimensions, *(kept[dim] for dim in op.dimensions)})
    return remade(op, (x, op.operands[1]), dimensions=tuple(dims))


@canonicalization(Reduce, fed_by=Reduce)
def merge_exact_reduces(op: Reduce) -> Operation | None:
    is_exact = regroups_exactly(op.monoid, op.results[0].element_type)
    return merged_reduces(op) if is_exact else None
