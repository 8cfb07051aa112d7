"""IR to MLIR text. `Operation.to_text` and error excerpts reach these functions."""

from __future__ import annotations

from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.printer.highlighting import to_ansi, to_html
from meshir.printer.printer import Printer
from meshir.printer.trailers import resource_section

__all__ = ["excerpt", "to_ansi", "to_html", "to_text"]

_NEIGHBOURS = 2


def to_text(op: Operation, generic: bool, debug_info: bool, inline_locations: bool = False) -> str:
    """A whole module ends in a newline. An op inside one has the value names it has there."""
    with bulk_work():
        printer = Printer(_naming_scope(op), generic, debug_info, inline_locations)
        text = printer.op(op)
    if printer.locations:
        text = "\n".join([text, *printer.locations.definitions])
    if op.parent is not None or not op.is_symbol_table:
        return text
    if "dense_resource<" in text:
        return f"{text}\n{resource_section(inner.attributes for inner in op.walk())}"
    return f"{text}\n"


def excerpt(op: Operation) -> str:
    """The op among its neighbours. It may be invalid, so this uses the generic form."""
    printer = Printer(_naming_scope(op), generic=True, debug_info=False)
    shown = [op]
    for _ in range(_NEIGHBOURS):
        shown = [found for found in (shown[0].prev, *shown, shown[-1].next) if found is not None]
    lines = ((found, printer.op(found).partition("\n")) for found in shown)
    return "\n".join(
        f"{'> ' if found is op else '  '}{first[:300]}{' ...' * bool(more or first[300:])}"
        for found, (first, _, more) in lines
    )


def _naming_scope(op: Operation) -> Operation:
    """The function that `op` is in, or failing that the outermost op."""
    while op.parent is not None and not op.parent.is_symbol_table:
        op = op.parent
    return op
