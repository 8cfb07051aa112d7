"""Derivative rules that a module gets only once something may differentiate it.

Rules take time to import, and their composites stand in the way of other passes. So `from_jax`
gives the plain program, and with it a way to build the one with rules.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from meshir.dialects.builtin import Module
from meshir.dialects.func import entry_function, functions
from meshir.ir.attributes import StringAttr
from meshir.ir.diagnostics import Error
from meshir.ir.operation import Operation
from meshir.ir.versions import shardy_version, using_shardy
from meshir.passes.base import Pass
from meshir.passes.derivative_rules import LOST_RULES
from meshir.passes.manager import Observer, PassManager


class DeferredRules(Observer):
    """Hears of the passes that run on the plain module, to repeat them on the one with rules.

    `build` gives that module, or None if there are no rules.
    """

    def __init__(self, module: Module, build: Callable[[], Module | None]) -> None:
        self._build = build
        self._history: list[tuple[Pass[Any], str]] = []  # each with its version of Shardy
        self._running: Pass[Any] | None = None  # the outermost
        self._state: list[Hashable] | None = _state_of(module)  # None after any other edit
        self._twin: Module | None = None  # kept while no pass runs
        module.observer = self

    def follow_copy(self, module: Module, copy: Module) -> None:
        other = DeferredRules(copy, self._build)
        other._history = list(self._history)
        other._state = other._state if self._state == _state_of(module) else None

    def before(self, current: Pass[Any], module: Operation) -> None:
        if self._running is None:
            self._running = current
            self._state = self._state if self._state == _state_of(module) else None

    def after(self, current: Pass[Any], module: Operation) -> None:
        if current is self._running:
            self._running = self._twin = None
            self._history.append((current, shardy_version()))
            self._state = self._state and _state_of(module)

    def twin_of(self, module: Module) -> Module | None:
        """If the rules cannot be had, it is a copy that says why to whoever differentiates it."""
        is_unedited = self._state == _state_of(module)
        if is_unedited and self._twin:
            return self._twin
        try:
            twin = self._build()
            if twin is None:
                return None
            if is_unedited:
                for earlier, version in self._history:
                    with using_shardy(version):
                        PassManager().run(twin, [earlier])
                self._twin = twin
                return twin
            cause = "the module was edited after from_jax, other than by run_passes"
        except Error as error:
            cause = error.diagnostics[0].message
        twin = module.clone()
        for function in functions(twin):
            function.set_attribute(LOST_RULES, StringAttr(cause))
        return twin


def _state_of(module: Operation) -> list[Hashable]:
    return [(op.signature(), *op.operands) for op in module.walk()]


def with_rules(module: Module) -> Module:
    """`module`, or a new one that computes the same and has the rules that it defers."""
    deferred = module.observer
    return (isinstance(deferred, DeferredRules) and deferred.twin_of(module)) or module


def install_rules(module: Operation) -> None:
    """Make `module` what `with_rules` gives. Its entry function stays the same object."""
    if not isinstance(module, Module) or module.observer is None:
        return
    twin, module.observer = with_rules(module), None
    entry, ruled = entry_function(module), entry_function(twin)
    if twin is module or entry is None or ruled is None:
        return
    for op in module.body.block:
        if op is not entry:
            op.erase()
    entry.body.take()
    entry.body.append(ruled.body.take().block)
    entry.set_attributes(ruled.attributes)
    module.set_attributes(twin.attributes)
    for op in twin.body.block:
        module.body.block.append(entry if op is ruled else op)
