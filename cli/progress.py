"""A line on the terminal that says what a long run is doing. Elsewhere it does nothing."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TextIO

from meshir.ir.operation import Operation
from meshir.passes.base import Pass
from meshir.passes.manager import Observer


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
        from threading import Timer

        with ExitStack() as shown:
            wait = self._start + self._delay - time.monotonic()
            timer = Timer(wait, lambda: shown.enter_context(self._spinning()))
            timer.start()
            try:
                yield
            finally:
                timer.cancel()
                timer.join()

    @contextmanager
    def _spinning(self) -> Iterator[None]:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        def line() -> Spinner:
            doing = ": ".join(self._path[:1] + self._path[1:][-1:])
            spinner.update(text=Text(f"{time.monotonic() - self._start:.1f}s {doing}"))
            return spinner

        spinner, console = Spinner("line"), Console(file=self._stream)
        live = Live(console=console, get_renderable=line, transient=True, redirect_stdout=False)
        with suppress(OSError), live:  # if the terminal has gone, the work still counts
            console.show_cursor()  # or a run that is killed would leave it hidden
            yield
