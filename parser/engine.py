"""Runs LALR tables over a source. Declared terminals, the islands, are read by a subclass."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

from meshir.ir.diagnostics import Error
from meshir.ir.locations import Source, TextLocation
from meshir.ir.syntax import ValueName
from meshir.parser.syntax_errors import unexpected_token
from meshir.parser.tables import END, ISLANDS, Tables

_ISLANDS = tuple(ISLANDS.values())
_LOCATED: Any = object()  # the one action that needs a position


class Grammar:
    """Tables together with the actions of their rules."""

    def __init__(self, tables: Tables, actions: Mapping[str, Callable[..., Any]]) -> None:
        self.tables = tables
        actions = {**actions, "located": _LOCATED}
        self.rules = [
            (name, length, _picker(picks, splices), actions.get(action), inlined)
            for name, length, picks, splices, action, inlined in tables.rules
        ]
        self.omissions = {~i for i, rule in enumerate(tables.rules) if rule[4] == "no_types"}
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

    def ends_op(self, match: re.Match[str]) -> bool:
        """Whether an op that leaves out its types may end before this token."""
        return True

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
        (state, final_state), value_terminal = tables.entry_points[rule], grammar.value_terminal
        # Three stacks of equal height. The None at the bottom serves for absent children.
        states, offsets = [state], [0]
        stack: list[Any] = [None]
        match: Any = None
        while True:
            if match is None:
                match = scan(text, self.offset)
                terminal = match.lastindex
                token, (start, end) = match[terminal], match.span(terminal)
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
                if (action := row.get(island)) is None or (
                    action in grammar.omissions and island == END and not self.ends_op(match)
                ):
                    viable = [key for key in row if _can_follow(tables, states, key)]
                    raise unexpected_token(self.source, tables, viable, self.offset, match)
            if action >= 0:
                if island:
                    self.offset = start
                    stack.append(self.read_island(island, stack))
                else:
                    self.offset = end
                    is_value = terminal == value_terminal
                    stack.append(ValueName(token[1:], self.at(start)) if is_value else token)
                offsets.append(start)
                states.append(state := action)
                match = None
                continue
            name, length, pick, build, inlined = rules[~action]
            value: Any = pick(stack)
            first = offsets[-length] if length else start
            if inlined and len(value) == 1:
                value = value[0]
            elif build is _LOCATED:
                value = value[0], self.at(first)
            elif build is not None:
                try:
                    value = build(*value)
                except Error as error:
                    raise error.locate(self.at(first)) from None
            else:
                value = list(value) if type(value) is tuple else value
            if length == 1:
                stack[-1] = value
                state = states[-1] = gotos[states[-2]][name]
                continue
            if length:
                del stack[-length:], offsets[-length:], states[-length:]
            stack.append(value)
            offsets.append(first)
            states.append(state := gotos[states[-1]][name])


def _can_follow(tables: Tables, states: list[int], key: int | str) -> bool:
    """LALR merges states, so a row also has tokens that would fail after some reductions."""
    states = list(states)
    while (action := tables.rows[states[-1]].get(key)) is not None and action < 0:
        name, length, *_ = tables.rules[~action]
        del states[len(states) - length :]
        states.append(tables.gotos[states[-1]][name])
    return action is not None


def _picker(picks: tuple[int, ...], splices: tuple[int, ...]) -> Callable[[list[Any]], Any]:
    """What takes the children of a rule from the stack."""
    if splices:
        return partial(_spliced, picks, splices)
    if len(picks) > 1:
        return itemgetter(*picks)
    return itemgetter(slice(picks[0], picks[0] + 1 or None) if picks else slice(0))


def _spliced(picks: tuple[int, ...], splices: tuple[int, ...], stack: list[Any]) -> list[Any]:
    children: list[Any] = []
    for index in picks:
        if index not in splices:
            children.append(stack[index])
        elif children:
            children += stack[index]
        else:
            children = stack[index]  # grown in place, so that long lists take linear time
    return children
