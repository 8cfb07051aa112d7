"""Whether a transformed program computes what the original does.

Rounding in bf16 is as large as many a fault, and it flips comparisons. So where results are not
identical, both programs run again in f64, and must agree there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from meshir.dialects.stablehlo import Convert
from meshir.ir.arrays import Array, DType, dtype_of, type_of
from meshir.ir.devices import device_count
from meshir.ir.diagnostics import Error
from meshir.ir.machine import Device
from meshir.ir.operation import Operation
from meshir.ir.types import FloatType, element_type_of
from meshir.ir.values import Value
from meshir.runtime.comparison import (
    Comparison,
    compare_arrays,
    compare_results,
    distances,
    tolerance,
    typical,
)
from meshir.runtime.interpreter import Interpreter, Observer
from meshir.runtime.trials import Trial
from meshir.runtime.values import is_exact, leaves, map_floats
from meshir.runtime.widening import Widening, widened

Evaluate = Callable[..., Sequence[Any]]  # like `meshir.evaluate`
Runs = list[list[Array]]

WIDE_SLACK = 2.0**18  # makes 1.5e-8: below what f32 can tell, and far above f64's rounding
_RERUNS = 4
_SCALING = np.pi * 2.0**-46  # changes how every op rounds, but no sign, order or tie
_SCALING_MARGIN = 1000.0
_MOST_CANCELLED = 1e-6  # of the largest input or result; to move more is to jump, not to round
_NUDGE_MARGIN = 4.0
_PRECISION_MARGIN = 64.0


class Judge:
    """`evaluate` runs the candidate in place of the interpreter. It also gets the widened one."""

    def __init__(
        self,
        reference: Operation,
        candidate: Operation,
        entry: str,
        evaluate: Evaluate | None = None,
        seed: int = 0,
    ) -> None:
        self._reference, self._candidate, self._entry = reference, candidate, entry
        self._evaluate, self._seed = evaluate, seed

    def compare(self, actual: Sequence[Any], trial: Trial) -> Comparison:
        """`actual` is what the candidate gives for the inputs of a trial of the reference."""
        actual = leaves(actual)
        strict = compare_results(actual, trial.results, slack=0)
        if strict.agrees or list(map(type_of, actual)) != list(map(type_of, trial.results)):
            return strict
        pairs = enumerate(zip(actual, trial.results))
        differing = [index for index, pair in pairs if not compare_arrays(*pair, slack=0).agrees]
        with np.errstate(all="ignore"):
            try:
                wide = trial._replace(inputs=widened(tuple(trial.inputs)))
                wide = wide._replace(results=self._run(self._wide_reference.module, wide))
                problem = self._wide_problem(wide, differing)
                problem = problem or self._lost_precision(actual, trial, wide.results, differing)
            except Error:  # as when a loop ends only by rounding
                problem = compare_results(actual, trial.results).problem
        return Comparison(problem, strict.largest_difference)

    @cached_property
    def _wide_reference(self) -> Widening:
        return Widening(self._reference.clone())

    @cached_property
    def _wide_candidate(self) -> Widening:
        return Widening(self._candidate.clone())

    def _run(
        self, module: Operation, trial: Trial, observer: Observer | None = None
    ) -> list[Array]:
        interpreter = Interpreter(module, observer=observer, seed=self._seed, max_ops=trial.max_ops)
        return leaves(interpreter.run(*trial.inputs, entry=self._entry))

    def _run_wide_candidate(self, wide: Trial, observer: Observer | None = None) -> list[Array]:
        module = self._wide_candidate.module
        if self._evaluate is not None and observer is None:
            return leaves(self._evaluate(module, *wide.inputs, entry=self._entry))
        return self._run(
            module, wide._replace(max_ops=wide.max_ops * device_count(module)), observer
        )

    def _wide_problem(self, wide: Trial, indices: Sequence[int]) -> str:
        """What is left of rounding is measured by further runs, but only if it is needed."""
        actual, expected = self._run_wide_candidate(wide), wide.results
        indices = [
            i for i in indices if not compare_arrays(actual[i], expected[i], WIDE_SLACK).agrees
        ]
        if not indices:
            return ""
        scaled, nudged = self._scaled_runs(wide), self._nudged_runs(wide)
        for index in indices:
            got, wanted = actual[index], expected[index]
            if got.shape != wanted.shape:
                return f"result {index} {compare_arrays(got, wanted).problem}"
            by_scaling, by_nudging = _moves(wanted, scaled, index), _moves(got, nudged, index)
            if is_exact(got.dtype):
                noise = _flips(np.concatenate([by_scaling, by_nudging]), got != wanted)
            else:
                most = _MOST_CANCELLED * max(map(_largest, (wanted, *leaves(wide.inputs))))
                noise = np.minimum(_SCALING_MARGIN * _spread(by_scaling), most)
                noise = noise + _NUDGE_MARGIN * _spread(by_nudging)
            if problem := compare_arrays(got, wanted, WIDE_SLACK, noise).problem:
                return f"result {index} {problem} (with all floats in f64)"
        return ""

    def _scaled_runs(self, wide: Trial) -> Runs:
        """A result that cancels has lost the size of its terms. These show what is left of it."""

        def scaled(step: int) -> Trial:
            factor = 1 + step * _SCALING
            return wide._replace(inputs=map_floats(lambda x: x * factor, tuple(wide.inputs)))

        module = self._wide_reference.module
        return [self._run(module, scaled(step + 1)) for step in range(_RERUNS)]

    def _nudged_runs(self, wide: Trial) -> Runs:
        """Custom calls, and constants that a pass has computed, are rounded as they always were."""
        candidate, known = self._wide_candidate, _elements(self._wide_reference.constants)
        computed = {
            value: dtype
            for value, dtype in candidate.constants.items()
            if not np.isin(_elements([value]), known).all()
        }
        if not (rounded := computed | candidate.calls):
            return []
        return [self._run_wide_candidate(wide, _nudging(rounded, seed)) for seed in range(_RERUNS)]

    def _lost_precision(
        self, actual: Sequence[Array], trial: Trial, exact: Sequence[Array], indices: Sequence[int]
    ) -> str:
        """Widening hides a change of types. That shows in most elements of the real results."""
        suspects = {}
        for index in indices:
            got, wanted = actual[index], trial.results[index]
            if not is_exact(got.dtype):
                allowed = _NUDGE_MARGIN * tolerance(got.dtype) * typical(abs(widened(wanted)))
                if (error := np.median(distances(got, wanted))) > allowed:
                    suspects[index] = error - allowed
        if not suspects:
            return ""
        reruns = self._rounded_runs(trial) or [list(exact)]
        for index, excess in suspects.items():
            moves = _moves(trial.results[index], reruns, index)
            if excess > _PRECISION_MARGIN * max(map(np.median, moves)):
                problem = compare_arrays(actual[index], trial.results[index], slack=0).problem
                return f"result {index} {problem} (they agree in f64, so it is rounded otherwise)"
        return ""

    def _rounded_runs(self, trial: Trial) -> Runs:
        """With the inputs moved by a unit of the narrowest type that the reference computes in."""
        if all(is_exact(x.dtype) for x in leaves(trial.inputs)):
            return []
        ops = (op for op in self._reference.walk() if op.operands and not isinstance(op, Convert))
        types = {element_type_of(type) for op in ops for type in op.result_types}
        unit = max((_epsilon(dtype_of(t)) for t in types if isinstance(t, FloatType)), default=0.0)
        rng = np.random.default_rng(0)

        def moved(x: Array) -> Array:
            step = max(unit, _epsilon(x.dtype))
            return np.asarray(x * (1 + step * rng.choice([-1, 1], x.shape)))

        inputs = (map_floats(moved, tuple(trial.inputs)) for _ in range(_RERUNS))
        return [self._run(self._reference, trial._replace(inputs=each)) for each in inputs]


def _nudging(rounded: Mapping[Value, DType], seed: int) -> Observer:
    """Moves each of the values by its type's rounding, and alike on every device."""
    numbers = {value: number for number, value in enumerate(rounded)}

    def nudge(op: Operation, _: Device, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        if len(results) != 1 or op.result not in rounded:
            return None
        size = np.nan_to_num(abs(results[0]), posinf=0)
        if operands:  # what a call has summed may have cancelled
            size = size + typical(size)
        signs = np.random.default_rng([seed, numbers[op.result]]).choice([-1, 1], size.shape)
        return [np.asarray(results[0] + tolerance(rounded[op.result]) / 8 * size * signs)]

    return nudge


def _elements(constants: Iterable[Value]) -> Array:
    found = filter(None, (value.constant for value in constants))
    return np.concatenate([[0], *(np.frombuffer(constant.data) for constant in found)])


def _moves(result: Array, runs: Runs, index: int) -> Array:
    """For each run, and at least one, how far each element of that result has moved."""
    moves = [distances(run[index], result) for run in runs if run[index].shape == result.shape]
    return np.nan_to_num(np.array(moves or [np.zeros(result.shape)]), posinf=0)


def _spread(moves: Array) -> Array:
    """An element may happen to stay where it is in so few runs."""
    return np.asarray(moves.max(axis=0) + np.median(moves))


def _flips(moves: Array, wrong: Array) -> Array:
    """Rounding flips other elements each time, but about as many, and about as far."""
    is_alike = np.count_nonzero(wrong) <= _NUDGE_MARGIN * max(map(np.count_nonzero, moves))
    return np.asarray(_NUDGE_MARGIN * moves.max() * is_alike)


def _largest(array: Array) -> float:
    return 1.0 if is_exact(array.dtype) else float(abs(array[np.isfinite(array)]).max(initial=0))


def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps)
