"""Tables as text: drawn by Rich for a terminal, and plain for anything else."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

from meshir.cli.files import write_text
from meshir.cli.reporting.tables import Table
from meshir.cli.terminal import uses_colour
from meshir.ir.diagnostics import printable


def show_tables(heading: str, tables: Sequence[Table]) -> None:
    if sys.stdout.isatty():
        _draw(heading, tables)
    else:
        lines = [heading, *(line for table in tables for line in _plain(table))]
        write_text("-", "".join(f"{printable(line).rstrip()}\n" for line in lines))


def _plain(table: Table) -> Iterator[str]:
    yield from ("", table.title if table.rows else f"{table.title}: none")
    if table.rows:
        rows = [cells for cells in (table.columns, *(row.cells for row in table.rows)) if cells]
        widths = [max(map(len, column)) for column in zip(*rows)]
        for cells in rows:
            columns = zip(cells, table.alignment, widths)
            yield "".join(f"  {cell:{side}{width}}" for cell, side, width in columns)
    yield from (f"  {note}" for note in table.notes)


def _draw(heading: str, tables: Sequence[Table]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    def literal(text: str, style: str = "") -> Text:
        return Text(printable(text), style)  # a bare string would be read as markup

    console = Console(color_system="auto" if uses_colour(sys.stdout) else None)
    console.print(literal(heading, "bold"))
    for table in tables:
        title = table.title if table.rows else f"{table.title}: none"
        console.print(literal(""), literal(title, "bold cyan"), sep="\n")
        drawn = RichTable(
            box=box.SIMPLE_HEAD,
            show_header=bool(table.columns),
            show_edge=False,
            header_style="dim",
            collapse_padding=True,
        )
        for index, side in enumerate(table.alignment):
            drawn.add_column(
                table.columns[index] if table.columns else "",
                justify="left" if side == "<" else "right",
                style="" if side == "<" else "bold",
                no_wrap=side == ">" or not index,
                overflow="fold",
            )
        for row in table.rows:
            drawn.add_row(*map(literal, row.cells))
        if table.rows:
            console.print(drawn)
        for note in table.notes:
            console.print(literal(f" {note}", "dim"))
