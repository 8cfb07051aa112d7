"""Facts about a module that passes share, computed on demand and kept until it changes."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, ClassVar, TypeVar

from meshir.ir.operation import Operation

T = TypeVar("T")


class Analysis:
    """Built as `cls(module, *results)`, with the results of the analyses in `depends_on`.

    Any class that is built from a module alone, such as `SymbolTable`, serves as one too.
    """

    depends_on: ClassVar[tuple[type, ...]] = ()


class Analyses:
    """The cached analyses of one module."""

    def __init__(self, module: Operation) -> None:
        self.module = module
        self._results: dict[type, Any] = {}

    def get(self, analysis: type[T]) -> T:
        if analysis not in self._results:
            inputs: list[Any] = [self.get(needed) for needed in _dependencies(analysis)]
            build: Any = analysis
            self._results[analysis] = build(self.module, *inputs)
        result: T = self._results[analysis]
        return result

    def invalidate(self, preserved: Collection[type] = ()) -> None:
        """Drop what is not preserved, and what was computed from something dropped."""
        kept: dict[type, Any] = {}
        for analysis, result in self._results.items():  # dependencies come first
            if analysis in preserved and all(need in kept for need in _dependencies(analysis)):
                kept[analysis] = result
        self._results = kept


def _dependencies(analysis: type) -> tuple[type, ...]:
    return analysis.depends_on if issubclass(analysis, Analysis) else ()
