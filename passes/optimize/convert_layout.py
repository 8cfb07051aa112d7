"""Moving the feature dimension of convolutions and pooling from first to last, or back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from meshir.dialects.func import Func
from meshir.dialects.stablehlo import Convolution, Transpose
from meshir.dialects.stablehlo.dims import inverse
from meshir.dialects.stablehlo.window import Pooling
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.patterns import Pattern, PatternSet
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.base import Pass, Pipeline, option
from meshir.passes.directives import has_directives
from meshir.passes.greedy import apply_patterns
from meshir.passes.optimize import relayout
from meshir.passes.optimize.inline import Inline
from meshir.passes.optimize.relayout import Order, is_reorderable
from meshir.passes.optimize.rules.views import VIEWS, merge_views

_LAYOUTS = ("nhwc", "nchw")


class ConvertLayout(Pipeline, name="convert-layout"):
    """Converts convolutions and pooling between NCHW and NHWC, with the ops in between."""

    to: str = option(default="nhwc", choices=_LAYOUTS, help="the layout, for any spatial rank")

    def passes(self) -> Iterator[Pass[Any]]:
        yield Inline()  # or each call of an activation function would be a boundary
        yield ReorderDimensions(features_last=self.to == "nhwc")


class ReorderDimensions(Pass[Func], preserves=(SymbolTable,)):
    """Finds the ops that are joined to one in the wrong layout, and converts them together."""

    features_last: bool = option(default=True, help="NHWC, or else NCHW")

    def run(self, root: Func, rewriter: Rewriter) -> None:
        ops = root.walk()
        chosen = self._spread_from([op for op in ops if self._is_in_wrong_layout(op)])
        self._converted: dict[tuple[Value, Order], Value] = {}
        for op in ops:
            if op in chosen:
                self._convert(op, self._order(chosen[op]))
                self.statistics["ops converted"] += 1
        if chosen:
            tidying = PatternSet()
            tidying.add(Pattern(VIEWS, merge_views, fed_by=Transpose))
            apply_patterns(root, tidying, self.statistics, fold=False)

    def _order(self, rank: int) -> Order:
        to_last = (0, *range(2, rank), 1)
        return to_last if self.features_last else inverse(to_last)

    def _is_in_wrong_layout(self, op: Operation) -> bool:
        if not isinstance(op, Convolution | Pooling) or has_directives(op):
            return False
        rank = op.operands[0].rank
        spatial = set(range(2, rank) if self.features_last else range(1, rank - 1))
        if not spatial or not is_reorderable(op.operands[0], rank):
            return False
        if isinstance(op, Convolution):
            is_ordinary = all(is_reorderable(value, rank) for value in (op.rhs, op.result))
            return is_ordinary and set(op.dimension_numbers.input_spatial_dimensions) == spatial
        # A window along one dimension alone is more likely a running sum than pooling.
        sliding = {dim for dim, window in enumerate(op.window) if not window.is_trivial}
        return rank > 3 and sliding == spatial

    def _spread_from(self, seeds: list[Operation]) -> dict[Operation, int]:
        """The ops to convert, each with the rank of the tensors that change."""
        chosen = {op: op.operands[0].rank for op in seeds}
        pending = list(seeds)
        while pending:
            op = pending.pop()
            rank = chosen[op]
            operands, results = _activations(op, rank)
            makers = [value.op for value in operands if value.op is not None]
            for other in (*makers, *(user for value in results for user in value.users)):
                if other not in chosen and _can_follow(other, self._order(rank)):
                    chosen[other] = rank
                    pending.append(other)
        return chosen

    def _convert(self, op: Operation, order: Order) -> None:
        """The old users get their layout back by a transpose, which converted ones see through."""
        if isinstance(op, Convolution):
            orders = self._convolution_orders(op, order)
            operands = list(map(self._in_order, op.operands, orders))
            new, order = relayout.reordered_convolution(op, operands, orders), orders[2]
        else:
            rank = len(order)
            operands = [self._in_order(v, order) if v.rank == rank else v for v in op.operands]
            new = relayout.reordered(op, operands, order)
        emit = Builder.before(op)
        emit.insert(new)
        for old, result in zip(op.results, new.results):
            result.name = old.authored_name
            if old.uses and old.rank == len(order) and order != tuple(range(old.rank)):
                result = emit(Transpose(result, inverse(order)))
            old.replace_uses(result)
        op.erase()

    def _convolution_orders(self, op: Convolution, order: Order) -> list[Order]:
        numbers = op.dimension_numbers
        if _is_kernel_gradient(op):
            return [order, order, tuple(range(len(order)))]
        *spatial, inputs, outputs = numbers.kernel_order
        kernel = numbers.kernel_order if self.features_last else (outputs, inputs, *spatial)
        is_like_input = numbers.output_spatial_dimensions == numbers.input_spatial_dimensions
        return [order, kernel, order if is_like_input else tuple(range(len(order)))]

    def _in_order(self, value: Value, order: Order) -> Value:
        if (value, order) not in self._converted:
            found = relayout.transposed(value, order)
            self._converted[value, order] = Builder.after_definition(value).place(found)
        return self._converted[value, order]


def _is_kernel_gradient(op: Convolution) -> bool:
    """It sums over the batch of two activations, and gives weights."""
    return op.dimension_numbers.input_feature_dimension == 0


def _activations(op: Operation, rank: int) -> tuple[Sequence[Value], Sequence[Value]]:
    """The operands and the results that change their layout with `op`."""
    if isinstance(op, Convolution):
        return (op.operands, ()) if _is_kernel_gradient(op) else ([op.lhs], op.results)
    return [v for v in op.operands if v.rank == rank], [v for v in op.results if v.rank == rank]


def _can_follow(op: Operation, order: Order) -> bool:
    """Not a reduction from a higher rank, say, whose result merely has the right one."""
    ranks = [value.rank for value in op.operands if isinstance(value.type, TensorType)]
    return max(ranks, default=0) == len(order) and relayout.accepts_order(op, order)
