"""Messages for the user. They go to standard error, in colour only on a terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import TextIO

from meshir.ir.diagnostics import Diagnostic

_COLOURS = {"error": "1;31", "warning": "1;35", "remark": "1;34", "note": "1;36", "caret": "1;32"}


def uses_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _paint(role: str, text: str) -> str:
    return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if uses_colour(sys.stderr) else text


def show_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        print(diagnostic.render(_paint), file=sys.stderr)
