"""Rules of the ops that take computed indices. Gather and scatter transpose each other."""

from __future__ import annotations

import math
from collections.abc import Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.combiner import binary_combiner, combined_by
from meshir.dialects.stablehlo.identities import greatest
from meshir.dialects.stablehlo.indexing import Indexing
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.derivatives import Batch, Derivatives, Derived, shifted
from meshir.ir.operation import Operation
from meshir.ir.types import I1, I32, I64, Shape, Type
from meshir.ir.values import Value


def gather(x: Value, indices: Value, indexing: Indexing, sizes: Sequence[int]) -> Value:
    return hlo.Gather(x, indices, hlo.GatherDimensionNumbers(*indexing), tuple(sizes)).result


def scatter(
    combine: type[Operation] | None,
    x: Value,
    indices: Value,
    updates: Value,
    indexing: Indexing,
) -> Value:
    """Without an op to `combine` them, the updates overwrite."""
    if combine:
        body = binary_combiner(combine, x.element_type)
    else:
        body = build.region_of([x.tensor_type.with_shape(())] * 2, lambda old, new: [new])
    return hlo.Scatter([x], indices, [updates], hlo.ScatterDimensionNumbers(*indexing), body).result


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """As NumPy's `take_along_axis`."""
    others = tuple(dim for dim in range(x.rank) if dim != axis)
    indexing = Indexing((), (axis,), others, others, (axis,), x.rank)
    return gather(x, indices, indexing, [min(size, 1) for size in x.shape])


def _per_component(indices: Value, indexing: Indexing, numbers: Sequence[int]) -> Value:
    """A constant like `indices`, in which each index vector is `numbers`."""
    if len(set(numbers)) <= 1:
        return build.full_like(indices, numbers[0] if numbers else 0)
    vector = build.vector(indices.element_type, numbers)
    return build.broadcast(vector, indices.shape, [indexing.index_vector_dim])


def clamped(indices: Value, indexing: Indexing, shape: Shape, sizes: Sequence[int]) -> Value:
    """Where a gather really reads: it moves windows to fit, but a scatter would drop them."""
    most = greatest(indices.element_type)
    assert isinstance(most, int)
    limits = [min(shape[dim] - sizes[dim], most) for dim in indexing.index_map]
    zero = build.scalar(indices.element_type, 0)
    return hlo.Clamp(zero, indices, _per_component(indices, indexing, limits)).result


def gather_cotangent(op: hlo.Gather, cotangent: Value) -> Value:
    indices = clamped(op.start_indices, op.indexing, op.x.shape, op.slice_sizes)
    return scatter(hlo.Add, build.full_like(op.x, 0), indices, cotangent, op.indexing)


def at_updates(op: hlo.Scatter, x: Value) -> Value:
    """For each update the element of `x` that it lands on, or zero if it is dropped."""
    indexing, updates = op.indexing, op.updates[0]
    if 0 in x.shape + updates.shape:
        return build.full(x.tensor_type.with_shape(updates.shape), 0)
    sizes = [1] * x.rank
    for position, dim in zip(indexing.window_dims, indexing.operand_window_dims(x.rank)):
        sizes[dim] = updates.shape[position]
    wide: Type = I64 if op.scatter_indices.element_type.bit_width > 32 else I32
    indices = Term(build.convert(op.scatter_indices, wide))

    def constant(numbers: Sequence[int]) -> Term:
        return Term(
            _per_component(indices.value, indexing, [numbers[d] for d in indexing.index_map])
        )

    # With margins, a window that hangs over an edge need not be moved to fit.
    margins = [size - 1 if dim in indexing.index_map else 0 for dim, size in enumerate(sizes)]
    if any(margins):
        x = build.pad(x, [(margin, margin, 0) for margin in margins])
        indices += constant(margins)
    fits = ((indices >= 0) & (constant([n - k for n, k in zip(x.shape, sizes)]) >= indices)).value
    if indexing.index_vector_dim < fits.rank:
        everything = build.scalar(I1, True)
        fits = hlo.Reduce.of(hlo.And, fits, everything, [indexing.index_vector_dim]).result
    batch_dims = [dim for dim in range(updates.rank) if dim not in indexing.window_dims]
    found = gather(x, indices.value, indexing, sizes)
    return build.masked(build.broadcast(fits, updates.shape, batch_dims), found)


def _scattered(op: hlo.Scatter, combine: type[Operation] | None, x: Term, updates: Term) -> Term:
    return Term(scatter(combine, x.value, op.scatter_indices, updates.value, op.indexing))


def scatter_jvp(op: hlo.Scatter, tangents: Derivatives) -> Derived:
    """For the combiners that are not linear."""
    combine, element = combined_by(op.body), op.results[0].element_type
    if combine not in (hlo.Maximum, hlo.Minimum, hlo.Multiply):
        return None
    x, updates = op.operands[::2]
    primals = x, updates, *build.all_or_zeros(tangents[::2], (x, updates))
    terms = [Term(build.convert(value, element)) for value in primals]
    return (_product_jvp if combine is hlo.Multiply else _extreme_jvp)(op, *terms).value


