"""Whether two runs gave the same results, up to the rounding of their element types."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from meshir.ir.arrays import Array, DType, type_of
from meshir.ir.spelling import counted
from meshir.runtime.values import is_exact, leaves


class Comparison(NamedTuple):
    """`problem` describes the first result that differs, and is empty if none does."""

    problem: str
    largest_difference: float

    @property
    def agrees(self) -> bool:
        return not self.problem


def tolerance(dtype: DType) -> float:
    """The relative error that reordering sums may cause. Narrow floats are summed in f32."""
    if is_exact(dtype):
        return 0.0
    precision = ml_dtypes.finfo(dtype)
    return float(precision.eps) * (4 if precision.bits <= 16 else 256)


def compare_results(
    actual: Sequence[Any],
    expected: Sequence[Any],
    slack: float = 1.0,
    noise: Callable[[], Sequence[Array]] | None = None,
) -> Comparison:
    """`slack` scales the tolerances; with 0, values must be equal. NaN always equals NaN.

    `noise` gives what each result may differ by besides.
    """
    actual, expected = leaves(actual), leaves(expected)
    if len(actual) != len(expected):
        return Comparison(f"{counted(len(actual), 'result')}, not {len(expected)}", np.inf)
    extras: Iterable[Array | float] = noise() if noise else repeat(0.0)
    triples = zip(actual, expected, extras)
    each = [compare_arrays(got, wanted, slack, extra) for got, wanted, extra in triples]
    problems = (f"result {i} {found.problem}" for i, found in enumerate(each) if found.problem)
    largest = max((found.largest_difference for found in each), default=0.0)
    return Comparison(next(problems, ""), largest)


def compare_arrays(
    actual: Array, expected: Array, slack: float = 1.0, noise: Array | float = 0.0
) -> Comparison:
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return Comparison(f"is a {type_of(actual)}, not a {type_of(expected)}", np.inf)
    distance, allowed = distances(actual, expected), 0.0
    if slack and not is_exact(actual.dtype):
        magnitude = np.nan_to_num(abs(_wide(expected)), posinf=0)
        # An element that cancels to nearly nothing still has the error of its typical terms.
        allowed = slack * tolerance(actual.dtype) * (magnitude + typical(magnitude))
    largest = float(distance.max(initial=0))
    wrong = distance > allowed + noise
    if not wrong.any():
        return Comparison("", largest)
    worst = np.unravel_index(np.where(wrong, distance, -1).argmax(), actual.shape)
    return Comparison(
        f"differs in {wrong.sum():,} of {counted(actual.size, 'element')}, most at "
        f"{list(map(int, worst))}: {actual[worst]!s}, not {expected[worst]!s}",
        largest,
    )


def distances(actual: Array, expected: Array) -> Array:
    """How far apart the elements are. From NaN to a number it is infinitely far."""
    got, wanted = _wide(actual), _wide(expected)
    if is_exact(actual.dtype):
        # At least 1, because f64 cannot tell all 64-bit integers apart.
        return np.where(actual == expected, 0, np.maximum(abs(got - wanted), 1))
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    with np.errstate(all="ignore"):
        return np.where(same, 0, np.nan_to_num(abs(got - wanted), nan=np.inf, posinf=np.inf))


def typical(magnitudes: Array) -> float:
    positive = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return float(np.median(positive)) if positive.size else 0.0


def _wide(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
