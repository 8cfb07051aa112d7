"""Convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.arithmetic import rounded
from meshir.dialects.stablehlo.base import (
    FUNCTION_TYPE_SYNTAX,
    INTEGERS,
    STABLEHLO,
    TENSOR,
    is_quantized,
)
from meshir.dialects.stablehlo.contraction import Product, strictest
from meshir.dialects.stablehlo.conv_dimensions import CONV_DIMENSIONS, ConvDimensionNumbers
from meshir.dialects.stablehlo.precision import PRECISIONS, check_precisions
from meshir.dialects.stablehlo.products import contract_patches, promoted
from meshir.dialects.stablehlo.rules import convolving
from meshir.dialects.stablehlo.sliding import (
    PADDING,
    Padding,
    WindowDim,
    check_window_rank,
    checked_window,
    padded_for,
    windows_along,
)
from meshir.ir.arrays import Array, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import tensor_of
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.fields import attribute, operand, result_type
from meshir.ir.kinds import BOOL_ARRAY, I64_ARRAY, I64_ATTR, Kind
from meshir.ir.operation import ProductShape
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.spelling import bracketed, comma_separated, counted
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import DYNAMIC, Shape, TensorType, Type
from meshir.ir.values import Value
from meshir.ir.versions import shardy

_WHOLE = FactorKind.NEED_REPLICATION

__all__ = ["ConvDimensionNumbers", "Convolution", "DynamicConv"]

GROUP_COUNT: Kind[int] = Kind(
    "a positive integer of type i64",
    lambda found: I64_ATTR.accepts(found) and I64_ATTR.unwrap(found) > 0,
    I64_ATTR.wrap,
    I64_ATTR.unwrap,
)


class ConvolutionLike(Product, abstract=True):
    """`lhs` is the input and `rhs` the kernel."""

    __slots__ = ()
    dimension_numbers: ConvDimensionNumbers = attribute(CONV_DIMENSIONS)
    feature_group_count: int = attribute(GROUP_COUNT)
    batch_group_count: int = attribute(GROUP_COUNT)
    type: TensorType = result_type(TENSOR)
    window_strides: tuple[int, ...] | None = attribute(I64_ARRAY, default=None)
    lhs_dilation: tuple[int, ...] | None = attribute(I64_ARRAY, default=None)
    rhs_dilation: tuple[int, ...] | None = attribute(I64_ARRAY, default=None)
    window_reversal: tuple[bool, ...] | None = attribute(BOOL_ARRAY, default=None)
    precision_config: tuple[str, ...] | None = attribute(PRECISIONS, default=None)

    def window_over(self, kernel: Shape, padding: Padding | None) -> list[WindowDim]:
        return checked_window(
            self,
            [kernel[dim] for dim in self.dimension_numbers.kernel_spatial_dimensions],
            padding,
            window_strides=self.window_strides,
            lhs_dilation=self.lhs_dilation,
            rhs_dilation=self.rhs_dilation,
        )

    def result_shape(self, input: Shape, kernel: Shape, window: Sequence[WindowDim]) -> Shape:
        numbers = self.dimension_numbers
        batch, *spatial, _ = (input[dim] for dim in numbers.input_order)
        sizes = (
            DYNAMIC if batch == DYNAMIC else batch // self.batch_group_count,
            *map(WindowDim.positions, window, spatial),
            kernel[numbers.kernel_output_feature_dimension],
        )
        return tuple(size for _, size in sorted(zip(numbers.output_order, sizes)))

    def verify(self) -> None:
        if not is_quantized(self.rhs.element_type):
            self.check_same_elements(input=self.lhs, kernel=self.rhs)
        self._check_dimension_numbers()
        self._check_groups()
        check_precisions(self, self.precision_config)
        window = self.window_over(self.rhs.shape, None)
        check_window_rank(self, "window_reversal", self.window_reversal, len(window))
        if any(dim.size == 0 for dim in window):
            raise self.error(f"the kernel {self.rhs.type} must not be empty in a spatial dimension")

    def _check_dimension_numbers(self) -> None:
        numbers, rank = self.dimension_numbers, self.lhs.rank
        if rank < 2 or self.rhs.rank != rank:
            raise self.error(
                "input and kernel must have one rank, of at least 2, "
                f"but are {self.lhs.type} and {self.rhs.type}"
            )
        orders = numbers.input_order, numbers.kernel_order, numbers.output_order
        for name, order in zip(("input", "kernel", "output"), orders):
            if len(order) != rank:
                raise self.error(
                    f"dim_numbers {numbers.spell_layouts()} gives the {name} "
                    f"{counted(len(order), 'dimension')}, but the operands have rank {rank}"
                )
            self.check_dims(f"the {name}'s layout", order, rank)

    def _check_groups(self) -> None:
        numbers, groups = self.dimension_numbers, self.feature_group_count
        by_feature = "feature_group_count", groups
        by_batch = "batch_group_count", self.batch_group_count
        if groups > 1 and self.batch_group_count > 1:
            raise self.error(
                f"cannot have both feature groups ({groups}) and batch groups ({by_batch[1]})"
            )
        batch, *_, features = (self.lhs.shape[dim] for dim in numbers.input_order)
        *_, inputs, outputs = (self.rhs.shape[dim] for dim in numbers.kernel_order)
        self.check_divisible("the input's batch size", batch, *by_batch)
        self.check_divisible("the input's feature size", features, *by_feature)
        for divisor in (by_batch, by_feature):
            self.check_divisible("the kernel's output feature size", outputs, *divisor)
        if DYNAMIC not in (features, inputs) and features != inputs * groups:
            raise self.error(
                f"the input has {counted(features, 'feature')} in {counted(groups, 'group')}, so "
                f"the kernel's input feature size must be {features // groups}, not {inputs}"
            )

    def convolve(self, x: Array, kernel: Array, padding: Padding | None) -> Array:
        numbers, element = self.dimension_numbers, self.result.element_type
        window = self.window_over(kernel.shape, padding)
        shape = self.result_shape(x.shape, kernel.shape, window)
        x, kernel = promoted((x, kernel), element)
        self.check_affordable(shape, x.dtype)
        if not (math.prod(shape) and kernel.size):
            return rounded(np.zeros(shape, x.dtype), element)
        patches = self._patches(x.transpose(numbers.input_order), window)
        kernels = self._kernels(kernel.transpose(numbers.kernel_order))
        result = np.moveaxis(contract_patches(patches, kernels), 0, -2)
        result = result.reshape([shape[dim] for dim in numbers.output_order])
        return rounded(np.moveaxis(result, range(x.ndim), numbers.output_order), element)

    def _patches(self, x: Array, window: Sequence[WindowDim]) -> Array:
        """Views `[batch, *space, feature]` as `[group, batch, *positions, *taps, feature]`."""
        x = padded_for(self, x, np.zeros((), x.dtype), [WindowDim(), *window, WindowDim()])
        if self.batch_group_count > 1:
            x = x.reshape(self.batch_group_count, -1, *x.shape[1:])
        else:
            x = np.moveaxis(x.reshape(*x.shape[:-1], self.feature_group_count, -1), -2, 0)
        x = np.ascontiguousarray(x)  # then each patch is copied out in long runs
        for axis, dim in enumerate(window, 2):
            x = windows_along(x, axis, dim)
        return np.moveaxis(x, len(window) + 2, -1)

    def _kernels(self, kernel: Array) -> Array:
        """From `[*taps, input, output]` to `[group, *taps, input, output]`."""
        flipped = tuple(dim for dim, flips in enumerate(self.window_reversal or ()) if flips)
        groups = self.feature_group_count * self.batch_group_count
        kernel = np.flip(kernel, flipped).reshape(*kernel.shape[:-1], groups, -1)
        return np.ascontiguousarray(np.moveaxis(kernel, -2, 0))

    def product_shape(self, shapes: Sequence[Shape]) -> ProductShape:
        kernel, order = shapes[1], self.dimension_numbers.kernel_order
        features, groups = kernel[order[-1]], self.feature_group_count * self.batch_group_count
        groups = math.gcd(groups, features)
        rows, depth = (math.prod(shape) // max(features, 1) for shape in (shapes[-1], kernel))
        return ProductShape(groups, rows, features // groups, depth)

    def product_precision(self) -> str:
        return strictest(self.precision_config)

    def static_flops(self) -> int:
        depth = math.prod(self.rhs.shape[dim] for dim in self.dimension_numbers.kernel_order[:-1])
        return 2 * depth * math.prod(self.result.shape)


class Convolution(ConvolutionLike):
    """At each position of a window over the input, a dot product with the kernel."""

    __slots__ = ()
    padding: Padding | None = attribute(PADDING, default=None)
    syntax = (
        "`(` $lhs `,` $rhs `)` `dim_numbers` `=` $dimension_numbers `,`"
        " `window` `=` custom<ConvWindow>" + FUNCTION_TYPE_SYNTAX
    )
    jvp = build.bilinear

    @staticmethod
    def of(
        x: Value,
        kernel: Value,
        numbers: ConvDimensionNumbers,
        feature_group_count: int = 1,
        batch_group_count: int = 1,
        element: Type | None = None,
        **attributes: Any,
    ) -> Convolution:
        """With the result's shape worked out. By default it has the elements of `x`."""
        scalar = TensorType((), element or x.element_type)
        op = Convolution(
            x, kernel, numbers, feature_group_count, batch_group_count, scalar, **attributes
        )
        op.verify()
        op.infer_results()
        return op

    @property
    def window(self) -> list[WindowDim]:
        """One entry for each spatial dimension, with the defaults filled in."""
        return self.window_over(self.rhs.shape, self.padding)

    def static_flops(self) -> int:
        """Products with padding, and with the holes of a dilated input, are not done."""
        lengths = [self.lhs.shape[dim] for dim in self.dimension_numbers.input_order[1:-1]]
        pairs = list(zip(self.window, lengths))
        places = math.prod(dim.size * dim.positions(length) for dim, length in pairs)
        seen = math.prod(dim.elements_seen(length) for dim, length in pairs)
        return super().static_flops() * seen // max(places, 1)

    def infer(self) -> TensorType:
        return self.type.with_shape(self.result_shape(self.lhs.shape, self.rhs.shape, self.window))

    def evaluate(self, x: Array, kernel: Array) -> Array:
        return self.convolve(x, kernel, self.padding)

    def sharding_rule(self) -> ShardingRule:
        return self._rule(with_spatial_factors=True)

    def conservative_sharding_rule(self) -> ShardingRule:
        return self._rule(with_spatial_factors=False)

    def _rule(self, with_spatial_factors: bool) -> ShardingRule:
        numbers, rule = self.dimension_numbers, RuleBuilder(self)
        x_batch, *x_space, x_feature = numbers.input_order
        *w_space, w_input, w_output = numbers.kernel_order
        y_batch, *y_space, y_feature = numbers.output_order
        marks, batch, depth = (
            shardy().marks_factors,
            self.type.shape[y_batch],
            self.rhs.shape[w_input],
        )
        if self.batch_group_count > 1:
            rule.add(self.batch_group_count, [x_batch, w_output], y_feature)
        is_used_up = marks and batch == 1 < self.batch_group_count
        rule.add(batch, [x_batch], y_batch, _WHOLE if is_used_up else FactorKind.PLAIN)
        for dims in zip(x_space, w_space, y_space, self.window) if with_spatial_factors else ():
            self._add_spatial_factors(rule, *dims)
        if self.feature_group_count > 1:
            rule.add(self.feature_group_count, [x_feature, w_output], y_feature)
        is_used_up = marks and depth == 1 < self.feature_group_count
        rule.add(depth, [x_feature, w_input], None, _WHOLE if is_used_up else FactorKind.REDUCTION)
        groups = self.feature_group_count * self.batch_group_count
        if (per_group := self.rhs.shape[w_output] // groups) > 1 or (marks and groups == 1):
            rule.add(per_group, [None, w_output], y_feature)
        return rule.build()

    def _add_spatial_factors(
        self, rule: RuleBuilder, x: int, w: int, y: int, window: WindowDim
    ) -> None:
        """The input is split among the windows and within one, the larger of the two first."""
        marks, whole = shardy().marks_factors, self.lhs.shape[x]
        if marks and window == WindowDim(1):
            rule.add(whole, [x], y).add(1, [None, w], None, _WHOLE)
            return
        among = self.type.shape[y], None, y, FactorKind.PERMUTATION
        within = self.rhs.shape[w], w, None, FactorKind.REDUCTION
        remaining = whole
        for wanted, kernel, result, kind in sorted((among, within), key=lambda f: -f[0]):
            if (size := min(wanted, remaining)) > 1:
                rule.add(size, [x, kernel], result, kind)
                remaining //= size
            elif marks:
                rule.add(
                    wanted, [None, kernel], result, FactorKind.PERMUTATION if wanted > 1 else _WHOLE
                )
        if marks and remaining == whole:
            rule.add(whole, [x], None, _WHOLE)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        cotangent = build.sole(cotangents)
        if 0 in cotangent.shape + self.lhs.shape + self.rhs.shape:
            return None, None
        return (
            convolving.input_cotangent(self, cotangent) if wanted[0] else None,
            convolving.kernel_cotangent(self, cotangent) if wanted[1] else None,
        )

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return convolving.batched(self, batch)


class DynamicConv(ConvolutionLike):
    """A convolution whose padding is an operand. Give it to the constructor by keyword."""

    __slots__ = ()
    padding: Value = operand(tensor_of(INTEGERS, rank=2, static=True))  # type: ignore[misc]

    def verify(self) -> None:
        super().verify()
        expected = self.padding.tensor_type.with_shape((self.lhs.rank - 2, 2))
        if self.padding.shape != expected.shape:
            raise self.error(
                f"padding must be a {expected}, with a low and a high amount for each spatial "
                f"dimension, but is {self.padding.type}"
            )

    def evaluate(self, x: Array, kernel: Array, padding: Array) -> Array:
        result = self.convolve(x, kernel, tuple((int(low), int(high)) for low, high in padding))
        if not self.accepts_result(actual := self.type.with_shape(result.shape), self.type):
            raise self.error(f"padding {padding.tolist()} gives a {actual}, not a {self.type}")
        return result


_WINDOW_FIELDS = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}


