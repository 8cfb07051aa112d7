"""What the IR needs of a printer. The root package supplies one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from meshir.ir.operation import Operation


class PrinterHook(Protocol):
    def to_text(self, op: Operation, generic: bool, debug_info: bool) -> str: ...

    def excerpt(self, op: Operation) -> str: ...

    def to_html(self, op: Operation) -> str: ...

    def to_ansi(self, op: Operation) -> str: ...


_load: Callable[[], PrinterHook]


def install_printer(load: Callable[[], PrinterHook]) -> None:
    global _load
    _load = load


def printer() -> PrinterHook:
    return _load()
