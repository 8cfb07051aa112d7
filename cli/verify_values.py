"""`meshir opt --verify-values`: finding the pass that changes what a program computes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, functions
from meshir.ir.diagnostics import Diagnostic, Error, report
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.types import element_type_of
from meshir.passes.base import Pass, Pipeline
from meshir.passes.manager import Observer
from meshir.passes.sharding.foreign.entry import with_sdy_shardings
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import Interpreter
from meshir.runtime.judging import Judge
from meshir.runtime.trials import Trial, run_trials, why_untested
from meshir.runtime.values import leaves

_SEEDS = (0, 1)
_MAX_OPS_RUN = 2_000_000  # random inputs may keep a loop going for ever


class _Baseline(NamedTuple):
    """What a function gave before the pass. It has no trials if it could not be run."""

    signature: Hashable
    trials: list[Trial]


class VerifyValues(Observer):
    """Runs each public function on seeded inputs before and after every pass.

    A pass that changes a signature, such as `specialize`, is meant to change the results; the
    passes after it are compared with what it left.
    """

    def __init__(self) -> None:
        self._module: Operation | None = None  # as it was before the pass
        self._baselines: dict[str, _Baseline] = {}
        self._warned: set[str] = set()

    def before(self, current: Pass[Any], module: Operation) -> None:
        if self._module is None:
            self._check(current, module)

    def after(self, current: Pass[Any], module: Operation) -> None:
        if not isinstance(current, Pipeline):
            self._check(current, module)

    def _check(self, current: Pass[Any], module: Operation) -> None:
        assert isinstance(module, Module)
        module = with_sdy_shardings(module.clone())
        interpreter = Interpreter(module, max_ops=_MAX_OPS_RUN)
        earlier, self._baselines = self._baselines, {}
        for function in functions(module):
            if function.is_public and not function.is_declaration:
                name, type = function.sym_name, function.function_type
                # The shapes of results may be refined.
                signature = type.inputs, tuple(map(element_type_of, type.results))
                if (old := earlier.get(name)) and old.signature == signature and old.trials:
                    trials = self._compared(current, interpreter, function, old.trials)
                else:
                    trials = self._first_trials(interpreter, function)
                self._baselines[name] = _Baseline(signature, trials)
        if not self._baselines and not self._warned:
            self._warn("", module.location, "there is no public function to run")
        self._module = module

    def _first_trials(self, interpreter: Interpreter, function: Func) -> list[Trial]:
        name, everything = function.sym_name, range(len(function.arguments))
        unverified, trials = f"the values of @{name} are not verified, as", []
        try:
            for seed in _SEEDS:
                trials += run_trials(interpreter, name, random_inputs(function, seed), everything)
        except Error as error:
            cause = error.diagnostics[0]
            self._warn(name, cause.location, f"{unverified} it cannot be run: {cause.message}")
            return []
        if reason := why_untested(trials):
            self._warn(name, function.location, f"{unverified} {reason}")
        return trials

    def _compared(
        self, current: Pass[Any], interpreter: Interpreter, function: Func, before: list[Trial]
    ) -> list[Trial]:
        """The same trials, with the results of now."""
        assert self._module is not None
        name, trials = function.sym_name, []
        subject = f"the pass '{current.name}' changed what @{name} computes"
        judge = Judge(self._module, interpreter.module, name)
        for trial in before:
            try:
                results = leaves(interpreter.run(*trial.inputs, entry=name))
            except Error as error:
                raise error.note(function.location, f"{subject}: it ran before") from None
            if problem := judge.compare(results, trial).problem:
                raise Error.at(function.location, f"{subject}: on random inputs, {problem}")
            trials.append(Trial.of(interpreter, trial.inputs, results))
        return trials

    def _warn(self, name: str, location: Location | None, message: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            report(Diagnostic("warning", location, message))
