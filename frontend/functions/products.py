"""Products of arrays: each becomes one `dot_general` per pair of operands."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.frontend import emit
from meshir.frontend.dispatch import FUNCTIONS, implements
from meshir.frontend.emit import axes_in, differ, lift, replaced, strong
from meshir.frontend.functions.indexing import diagonal
from meshir.frontend.functions.shapes import moveaxis, roll
from meshir.frontend.functions.ufuncs import cast, loop_dtypes, optional_dtype, promoted
from meshir.frontend.places import fault
from meshir.frontend.symbolic import Size, bounds, product, same
from meshir.frontend.tracer import Axes, DTypeOption, Operand, Tracer

Dims = Sequence[int]
_SUBSCRIPTS = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def contract(
    a: Tracer, b: Tracer, summed: Sequence[Dims], batch: Sequence[Dims] = ((), ())
) -> Tracer:
    """The batch axes, then the remaining ones of `a`, then those of `b`."""
    for left, right in zip(*summed):
        if not same(a.shape[left], b.shape[right]):
            sizes = a.shape[left], b.shape[right]
            raise fault(
                f"cannot contract axis {left} of a {a.describe()} with axis {right} of a "
                f"{b.describe()}: the sizes {sizes[0]} and {sizes[1]} {differ(*sizes)}"
            )
    if a.dtype.kind == "b":
        return contract(lift(a, np.int32), lift(b, np.int32), summed, batch) != 0
    numbers = hlo.DotDimensionNumbers.of(summed, batch)
    free = (x.shape[d] for side, x in enumerate((a, b)) for d in numbers.free(side, x.ndim))
    shape = (*(a.shape[dim] for dim in batch[0]), *free)
    return emit.emit(shape, hlo.DotGeneral.of, a, b, summed, batch)


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Operand, x2: Operand, *, dtype: DTypeOption = None) -> Tracer:
    a, b = lift(x1), lift(x2)
    if not a.shape or not b.shape:
        raise fault(f"matmul needs arrays with axes, but got {a.describe()} and {b.describe()}")
    *_, common = loop_dtypes(np.matmul, optional_dtype(dtype), a.dtype, b.dtype)
    a, b = lift(a, common), lift(b, common)
    if b.ndim <= 2 or a.ndim == 1:
        return contract(a, b, ([a.ndim - 1], [max(b.ndim - 2, 0)]))
    stack = emit.broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    a, b = (emit.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return contract(a, b, ([a.ndim - 1], [b.ndim - 2]), [range(len(stack))] * 2)


def _strong(*operands: Operand) -> list[Tracer]:
    """These functions make an array of a Python number before they promote."""
    return promoted(*map(strong, operands))


@implements(np.dot)
def dot(a: Operand, b: Operand) -> Tracer:
    a, b = _strong(a, b)
    return contract(a, b, ([a.ndim - 1], [max(b.ndim - 2, 0)])) if a.shape and b.shape else a * b


@implements(np.inner)
def inner(a: Operand, b: Operand) -> Tracer:
    a, b = _strong(a, b)
    return contract(a, b, ([a.ndim - 1], [b.ndim - 1])) if a.shape and b.shape else a * b


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Operand, b: Operand, axes: int | tuple[Axes, Axes] = 2) -> Tracer:
    a, b = _strong(a, b)
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    summed = axes_in(left, a.ndim), axes_in(right, b.ndim)
    if len(summed[0]) != len(summed[1]):
        raise fault(f"cannot pair the axes {summed[0]} with {summed[1]}: the counts differ")
    return contract(a, b, summed)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Operand, x2: Operand, *, axis: int = -1) -> Tracer:
    a, b = moveaxis(lift(x1).conj(), axis, -1), moveaxis(lift(x2), axis, -1)
    return _core_product("...i,...i->...", a, b, -1)


def _core_product(subscripts: str, a: Tracer, b: Tracer, dim: int) -> Tracer:
    """Unlike in an einsum, the last axis of `a` and the axis `dim` of `b` do not broadcast."""
    if not same(a.shape[-1], b.shape[dim]):
        raise fault(f"cannot contract a {a.describe()} with a {b.describe()}")
    return einsum(subscripts, a, b)


FUNCTIONS[np.vdot] = lambda a, b: dot(lift(a).conj().ravel(), lift(b).ravel())
FUNCTIONS[np.outer] = FUNCTIONS[np.linalg.outer] = lambda a, b: (
    lift(a).ravel()[:, None] * lift(b).ravel()
)


@implements(np.kron)
def kron(a: Operand, b: Operand) -> Tracer:
    a, b = _strong(a, b)
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = emit.reshape(a, tuple(size for n in left for size in (n, 1)))
    b = emit.reshape(b, tuple(size for n in right for size in (1, n)))
    return emit.reshape(a * b, tuple(m * n for m, n in zip(left, right)))


@implements(np.cross, np.linalg.cross)
def cross(a: Operand, b: Operand, *, axis: int = -1) -> Tracer:
    a, b = (moveaxis(x, axis, -1) for x in _strong(a, b))
    if not same((a.shape[-1], b.shape[-1]), (3, 3)):
        raise fault(f"numpy.cross needs vectors of size 3, not {a.shape[-1]} and {b.shape[-1]}")
    return moveaxis(roll(a * roll(b, -1, -1) - roll(a, -1, -1) * b, -1, -1), -1, axis)


class _Term(NamedTuple):
    """An operand of an einsum. The axes of `...` have negative numbers as labels."""

    array: Tracer
    labels: tuple[Hashable, ...]


def _labels(subscripts: str, rank: int, what: str) -> tuple[Hashable, ...]:
    before, dots, after = subscripts.partition("...")
    hidden = rank - len(before + after)
    if not _SUBSCRIPTS.fullmatch(subscripts) or hidden < 0 or (hidden and not dots):
        raise fault(f"the subscripts '{subscripts}' do not fit {what}, which has {rank} axes")
    return (*before, *range(-hidden, 0), *after)


def _spelled(operands: Sequence[Any]) -> tuple[str, Sequence[Operand]]:
    """The subscripts and arrays of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

    def spell(labels: Sequence[int | EllipsisType]) -> str:
        return "".join("..." if label is ... else letters[label] for label in labels)

    output = f"->{spell(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(spell, operands[1::2])) + output, operands[:-1:2]


