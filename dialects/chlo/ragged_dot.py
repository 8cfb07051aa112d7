"""A contraction in which one dimension of the left operand is cut into groups."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.chlo.base import CHLO, ChloOp
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import INTEGERS, TENSOR, product_types
from meshir.dialects.stablehlo.contraction import strictest
from meshir.dialects.stablehlo.numerics import convert, wide_dtype, widen
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.arrays import Array, dtype_of, np
from meshir.ir.attributes import StructAttr
from meshir.ir.builder import Builder
from meshir.ir.constraints import tensor_of
from meshir.ir.derivatives import Derived, shifted
from meshir.ir.fields import attribute, operand, result_type
from meshir.ir.kinds import array_of, instance_of
from meshir.ir.operation import ProductShape
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I32, Shape, TensorType, Type, shapes_compatible, sizes_compatible
from meshir.ir.values import Value

__all__ = ["RaggedDot", "RaggedDotDimensions"]

PRECISION = CHLO.enum("precision", "DEFAULT", "HIGH", "HIGHEST")


@CHLO.struct("ragged_dot")
class RaggedDotDimensions(StructAttr):
    lhs_batching_dimensions: tuple[int, ...] = ()
    rhs_batching_dimensions: tuple[int, ...] = ()
    lhs_contracting_dimensions: tuple[int, ...] = ()
    rhs_contracting_dimensions: tuple[int, ...] = ()
    lhs_ragged_dimensions: tuple[int, ...] = ()
    rhs_group_dimensions: tuple[int, ...] = ()

    def lhs_runs(self, rank: int) -> tuple[Shape, Shape, Shape]:
        """The batch, free and contracting dimensions."""
        batch, contracting = self.lhs_batching_dimensions, self.lhs_contracting_dimensions
        return batch, _others(rank, batch + contracting), contracting

    def rhs_runs(self, rank: int) -> tuple[Shape, Shape, Shape, Shape]:
        """The group, batch, contracting and free dimensions."""
        group, batch = self.rhs_group_dimensions, self.rhs_batching_dimensions
        contracting = self.rhs_contracting_dimensions
        return group, batch, contracting, _others(rank, group + batch + contracting)


def _others(rank: int, taken: Shape) -> Shape:
    return tuple(dim for dim in range(rank) if dim not in taken)


def _sizes(shape: Shape, dims: Iterable[int]) -> Shape:
    return tuple(shape[dim] for dim in dims)


def _merged(x: Array, runs: Sequence[Shape]) -> Array:
    """`x` with one dimension for each run of its dimensions."""
    sizes = [math.prod(_sizes(x.shape, run)) for run in runs]
    return x.transpose([dim for run in runs for dim in run]).reshape(sizes)


class RaggedDot(ChloOp):
    """A product in groups, whose meaning depends on the kind of the ragged dimension.

    Free (m):        [b, m, k], [g, b, k, n] -> [b, m, n], each group with a matrix of its own
    Contracting (k): [b, m, k], [b, k, n] -> [g, b, m, n], a sum for each group
    Batch (b):       [b, m, k], [b, k, n] -> [b, m, n]
    """

    __slots__ = ()
    lhs: Value = operand(TENSOR)
    rhs: Value = operand(TENSOR)
    group_sizes: Value = operand(tensor_of(INTEGERS))
    ragged_dot_dimension_numbers: RaggedDotDimensions = attribute(
        instance_of(RaggedDotDimensions, "a #chlo.ragged_dot<...>")
    )
    type: TensorType = result_type(TENSOR)
    precision_config: tuple[str, ...] | None = attribute(array_of(PRECISION), default=None)

    def verify(self) -> None:
        numbers, precisions = self.ragged_dot_dimension_numbers, self.precision_config or ()
        if len(precisions) > 2:
            raise self.error(f"takes a precision for each of two operands, not {len(precisions)}")
        if len(numbers.lhs_ragged_dimensions) != 1:
            ragged = list(numbers.lhs_ragged_dimensions)
            raise self.error(f"needs exactly one ragged dimension, but has {ragged}")
        batch, free, contracting = numbers.lhs_runs(self.lhs.rank)
        group, rhs_batch, rhs_contracting, _ = numbers.rhs_runs(self.rhs.rank)
        self.check_dims("lhs ragged", numbers.lhs_ragged_dimensions, self.lhs.rank)
        self.check_dims("lhs batching and contracting", batch + contracting, self.lhs.rank)
        self.check_dims(
            "rhs group, batching and contracting",
            group + rhs_batch + rhs_contracting,
            self.rhs.rank,
        )
        for kind, left, right in (
            ("batching", _sizes(self.lhs.shape, batch), _sizes(self.rhs.shape, rhs_batch)),
            (
                "contracting",
                _sizes(self.lhs.shape, contracting),
                _sizes(self.rhs.shape, rhs_contracting),
            ),
        ):
            if not shapes_compatible(left, right):
                raise self.error(f"{kind} sizes must match, but are {list(left)} and {list(right)}")
        self._verify_groups(is_free=numbers.lhs_ragged_dimensions[0] in free)

    def _verify_groups(self, is_free: bool) -> None:
        given, outer = self.group_sizes.shape, _sizes(self.lhs.shape, self._grouped_dims()[:-1])
        if len(given) != 1 and not (given and shapes_compatible(given[:-1], outer)):
            raise self.error(
                f"group_sizes must list the groups, once or for each of {list(outer)}, but is "
                f"{self.group_sizes.type}"
            )
        groups = _sizes(self.rhs.shape, self.ragged_dot_dimension_numbers.rhs_group_dimensions)
        if len(groups) != is_free:
            raise self.error(
                "needs one rhs group dimension if the ragged dimension is free, and otherwise none,"
                f" but has {counted(len(groups), 'group dimension')}"
            )
        if groups and not sizes_compatible(groups[0], given[-1]):
            raise self.error(f"has sizes for {given[-1]} groups, but its rhs has {groups[0]}")

    def _grouped_dims(self) -> Shape:
        """The lhs dimensions that index `group_sizes`, and last the ragged one."""
        numbers = self.ragged_dot_dimension_numbers
        (ragged,) = numbers.lhs_ragged_dimensions
        batch, free, contracting = numbers.lhs_runs(self.lhs.rank)
        dims = batch + (contracting if ragged in contracting else free)
        return dims[: dims.index(ragged) + 1]

    def _result_shape(self, lhs: Shape, rhs: Shape, groups: int) -> Shape:
        numbers = self.ragged_dot_dimension_numbers
        batch, free, contracting = numbers.lhs_runs(len(lhs))
        leading = (groups,) if numbers.lhs_ragged_dimensions[0] in contracting else ()
        return leading + _sizes(lhs, batch + free) + _sizes(rhs, numbers.rhs_runs(len(rhs))[-1])

    def default_types(self, symbols: SymbolTable) -> Sequence[Type] | None:
        return product_types(self)

    def infer(self) -> TensorType:
        groups = self.group_sizes.shape[-1]
        return self.type.with_shape(self._result_shape(self.lhs.shape, self.rhs.shape, groups))

    def evaluate(self, lhs: Array, rhs: Array, group_sizes: Array) -> Array:
        numbers, element = self.ragged_dot_dimension_numbers, self.type.element_type
        (ragged,) = numbers.lhs_ragged_dimensions
        batch, free, contracting = runs = numbers.lhs_runs(lhs.ndim)
        dtype = np.result_type(widen(lhs), widen(rhs), wide_dtype(dtype_of(element)))
        left = _merged(lhs.astype(dtype, copy=False), runs)
        right = _merged(rhs.astype(dtype, copy=False), numbers.rhs_runs(rhs.ndim))
        groups = group_sizes.shape[-1]
        if ragged in batch:
            product = left @ right[0]
        elif ragged in free:
            product = _by_rows(left, right, self._membership(lhs.shape, group_sizes, free))
        else:
            membership = self._membership(lhs.shape, group_sizes, contracting)
            product = _by_terms(left, right[0], membership, groups)
        return convert(product.reshape(self._result_shape(lhs.shape, rhs.shape, groups)), element)

    def _membership(self, shape: Shape, group_sizes: Array, run: Shape) -> Array:
        """The group at each batch and each position in `run`. Past the last one, their count."""
        batch, grouped = (
            self.ragged_dot_dimension_numbers.lhs_batching_dimensions,
            self._grouped_dims(),
        )
        ends = np.cumsum(group_sizes.astype(np.int64), axis=-1)
        groups = (np.arange(shape[grouped[-1]])[:, None] >= ends[..., None, :]).sum(axis=-1)
        sizes = _sizes(shape, batch + run)
        spread = np.broadcast_to(groups[(..., *[None] * (len(sizes) - len(grouped)))], sizes)
        return spread.reshape(math.prod(_sizes(shape, batch)), math.prod(_sizes(shape, run)))

    def decompose(self, emit: Builder) -> Derived:
        """A dense dot, on a copy of the lhs for each group with the rest of it masked out."""
        if not (self.lhs.tensor_type.is_static and self.rhs.tensor_type.is_static):
            return None
        numbers, element = self.ragged_dot_dimension_numbers, self.type.element_type
        batch, _, contracting = numbers.lhs_runs(self.lhs.rank)
        group, rhs_batch, rhs_contracting, _ = numbers.rhs_runs(self.rhs.rank)
        lhs, (ragged,) = self.lhs, numbers.lhs_ragged_dimensions
        if ragged not in batch:
            lhs, batch = self._by_group(), shifted(batch)
            contracting = (0,) * len(group) + shifted(contracting)
        pairs = (contracting, group + rhs_contracting), (batch, rhs_batch)
        product = hlo.DotGeneral.of(
            lhs, self.rhs, *pairs, element, precision_config=self.precision_config
        ).result
        is_per_group = ragged in numbers.lhs_contracting_dimensions
        return build.move_dim(product, len(batch), 0) if is_per_group else product

    def _by_group(self) -> Value:
        sizes = build.convert(self.group_sizes, I32)
        *outer, count = sizes.shape
        padding = (*[(0, 0)] * len(outer), (count - 1, 0))
        window = [*[1] * len(outer), count]
        ends = hlo.ReduceWindow.of(hlo.Add, sizes, build.scalar(I32, 0), window, padding=padding)
        shape, dims = (count, *self.lhs.shape), shifted(self._grouped_dims())
        size, end = (
            Term(build.broadcast(x, shape, (*dims[: len(outer)], 0))) for x in (sizes, ends.result)
        )
        place = Term(build.iota(shape, dims[-1]))
        copies = build.broadcast(self.lhs, shape, range(1, len(shape)))
        return build.masked(((place >= end - size) & (place < end)).value, copies)

    def product_shape(self, shapes: Sequence[Shape]) -> ProductShape:
        """With groups of equal size."""
        numbers, (lhs, rhs, sizes, _) = self.ragged_dot_dimension_numbers, shapes
        runs, groups = numbers.lhs_runs(len(lhs)), max(sizes[-1], 1)
        batch, rows, depth = (math.prod(_sizes(lhs, run)) for run in runs)
        columns = math.prod(_sizes(rhs, numbers.rhs_runs(len(rhs))[-1]))
        if numbers.lhs_ragged_dimensions[0] in runs[1]:
            return ProductShape(batch * groups, -(-rows // groups), columns, depth)
        if numbers.lhs_ragged_dimensions[0] in runs[2]:
            return ProductShape(batch * groups, rows, columns, -(-depth // groups))
        return ProductShape(batch, rows, columns, depth)

    def product_precision(self) -> str:
        return strictest(self.precision_config)

    def flops(self) -> int | None:
        if not (self.lhs.tensor_type.is_static and self.rhs.tensor_type.is_static):
            return None
        free = self.ragged_dot_dimension_numbers.rhs_runs(self.rhs.rank)[-1]
        return 2 * math.prod(self.lhs.shape + _sizes(self.rhs.shape, free))


def _by_rows(lhs: Array, rhs: Array, membership: Array) -> Array:
    product = np.zeros((*membership.shape, rhs.shape[-1]), lhs.dtype)
    for group, batch in np.ndindex(rhs.shape[:2]):
        rows = membership[batch] == group
        product[batch, rows] = lhs[batch, rows] @ rhs[group, batch]
    return product


def _by_terms(lhs: Array, rhs: Array, membership: Array, groups: int) -> Array:
    product = np.zeros((groups, *lhs.shape[:2], rhs.shape[-1]), lhs.dtype)
    for group, batch in np.ndindex(product.shape[:2]):
        terms = membership[batch] == group
        product[group, batch] = lhs[batch][:, terms] @ rhs[batch, terms]
    return product
