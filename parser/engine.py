"""Runs LALR tables over a source. Declared terminals, the islands, are read by a subclass."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from meshir.ir.diagnostics import Error
from meshir.ir.locations import Source, TextLocation
from meshir.ir.syntax import ValueName
from meshir.parser.syntax_errors import unexpected_token
from meshir.parser.tables import END, ISLANDS, KEEP, SPLICE, Tables

_ISLANDS = tuple(ISLANDS.values())
_LOCATED: Any = object()  # the one action that needs a position


class Grammar:
    """Tables together with the actions of their rules."""

    def __init__(self, tables: Tables, actions: Mapping[str, Callable[..., Any]]) -> None:
        self.tables = tables
        actions = {**actions, "located": _LOCATED}
        self.rules = [
            (name, length, plan, actions.get(action), inlined)
            for name, length, plan, action, inlined in tables.rules
        ]
        self.islands = [[key for key in _ISLANDS if key in row] for row in tables.rows]
        self.value_terminal = tables.scanner.groupindex["VALUE"]


class Engine:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = source.text
        self.offset = 0  # the end of the last token read

    def starts_island(self, island: int, token: str) -> bool:
        raise NotImplementedError

    def read_island(self, island: int, stack: list[Any]) -> Any:
        """Read from `offset`, the island's first token. `stack` has what came before."""
        raise NotImplementedError

    def at(self, offset: int) -> TextLocation:
        return TextLocation(self.source, offset)

    def can_start(self, grammar: Grammar, rule: str) -> bool:
        """Whether the next token can be the first of `rule`, which starts with no island."""
        match: Any = grammar.tables.scanner.match(self.text, self.offset)
        row = grammar.tables.rows[grammar.tables.entry_points[rule][0]]
        return match.lastindex in row or match[match.lastindex] in row

    def read(self, grammar: Grammar, rule: str) -> Any:
        """The value of the longest `rule` that starts at `offset`."""
        tables, text, rules, islands = grammar.tables, self.text, grammar.rules, grammar.islands
        rows, gotos, scan = tables.rows, tables.gotos, tables.scanner.match
        state, final_state = tables.entry_points[rule]
        states, offsets, stack = [state], list[int](), list[Any]()
        match: Any = None
        while True:
            if match is None:
                match = scan(text, self.offset)
                terminal = match.lastindex
                token, start = match[terminal], match.start(terminal)
            row, island = rows[state], 0
            action = row.get(token)
            if action is None and (action := row.get(terminal)) is None:
                for island in islands[state]:
                    if self.starts_island(island, token):
                        break
                else:
                    if state == final_state:
                        return stack[-1]
                    island = END  # whatever follows the rule is for the caller
                if (action := row.get(island)) is None:
                    viable = [key for key in row if _can_follow(tables, states, key)]
                    raise unexpected_token(self.source, tables, viable, self.offset, match)
            if action >= 0:
                if island:
                    self.offset = start
                    stack.append(self.read_island(island, stack))
                else:
                    self.offset = match.end()
                    is_value = terminal == grammar.value_terminal
                    stack.append(ValueName(token[1:], self.at(start)) if is_value else token)
                offsets.append(start)
                states.append(state := action)
                match = None
                continue
            name, length, plan, build, inlined = rules[~action]
            base = len(stack) - length
            value: Any = _children(plan, stack, base)
            first = offsets[base] if length else start
            if inlined and len(value) == 1:
                value = value[0]
            elif build is _LOCATED:
                value = value[0], self.at(first)
            elif build is not None:
                try:
                    value = build(*value)
                except Error as error:
                    raise error.locate(self.at(first)) from None
            stack[base:], offsets[base:] = (value,), (first,)
            states[base + 1 :] = (state := gotos[states[base]][name],)


def _can_follow(tables: Tables, states: list[int], key: int | str) -> bool:
    """LALR merges states, so a row also has tokens that would fail after some reductions."""
    states = list(states)
    while (action := tables.rows[states[-1]].get(key)) is not None and action < 0:
        name, length, *_ = tables.rules[~action]
        del states[len(states) - length :]
        states.append(tables.gotos[states[-1]][name])
    return action is not None


def _children(plan: tuple[tuple[int, int], ...], stack: list[Any], base: int) -> list[Any]:
    children: list[Any] = []
    for step, index in plan:
        if step == KEEP:
            children.append(stack[base + index])
        elif step != SPLICE:
            children.append(None)
        elif children:
            children += stack[base + index]
        else:
            children = stack[base + index]  # grown in place, so that long lists take linear time
    return children
