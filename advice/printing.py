"""Results that are lists to a program, and read as the terminal shows them to a person."""

from __future__ import annotations

import html
from typing import TypeVar

T = TypeVar("T")


class PrintedList(list[T]):
    """A subclass says how it reads, in `__str__`."""

    def __str__(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return preformatted(str(self))


def preformatted(text: str) -> str:
    """HTML that shows the text as a terminal would."""
    return f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'
