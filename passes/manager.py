"""Running passes over a module, with verification and observers around each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import Error
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.verifier import find_faults, verify
from meshir.ir.versions import using_shardy
from meshir.passes.analysis import Analyses
from meshir.passes.base import Pass, Pipeline
from meshir.passes.modules import taken_apart
from meshir.passes.pipeline_text import parse_pipeline


class Observer:
    """Hears of every pass, those within pipelines too. A pipeline's calls bracket its members'."""

    def before(self, current: Pass[Any], module: Operation) -> None:
        pass

    def after(self, current: Pass[Any], module: Operation) -> None:
        pass


class PassManager:
    """Verifies the module after each pass it is given; with `verify_each`, within pipelines too."""

    def __init__(self, observers: Sequence[Observer] = (), verify_each: bool = False) -> None:
        self.observers = observers
        self.verify_each = verify_each

    def run(self, module: Operation, passes: Iterable[Pass[Any]], verify: bool = True) -> None:
        """`module` must be valid. Without `verify` it may end up in the middle of a pipeline."""
        analyses = Analyses(module)
        with bulk_work():
            for current in passes:
                self._run(current, analyses, verify=verify)

    def _run(self, current: Pass[Any], analyses: Analyses, verify: bool) -> None:
        module, current.analyses = analyses.module, analyses
        for observer in self.observers:
            observer.before(current, module)
        rewriter = Rewriter()
        if isinstance(current, Pipeline):
            for member in current.passes():
                self._run(member, analyses, verify=False)
        else:
            for root in _roots(module, current.root):
                current.run(root, rewriter)
            if rewriter.has_changed:
                analyses.invalidate(current.preserves)
        current.has_changed = rewriter.has_changed
        if (verify or self.verify_each) and (faults := find_faults(module)):
            raise Error(faults).note(None, f"the module was valid before the pass '{current.name}'")
        for observer in reversed(self.observers):
            observer.after(current, module)


def _roots(module: Operation, cls: type[Operation]) -> list[Operation]:
    if isinstance(module, cls):
        return [module]
    found: list[Operation] = []
    for op in module.regions[0].block:
        if isinstance(op, cls):
            found += [op] if all(region.blocks for region in op.regions) else []
        elif op.is_symbol_table:
            found += _roots(op, cls)
    return found


def run_passes(
    module: Operation,
    passes: str | Pass[Any] | Iterable[str | Pass[Any]],
    *,
    shardy_version: str | None = None,
) -> None:
    """Run a pipeline, given as text or as passes, on `module` in place."""
    items = [passes] if isinstance(passes, str | Pass) else passes
    pipeline = [
        p for item in items for p in (parse_pipeline(item) if isinstance(item, str) else [item])
    ]
    with using_shardy(shardy_version):
        verify(module)
        own = module.observer if isinstance(module, Module) else None
        manager = PassManager([own] if isinstance(own, Observer) else [])
        with taken_apart(module) as programs:
            for program in programs:
                manager.run(program, pipeline)
