"""Pooling and its gradient: `reduce_window` and `select_and_scatter`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.arithmetic import Arithmetic, region_flops, rounded
from meshir.dialects.stablehlo.base import TENSOR, bounded_tensor, bounds_of
from meshir.dialects.stablehlo.combiner import (
    accumulator_elements,
    binary_combiner,
    combined_by,
    deciding_op,
    same_but_for_precision,
    verify_combiner,
)
from meshir.dialects.stablehlo.pointwise import Monoid
from meshir.dialects.stablehlo.reducer import Arrays, Reducer, fold_windows
from meshir.dialects.stablehlo.reduction import Reduction
from meshir.dialects.stablehlo.rules import reducing
from meshir.dialects.stablehlo.sliding import (
    PADDING,
    Padding,
    WindowDim,
    check_positive,
    checked_window,
    padded_for,
)
from meshir.ir.arrays import Array, np
from meshir.ir.blocks import Region
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.fields import attribute, operand, region
from meshir.ir.kinds import I64_ARRAY
from meshir.ir.operation import Operation
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.spelling import comma_separated
from meshir.ir.types import Shape, TensorType, Type, shapes_compatible
from meshir.ir.values import Value
from meshir.ir.versions import shardy

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["Pooling", "ReduceWindow", "SelectAndScatter"]


class Pooling(Arithmetic, abstract=True):
    """An op that slides a window over all dimensions of its first operand."""

    __slots__ = ()

    if TYPE_CHECKING:  # fields, which each op declares in its own order

        @property
        def window_dimensions(self) -> tuple[int, ...]: ...

    @property
    def window(self) -> list[WindowDim]:
        """One entry for each dimension, with the defaults filled in."""
        raise NotImplementedError

    def check_window(self) -> None:
        self.check_one_per_dim(
            "window_dimensions", len(self.window_dimensions), self.operands[0].rank
        )
        check_positive(self, "window_dimensions", self.window_dimensions)

    def pooled(self, sizes: Sequence[int]) -> Shape:
        """The number of windows along each dimension."""
        return tuple(map(WindowDim.positions, self.window, sizes))

    def sharding_rule(self) -> ShardingRule:
        return self.rule(blocked=False)

    def conservative_sharding_rule(self) -> ShardingRule:
        return self.rule(blocked=True)

    def rule(self, blocked: bool) -> ShardingRule:
        """`blocked` applies to the dimensions along which the window is not trivial."""
        raise NotImplementedError

    def batched_window(self) -> dict[str, Any]:
        """The attributes for a window that is one element wide along a new dimension 0."""
        fields = (field.name for field in self.layout.attributes.values())
        given = {name: entries for name in fields if (entries := getattr(self, name)) is not None}
        return {name: ((0, 0) if name == "padding" else 1, *given[name]) for name in given}


_RUNNING_BLOCK = 16  # XLA takes running totals within blocks this long, and carries between them


class RunningTotal(NamedTuple):
    """`combiner` is None unless it is one monoid that starts from its identity."""

    dim: int
    is_reversed: bool
    combiner: type[Monoid] | None


class ReduceWindow(Reduction, Pooling):
    """Combines the elements of each window. Padding and dilation fill in the initial values."""

    __slots__ = ()
    window_dimensions: tuple[int, ...] = attribute(I64_ARRAY)
    body: Region = region()
    window_strides: tuple[int, ...] | None = attribute(I64_ARRAY, default=None)
    padding: Padding | None = attribute(PADDING, default=None)
    base_dilations: tuple[int, ...] | None = attribute(I64_ARRAY, default=None)
    window_dilations: tuple[int, ...] | None = attribute(I64_ARRAY, default=None)

    @staticmethod
    def of(
        cls: type[Operation], x: Value, initial: Value, sizes: Sequence[int], **attributes: Any
    ) -> ReduceWindow:
        """`ReduceWindow.of(Maximum, x, lowest, [1, 2], window_strides=(1, 2))`."""
        body = binary_combiner(cls, initial.element_type)
        return ReduceWindow([x], [initial], tuple(sizes), body, **attributes)

    @property
    def window(self) -> list[WindowDim]:
        return checked_window(
            self,
            self.window_dimensions,
            self.padding,
            window_strides=self.window_strides,
            base_dilations=self.base_dilations,
            window_dilations=self.window_dilations,
        )

    def verify(self) -> None:
        shape = self.common_shape("inputs", self.inputs)
        self.check_window()
        self.pooled(shape)
        self.check_body(self.window_dimensions)

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        """XLA skips padding and holes, which matters unless they hold the body's identity."""
        fills = any(max(pair) > 0 for pair in self.padding or ())
        if not fills and set(self.base_dilations or ()) <= {1}:
            return False
        ops = (deciding_op(self.body, index) for index in range(len(self.inputs)))
        return not operands or not all(
            isinstance(op, Monoid) and (op.is_idempotent or op.identity(op.lhs.element_type) == x)
            for op, x in zip(ops, operands[len(self.inputs) :])
        )

    def infer(self) -> list[TensorType]:
        source = self.inputs[0].tensor_type
        return self.result_types_like(self.pooled(source.shape), self.pooled(bounds_of(source)))

    def execute(self, machine: Machine, operands: Sequence[Array]) -> list[Array]:
        reducer, inputs, initial = self.start(machine, operands)
        window, shape = self.window, self.pooled(inputs[0].shape)
        if not math.prod(shape):
            return reducer.leave([np.broadcast_to(x, shape) for x in initial])
        inputs = [padded_for(self, x, value, window) for x, value in zip(inputs, initial)]
        return reducer.leave(fold_windows(reducer.combine, inputs, window, initial))

    def fold(self) -> Value | None:
        is_trivial = all(dim == WindowDim() for dim in self.window)
        return self.unchanged(self.inputs[0]) if is_trivial and self.starts_from_identity else None

    def running_total(self) -> RunningTotal | None:
        """What `cumsum` and its like lower to: each window reaches to one end of one dimension."""
        x, windows = self.inputs[0], self.window
        dims = [dim for dim, window in enumerate(windows) if window != WindowDim()]
        if len(dims) != 1:
            return None
        size, window = x.shape[dims[0]], windows[dims[0]]
        if window not in (WindowDim(size, low=size - 1), WindowDim(size, high=size - 1)):
            return None
        combiner, start = combined_by(self.body), build.forwarded(self.init_values[0]).constant
        monoid = combiner if combiner and issubclass(combiner, Monoid) else None
        identity = monoid.identity(x.element_type) if monoid else None
        is_plain = identity is not None and start is not None and start.splat_value == identity
        is_plain &= x.element_type is self.results[0].element_type
        return RunningTotal(dims[0], bool(window.high), monoid if is_plain else None)

    def static_flops(self) -> int:
        shape = self.inputs[0].shape
        combined = math.prod(map(WindowDim.elements_seen, self.window, shape))
        if self.running_total():
            combined = min(combined, (_RUNNING_BLOCK + 1) * math.prod(shape))
        return combined * region_flops(self.body)

    def rule(self, blocked: bool) -> ShardingRule:
        rule, count = RuleBuilder(self), len(self.results)
        for dim, (size, window) in enumerate(zip(self.results[0].shape, self.window)):
            is_plain = window == WindowDim() if shardy().marks_factors else window.is_trivial
            kind = FactorKind.PLAIN if is_plain else FactorKind.PERMUTATION
            rule.add(size, [dim] * count, dim, kind, blocked and not is_plain)
        return rule.build()

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        combine = combined_by(self.body)
        if combine in (hlo.Maximum, hlo.Minimum):
            return reducing.window_extreme_jvp(self, tangents)
        return build.linear(self, emit, tangents) if combine is hlo.Add else None

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        combine = combined_by(self.body)
        if combine is hlo.Add:
            cotangent = build.sole(cotangents)
            return (
                reducing.window_sum_cotangent(self, cotangent) if wanted[0] else None,
                reducing.initial_cotangent(self, cotangent) if wanted[1] else None,
            )
        if combine not in (hlo.Maximum, hlo.Minimum) or wanted[1]:
            return None
        found = reducing.window_extreme_cotangent(self, build.sole(cotangents))
        return found and (found, None)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        operands = self.batched_operands(batch)
        return operands and batch.rebuilt(operands, **self.batched_window())

    def decompose(self, emit: Builder) -> Derived:
        return reducing.windows_by_doubling(self)


