"""Recognizing the combiner of `argmax` and `argmin`, so that NumPy's own can do the search."""

from __future__ import annotations

from meshir.dialects.stablehlo.base import is_complex
from meshir.dialects.stablehlo.combiner import operands_of
from meshir.dialects.stablehlo.comparison import Compare, Select
from meshir.dialects.stablehlo.dims import indexed
from meshir.dialects.stablehlo.elementwise import And, Or
from meshir.dialects.stablehlo.numerics import widen
from meshir.ir.arrays import Array, np
from meshir.ir.blocks import Region
from meshir.ir.types import IntegerType
from meshir.ir.values import Value


def arg_extreme(body: Region, values: Array, indices: Array) -> list[Array] | None:
    """The fold of `body` along the last axis, if it is such a combiner and the indices ascend."""
    search = _search_of(body)
    if search is None or not values.size or not _ascend(indices):
        return None
    keys = widen(values)
    first = value_at = getattr(keys, search)(-1, keepdims=True)
    if keys.dtype.kind == "f" and not (best := np.take_along_axis(keys, first, -1)).all():
        # Of equal values the combiner keeps the last, which shows in the sign of a zero.
        last = keys.shape[-1] - 1 - (keys == 0)[..., ::-1].argmax(-1, keepdims=True)
        value_at = np.where(best == 0, last, first)
    pairs = (values, value_at), (indices, first)
    return [np.take_along_axis(x, places, -1)[..., 0] for x, places in pairs]


def _search_of(body: Region) -> str | None:
    """NumPy's name for a combiner in which NaN wins, and of equal values the lower index."""
    x, i, y, j = body.arguments
    if is_complex(x.element_type) or not isinstance(i.element_type, IntegerType):
        return None
    match [operands_of(value, Select) for value in body.returned]:
        case [[wins, *values], [takes_index, *indices]] if values + indices == [x, y, i, j]:
            match operands_of(takes_index, Or):
                case [again, first] if again is wins and _is_earlier_tie(first, x, i, y, j):
                    return {"GT": "argmax", "LT": "argmin"}.get(_preference(wins, x, y))
    return None


def _is_earlier_tie(value: Value, x: Value, i: Value, y: Value, j: Value) -> bool:
    match operands_of(value, And):
        case [tie, earlier]:
            return (_relation(tie, x, y), _relation(earlier, i, j)) == ("EQ", "LT")
    return False


def _preference(wins: Value, x: Value, y: Value) -> str:
    match operands_of(wins, Or):
        case [better, is_nan] if _relation(is_nan, x, x) == "NE":
            return _relation(better, x, y)
    return _relation(wins, x, y) if isinstance(x.element_type, IntegerType) else ""


def _relation(value: Value, lhs: Value, rhs: Value) -> str:
    """The direction, if `value` is the ordinary comparison of these two."""
    op = value.op
    if not isinstance(op, Compare) or op.compare_type == "TOTALORDER":
        return ""
    return op.comparison_direction if operands_of(value, Compare) == [lhs, rhs] else ""


def _ascend(indices: Array) -> bool:
    """An iota repeats one row, and only that is read."""
    rows = widen(indexed(indices, (slice(None if step else 1) for step in indices.strides)))
    return bool((rows[..., :-1] <= rows[..., 1:]).all())
