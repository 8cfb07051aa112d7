"""Rules of `convolution`. Its transposes, and its batched form, are convolutions too."""

from __future__ import annotations

from typing import Any

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.rules.reducing import transposed_padding
from meshir.ir.derivatives import Batch
from meshir.ir.values import Value

Layout = tuple[int, int, tuple[int, ...]]  # batch or input feature, feature, spatial dimensions


def _layouts(op: hlo.Convolution) -> tuple[Layout, Layout, Layout]:
    fields = op.dimension_numbers.field_values()
    return fields[:3], fields[3:6], fields[6:]


def _swapped(layout: Layout) -> Layout:
    return layout[1], layout[0], layout[2]


def _split_off(x: Value, dim: int, count: int) -> Value:
    """The major factor `count` of `dim` becomes a new dimension 0."""
    shape = x.shape
    return build.move_dim(
        build.reshape(x, (*shape[:dim], count, shape[dim] // count, *shape[dim + 1 :])), dim, 0
    )


def _merged_into(x: Value, dim: int) -> Value:
    """The reverse of `_split_off`."""
    count, *shape = x.shape
    shape[dim] *= count
    return build.reshape(build.move_dim(x, 0, dim), shape)


def _regrouped(x: Value, source: int, count: int, target: int) -> Value:
    return _merged_into(_split_off(x, source, count), target) if count > 1 else x


def _flipped(op: hlo.Convolution, kernel: Value, if_reversed: bool) -> Value:
    """`kernel`, reversed along the dimensions whose `window_reversal` is `if_reversed`."""
    spatial = op.dimension_numbers.kernel_spatial_dimensions
    flags = op.window_reversal or (False,) * len(spatial)
    dims = tuple(dim for dim, flag in zip(spatial, flags) if flag == if_reversed)
    return hlo.Reverse(kernel, dims).result if dims else kernel


def _convolve(
    op: hlo.Convolution, x: Value, kernel: Value, layouts: tuple[Layout, ...], **attributes: Any
) -> Value:
    x, kernel = (build.convert(value, op.result.element_type) for value in (x, kernel))
    fields: list[Any] = [field for layout in layouts for field in layout]
    numbers = hlo.ConvDimensionNumbers(*fields)
    precision = op.precision_config
    return hlo.Convolution.of(x, kernel, numbers, precision_config=precision, **attributes).result


def input_cotangent(op: hlo.Convolution, cotangent: Value) -> Value:
    """The cotangent, spread out by the strides, under the mirrored kernel."""
    x, w, y = _layouts(op)
    groups = op.feature_group_count * op.batch_group_count
    sizes = [op.lhs.shape[dim] for dim in x[2]], [cotangent.shape[dim] for dim in y[2]]
    result = _convolve(
        op,
        cotangent,
        _flipped(op, _regrouped(op.rhs, w[1], groups, w[0]), if_reversed=False),
        (y, _swapped(w), x),
        feature_group_count=groups,
        window_strides=op.lhs_dilation,
        padding=tuple(map(transposed_padding, op.window, *sizes)),
        lhs_dilation=op.window_strides,
        rhs_dilation=op.rhs_dilation,
    )
    return build.convert(_regrouped(result, x[1], op.batch_group_count, x[0]), op.lhs.element_type)


def kernel_cotangent(op: hlo.Convolution, cotangent: Value) -> Value:
    """The cotangent as a kernel over the input, with batch and features trading places."""
    x, w, y = _layouts(op)
    padding = []
    for dim, source, target in zip(op.window, x[2], y[2]):
        reached = (cotangent.shape[target] - 1) * dim.stride + dim.span
        length = (op.lhs.shape[source] - 1) * dim.base_dilation + 1
        padding.append((dim.low, reached - length - dim.low))
    result = _convolve(
        op,
        op.lhs,
        cotangent,
        (_swapped(x), y, w),
        feature_group_count=op.batch_group_count,
        batch_group_count=op.feature_group_count,
        window_strides=op.rhs_dilation,
        padding=tuple(padding),
        lhs_dilation=op.lhs_dilation,
        rhs_dilation=op.window_strides,
    )
    return build.convert(_flipped(op, result, if_reversed=True), op.rhs.element_type)


def batched(op: hlo.Convolution, batch: Batch) -> Value | None:
    """The batch joins the input's batch, or the output features, or else the groups."""
    if not batch.size:
        return None
    (x, w, y), (lhs, rhs), changes = _layouts(op), batch.operands, {}
    target = y[1]
    if not batch.is_mapped[1] and op.batch_group_count == 1:
        lhs, target = _merged_into(lhs, x[0]), y[0]
    elif not batch.is_mapped[0] and op.feature_group_count == op.batch_group_count == 1:
        rhs = _merged_into(rhs, w[1])
    else:
        by_batch = op.batch_group_count > 1
        lhs = _merged_into(batch.mapped(0), x[0] if by_batch else x[1])
        rhs = _merged_into(batch.mapped(1), w[1])
        field = "batch_group_count" if by_batch else "feature_group_count"
        changes[field] = getattr(op, field) * batch.size
    shape = [size * batch.size if dim == target else size for dim, size in enumerate(op.type.shape)]
    merged = op.rebuild([lhs, rhs], [op.type.with_shape(shape)], **changes)
    return _split_off(merged.result, target, batch.size)