def _extreme_jvp(op: hlo.Scatter, x: Term, updates: Term, dx: Term, du: Term) -> Term:
    """The mean of the tangents of the values that tie."""
    stays, wins = x.equals(Term(op.result)), updates.equals(Term(at_updates(op, op.result)))
    count = _scattered(op, hlo.Add, x.like(1).where(stays), updates.like(1).where(wins))
    return _scattered(op, hlo.Add, dx.where(stays), du.where(wins)) / count.nonzero()


def _product_jvp(op: hlo.Scatter, x: Term, updates: Term, dx: Term, du: Term) -> Term:
    """A factor's tangent times all the other factors. Zeros are counted, never divided by."""

    def summed(terms: Term) -> Term:
        return _scattered(op, hlo.Add, x.like(0), terms)

    is_zero, factors = updates.equals(0), updates.nonzero()
    zeros = summed(updates.like(1).where(is_zero))
    at_one_zero = summed(du.where(is_zero)).where(zeros.equals(1))
    weight = summed(du / factors).where(zeros.equals(0), at_one_zero)
    rest = _scattered(op, hlo.Multiply, x.like(1), factors)
    return dx * _scattered(op, hlo.Multiply, x.like(1), updates) + x * rest * weight


def overwrite_cotangents(op: hlo.Scatter, cotangent: Value) -> tuple[Value, Value]:
    """Of the input and the updates. Of several updates to one element, only the last one counts."""
    found = Term(at_updates(op, cotangent))
    rest = _scattered(op, None, Term(cotangent), found.like(0))
    if not op.unique_indices:
        shape = found.value.shape
        numbers = Term(build.reshape(build.iota([math.prod(shape)], 0), shape))
        nobody = Term(build.full(cotangent.tensor_type.with_element_type(I32), 0))
        last = _scattered(op, None, nobody, numbers)
        found = found.where(numbers.equals(Term(at_updates(op, last.value))))
    return rest.value, found.value


def batched_indexing(indexing: Indexing, maps_operand: bool, maps_indices: bool) -> Indexing:
    """The slices get the batch as dimension 0, from the operand, the indices, or both."""
    window, collapsed, batching, paired, index_map, vector_dim = indexing
    window = shifted(window)
    if maps_operand:
        collapsed, batching, index_map = shifted(collapsed), shifted(batching), shifted(index_map)
    if maps_indices:
        paired, vector_dim = shifted(paired), vector_dim + 1
    if maps_operand and maps_indices:
        batching, paired = (0, *batching), (0, *paired)
    elif maps_operand:
        window = (0, *window)
    return Indexing(window, collapsed, batching, paired, index_map, vector_dim)


def batched_gather(
    x: Value, indices: Value, indexing: Indexing, sizes: Shape, batch: Batch
) -> Value:
    maps_operand, maps_indices = batch.is_mapped[0], any(batch.is_mapped[1:])
    if maps_operand:
        sizes = (min(batch.size, 1) if maps_indices else batch.size, *sizes)
    return gather(x, indices, batched_indexing(indexing, maps_operand, maps_indices), sizes)


def _block_indexing(rank: int) -> Indexing:
    """One block, at a vector with a start for each dimension."""
    return Indexing(tuple(range(rank)), (), (), (), tuple(range(rank)), 0)


def _start_vectors(batch: Batch, first: int) -> Value:
    columns = [build.reshape(start, (batch.size, 1)) for start in batch.all_mapped()[first:]]
    return build.concatenate(columns, 1)


def _starts_behind_batch(starts: Sequence[Value]) -> list[Value]:
    return [build.scalar(starts[0].element_type if starts else I32, 0), *starts]


def batched_dynamic_slice(op: hlo.DynamicSlice, batch: Batch) -> Derived:
    x, *starts = batch.operands
    if any(batch.is_mapped[1:]):
        indexing = _block_indexing(op.x.rank)
        return batched_gather(x, _start_vectors(batch, 1), indexing, op.slice_sizes, batch)
    sizes = (batch.size, *op.slice_sizes)
    return batch.rebuilt([x, *_starts_behind_batch(starts)], slice_sizes=sizes)


def batched_dynamic_update(op: hlo.DynamicUpdateSlice, batch: Batch) -> Derived:
    x, updates = batch.mapped(0), batch.mapped(1)
    if not any(batch.is_mapped[2:]):
        return batch.rebuilt([x, updates, *_starts_behind_batch(batch.operands[2:])])
    indexing = batched_indexing(_block_indexing(op.x.rank), True, True)
    starts = clamped(_start_vectors(batch, 2), indexing, x.shape, updates.shape)
    written = scatter(None, x, starts, updates, indexing)
    assert written.op is not None
    written.op.update(unique_indices=True)
    return written
