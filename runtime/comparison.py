"""Whether two runs gave the same results, up to the rounding of their element types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from meshir.ir.arrays import Array, DType, type_of
from meshir.ir.spelling import counted
from meshir.runtime.values import is_exact, leaves

_NUDGES = 3
_NOISE_MARGIN = 8.0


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

    `noise` gives what each result may differ by besides, as `rounding_noise` does. That takes
    further runs, so it is asked only if the results differ without it.
    """
    actual, expected = leaves(actual), leaves(expected)
    if len(actual) != len(expected):
        return Comparison(f"{counted(len(actual), 'result')}, not {len(expected)}", np.inf)
    each = [compare_arrays(got, wanted, slack) for got, wanted in zip(actual, expected)]
    if noise and not all(found.agrees for found in each):
        triples = zip(actual, expected, noise(), strict=True)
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
    with np.errstate(all="ignore"):
        distance, allowed = _distance_and_allowance(actual, expected, slack)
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


def rounding_noise(
    run: Callable[[Sequence[Any]], Sequence[Any]], inputs: Sequence[Any], results: Sequence[Any]
) -> list[Array]:
    """How far rounding may move the `results` that `run` gives for `inputs`.

    A result that cancels, such as the mean of centred values, has lost the size of its terms.
    Running again with each input moved in its last bits shows what is left of them.
    """
    rng, results = np.random.default_rng(0), leaves(results)
    reruns = [leaves(run([_nudged(x, rng) for x in inputs])) for _ in range(_NUDGES)]
    with np.errstate(all="ignore"):
        return [_NOISE_MARGIN * _movement(*versions) for versions in zip(results, *reruns)]


def _nudged(value: Any, rng: np.random.Generator) -> Any:
    if isinstance(value, tuple):
        return tuple(_nudged(member, rng) for member in value)
    if not hasattr(value, "dtype") or is_exact(value.dtype):
        return value
    step = max(float(ml_dtypes.finfo(value.dtype).eps), tolerance(value.dtype) / 16)
    with np.errstate(all="ignore"):
        return np.asarray(value * (1 + step * rng.integers(-1, 2, value.shape))).astype(value.dtype)


def _movement(result: Array, *others: Array) -> Array:
    if is_exact(result.dtype) or any(other.shape != result.shape for other in others):
        return np.zeros(())
    moves = np.array([_distance_and_allowance(other, result, 0)[0] for other in others])
    moves = np.where(np.isfinite(moves), moves, 0)
    # An element may happen to stay where it is in so few runs.
    return np.asarray(moves.max(axis=0) + _typical(moves))


def _typical(magnitudes: Array) -> float:
    positive = magnitudes[magnitudes > 0]
    return float(np.median(positive)) if positive.size else 0.0


def _distance_and_allowance(actual: Array, expected: Array, slack: float) -> tuple[Array, Any]:
    wide: Any = np.complex128 if actual.dtype.kind == "c" else np.float64
    got, wanted = actual.astype(wide), expected.astype(wide)
    if is_exact(actual.dtype):
        # At least 1, because f64 cannot tell all 64-bit integers apart.
        return np.where(actual == expected, 0, np.maximum(abs(got - wanted), 1)), 0
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    distance = np.where(same, 0, np.nan_to_num(abs(got - wanted), nan=np.inf, posinf=np.inf))
    finite = np.isfinite(wanted)
    magnitude = np.where(finite, abs(wanted), 0)
    # An element that cancels to nearly nothing still has the error of its typical terms.
    return distance, slack * tolerance(actual.dtype) * (magnitude + _typical(magnitude))
