"""A line on the terminal that says what a long run is doing. Elsewhere it does nothing."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from typing import TYPE_CHECKING, Any, TextIO

from meshir.ir.operation import Operation
from meshir.passes.base import Pass
from meshir.passes.manager import Observer

if TYPE_CHECKING:
    from threading import Event

_CLEAR_LINE = "\r\x1b[K"
_SECONDS_PER_FRAME = 0.1


class Progress(Observer):
    """Put work in `with progress.stage("name")`, and give it to a `PassManager` to name passes.

    The line appears `delay` seconds after this object was made, so a quick run shows nothing, and
    is gone when the outermost stage ends. Print nothing else within a stage.
    """

    def __init__(self, stream: TextIO | None = None, delay: float = 0.5) -> None:
        self._stream = stream or sys.stderr
        self.is_enabled = self._stream.isatty() and os.environ.get("TERM") != "dumb"
        self._delay = delay
        self._start = time.monotonic()
        self._path: list[str] = []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        depth = len(self._path)
        self._path.append(name)
        try:
            if self.is_enabled and not depth:
                with self._showing():
                    yield
            else:
                yield
        finally:
            del self._path[depth:]  # with the passes that an error cut short

    def before(self, current: Pass[Any], module: Operation) -> None:
        self._path.append(current.name)

    def after(self, current: Pass[Any], module: Operation) -> None:
        self._path.pop()

    @contextmanager
    def _showing(self) -> Iterator[None]:
        from threading import Event, Thread

        done = Event()
        painter = Thread(target=self._paint_until, args=(done,), daemon=True)
        painter.start()
        try:
            yield
        finally:
            done.set()
            painter.join()

    def _paint_until(self, done: Event) -> None:
        if done.wait(max(0, self._start + self._delay - time.monotonic())):
            return
        with suppress(OSError):  # the terminal has gone, and the work goes on
            for spinner in cycle("|/-\\"):
                self._write(self._line(spinner))
                if done.wait(_SECONDS_PER_FRAME):
                    break
            self._write("")

    def _line(self, spinner: str) -> str:
        path = self._path[:]
        doing = ": ".join(path[:1] + path[1:][-1:])
        line = f"{spinner} {time.monotonic() - self._start:.1f}s {doing}"
        width = os.get_terminal_size(self._stream.fileno()).columns or 80
        return line[: width - 1]  # a line that wraps could not be cleared

    def _write(self, line: str) -> None:
        self._stream.write(_CLEAR_LINE + line)
        self._stream.flush()
