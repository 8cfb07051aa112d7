"""Scatter: combines slices into tensors at indices that are computed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import STABLEHLO, TENSOR, StableHloOp, is_float, is_quantized
from meshir.dialects.stablehlo.combiner import (
    accumulator_elements,
    combined_by,
    combining_op,
    deciding_op,
    verify_combiner,
)
from meshir.dialects.stablehlo.elementwise import (
    Add,
    And,
    Maximum,
    Minimum,
    Multiply,
    Negate,
    Or,
    Subtract,
)
from meshir.dialects.stablehlo.indexing import Indexing
from meshir.dialects.stablehlo.pointwise import Binary
from meshir.dialects.stablehlo.rules import indexed as rules
from meshir.ir.arrays import Array, dtype_of, np
from meshir.ir.attributes import StructAttr
from meshir.ir.blocks import Region
from meshir.ir.builder import Builder
from meshir.ir.constraints import Constraint, tensor_of
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.fields import attribute, operand, operands, region
from meshir.ir.kinds import BOOL, instance_of
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.types import (
    I1,
    IndexType,
    IntegerType,
    Shape,
    TensorType,
    sizes_compatible,
)
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["Scatter", "ScatterDimensionNumbers"]

_INDICES = Constraint("integers", lambda element: isinstance(element, IntegerType | IndexType))


@STABLEHLO.struct("scatter")
class ScatterDimensionNumbers(StructAttr):
    update_window_dims: tuple[int, ...] = ()
    inserted_window_dims: tuple[int, ...] = ()
    input_batching_dims: tuple[int, ...] = ()
    scatter_indices_batching_dims: tuple[int, ...] = ()
    scatter_dims_to_operand_dims: tuple[int, ...] = ()
    index_vector_dim: int = 0


class Scatter(StableHloOp):
    """Combines each element of `updates` into `inputs`. One that lands outside is dropped."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    scatter_indices: Value = operand(tensor_of(_INDICES))
    updates: Sequence[Value] = operands(TENSOR)
    scatter_dimension_numbers: ScatterDimensionNumbers = attribute(
        instance_of(ScatterDimensionNumbers, "a #stablehlo.scatter<...>")
    )
    body: Region = region()
    indices_are_sorted: bool = attribute(BOOL, default=False)
    unique_indices: bool = attribute(BOOL, default=False)
    rule_depends_on_context = True

    @property
    def indexing(self) -> Indexing:
        return Indexing(*self.scatter_dimension_numbers.field_values())

    @property
    def overwrites(self) -> bool:
        """Whether the body just returns the new values."""
        returned = list(map(build.forwarded, self.body.returned))
        return returned == self.body.arguments[len(self.inputs) :]

    def overwritable_operands(self, index: int) -> Sequence[int]:
        return (index,)

    def verify(self) -> None:
        if not self.inputs:
            raise self.error("needs at least one input and one update")
        for name, values in (("inputs", self.inputs), ("updates", self.updates)):
            self.common_shape(name, values)
        names = ScatterDimensionNumbers.field_names()
        for source, update in zip(self.inputs, self.updates):
            self.indexing.verify(self, names, source.shape, self.scatter_indices.shape)
            self._check_update(source.shape, update.tensor_type)
        initial = [update.tensor_type.with_shape(()) for update in self.updates]
        verify_combiner(self, self.body, [value.tensor_type for value in self.inputs], initial)

    def _check_update(self, shape: Shape, update: TensorType) -> None:
        indices = self.scatter_indices.shape
        dims = self.indexing.slice_dims(len(shape), len(indices))
        if update.rank != len(dims):
            raise self.error(
                f"updates must have rank {len(dims)}, for update_window_dims and the dimensions of "
                f"the indices apart from index_vector_dim, but {update} has rank {update.rank}"
            )
        window = [0] * len(shape)
        for dim, (size, along) in enumerate(zip(update.shape, dims)):
            if along.indices is None:
                assert along.operand is not None
                window[along.operand] = size
            elif not sizes_compatible(size, indices[along.indices]):
                raise self.error(
                    f"dimension {dim} of the updates must have the size of dimension "
                    f"{along.indices} of the indices, {indices[along.indices]}, but has {size}"
                )
        self.check_fits("an update window", window, shape)

    def infer(self) -> list[TensorType]:
        elements = accumulator_elements(self.body)
        return [x.tensor_type.with_element_type(type) for x, type in zip(self.inputs, elements)]

    def execute(self, machine: Machine, operands: Sequence[Array]) -> list[Array]:
        count = len(self.inputs)
        inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
        shape = inputs[0].shape
        results = [x.astype(dtype_of(y.element_type), "C") for x, y in zip(inputs, self.results)]
        if not (results[0].size and updates[0].size):
            return results
        # With batch dimensions first, updates to one element are combined in the order of indices.
        window = self.indexing.window_dims
        updates = [np.moveaxis(u, window, range(-len(window), 0)) for u in updates]
        targets, inside = _targets(self.indexing, indices, shape, updates[0].shape)
        if inside is not None:
            targets, updates = targets[inside], [update[inside] for update in updates]
        values = [u.astype(r.dtype, copy=False).ravel() for u, r in zip(updates, results)]
        self._combine(machine, [result.reshape(-1) for result in results], targets.ravel(), values)
        return results

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        """XLA drops all of a window that is partly outside."""
        window, count = self.indexing.window_dims, len(self.inputs)
        dims = self.indexing.operand_window_dims(self.inputs[0].rank)
        sizes = zip(dims, (self.updates[0].shape[dim] for dim in window))
        wide = {dim: size for dim, size in sizes if size != 1 and dim in self.indexing.index_map}
        if not (wide and operands):
            return bool(wide)
        shape = operands[0].shape
        starts = self.indexing.starts(operands[count], shape)
        return any(((starts[d] < 0) | (starts[d] + n > shape[d])).any() for d, n in wide.items())

    def _combine(
        self, machine: Machine, results: list[Array], targets: Array, values: list[Array]
    ) -> None:
        """Update flat `results` in place."""
        if self.overwrites:
            for result, new in zip(results, values):
                result[targets] = new
        elif ufuncs := self._ufuncs(results, values):
            for ufunc, result, new in zip(ufuncs, results, values):
                ufunc.at(result, targets, new)
        else:
            for turn in _rounds(targets):
                at = targets[turn]
                arguments = [*(result[at] for result in results), *(new[turn] for new in values)]
                for result, combined in zip(results, machine.map_region(self.body, arguments)):
                    result[at] = combined

    def _ufuncs(self, results: list[Array], values: list[Array]) -> list[np.ufunc]:
        """For each input the ufunc that the body is, or else nothing."""
        ufuncs = []
        for index, (old, new) in enumerate(zip(results, values)):
            op = deciding_op(self.body, index)
            if not isinstance(op, Binary) or is_quantized(op.result.element_type):
                return []
            ufunc = op.ufunc(old.dtype)
            # NumPy's maximum and minimum do not tell -0 from +0.
            is_extreme = isinstance(op, Maximum | Minimum) and is_float(op.lhs.element_type)
            if ufunc is None or (is_extreme and any(map(_has_minus_zero, (old, new)))):
                return []
            ufuncs.append(ufunc)
        return ufuncs

    def fold(self) -> Sequence[Value] | None:
        count = len(self.inputs)
        is_idle = 0 in self.updates[0].shape or self.body.returned == self.body.arguments[:count]
        same_types = self.result_types == self.operand_types[:count]
        return list(self.inputs) if is_idle and same_types else None

    def flops(self) -> int | None:
        each = [op.flops() for op in self.body.block if not op.is_terminator]
        elements = self.updates[0].tensor_type.element_count
        return None if None in each or elements < 0 else elements * sum(filter(None, each))

    def sharding_rule(self) -> ShardingRule:
        indexing, count, shape = self.indexing, len(self.inputs), self.inputs[0].shape
        replicated = FactorKind.NEED_REPLICATION
        merged = FactorKind.REDUCTION if self._is_reduction() else replicated
        rule = RuleBuilder(self)

        def add(
            size: int, source: int | None, index: int | None, update: int | None, kind: FactorKind
        ) -> None:
            rule.add(size, [*[source] * count, index, *[update] * count], source, kind)

        for dim, along in enumerate(indexing.slice_dims(len(shape), self.scatter_indices.rank)):
            size = self.updates[0].shape[dim]
            if along.operand is None:
                add(size, *along, dim, merged)
            elif along.indices is not None or size == shape[along.operand]:
                add(size, *along, dim, FactorKind.PLAIN)
            else:
                add(shape[along.operand], along.operand, None, None, replicated)
                add(size, None, None, dim, replicated)
        for dim in indexing.collapsed_dims:
            add(shape[dim], dim, None, None, FactorKind.PLAIN)
        if (dim := indexing.index_vector_dim) < self.scatter_indices.rank:
            add(self.scatter_indices.shape[dim], None, dim, None, replicated)
        return rule.build()

    def _is_reduction(self) -> bool:
        """Whether partial results from shards of the indices can be merged by an all-reduce."""
        ops = [combining_op(self.body, index) for index in range(len(self.inputs))]
        return len(set(map(type, ops))) == 1 and all(
            isinstance(op, Add | Multiply | Maximum | Minimum)
            or (isinstance(op, And | Or) and op.lhs.element_type is I1)
            for op in ops
        )

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        if len(self.inputs) > 1:
            return None
        if self.overwrites or combined_by(self.body) in (Add, Subtract):
            return build.linear(self, emit, tangents)
        return rules.scatter_jvp(self, tangents)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        combine = combined_by(self.body)
        if len(self.inputs) > 1 or not (self.overwrites or combine in (Add, Subtract)):
            return None
        rest = build.sole(cotangents)
        rest, found = (
            rules.overwrite_cotangents(self, rest)
            if self.overwrites
            else (rest, rules.at_updates(self, rest))
        )
        terms = rest, None, Negate(found).result if combine is Subtract else found
        return [
            build.convert(term, x.element_type) if term and wants else None
            for term, x, wants in zip(terms, self.operands, wanted)
        ]

    def decompose(self, emit: Builder) -> Derived:
        """Inputs that are overwritten have nothing to do with one another."""
        if not self.overwrites:
            return None
        elements = accumulator_elements(self.body)
        inputs, updates = (map(build.convert, xs, elements) for xs in (self.inputs, self.updates))
        indices = self.scatter_indices
        return [rules.scatter(None, x, indices, u, self.indexing) for x, u in zip(inputs, updates)]

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        count, operands = len(self.inputs), batch.all_mapped()
        operands[count] = batch.operands[count]
        indexing = rules.batched_indexing(self.indexing, True, batch.is_mapped[count])
        return batch.rebuilt(
            operands,
            scatter_dimension_numbers=ScatterDimensionNumbers(*indexing),
            indices_are_sorted=self.indices_are_sorted and not batch.is_mapped[count],
        )


