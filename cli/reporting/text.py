"""A report on standard output: drawn by Rich for a terminal, and plain for anything else."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from meshir.advice.report.rendering import plain_text
from meshir.advice.report.tables import Table
from meshir.advice.report.verdict import Statement
from meshir.cli.files import write_text
from meshir.cli.terminal import uses_colour
from meshir.ir.diagnostics import printable

_ROOMY = 100  # columns of a terminal
_TONES = {"good": "bold green", "bad": "bold red", "plain": "bold"}


def show_report(heading: str, verdict: Iterable[Statement], tables: Sequence[Table]) -> None:
    if sys.stdout.isatty():
        _draw(heading, verdict, tables)
    else:
        write_text("-", plain_text(heading, verdict, tables) + "\n")


def _draw(heading: str, verdict: Iterable[Statement], tables: Sequence[Table]) -> None:
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    def literal(text: str, style: str = "") -> Text:
        return Text(printable(text), style)  # a bare string would be read as markup

    console = Console(color_system="auto" if uses_colour(sys.stdout) else None)
    gap = 2 if console.width >= _ROOMY else 1
    console.print(literal(heading, "bold"))
    for claim, grounds, tone in verdict:
        console.print(literal(claim, _TONES[tone]), literal(f": {grounds}."), sep="")
    for table in tables:
        console.print(literal(""), literal(table.caption, "bold cyan"), sep="\n")
        drawn = RichTable(
            box=None,
            show_header=bool(table.columns),
            header_style="dim",
            padding=(0, 0, 0, gap),
        )
        widths = _fitted(table, console.width - gap * len(table.alignment))
        for index, (side, width) in enumerate(zip(table.alignment, widths)):
            drawn.add_column(
                table.columns[index] if table.columns else "",
                justify="left" if side == "<" else "right",
                style="" if side == "<" else "bold",
                width=width,
                overflow="fold",
            )
        for row in table.rows:
            drawn.add_row(*map(literal, row.cells))
        if table.rows:
            console.print(drawn)
        for note in table.notes:
            console.print(literal(" " * gap + note, "dim"))


def _fitted(table: Table, room: int) -> list[int]:
    """Widths of columns. Rich alone would break a word in one while another could still wrap."""
    columns = list(zip(*table.cells))
    widths = [max(map(len, column)) for column in columns]
    for index, (column, side) in enumerate(zip(columns, table.alignment)):
        if side == "<" and (excess := sum(widths) - room) > 0:
            longest_word = max(map(len, " ".join(column).split()), default=0)
            widths[index] = max(longest_word, widths[index] - excess)
    return widths