def _parse(subscripts: str, arrays: Sequence[Tracer]) -> tuple[list[_Term], tuple[Hashable, ...]]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if len(parts := inputs.split(",")) != len(arrays):
        raise fault(f"'{subscripts}' names {len(parts)} operands, but there are {len(arrays)}")
    terms = [_Term(x, _labels(part, x.ndim, f"a {x.describe()}")) for part, x in zip(parts, arrays)]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(x for x in counts if isinstance(x, str) and counts[x] == 1))
    hidden = sum(isinstance(label, int) for label in counts)
    wanted = _labels(output, len(output.replace("...", "")) + hidden, "the result")
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise fault(f"each label of the result of '{subscripts}' must come once, from an operand")
    return terms, wanted


def _label_sizes(terms: Sequence[_Term]) -> dict[Hashable, Size]:
    sizes: dict[Hashable, Size] = {}
    for array, labels in terms:
        for label, size in zip(labels, array.shape):
            if same(known := sizes.get(label, 1), 1):
                sizes[label] = size
            elif not same(size, 1) and not same(size, known):
                name = label if isinstance(label, str) else "..."
                raise fault(f"the sizes {known} and {size} of '{name}' {differ(known, size)}")
    return sizes


def _simplified(term: _Term, sizes: dict[Hashable, Size]) -> _Term:
    """The term without repeated labels, and without the axes along which it is broadcast."""
    x, labels = term
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first, second, *_ = (dim for dim, label in enumerate(labels) if label == repeated[0])
        x = diagonal(x, 0, first, second)
        labels = (*replaced(replaced(labels, second), first), repeated[0])
    kept = tuple(label for label, size in zip(labels, x.shape) if same(size, sizes[label]))
    return _Term(emit.reshape(x, tuple(sizes[label] for label in kept)), kept)


def _summed(term: _Term, needed: set[Hashable]) -> _Term:
    x, labels = term
    dims = tuple(dim for dim, label in enumerate(labels) if label not in needed)
    return _Term(x.sum(dims, x.dtype), tuple(label for label in labels if label in needed))


def _product(a: _Term, b: _Term, needed: set[Hashable]) -> _Term:
    a, b = _summed(a, needed | {*b.labels}), _summed(b, needed | {*a.labels})
    shared = [label for label in a.labels if label in b.labels]
    summed, batch = ([x for x in shared if (x in needed) == keep] for keep in (False, True))
    pairs = ([[t.labels.index(x) for x in labels] for t in (a, b)] for labels in (summed, batch))
    free = (label for label in a.labels + b.labels if label not in shared)
    return _Term(contract(a.array, b.array, *pairs), (*batch, *free))


@implements(np.einsum)
def einsum(*operands: Any, optimize: object = False, dtype: DTypeOption = None) -> Tracer:
    is_spelled = isinstance(operands[0], str)
    subscripts, given = (operands[0], operands[1:]) if is_spelled else _spelled(operands)
    terms, wanted = _parse(subscripts, [cast(x, dtype, "safe") for x in _strong(*given)])
    sizes = _label_sizes(terms)
    terms = [_simplified(term, sizes) for term in terms]

    def needed_after(pair: tuple[int, int]) -> set[Hashable]:
        return {*wanted}.union(*(t.labels for at, t in enumerate(terms) if at not in pair))

    def result_size(pair: tuple[int, int]) -> float:
        labels = needed_after(pair) & {*terms[pair[0]].labels, *terms[pair[1]].labels}
        return bounds(product(sizes[label] for label in labels))[0]

    while len(terms) > 1:  # greedily, the pair with the smallest product first
        first, second = pair = min(combinations(range(len(terms)), 2), key=result_size)
        terms[first] = _product(terms[first], terms[second], needed_after(pair))
        del terms[second]
    result, labels = _summed(terms[0], set(wanted))
    return emit.transpose(result, map(labels.index, wanted))


if hasattr(np, "matvec"):  # NumPy 2.2
    FUNCTIONS[np.matvec] = lambda a, b: _core_product("...ij,...j->...i", lift(a), lift(b), -1)
    FUNCTIONS[np.vecmat] = lambda a, b: _core_product(
        "...i,...ij->...j", lift(a).conj(), lift(b), -2
    )
