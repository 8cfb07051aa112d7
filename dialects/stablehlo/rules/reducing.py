"""Rules of `reduce`, `reduce_window` and `select_and_scatter`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.combiner import combined_by
from meshir.dialects.stablehlo.pointwise import is_splat_of
from meshir.dialects.stablehlo.sliding import WindowDim
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.derivatives import Derivatives, Derived
from meshir.ir.types import I1
from meshir.ir.values import Value

Values = Sequence[Value]


def extreme_jvp(op: hlo.Reduce, tangents: Derivatives) -> Value:
    """The mean of the tangents of the elements that tie for the maximum or minimum."""
    element, (x, initial) = op.result.element_type, op.operands
    kept = op.kept(range(x.rank))
    best = Term(build.broadcast_like(op.result, x, kept))
    ties = best.equals(Term(build.convert(x, element))).value
    count = Term(build.sum_over(build.convert(ties, element), op.dimensions))
    terms = []
    if tangent := tangents[0]:
        chosen = build.masked(ties, build.convert(tangent, element))
        terms.append(build.sum_over(chosen, op.dimensions))
    if tangent := tangents[1]:
        start, tangent = (
            build.broadcast_like(build.convert(v, element), op.result) for v in (initial, tangent)
        )
        wins = Term(start).equals(Term(op.result)).value
        count += Term(build.convert(wins, element))
        terms.append(build.masked(wins, tangent))
    return (Term(build.sole([build.total(terms)])) / count.nonzero()).value


def initial_cotangent(op: hlo.Reduce | hlo.ReduceWindow, cotangent: Value) -> Value:
    """The initial value of a sum counts once in each result, and again wherever it pads."""
    x, initial = op.operands
    uses = op.rebuild([build.full_like(x, 0), build.full_like(initial, 1)], op.result_types)
    weighted = hlo.Multiply(cotangent, uses.result).result
    return build.convert(build.sum_over(weighted), initial.element_type)


def reduce_as_tree(op: hlo.Reduce) -> Derived:
    """Neighbours are combined in pairs until one is left, all by elementwise ops."""
    values = (*op.inputs, *op.results)
    if not (build.is_vectorizable(op.body) and all(x.tensor_type.is_static for x in values)):
        return None
    shape, source = op.results[0].shape, op.inputs[0].shape
    length = math.prod(source[dim] for dim in op.dimensions)
    order = (*sorted(op.dimensions), *op.kept(range(len(source))))
    inputs, initial = _widened(op)
    rows = [build.reshape(build.transpose(x, order), (length, *shape)) for x in inputs]
    while length > 1:
        even = length - length % 2
        halves = [build.slice_along(x, 0, start, even, 2) for start in (0, 1) for x in rows]
        pairs = build.applied(op.body, halves)
        if length % 2:
            last = (build.slice_along(x, 0, even, length) for x in rows)
            pairs = [build.concatenate(parts, 0) for parts in zip(pairs, last)]
        rows, length = pairs, (length + 1) // 2
    start = [build.broadcast(value, shape) for value in initial]
    if not length:
        return start
    return build.applied(op.body, [*start, *(build.reshape(x, shape) for x in rows)])


def _widened(op: hlo.Reduce | hlo.ReduceWindow) -> tuple[Values, Values]:
    """The inputs and the initial values, in the element types of the results."""
    elements = [result.element_type for result in op.results]
    inputs = list(map(build.convert, op.inputs, elements))
    return inputs, list(map(build.convert, op.init_values, elements))


def windows_by_doubling(op: hlo.ReduceWindow) -> Derived:
    """`reduce_window` by elementwise ops, of which a window of size n takes about log n."""
    if not build.is_vectorizable(op.body):
        return None
    shape, (inputs, initial) = op.results[0].shape, _widened(op)
    start = [build.broadcast(value, shape) for value in initial]
    if 0 in shape:
        return start
    amounts = [(dim.low, dim.high, dim.base_dilation - 1) for dim in op.window]
    values: Values = [build.pad(x, amounts, fill) for x, fill in zip(inputs, initial)]
    for axis, dim in enumerate(op.window):
        values = _combined_along(op, values, axis, dim, shape[axis])
    return build.applied(op.body, [*start, *values])


def _combined_along(
    op: hlo.ReduceWindow, runs: Values, axis: int, dim: WindowDim, count: int
) -> Values:
    """`runs` has, at each place, the combination of the `width` elements that start there."""

    def cut(start: int, limit: int, stride: int = 1) -> list[Value]:
        return [build.slice_along(x, axis, start, limit, stride) for x in runs]

    combined: list[Value] = []
    offset, width = 0, 1
    while True:
        reach = width * dim.dilation
        if dim.size & width:
            part = cut(offset, offset + (count - 1) * dim.stride + 1, dim.stride)
            combined = build.applied(op.body, combined + part) if combined else part
            offset += reach
        if (width := 2 * width) > dim.size:
            return combined
        length = runs[0].shape[axis]
        runs = build.applied(op.body, cut(0, length - reach) + cut(reach, length))


def window_sum_cotangent(op: hlo.ReduceWindow, cotangent: Value) -> Value:
    """Each element collects from the windows that it lies in, which is a sum over windows too."""
    x, window = op.inputs[0], op.window
    if 0 in x.shape + cotangent.shape:
        return build.full_like(x, 0)
    padding = map(transposed_padding, window, x.shape, cotangent.shape)
    amounts = [(*edges, dim.stride - 1) for edges, dim in zip(padding, window)]
    spread, zero = build.pad(cotangent, amounts), build.scalar(cotangent.element_type, 0)
    attributes = {"window_strides": op.base_dilations, "window_dilations": op.window_dilations}
    summed = hlo.ReduceWindow.of(hlo.Add, spread, zero, op.window_dimensions, **attributes)
    return build.convert(summed.result, x.element_type)


def transposed_padding(dim: WindowDim, length: int, positions: int) -> tuple[int, int]:
    """Pads the results, once spread out by the stride, so that a window fits at each input."""
    low = dim.span - 1 - dim.low
    return low, (length - 1) * dim.base_dilation + dim.span - 1 - (positions - 1) * dim.stride - low


def _keeps_first(op: hlo.ReduceWindow, first: Value, second: Value) -> Value:
    direction = "GE" if combined_by(op.body) is hlo.Maximum else "LE"
    return hlo.Compare(first, second, direction).result


def window_extreme_jvp(op: hlo.ReduceWindow, tangents: Derivatives) -> Value:
    """The tangent of the first extreme element of each window."""

    def choose(a: Value, tangent_a: Value, b: Value, tangent_b: Value) -> Values:
        keeps = _keeps_first(op, a, b)
        return [hlo.Select(keeps, *pair).result for pair in ((a, b), (tangent_a, tangent_b))]

    (x, initial), (tangent, start) = op.operands, build.all_or_zeros(tangents, op.operands)
    body = build.region_of([op.body.arguments[0].type] * 4, choose)
    pairs = op.create([x, tangent, initial, start], op.result_types * 2, op.attributes, [body])
    return pairs.results[1]


def window_extreme_cotangent(op: hlo.ReduceWindow, cotangent: Value) -> Value | None:
    """All goes to the first extreme element of each window. None if there are dilations."""
    (x, initial), element = op.operands, op.result.element_type
    if x.element_type is not element or any(d.base_dilation * d.dilation > 1 for d in op.window):
        return None
    neutral = (hlo.Maximum if combined_by(op.body) is hlo.Maximum else hlo.Minimum).identity
    if not is_splat_of(build.forwarded(initial), neutral(element)):
        loses = ~Term(op.result).equals(Term(build.broadcast(initial, op.result.shape)))
        cotangent = build.masked(loses.value, cotangent)
    scalars = [initial.type] * 2
    return hlo.SelectAndScatter(
        x,
        cotangent,
        build.scalar(element, 0),
        build.region_of(scalars, lambda a, b: [_keeps_first(op, a, b)]),
        build.region_of(scalars, lambda a, b: hlo.Add(a, b).results),
        op.window_dimensions,
        op.window_strides,
        op.padding,
    ).result


def selected(op: hlo.SelectAndScatter, values: Value) -> Value:
    """For each window, the one of `values` at the place that `op` selects."""

    def choose(*arguments: Value) -> Values:
        first, second = arguments[:3], arguments[3:]
        (prefers,) = build.applied(op.select, [first[0], second[0]])
        keeps = ~Term(second[2]) | (Term(first[2]) & Term(prefers))
        return [hlo.Select(keeps.value, *pair).result for pair in zip(first, second)]

    is_element = build.full(op.x.tensor_type.with_element_type(I1), True)  # and not padding
    inputs = [build.convert(op.x, op.select.arguments[0].element_type), values, is_element]
    initial = [build.scalar(x.element_type, 0) for x in inputs]
    body = build.region_of([value.type for value in initial] * 2, choose)
    window = op.window_dimensions, body, op.window_strides, op.padding
    return hlo.ReduceWindow(inputs, initial, *window).results[1]
