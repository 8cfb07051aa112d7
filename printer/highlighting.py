"""Coloured IR, for IPython's terminal and for notebooks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from meshir.ir.operation import Operation

_MOST_LINES, _LONGEST_LINE = 2000, 2000
_TOKENS = r"""
    (?P<string>"(?:[^"\\\n]|\\.)*")
  | (?P<value>[%^][\w$.\#-]+)
  | (?P<symbol>@[\w$.]+)
  | (?P<type>\btensor<[^<>]*(?:<[^<>]*>[^<>]*)?>|![\w.]+)
  | (?P<attribute>\#[\w.]+)
  | (?P<op>\b(?:[a-z_]\w*\.[\w.]+(?![\w.]*\ =)|module|return|call)\b)
  | (?P<number>(?<![\w.])-?\d[\w.+-]*)
"""
# For each kind of token, a CSS colour that reads on light and on dark, and an ANSI colour.
_COLOURS = {
    "string": ("#3a9440", 32),
    "value": ("#2f81d6", 34),
    "symbol": ("#b8860b", 33),
    "type": ("#159a9c", 36),
    "attribute": ("#b8860b", 33),
    "op": ("#a55fd3", 35),
    "number": ("#d1603d", 31),
}


def _pieces(op: Operation) -> Iterator[tuple[str | None, str]]:
    """The text, shortened to what a screen can use, as pieces that each have a kind or none."""
    lines = op.to_text().splitlines()
    shown = [line[:_LONGEST_LINE] + " ..." * (len(line) > _LONGEST_LINE) for line in lines]
    if len(shown) > _MOST_LINES:
        shown[_MOST_LINES:] = [f"// {len(lines) - _MOST_LINES} more lines; print() shows all"]
    text, end = "\n".join(shown), 0
    for match in re.finditer(_TOKENS, text, re.VERBOSE):
        yield None, text[end : match.start()]
        yield match.lastgroup, match[0]
        end = match.end()
    yield None, text[end:]


def to_html(op: Operation) -> str:
    from html import escape

    spans = (
        f'<span style="color:{_COLOURS[kind][0]}">{escape(text)}</span>' if kind else escape(text)
        for kind, text in _pieces(op)
    )
    return f'<pre style="white-space:pre;overflow-x:auto">{"".join(spans)}</pre>'


def to_ansi(op: Operation) -> str:
    is_plain = bool(os.environ.get("NO_COLOR"))
    return "".join(
        f"\x1b[{_COLOURS[kind][1]}m{text}\x1b[0m" if kind and not is_plain else text
        for kind, text in _pieces(op)
    )
