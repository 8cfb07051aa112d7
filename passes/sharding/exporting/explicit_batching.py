"""An index that only counts rows ties them to the operand's rows, which shardings can follow."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import Func
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import IntegerType
from meshir.ir.values import Value
from meshir.passes.base import Pass
from meshir.passes.sharding.editing import is_dead


class ExplicitBatching(
    Pass[Func], name="sdy-explicit-gather-scatter-batching", preserves=(SymbolTable,)
):
    """Makes dimension 0 of a gather or scatter a batching dimension, if an iota indexes it."""

    def run(self, root: Func, rewriter: Rewriter) -> None:
        for op in root.walk():
            if isinstance(op, hlo.Gather | hlo.Scatter):
                make_batching(op, rewriter, _counts_rows)
        for op in reversed(root.walk()):
            if is_dead(op):
                rewriter.erase(op)


def make_batching(
    op: hlo.Gather | hlo.Scatter, rewriter: Rewriter, counts_rows: Callable[[Value], bool]
) -> None:
    slot = len(op.results)
    field = "dimension_numbers" if isinstance(op, hlo.Gather) else "scatter_dimension_numbers"
    dims, indices = op.indexing, op.operands[slot].op
    if not (
        isinstance(indices, hlo.Concatenate)
        and indices.dimension == dims.index_vector_dim > 0
        and indices.result.tensor_type.is_static
        and indices.result.shape[0] == op.operands[0].shape[0]
        and 0 in dims.collapsed_dims
        and 0 in dims.index_map
        and not dims.operand_batching_dims
    ):
        return
    columns = [part for part in indices.inputs for _ in range(part.shape[indices.dimension])]
    counter = columns[dims.index_map.index(0)]
    others = [part for part in indices.inputs if part is not counter]
    if columns.count(counter) > 1 or not others or not counts_rows(counter):
        return
    joined = others[0]
    if len(others) > 1:
        joined = rewriter.before(op)(hlo.Concatenate(others, indices.dimension))
    op.set_operand(slot, joined)
    batched = dims._replace(
        collapsed_dims=_without_first(dims.collapsed_dims),
        operand_batching_dims=(0,),
        indices_batching_dims=(0,),
        index_map=_without_first(dims.index_map),
    )
    op.update(**{field: type(getattr(op, field))(*batched)})
    if op.indices_are_sorted:  # they may have been so only thanks to the row numbers
        op.update(indices_are_sorted=False)


def _without_first(dims: Iterable[int]) -> tuple[int, ...]:
    return tuple(dim for dim in dims if dim != 0)


def _counts_rows(value: Value) -> bool:
    """Whether each element is its own index along dimension 0."""
    rows, element = value.shape[0], value.element_type
    op: Operation | None = value.op
    while isinstance(op, hlo.Reshape | hlo.BroadcastInDim) and op.x.shape[:1] == (rows,):
        if isinstance(op, hlo.BroadcastInDim) and op.broadcast_dimensions[0] != 0:
            return False
        op = op.x.op
    fits = isinstance(element, IntegerType) and rows <= 2 ** (element.width - 1)
    return isinstance(op, hlo.Iota) and op.iota_dimension == 0 and fits
