"""Lark compiles a grammar; this flattens its LALR tables to plain data that loads without Lark."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from lark import Lark
from lark.exceptions import LarkError
from lark.grammar import Rule
from lark.lexer import Lexer, PatternStr
from lark.parsers.lalr_analysis import Shift

from meshir.ir.diagnostics import Error
from meshir.parser.tables import BLANKS, END, ISLANDS, TableData


class _NoLexer(Lexer):
    def __init__(self, configuration: object) -> None:
        pass

    def lex(self, lexer_state: Any, parser_state: Any) -> Any:
        raise NotImplementedError


def build_tables(name: str, grammar: str, starts: Sequence[str]) -> TableData:
    try:
        lark = Lark(grammar, parser="lalr", lexer=_NoLexer, start=["token", *starts])
    except LarkError as error:
        raise Error.at(None, f"the grammar of the {name} dialect is faulty: {error}") from None
    table = lark.parser.parser.parser.parse_table
    literals = {
        t.name: t.pattern.value for t in lark.terminals if isinstance(t.pattern, PatternStr)
    }
    patterns = {t.name: t.pattern.to_regexp() for t in lark.terminals if t.name not in literals}
    order = sorted(patterns, key=lambda terminal: terminal != "PUNCTUATION")  # the commonest first
    named = "|".join(f"(?P<{terminal}>{patterns[terminal]})" for terminal in order)
    scanner = rf"{BLANKS}(?:{named}|(?P<STRAY>[\s\S])|(?P<EOF>\Z))"
    keys: dict[str, int | str] = {"$END": END, **ISLANDS, **re.compile(scanner).groupindex}
    keys.update(literals)
    rules = {rule: index for index, rule in enumerate(lark.rules)}
    rows: list[dict[int | str, int]] = [{} for _ in table.states]
    gotos: list[dict[str, int]] = [{} for _ in table.states]
    for state, entries in table.states.items():
        for symbol, (action, target) in entries.items():
            if symbol in keys:
                rows[state][keys[symbol]] = target if action is Shift else ~rules[target]
            else:
                gotos[state][str(symbol)] = target
    entry_points = {s: (table.start_states[s], table.end_states[s]) for s in starts}
    return scanner, patterns, rows, gotos, [_flatten(rule) for rule in rules], entry_points


def _flatten(rule: Rule) -> tuple[str, int, tuple[int, ...], tuple[int, ...], str, bool]:
    """A rule's name and length, its picks and splices, its action, and whether it is `?inline`.

    The picks index its children from the top of the stack, or are 0 where a child is absent.
    The splices are those picks that hold a list of children, from a rule named `_like_this`.
    """
    length = len(rule.expansion)
    symbols = enumerate(rule.expansion, -length)
    picks, splices = [], []
    for is_absent in rule.options.empty_indices or [False] * length:
        index, symbol = (0, None) if is_absent else next(symbols)
        if rule.options.keep_all_tokens or not getattr(symbol, "filter_out", False):
            picks.append(index)
        if symbol is not None and not symbol.is_term and symbol.name.startswith("_"):
            splices.append(index)
    name = str(rule.origin.name)
    inlined = rule.options.expand1 and not rule.alias
    return name, length, tuple(picks), tuple(splices), str(rule.alias or name), inlined