def _has_minus_zero(x: Array) -> bool:
    return bool(np.signbit(x[x == 0]).any())


def _targets(
    indexing: Indexing, indices: Array, shape: Shape, updates: Shape
) -> tuple[Array, Array | None]:
    """For updates laid out batch first: where each lands in the flattened input, and which of them
    land inside it (None if all do)."""
    window = indexing.operand_window_dims(len(shape))
    batch_rank = len(updates) - len(window)
    steps = dict(zip(window, np.indices(updates[batch_rank:], np.int64, sparse=True)))
    strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    corners: Array | int = 0
    inside = None
    for dim, start in indexing.starts(indices, shape).items():
        start, step = start[..., *[None] * len(window)], steps.get(dim, 0)
        corners = corners + start * strides[dim]
        if start.min() < 0 or start.max() + np.max(step) >= shape[dim]:
            fits = np.broadcast_to((start + step >= 0) & (start + step < shape[dim]), updates)
            inside = fits if inside is None else inside & fits
    offsets = sum(step * strides[dim] for dim, step in steps.items())
    return np.broadcast_to(corners + offsets, updates), inside


def _rounds(targets: Array) -> list[Array]:
    """Positions in `targets`, grouped so that round k has the k-th occurrence of each target."""
    if not targets.size:
        return []
    order = np.argsort(targets, kind="stable")
    in_order = targets[order]
    occurrence = np.arange(targets.size) - np.searchsorted(in_order, in_order)
    by_round = order[np.argsort(occurrence, kind="stable")]
    return np.split(by_round, np.cumsum(np.bincount(occurrence))[:-1])
