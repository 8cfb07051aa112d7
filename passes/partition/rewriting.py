"""Ops that would move whole tensors, written as others that move little or nothing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo import building as build
from meshir.ir.arrays import Array, np
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Derived
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.base import Pass, requires
from meshir.passes.directives import has_directives
from meshir.passes.optimize.evaluation import constant_array, is_plain
from meshir.passes.partition.stacks import shard_stack_as_its_items
from meshir.passes.sharding.editing import is_dead
from meshir.passes.sharding.exporting.explicit_batching import make_batching

_DEEPEST_INDEX = 8  # ops between an index and the constants that it is computed from
_LARGEST_INDEX = 1 << 20  # elements


class RewriteForPartitioning(
    Pass[Module], name="sdy-rewrite-for-partitioning", preserves=(SymbolTable,)
):
    """Rewrites batch norms, indexing by row number, and updates of parts, where sharded."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        kinds = (hlo.BatchNormTraining, hlo.BatchNormGrad, hlo.Gather, hlo.Scatter)
        for op in root.walk():
            if isinstance(op, (*kinds, hlo.DynamicUpdateSlice)) and _is_worth_a_look(op):
                self._rewrite(op, rewriter)

    def _rewrite(self, op: Operation, rewriter: Rewriter) -> None:
        match op:
            case hlo.DynamicUpdateSlice(x, update, starts):
                corner = [int(at) for at in map(_computed, starts) if at is not None]
                if len(corner) == x.rank:
                    places = zip(corner, x.shape, update.shape)
                    corner = [min(max(at, 0), whole - size) for at, whole, size in places]
                    _replace(op, _overlaid(op, update, corner), rewriter)
                else:
                    shard_stack_as_its_items(op, self.symbols)
            case hlo.Scatter() if found := _single_update(op):
                _replace(op, _overlaid(op, *found), rewriter)
            case hlo.Scatter() | hlo.Gather():
                _batch_by_row(op, rewriter)
            case hlo.BatchNormTraining() | hlo.BatchNormGrad():
                if _split_dims(op.x) - {op.feature_index}:
                    _replace(op, op.decompose(Builder.before(op)), rewriter)


def _is_worth_a_look(op: Operation) -> bool:
    is_simple = all(map(is_plain, (*op.operands, *op.results))) and not has_directives(op)
    return is_simple and bool(_split_dims(op.operands[0]))


def _split_dims(value: Value) -> set[int]:
    return {
        dim for dim, axes in enumerate(value.sharding.dim_axes if value.sharding else ()) if axes
    }


def _replace(op: Operation, replacement: Derived, rewriter: Rewriter) -> None:
    """The new tensors that are shaped like the first operand are sharded like it."""
    if replacement is None:
        return
    x, made, emit = op.operands[0], list[Operation](), Builder.before(op)
    emit.on_insert = made.append
    given = [replacement] if isinstance(replacement, Value) else replacement
    values = [emit.place(value) for value in given if value]
    for new in made:
        if new.result.shape == x.shape:
            new.set_result_shardings([x.sharding and x.sharding.replace(unreduced=())])
    rewriter.replace(op, values)


def _overlaid(op: Operation, update: Value, corner: Sequence[int]) -> Value | None:
    """The update, padded and selected. It then moves only as far as its place is from its blocks.

    None if the update is small along every split dimension: then it is better sent to all.
    """
    x = op.operands[0]
    cut = [dim for dim in range(x.rank) if update.shape[dim] < x.shape[dim]]
    is_large = 2 * update.tensor_type.element_count > x.tensor_type.element_count
    if not (is_large and _split_dims(x).intersection(cut)):
        return None
    inside = []
    for dim in cut:
        place = build.iota((x.shape[dim],), 0)
        for direction, edge in (("GE", corner[dim]), ("LT", corner[dim] + update.shape[dim])):
            test = hlo.Compare(place, build.full_like(place, edge), direction).result
            inside.append(build.broadcast(test, x.shape, [dim]))
    margins = zip(corner, update.shape, x.shape)
    new = build.pad(update, [(start, whole - start - size, 0) for start, size, whole in margins])
    if op.regions:
        (new,) = build.applied(op.regions[0], [x, new])
    return hlo.Select(reduce(lambda a, b: hlo.And(a, b).result, inside), new, x).result


def _single_update(op: hlo.Scatter) -> tuple[Value, list[int]] | None:
    """The window and its corner, if there is just one, wholly inside and at a fixed place."""
    dims, (x, *_), (update, *others) = op.indexing, op.inputs, op.updates
    is_one = not others and len(dims.window_dims) == update.rank and not dims.operand_batching_dims
    is_uniform = x.element_type is op.results[0].element_type and build.is_vectorizable(op.body)
    if not (is_one and is_uniform) or (index := _computed(op.scatter_indices)) is None:
        return None
    starts = dict(zip(dims.index_map, index.reshape(-1).tolist()))
    sizes = dict(zip(dims.operand_window_dims(x.rank), update.shape))
    corner, shape = (
        [found.get(d, n) for d in range(x.rank)] for found, n in ((starts, 0), (sizes, 1))
    )
    fits = all(0 <= start <= whole - size for start, size, whole in zip(corner, shape, x.shape))
    return (build.reshape(update, shape), corner) if fits else None


def _batch_by_row(op: hlo.Gather | hlo.Scatter, rewriter: Rewriter) -> None:
    """JAX wraps negative indices even around an `arange`, so look at what the index comes to."""
    indices = op.operands[len(op.results)].op
    if isinstance(indices, hlo.Concatenate) and 0 in _split_dims(op.operands[0]):
        make_batching(op, rewriter, _is_row_number)
        if is_dead(indices):
            rewriter.erase(indices)


def _is_row_number(value: Value) -> bool:
    while isinstance(op := value.op, hlo.BroadcastInDim) and op.broadcast_dimensions[:1] == (0,):
        if op.x.shape[0] != value.shape[0]:
            return False
        value = op.x
    if isinstance(op, hlo.Iota):
        return op.iota_dimension == 0 and value.shape[0] <= 2 ** (value.element_type.bit_width - 1)
    array = _computed(value)
    return array is not None and bool((np.moveaxis(array, 0, -1) == np.arange(len(array))).all())


def _computed(value: Value) -> Array | None:
    """The elements of an index that follows from constants, whatever their shardings."""
    array = constant_array(value, _DEEPEST_INDEX, _LARGEST_INDEX, minds_shardings=False)
    return array if array is not None and array.size <= _LARGEST_INDEX else None
