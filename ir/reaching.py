"""The search of a graph, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


def reached(starts: Iterable[T], successors: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """`starts` and all that they lead to, once each: depth first, and the last listed first."""
    pending, seen = list(starts), set()
    while pending:
        if (current := pending.pop()) not in seen:
            seen.add(current)
            yield current
            pending += successors(current)
