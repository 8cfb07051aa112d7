"""Slices, and the concatenations, pads and updates that they undo."""

from __future__ import annotations

from collections.abc import Iterable

from meshir.dialects.stablehlo import (
    BroadcastInDim,
    Concatenate,
    DynamicSlice,
    DynamicUpdateSlice,
    Pad,
    Slice,
)
from meshir.ir.operation import Operation
from meshir.ir.patterns import canonicalization
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import is_plain, known
from meshir.passes.optimize.rules.sets import has_one_user

_MAX_FLATTENED = 64  # operands; each step of a long chain would otherwise copy them all


def _ranges(op: Slice) -> list[range]:
    return list(map(range, op.start_indices, op.limit_indices, op.strides))


def _sliced(x: Value, ranges: Iterable[range]) -> Slice:
    """No range may be empty."""
    ranges = list(ranges)
    starts, limits = tuple(r[0] for r in ranges), tuple(r[-1] + 1 for r in ranges)
    return Slice(x, starts, limits, tuple(r.step if len(r) > 1 else 1 for r in ranges))


def _is_ordinary(op: Operation) -> bool:
    is_static = all(map(is_plain, (op.result, *op.operands)))
    return is_static and op.result.tensor_type.element_count > 0


@canonicalization(Slice)
def merge_slices(op: Slice) -> Operation | None:
    match op.x.op:
        case Slice(x) as inner if _is_ordinary(op):
            pairs = zip(_ranges(inner), _ranges(op))
            return _sliced(x, (first[r.start : r.stop : r.step] for first, r in pairs))
    return None


@canonicalization(Slice)
def slice_of_concatenate(op: Slice) -> Operation | None:
    match op.x.op:
        case Concatenate(inputs, dim) as joined if _is_ordinary(op) and _is_ordinary(joined):
            ranges, offset = _ranges(op), 0
            taken = ranges[dim]
            for value in inputs:
                if offset <= taken[0] and taken[-1] < offset + value.shape[dim]:
                    ranges[dim] = range(taken.start - offset, taken.stop - offset, taken.step)
                    return _sliced(value, ranges)
                offset += value.shape[dim]
    return None


@canonicalization(Slice)
def slice_of_pad(op: Slice) -> Operation | None:
    """A slice that takes none of the padding."""
    match op.x.op:
        case Pad(x, _, lows, _, gaps) if _is_ordinary(op) and is_plain(x):
            ranges = []
            for taken, size, low, gap in zip(_ranges(op), x.shape, lows, gaps):
                held = range(low, low + size * (gap + 1), gap + 1)
                if any(index not in held for index in (*taken[:2], taken[-1])):
                    return None
                step = max(taken.step // held.step, 1)
                ranges.append(range(held.index(taken[0]), held.index(taken[-1]) + 1, step))
            return _sliced(x, ranges)
    return None


@canonicalization(Slice)
def slice_of_broadcast(op: Slice) -> Operation | None:
    """A slice that only takes fewer of the repeats."""
    match op.x.op:
        case BroadcastInDim(x, dims) if _is_ordinary(op) and is_plain(x):
            if all(size in (1, op.result.shape[dim]) for size, dim in zip(x.shape, dims)):
                return BroadcastInDim(x, dims, op.result.tensor_type)
    return None


@canonicalization(DynamicSlice)
def fix_slice_start(op: DynamicSlice) -> Operation | None:
    if not _is_ordinary(op):
        return None
    ranges = []
    for index, size, whole in zip(op.start_indices, op.slice_sizes, op.x.shape):
        elements = known(index)
        if elements is None and size != whole:
            return None
        start = min(max(elements.values()[0], 0), whole - size) if elements else 0
        ranges.append(range(start, start + size))
    return _sliced(op.x, ranges)


@canonicalization(DynamicSlice)
def read_back_update(op: DynamicSlice) -> Value | None:
    match op.x.op:
        case DynamicUpdateSlice(_, updates, starts) if starts == op.start_indices:
            return op.unchanged(updates, is_plain(updates))
    return None


@canonicalization(Concatenate)
def flatten_concatenate(op: Concatenate) -> Operation | None:
    """Empty operands go, nested concatenations are spliced in, and adjacent slices are joined."""
    dim = op.dimension
    inputs: list[Value] = []
    for value in op.inputs:
        inner = value.op
        if isinstance(inner, Concatenate) and inner.dimension == dim and len(value.uses) == 1:
            inputs += inner.inputs if len(inner.inputs) < _MAX_FLATTENED else [value]
        elif inputs and (joined := _joined(inputs[-1], value, dim)):
            inputs[-1] = joined
        elif value.shape[dim]:
            inputs.append(value)
    if inputs == op.operands or not (_is_ordinary(op) and all(map(is_plain, inputs))):
        return None
    return Concatenate(inputs, dim)


def _joined(left: Value, right: Value, dim: int) -> Value | None:
    match left.op, right.op:
        case Slice(x) as first, Slice(y) as second if x is y:
            ranges, rest = _ranges(first), _ranges(second)
            head, tail = ranges[dim], rest[dim]
            ranges[dim] = rest[dim] = range(head.start, tail.stop)
            is_adjacent = head.step == tail.step == 1 and head.stop == tail.start
            if is_adjacent and ranges == rest and all(ranges):
                return _sliced(x, ranges).result
    return None


@canonicalization(Pad)
def merge_pads(op: Pad) -> Operation | None:
    match op.x.op:
        case Pad(x, value, lows, highs, gaps) if value is op.padding_value and has_one_user(op.x):
            outer_lows, outer_highs, outer_gaps = op.amounts
            if _is_ordinary(op) and not any(outer_gaps) and min(lows + highs, default=0) >= 0:
                sums = (
                    tuple(map(sum, zip(*p))) for p in ((lows, outer_lows), (highs, outer_highs))
                )
                return Pad(x, value, next(sums), next(sums), gaps) if is_plain(x) else None
    return None
