"""Errors, warnings and remarks as data, rendered in one place."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, Self

from meshir.ir.locations import UNKNOWN_LOCATION, Location, TextLocation

Severity = Literal["error", "warning", "remark", "note"]
Painter = Callable[[str, str], str]  # (role, text) to decorated text; roles: a severity, "caret"
_WIDEST_EXCERPT = 160
_LONGEST_MESSAGE = 2000


class Suggestion(NamedTuple):
    wrong: str
    right: str


class Hint(str):
    """Text that makes a suggestion. It keeps that through `+`, up to the `Diagnostic`."""

    suggestion: Suggestion

    @staticmethod
    def of(text: str, wrong: str, right: str) -> Hint:
        hint = Hint(text)
        hint.suggestion = Suggestion(wrong, right)
        return hint

    def __add__(self, after: str) -> Hint:
        return Hint.of(f"{self}{after}", *self.suggestion)

    def __radd__(self, before: str) -> Hint:
        return Hint.of(f"{before}{self}", *self.suggestion)


class Diagnostic:
    """A message about a place. `excerpt` shows the IR there when no source text does.

    `token` is the very text at fault, where `location` is that of a whole op.
    """

    def __init__(
        self, severity: Severity, location: Location | None, message: str, excerpt: str = ""
    ) -> None:
        self.severity = severity
        self.location = location or UNKNOWN_LOCATION
        self.message = str(message)
        self.suggestion = message.suggestion if isinstance(message, Hint) else None
        self.token: Location | None = None
        self.excerpt = excerpt
        self.notes: list[Diagnostic] = []

    def note(self, location: Location | None, message: str) -> Self:
        self.notes.append(Diagnostic("note", location, message))
        return self

    @property
    def line(self) -> int:
        """Counted from 1; 0 if unknown."""
        position = self.location.position()
        return position.line if position else 0

    @property
    def column(self) -> int:
        position = self.location.position()
        return position.column if position else 0

    def render(self, paint: Painter = lambda role, text: text) -> str:
        position = self.location.position()
        place = f"{position}: " if position else ""
        message = printable(_shortened(self.message))
        lines = [f"{place}{paint(self.severity, self.severity + ':')} {message}"]
        notes = list(self.notes)
        if text := next((at for at in self.location.walk() if isinstance(at, TextLocation)), None):
            source_line, indent = _excerpt(text)
            lines += [source_line, indent + paint("caret", "^")]
            if self.severity != "note" and text.origin and (origin := text.origin.position()):
                notes.append(Diagnostic("note", origin, "the op was made from this line"))
        elif self.excerpt:
            lines.append(self.excerpt)
        return "\n".join([*lines, *(note.render(paint) for note in notes)])

    def __str__(self) -> str:
        return self.render()


class Error(Exception):
    """A fault in the input: one or more diagnostics."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__(self.diagnostics)

    @classmethod
    def at(cls, location: Location | None, message: str) -> Self:
        """Without a location, whoever knows the place fills it in with `locate`."""
        return cls([Diagnostic("error", location, message)])

    def note(self, location: Location | None, message: str) -> Self:
        self.diagnostics[-1].note(location, message)
        return self

    def note_token(self, location: Location, what: str) -> Self:
        self.diagnostics[-1].token = location
        return self.note(location, f"{what} is written here")

    def locate(self, location: Location) -> Self:
        for diagnostic in self.diagnostics:
            if diagnostic.location is UNKNOWN_LOCATION:
                diagnostic.location = location
        return self

    @property
    def line(self) -> int:
        return self.diagnostics[0].line

    @property
    def column(self) -> int:
        return self.diagnostics[0].column

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


def did_you_mean(word: str, choices: Iterable[str], spell: Callable[[str], str] = repr) -> str:
    """A clause to append to a message, or "" if no choice is near `word`."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in choices}
    written, word = word, word.lower()[:200]
    nearest = get_close_matches(word, by_lower_case, n=5)
    # Two swapped letters are the likeliest slip, and then a missing last one.
    nearest.sort(key=lambda choice: (sorted(choice) != sorted(word), choice[:-1] != word))
    if not nearest:
        return ""
    meant = by_lower_case[nearest[0]]
    return Hint.of(f"; did you mean {spell(meant)}?", written, meant)


_collected: ContextVar[list[Diagnostic] | None] = ContextVar("diagnostics", default=None)


def report(diagnostic: Diagnostic) -> None:
    """Give a warning or remark. Uncollected, a warning is a Python warning and a remark is lost."""
    collected = _collected.get()
    if collected is not None:
        collected.append(diagnostic)
    elif diagnostic.severity == "warning":
        position = diagnostic.location.position()
        filename = position.filename if position else "<unknown>"
        warnings.warn_explicit(diagnostic.message, UserWarning, filename, diagnostic.line)


@contextmanager
def collect_diagnostics() -> Iterator[list[Diagnostic]]:
    """Gather the warnings and remarks given inside the `with` block."""
    collected: list[Diagnostic] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def _excerpt(location: TextLocation) -> tuple[str, str]:
    """The source line, cut to a window if it is long, and the indent that reaches the place."""
    line = location.source.line_at(location.offset)
    column = location.position().column - 1
    start = 0 if column < _WIDEST_EXCERPT - 20 else column - _WIDEST_EXCERPT // 2
    end = start + _WIDEST_EXCERPT
    lead = "..." * (start > 0)
    indent = "".join(c if c == "\t" else " " for c in lead + line[start:column])
    return printable(lead + line[start:end] + "..." * (end < len(line))), indent


def _shortened(message: str) -> str:
    half = _LONGEST_MESSAGE // 2
    return f"{message[:half]} ... {message[-half:]}" if len(message) > 2 * half else message


def printable(text: str) -> str:
    """Control characters from a file must not reach the terminal."""
    return "".join(
        c if c.isprintable() or c in "\t\n" else "\N{REPLACEMENT CHARACTER}" for c in text
    )
