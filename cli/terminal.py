"""The standard streams. Messages go to standard error, in colour only on a terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, TextIO

from meshir.ir.diagnostics import Diagnostic, Error

_COLOURS = {"error": "1;31", "warning": "1;35", "remark": "1;34", "note": "1;36", "caret": "1;32"}


def uses_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _paint(role: str, text: str) -> str:
    return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if uses_colour(sys.stderr) else text


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        say(diagnostic.render(_paint))


def say(message: object) -> None:
    """Print to standard error. If nobody can hear it, the exit status still tells."""
    try:
        print(message, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def show(text: str) -> None:
    with standard_output():
        print(text, end="")


@contextmanager
def standard_output() -> Iterator[BinaryIO]:
    """A reader that has had enough ends the block, but not the command: its verdict is to come."""
    try:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except OSError as error:
        _discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise Error.at(None, f"cannot write the output: {error.strerror}") from None


def _discard(stream: TextIO) -> None:
    """Send the rest nowhere, or Python would fail again when it flushes at exit."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
