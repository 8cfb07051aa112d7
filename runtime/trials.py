"""Finding inputs on which a program shows something, since NaN agrees with NaN."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from meshir.ir.arrays import Array
from meshir.ir.diagnostics import Error
from meshir.runtime.interpreter import Interpreter
from meshir.runtime.values import is_exact, leaves, map_floats


class Trial(NamedTuple):
    """`max_ops` is ample for a run on similar inputs, which might otherwise never end."""

    inputs: Sequence[Any]
    results: list[Array]
    max_ops: int

    @staticmethod
    def of(interpreter: Interpreter, inputs: Sequence[Any], results: list[Array]) -> Trial:
        """From the run that `interpreter` has just made."""
        return Trial(inputs, results, 100 * interpreter.ops_run + 10_000)


def _positive_definite(x: Array) -> Array:
    is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
    return x @ x.swapaxes(-1, -2).conj() + np.eye(x.shape[-1]) if is_square else abs(x) + 1


# Each takes normal draws into the domain of more functions.
_REDRAWS: tuple[Callable[[Array], Array], ...] = (
    lambda x: abs(x) / 2 + 0.05,  # log, sqrt, asin
    lambda x: abs(x) / 64 + 0.001,  # the same, where long sums would overflow
    lambda x: abs(x) + 1.25,  # acosh, log(log(x))
    lambda x: -abs(x) - 0.05,
    _positive_definite,
)


def run_trials(
    interpreter: Interpreter, entry: str, inputs: Sequence[Any], drawn: Collection[int]
) -> list[Trial]:
    """A run on `inputs`, and as long as that shows little, more with those in `drawn` changed."""
    inputs = interpreter.checked_inputs(inputs, entry)
    results = leaves(interpreter.run(*inputs, entry=entry))
    trials, weak = [Trial.of(interpreter, inputs, results)], _weak(results)
    for redraw in _REDRAWS if drawn else ():
        if not weak:
            break
        limited = Interpreter(interpreter.module, seed=interpreter.seed, max_ops=trials[0].max_ops)
        others = [map_floats(redraw, x) if at in drawn else x for at, x in enumerate(inputs)]
        try:
            results = leaves(limited.run(*others, entry=entry))
        except Error:
            continue
        still_weak = _weak(results)
        if weak - still_weak or _finite_count(results) > _finite_count(trials[-1].results):
            trials.append(Trial.of(limited, others, results))
            weak &= still_weak
    return trials


def blank_results(trials: Sequence[Trial]) -> list[int]:
    """The results that have elements, but never a finite one."""
    runs = enumerate(zip(*(trial.results for trial in trials)))
    return [index for index, arrays in runs if arrays[0].size and not _finite_count(arrays)]


def why_untested(trials: Sequence[Trial]) -> str:
    """Why agreeing on these trials would mean nothing, or ""."""
    blank = blank_results(trials)
    rest = [
        x for trial in trials for at, x in enumerate(trial.results) if x.size and at not in blank
    ]
    if not blank:
        return "" if rest else "there are no results to compare"
    # Beside NaN, a step count or an index that is the same everywhere says nothing.
    if all(is_exact(x.dtype) and _is_uniform(x) for x in rest):
        return "every float result is NaN or infinite"
    return ""


def _weak(results: Sequence[Array]) -> set[int]:
    """Those that are mostly NaN; or all, if none varies, as when they were decided by a NaN."""
    if all(_is_uniform(x) and (x.size > 1 or is_exact(x.dtype)) for x in results if x.size):
        return set(range(len(results)))
    return {index for index, x in enumerate(results) if 2 * _finite_count([x]) < x.size}


def _finite_count(arrays: Sequence[Array]) -> int:
    return sum(x.size if is_exact(x.dtype) else int(np.isfinite(x).sum()) for x in arrays)


def _is_uniform(array: Array) -> bool:
    return bool((array == array.flat[0]).all())
