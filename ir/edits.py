"""A count of the edits to all IR, by which a `Rewriter` notices those made past it.

An edit to another module, or on another thread, can only make it report a change too many.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from meshir.ir.values import Value


class _Edits:
    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


EDITS = _Edits()
REPLACED: ContextVar[dict[Value, Value] | None] = ContextVar("replaced", default=None)


@contextmanager
def record_replacements() -> Iterator[dict[Value, Value]]:
    """Gives each value that loses all its uses in the `with` block, and the one that gets them."""
    replaced: dict[Value, Value] = {}
    token = REPLACED.set(replaced)
    try:
        yield replaced
    finally:
        REPLACED.reset(token)
