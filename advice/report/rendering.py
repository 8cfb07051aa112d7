"""A report as plain text, and as HTML for a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from meshir.advice.report.data import Report
from meshir.advice.report.tables import TOP, Table, report_tables
from meshir.advice.report.verdict import Statement, heading, verdict
from meshir.ir.diagnostics import printable


def as_text(report: Report) -> str:
    return plain_text(heading(report), verdict(report), _tables(report))


def plain_text(title: str, statements: Iterable[Statement], tables: Iterable[Table]) -> str:
    lines = [title, *map(str, statements), *(line for table in tables for line in _lines(table))]
    return "\n".join(printable(line).rstrip() for line in lines)


def as_html(report: Report) -> str:
    """Without colours or fonts, so that it takes those of the notebook."""
    parts = [f"<p>{_text(heading(report))}</p>"]
    parts += (f"<p><b>{claim}</b>: {_text(grounds)}.</p>" for claim, grounds, _ in verdict(report))
    for table in _tables(report):
        parts.append(f"<h4>{_text(table.caption)}</h4>")
        if table.rows:
            rows = [_row("th", table.columns, table.alignment)] if table.columns else []
            rows += (_row("td", row.cells, table.alignment) for row in table.rows)
            parts.append(f"<table>{''.join(rows)}</table>")
        parts += (f"<p><small>{_text(note)}</small></p>" for note in table.notes)
    # The classes keep a notebook from reading `$...$` in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _tables(report: Report) -> list[Table]:
    return [table.shortened(TOP, "") for table in report_tables(report)]


def _lines(table: Table) -> Iterator[str]:
    yield from ("", table.caption)
    if table.rows:
        widths = [max(map(len, column)) for column in zip(*table.cells)]
        for cells in table.cells:
            columns = zip(cells, table.alignment, widths)
            yield "".join(f"  {cell:{side}{width}}" for cell, side, width in columns)
    yield from (f"  {note}" for note in table.notes)


def _row(tag: str, cells: Sequence[str], alignment: str) -> str:
    sides = ("left" if side == "<" else "right" for side in alignment)
    drawn = (f'<{tag} style="text-align:{s}">{_text(c)}</{tag}>' for c, s in zip(cells, sides))
    return f"<tr>{''.join(drawn)}</tr>"


def _text(text: str) -> str:
    return escape(printable(text))
