"""Finding one's way in text that may not parse. No token goes beyond its line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

STRING = r'"(?:[^"\\\n]|\\.)*+"'
SYMBOL = rf"@(?:[A-Za-z_][\w$.]*|{STRING})"
_TOKEN = re.compile(
    rf"//[^\r\n]*|{STRING}|{SYMBOL}|%[\w$.-]+(?:#\d+)?|[#!^][\w$.-]+|[\w$.]+|->|\S", re.ASCII
)
_OPENERS, _CLOSERS = ("(", "[", "{", "<"), (")", "]", "}", ">")


class Span(NamedTuple):
    start: int
    end: int


class Token(NamedTuple):
    start: int
    end: int
    text: str


class Change(NamedTuple):
    """Put `text` in the place of a span."""

    start: int
    end: int
    text: str


def tokens(
    text: str, start: int, end: int | None = None, comments: bool = False
) -> Iterator[Token]:
    for found in _TOKEN.finditer(text, start, len(text) if end is None else end):
        if comments or not found[0].startswith("//"):
            yield Token(*found.span(), found[0])


def line_around(text: str, offset: int) -> Span:
    end = text.find("\n", offset)
    return Span(text.rfind("\n", 0, offset) + 1, end if end >= 0 else len(text))


def indent_at(text: str, offset: int) -> str:
    line = text[line_around(text, offset).start : offset]
    return line[: len(line) - len(line.lstrip())]


def token_at(text: str, offset: int) -> Token | None:
    """The token under a cursor, or else the word that it stands just after. It may be a comment."""
    before = None
    for token in tokens(text, *line_around(text, offset), comments=True):
        if token.end > offset:
            is_under = token.start <= offset and not (before and len(token.text) == 1)
            return token if is_under or (token.start <= offset and not before) else before
        before = token if token.end == offset and len(token.text) > 1 else None
    return before


def token_from(text: str, offset: int) -> Token:
    """The next token; an empty one at the end of the text."""
    return next(tokens(text, offset), Token(len(text), len(text), ""))


def token_before(text: str, offset: int) -> Token:
    while offset > 0:
        start = line_around(text, offset).start
        if earlier := list(tokens(text, start, offset)):
            return earlier[-1]
        offset = start - 1
    return Token(0, 0, "")


def matches_in_code(text: str, pattern: str, start: int, end: int) -> Iterator[Token]:
    """The whole tokens that start as `pattern` does. Each line is cut into tokens at most once."""
    search, done = re.compile(pattern, re.ASCII), start
    while found := search.search(text, done, end):
        line = line_around(text, found.start())
        inside = (token for token in tokens(text, *line) if start <= token.start < end)
        yield from (token for token in inside if search.match(token.text))
        done = line.end + 1


def outside_brackets(text: str, start: int, end: int | None = None) -> Iterator[Token]:
    """Tokens up to an unmatched closer, with each bracketed part as one, named by its opener."""
    depth, opener = 0, None
    for token in tokens(text, start, end):
        if token.text in _OPENERS:
            depth, opener = depth + 1, opener if depth else token
        elif token.text in _CLOSERS:
            if (depth := depth - 1) < 0:
                return
            if depth == 0 and opener:
                yield opener._replace(end=token.end)
        elif depth == 0:
            yield token


def listed_in(text: str, opener: int) -> list[list[Token]]:
    """The items between commas in the brackets that open here."""
    items: list[list[Token]] = [[]]
    for token in outside_brackets(text, opener + 1):
        if token.text == ",":
            items.append([])
        else:
            items[-1].append(token)
    return items if items[0] else []
