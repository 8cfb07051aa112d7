"""Errors and findings as spans of the text, with their quick fixes."""

from __future__ import annotations

import re
from typing import NamedTuple

from meshir.editor.document import Document
from meshir.editor.tokens import (
    Change,
    Span,
    line_around,
    outside_brackets,
    token_before,
    token_from,
)
from meshir.ir.diagnostics import Diagnostic, Severity, Suggestion


class QuickFix(NamedTuple):
    title: str
    changes: list[Change]


class Problem(NamedTuple):
    span: Span
    severity: Severity
    message: str
    notes: list[tuple[Span, str]]
    fixes: list[QuickFix]
    name: str | None = None  # of a finding


def problem_of(document: Document, fault: Diagnostic) -> Problem:
    message, notes, fixes = str(fault.message), [], []
    for note in fault.notes:
        if (offset := document.offset_of(note.location)) is None:
            message += f"\n{note.message}"
        elif note.location is not fault.token:
            notes.append((_token_span(document.text, offset), str(note.message)))
    offset = document.offset_of(fault.token or fault.location) or 0
    span = _token_span(document.text, offset)
    if fault.suggestion and (word := _misspelt(document, offset, fault.suggestion)):
        right = fault.suggestion.right
        fixes.append(
            QuickFix(f"Change to '{right}'" if right else "Delete it", [Change(*word, right)])
        )
        span = span if span.start <= word.start < span.end else word
    return Problem(span, fault.severity, message, notes, fixes)


def _token_span(text: str, offset: int) -> Span:
    """A bracket stands for all that it holds, and what is missing for the token before it."""
    token, line = token_from(text, offset), line_around(text, offset)
    if token.start > offset or not token.text:
        token = token_before(text, offset) if text[line.start : offset].strip() else token
    elif token.text in ("<", "{", "["):
        token = next(outside_brackets(text, offset, line.end), token)
    return Span(token.start, token.end)


def _misspelt(document: Document, offset: int, suggestion: Suggestion) -> Span | None:
    """The wrong word: at `offset`, or else where it first stands in the rest of the statement."""
    text, wrong = document.text, re.escape(suggestion.wrong)
    statement = document.statement_at(offset)
    end = max(statement.end if statement else 0, line_around(text, offset).end)
    found = re.compile(rf"[%@\"]?({wrong})").match(text, offset) or re.compile(
        rf"(?:(?<![\w$%])|(?<=\dx))({wrong})(?![\w$])"
    ).search(text, offset, end)
    return Span(*found.span(1)) if found else None
