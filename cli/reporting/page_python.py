"""The part of a Python file that goes into a page."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence


def excerpt(lines: Sequence[str], used: Collection[int]) -> dict[int, str]:
    """The functions that the `used` lines are in, by line number; a line not at hand is "".

    Pages get passed on, and the rest of a script may hold keys and paths.
    """
    try:
        shown = set(_around(ast.parse("".join(lines)), used))
    except (SyntaxError, ValueError):
        shown = set()
    return {n: "".join(lines[n - 1 : n]).rstrip() for n in sorted(shown.union(used))}


def _around(node: ast.AST, used: Collection[int]) -> Iterator[int]:
    """Of a function that only holds another, and of a class, just the first line."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt) or not (inside := set(_span(child)).intersection(used)):
            continue
        if isinstance(child, ast.FunctionDef):
            nested = (inner for inner in ast.walk(child) if isinstance(inner, ast.FunctionDef))
            if inside.difference(*(_span(inner) for inner in nested if inner is not child)):
                yield from _span(child)
        yield child.lineno
        yield from _around(child, inside)


def _span(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
