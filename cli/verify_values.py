"""`meshir opt --verify-values`: finding the pass that changes what a program computes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from meshir.dialects.func import Func, functions
from meshir.ir.arrays import Array
from meshir.ir.diagnostics import Diagnostic, Error, report
from meshir.ir.operation import Operation
from meshir.ir.types import element_type_of
from meshir.passes.base import Pass, Pipeline
from meshir.passes.manager import Observer
from meshir.runtime.comparison import compare_results, rounding_noise
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import Interpreter

_SEEDS = (0, 1)
_MAX_OPS_RUN = 2_000_000  # random inputs may keep a loop going for ever
_SLACK = 4.0  # rounding errors grow along a whole program


class _Runs(NamedTuple):
    """What a function gave for each seed, or why it could not be run."""

    signature: Hashable
    results: list[list[Any]]
    failure: Error | None


class VerifyValues(Observer):
    """Runs each public function on seeded inputs before and after every pass.

    A pass that changes a signature, such as `specialize`, is meant to change the results; the
    passes after it are compared with what it left.
    """

    def __init__(self) -> None:
        self._runs: dict[str, _Runs] | None = None
        self._warned: set[str] = set()

    def before(self, current: Pass[Any], module: Operation) -> None:
        if self._runs is None:
            self._runs = self._run_all(module)
            self._warn_of_failures(module)

    def after(self, current: Pass[Any], module: Operation) -> None:
        if isinstance(current, Pipeline):
            return
        earlier, self._runs = self._runs or {}, self._run_all(module)
        for function in _entries(module):
            old, new = earlier.get(function.sym_name), self._runs[function.sym_name]
            if old is not None and old.signature == new.signature and old.failure is None:
                _compare(current, module, function, old, new)
        self._warn_of_failures(module)

    def _run_all(self, module: Operation) -> dict[str, _Runs]:
        interpreter = Interpreter(module, max_ops=_MAX_OPS_RUN)
        return {found.sym_name: _run(interpreter, found) for found in _entries(module)}

    def _warn_of_failures(self, module: Operation) -> None:
        if not self._runs and not self._warned:
            self._warned.add("")
            report(Diagnostic("warning", module.location, "there is no public function to run"))
        for name, runs in (self._runs or {}).items():
            if runs.failure is not None and name not in self._warned:
                self._warned.add(name)
                cause = runs.failure.diagnostics[0]
                message = f"the values of @{name} are not verified, as it cannot be run"
                report(Diagnostic("warning", cause.location, f"{message}: {cause.message}"))


def _entries(module: Operation) -> list[Func]:
    return [found for found in functions(module) if found.is_public and not found.is_declaration]


def _run(interpreter: Interpreter, function: Func) -> _Runs:
    type = function.function_type
    signature = type.inputs, tuple(map(element_type_of, type.results))  # shapes may be refined
    try:
        inputs = [random_inputs(function, seed) for seed in _SEEDS]
        return _Runs(
            signature, [interpreter.run(*x, entry=function.sym_name) for x in inputs], None
        )
    except Error as error:
        return _Runs(signature, [], error)


def _compare(current: Pass[Any], module: Operation, function: Func, old: _Runs, new: _Runs) -> None:
    subject = f"the pass '{current.name}' changed what @{function.sym_name} computes"
    if new.failure is not None:
        raise new.failure.note(function.location, f"{subject}: it ran before")

    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        return Interpreter(module, max_ops=_MAX_OPS_RUN).run(*inputs, entry=function.sym_name)

    def noise(seed: int, results: Sequence[Any]) -> list[Array]:
        return rounding_noise(run, random_inputs(function, seed), results)

    for seed, actual, expected in zip(_SEEDS, new.results, old.results):
        comparison = compare_results(actual, expected, _SLACK, partial(noise, seed, actual))
        if problem := comparison.problem:
            raise Error.at(
                function.location, f"{subject}: with the inputs of seed {seed}, {problem}"
            )
