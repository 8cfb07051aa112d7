"""Recognizing comparators that just compare keys, which NumPy's own sorts can then order by.

A key is any elementwise function of one side, such as the one with which JAX makes all NaNs equal.
Several keys compare as `a0 < b0 or (a0 == b0 and ...)`.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from meshir.dialects.stablehlo.building import forwarded
from meshir.dialects.stablehlo.combiner import operands_of
from meshir.dialects.stablehlo.comparison import Compare
from meshir.dialects.stablehlo.elementwise import And, Or
from meshir.dialects.stablehlo.numerics import total_order_key, widen
from meshir.ir.arrays import Array, np, to_array
from meshir.ir.blocks import Region
from meshir.ir.values import Value

_LEFT, _RIGHT = 1, 2  # bits, for the sides that a value depends on


class _Key(NamedTuple):
    value: Value  # as computed from the left side
    is_total_order: bool
    direction: str


def sort_keys(comparator: Region, inputs: Sequence[Array]) -> list[Array] | None:
    """Arrays to sort ascending by, the most significant first; None for other comparators."""
    keys = _Comparator(comparator).keys()
    if keys is None:
        return None
    arrays = _evaluate(comparator, [key.value for key in keys], inputs)
    return list(map(_ascending, arrays, keys))


class _Comparator:
    """Numbers the values so that mirror images, from one side and the other, are equal."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._forms: dict[Value, int] = {x: -1 - x.index // 2 for x in region.arguments}
        self._sides: dict[Value, int] = {
            x: _RIGHT if x.index % 2 else _LEFT for x in region.arguments
        }
        numbers: dict[Hashable, int] = {}
        for op in region.block:
            for value in op.operands:
                if (constant := value.constant) is not None and not value.rank:
                    self._forms[value] = numbers.setdefault(constant, len(numbers))
                    self._sides[value] = 0
            if op.is_elementwise and all(value in self._forms for value in op.operands):
                form = op.signature(), *(self._forms[value] for value in op.operands)
                self._forms[op.result] = numbers.setdefault(form, len(numbers))
                self._sides[op.result] = reduce(or_, (self._sides[v] for v in op.operands), 0)

    def keys(self) -> list[_Key] | None:
        found, (rest,) = [], self._region.returned
        while alternatives := operands_of(rest, Or):
            first, otherwise = alternatives
            key, both = self._ordering(first), operands_of(otherwise, And)
            if not (key and both and self._comparison(both[0]) == key._replace(direction="EQ")):
                return None
            found.append(key)
            rest = both[1]
        last = self._ordering(rest)
        return [*found, last] if last else None

    def _ordering(self, value: Value) -> _Key | None:
        key = self._comparison(value)
        return key if key and key.direction in ("LT", "GT") else None

    def _comparison(self, value: Value) -> _Key | None:
        op = forwarded(value).op
        if not (isinstance(op, Compare) and value in self._forms):
            return None
        left, right, direction = forwarded(op.lhs), forwarded(op.rhs), op.comparison_direction
        if self._sides[left] == _RIGHT:
            left, right = right, left
            direction = {"LT": "GT", "GT": "LT"}.get(direction, direction)
        are_mirrored = (self._sides[left], self._sides[right]) == (_LEFT, _RIGHT)
        if not are_mirrored or self._forms[left] != self._forms[right]:
            return None
        return _Key(left, op.compare_type == "TOTALORDER", direction)


def _evaluate(region: Region, wanted: Sequence[Value], inputs: Sequence[Array]) -> list[Array]:
    needed = set(wanted)
    for op in reversed(region.block):
        if needed.intersection(op.results):
            needed.update(op.operands)
    arrays: dict[Value, Array] = dict(zip(region.arguments[::2], inputs))
    for value in needed:
        if (constant := value.constant) is not None:
            arrays[value] = np.broadcast_to(to_array(constant), inputs[0].shape)
    for op in region.block:
        if op.operands and needed.intersection(op.results):
            found = op.evaluate(*(arrays[value] for value in op.operands))
            arrays[op.result] = found[0] if isinstance(found, tuple | list) else found
    return [arrays[value] for value in wanted]


def _ascending(x: Array, key: _Key) -> Array:
    x = total_order_key(x) if key.is_total_order else widen(x)
    if key.direction == "LT":
        return x
    return -x if x.dtype.kind in "fc" else ~x
