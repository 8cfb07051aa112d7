"""What `meshir opt` can show about passes as they run."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from meshir.cli.terminal import say
from meshir.ir.operation import Operation
from meshir.passes.base import Pass, Pipeline
from meshir.passes.manager import Observer


class IrDump(Observer):
    """Prints the module before and after the named passes; "*" names all but pipelines."""

    def __init__(
        self,
        before: Collection[str],
        after: Collection[str],
        to_text: Callable[[Operation], str],
        only_changes: bool,
    ) -> None:
        self._only_changes = only_changes
        self._names = {"Before": before, "After": after}
        self._to_text = to_text

    def before(self, current: Pass[Any], module: Operation) -> None:
        self._dump("Before", current, module)

    def after(self, current: Pass[Any], module: Operation) -> None:
        if current.has_changed or not self._only_changes:
            self._dump("After", current, module)

    def _dump(self, when: str, current: Pass[Any], module: Operation) -> None:
        names = self._names[when]
        if current.name in names or ("*" in names and not isinstance(current, Pipeline)):
            say(f"// -----// IR Dump {when} {current.name} //----- //\n{self._to_text(module)}")


class Timing(Observer):
    """Wall time by stage. The passes of a pipeline are indented below it."""

    def __init__(self) -> None:
        self._seconds: dict[tuple[str, ...], float] = {}
        self._path: list[str] = []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._start(name)
        try:
            yield
        finally:
            self._stop()

    def before(self, current: Pass[Any], module: Operation) -> None:
        self._start(current.name)

    def after(self, current: Pass[Any], module: Operation) -> None:
        self._stop()

    def abandon(self) -> None:
        while self._path:
            self._stop()

    def _start(self, name: str) -> None:
        self._path.append(name)
        key = tuple(self._path)
        self._seconds[key] = self._seconds.get(key, 0) - time.perf_counter()

    def _stop(self) -> None:
        self._seconds[tuple(self._path)] += time.perf_counter()
        self._path.pop()

    def __str__(self) -> str:
        total = sum(seconds for path, seconds in self._seconds.items() if len(path) == 1)
        rows = [*self._seconds.items(), (("total",), total)]
        lines = (
            f"{seconds:9.4f} {seconds / total:6.1%}  {'  ' * (len(path) - 1)}{path[-1]}"
            for path, seconds in rows
        )
        return "\n".join(["  seconds  share  stage", *lines])


class Statistics(Observer):
    def __init__(self) -> None:
        self._lines: list[str] = []

    def after(self, current: Pass[Any], module: Operation) -> None:
        if counts := +current.statistics:
            self._lines.append(current.name)
            self._lines += (f"{count:9}  {what}" for what, count in counts.most_common())
        current.statistics.clear()

    def __str__(self) -> str:
        return "\n".join(self._lines or ["no pass counted anything"])