@STABLEHLO.action
def window_entry(key: str, *items: Any) -> tuple[str, Sequence[Any]]:
    if key not in _WINDOW_FIELDS:
        problem = f"a window takes {comma_separated(_WINDOW_FIELDS)}, but not '{key}'"
        raise Error.at(None, problem + did_you_mean(key, _WINDOW_FIELDS))
    for item in items:
        is_list = isinstance(item, list)
        if is_list != (key == "pad") or (is_list and len(item) != 2):
            wanted = "[low, high] pairs" if key == "pad" else "single values"
            raise Error.at(None, f"'{key}' must be a list of {wanted}, but holds {item}")
    return key, list(map(bool, items)) if key == "reverse" else items


@STABLEHLO.action
def conv_window(*entries: tuple[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    fields: dict[str, Sequence[Any]] = {}
    for key, items in entries:
        if _WINDOW_FIELDS[key] in fields:
            raise Error.at(None, f"the window gives '{key}' twice")
        fields[_WINDOW_FIELDS[key]] = items
    return fields


@STABLEHLO.directive
class ConvWindow(Directive):
    attributes = tuple(_WINDOW_FIELDS.values())

    def read(self, draft: Draft, parsed: dict[str, Sequence[Any]]) -> None:
        draft.set(**parsed)

    def write(self, op: Convolution, printer: OpPrinter) -> str:
        given = ((key, getattr(op, field)) for key, field in _WINDOW_FIELDS.items())
        entries = (f"{key} = {_spell_items(items)}" for key, items in given if items is not None)
        return f"{{{comma_separated(entries)}}}"


def _spell_items(items: Sequence[Any]) -> str:
    return bracketed(bracketed(x) if isinstance(x, tuple) else str(x).lower() for x in items)
