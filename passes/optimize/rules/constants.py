"""Ops on constants become constants."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from meshir.dialects.sdy.constraints import ShardingConstraint
from meshir.dialects.stablehlo import (
    BroadcastInDim,
    Concatenate,
    Constant,
    DynamicSlice,
    DynamicUpdateSlice,
    Gather,
    Iota,
    Pad,
    Reshape,
    Reverse,
    Slice,
    Transpose,
)
from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.ir.arrays import Array, from_array, to_array
from meshir.ir.dense import DenseElements
from meshir.ir.diagnostics import Error
from meshir.ir.equality import structural_key
from meshir.ir.operation import Operation
from meshir.ir.patterns import PatternSet
from meshir.ir.values import Value
from meshir.passes.kept_shardings import is_opaque
from meshir.passes.optimize.evaluation import (
    is_evaluable,
    is_plain,
    known,
    known_splat,
    run,
    run_like_xla,
)
from meshir.passes.optimize.rules.sets import constant_rules, spread

MAX_FOLDED_ELEMENTS = 1 << 14
_SOURCES = (ConstantLike, Iota, BroadcastInDim, ShardingConstraint)
_FLOPS_PER_ELEMENT = 1 << 10  # how much work the size limit stands for


@constant_rules(BroadcastInDim, Reshape, Transpose, Reverse, Slice, DynamicSlice, Gather, benefit=3)
def move_splat(op: Operation) -> Operation | None:
    splat = known_splat(op.operands[0])
    return spread(splat, op.result.tensor_type) if splat and is_plain(op.result) else None


@constant_rules(Concatenate, Pad, DynamicUpdateSlice, benefit=3)
def join_equal_splats(op: Operation) -> Operation | None:
    first = known_splat(op.operands[0]) if is_plain(op.result) else None
    if first is None:
        return None
    for value in op.operands if isinstance(op, Concatenate) else op.operands[:2]:
        if (splat := known_splat(value)) is None or splat.data != first.data:
            return None
    return spread(first, op.result.tensor_type)


class ConstantFolder:
    """Evaluates ops on constants. Iotas and broadcasts of constants count, but stay as they are."""

    def __init__(self, max_elements: int = MAX_FOLDED_ELEMENTS) -> None:
        self._max_elements = max_elements
        self._folded: dict[Hashable, list[DenseElements] | None] = {}
        self.patterns = PatternSet()
        self.patterns(Operation, benefit=0, fed_by=_SOURCES)(self.evaluate_constants)

    def evaluate_constants(self, op: Operation) -> list[Value] | None:
        sources = []
        for value in op.operands:
            if not isinstance(value.op, _SOURCES) or (source := _source(value)) is None:
                return None
            sources.append(source)
        if not sources or not op.results:
            return None
        key = structural_key(op) if op.regions else op.signature(), *sources
        if key not in self._folded:
            self._folded[key] = self._fold(op)
        folded = self._folded[key]
        return [Constant(elements).result for elements in folded] if folded else None

    def _fold(self, op: Operation) -> list[DenseElements] | None:
        if not is_evaluable(op):
            return None
        splats = [splat for value in op.operands if (splat := known_splat(value))]
        try:
            if op.is_elementwise and len(splats) == len(op.operands):
                return _on_splats(op, splats)
            if self._is_worthwhile(op):
                arrays = run_like_xla(op, list(map(_array_of, op.operands)))
                results = list(map(from_array, arrays or ()))
                return results if tuple(x.type for x in results) == op.result_types else None
        except Error:
            pass  # the program fails there, or runs too long; leave that to whoever runs it
        return None

    def _is_worthwhile(self, op: Operation) -> bool:
        limit, flops = self._max_elements, op.flops()
        if isinstance(op, BroadcastInDim) and _size(op.result) > _size(op.x):
            return False
        # Moving a part out of a large constant is cheap; computing on all of it is not.
        read = op.operands if flops != 0 or op.regions else ()
        made = (value for member in op.walk() for value in member.results)
        is_small = all(_size(value) <= limit for value in (*read, *made))
        return is_small and (flops or 0) <= limit * _FLOPS_PER_ELEMENT


def _size(value: Value) -> int:
    return value.tensor_type.element_count


def _source(value: Value) -> Hashable | None:
    """What decides the elements of `value`, if they can be had without work."""
    op = value.op
    assert op is not None
    if type(op) is Iota:
        return op.signature() if is_plain(value) and not is_opaque(op) else None
    if type(op) is BroadcastInDim:
        elements = known(op.operands[0]) if is_plain(value) and not is_opaque(op) else None
        return elements and (op.signature(), elements)
    return known(value)


def _array_of(value: Value) -> Array:
    if (elements := known(value)) is not None:
        return to_array(elements)
    assert value.op is not None
    return run(value.op, list(map(_array_of, value.op.operands)))[0]


def _on_splats(op: Operation, splats: Sequence[DenseElements]) -> list[DenseElements]:
    """An elementwise op needs to see only one element of each operand."""
    types = [value.tensor_type.with_shape(()) for value in (*op.operands, op.result)]
    small = op.rebuild([Value(type, None, 0) for type in types[:-1]], types[-1:])
    scalars = [to_array(DenseElements(type, splat.data)) for type, splat in zip(types, splats)]
    results = run_like_xla(small, scalars) or ()
    return [DenseElements(op.result.tensor_type, from_array(x).data) for x in results]