class SelectAndScatter(Pooling):
    """Picks one element of each window with `select`, and combines a `source` value into its place.

    `select` says whether its first argument is preferred. Padding is never picked.
    """

    __slots__ = ()
    x: Value = operand(TENSOR)
    source: Value = operand(TENSOR)
    init_value: Value = operand(TENSOR)
    select: Region = region()
    scatter: Region = region()
    window_dimensions: tuple[int, ...] = attribute(I64_ARRAY, default=())
    window_strides: tuple[int, ...] | None = attribute(I64_ARRAY, default=None)
    padding: Padding | None = attribute(PADDING, default=None)

    @property
    def window(self) -> list[WindowDim]:
        sizes, strides = self.window_dimensions, self.window_strides
        return checked_window(self, sizes, self.padding, window_strides=strides)

    def verify(self) -> None:
        x, source = self.x.tensor_type, self.source.tensor_type
        scalar, arguments = x.with_shape(()), self.select.signature[0]
        if len(arguments) != 2 or not all(_is_like(argument, scalar) for argument in arguments):
            found = comma_separated(arguments)
            raise self.error(f"select must take ({scalar}, {scalar}), but takes ({found})")
        self.check_predicate("select", self.select)
        verify_combiner(self, self.scatter, [source], [self.init_value.tensor_type])
        self.check_window()
        if not _is_like(source, expected := x.with_shape(self.pooled(x.shape))):
            raise self.error(f"source must be {expected}, one value per window, but is {source}")

    def infer(self) -> TensorType:
        (element,) = accumulator_elements(self.scatter)
        return bounded_tensor(self.x.shape, element, bounds_of(self.x.tensor_type))

    def execute(self, machine: Machine, operands: Sequence[Array]) -> list[Array]:
        reducer, (x, source, initial) = Reducer(self, machine, self.scatter), operands
        result = np.full(x.size, reducer.enter([initial])[0])
        if source.size and x.size:
            targets, (values,) = self._selected(machine, x), reducer.enter([source])
            reducer.scatter(result, targets[targets >= 0], values[targets >= 0])
        return reducer.leave([result.reshape(x.shape)])

    def _selected(self, machine: Machine, x: Array) -> Array:
        """For each window, the flat index of the element picked; -1 if all is padding."""

        def choose(left: Arrays, right: Arrays) -> Arrays:
            pair = map(
                rounded, (left[0], right[0]), [v.element_type for v in self.select.arguments]
            )
            (prefers_left,) = machine.map_region(self.select, list(pair))
            keeps = (right[1] < 0) | (prefers_left & (left[1] >= 0))
            return [np.where(keeps, old, new) for old, new in zip(left, right)]

        window, places = self.window, np.arange(x.size).reshape(x.shape)
        values = padded_for(self, x, np.zeros((), x.dtype), window)
        places = padded_for(self, places, np.array(-1, places.dtype), window)
        return fold_windows(choose, [values, places], window)[1]

    def static_flops(self) -> int:
        choosing = (math.prod(self.window_dimensions) - 1) * region_flops(self.select)
        return math.prod(self.source.shape) * (choosing + region_flops(self.scatter))

    def rule(self, blocked: bool) -> ShardingRule:
        rule = RuleBuilder(self)
        for dim, (size, window) in enumerate(zip(self.x.shape, self.window)):
            if window.is_trivial:
                rule.add(size, [dim, dim], dim)
                continue
            rule.add(
                self.source.shape[dim], [None, dim], None, FactorKind.NEED_REPLICATION, blocked
            )
            rule.add(size, [dim], dim, FactorKind.PERMUTATION, blocked)
        return rule.build()

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        if combined_by(self.scatter) is not hlo.Add:
            return None
        if not any(tangents[1:]):
            return [None]
        return self.rebuild([self.x, *build.all_or_zeros(tangents[1:], self.operands[1:])]).result

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        if combined_by(self.scatter) is not hlo.Add or not build.is_vectorizable(self.select):
            return None
        cotangent = build.sole(cotangents)
        terms = None, reducing.selected(self, cotangent), build.sum_over(cotangent)
        return [
            build.convert(term, x.element_type) if term and wants else None
            for term, x, wants in zip(terms, self.operands, wanted)
        ]

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        x, source, initial = batch.mapped(0), batch.mapped(1), batch.operands[2]
        if not batch.is_mapped[2]:
            return batch.rebuilt([x, source, initial], **self.batched_window())
        if combined_by(self.scatter) is not hlo.Add:
            return None
        zero = build.scalar(initial.element_type, 0)
        (sums,) = batch.rebuilt([x, source, zero], **self.batched_window())
        return hlo.Add(
            build.broadcast(build.convert(initial, sums.element_type), x.shape), sums
        ).result


def _is_like(found: Type, expected: TensorType) -> bool:
    return (
        isinstance(found, TensorType)
        and shapes_compatible(found.shape, expected.shape)
        and same_but_for_precision(found.element_type, expected.element_type)
    )
