"""The one way from the IR back up to the printer."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from meshir.ir.operation import Operation


class PrinterHook(Protocol):
    def to_text(self, op: Operation, generic: bool, debug_info: bool) -> str: ...

    def excerpt(self, op: Operation) -> str: ...

    def to_html(self, op: Operation) -> str: ...

    def to_ansi(self, op: Operation) -> str: ...


def printer() -> PrinterHook:
    return import_module("meshir.printer")
