"""Reading types, attributes and locations. Each distinct spelling is parsed once."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from meshir.ir.attributes import OpaqueAttr
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.dialect import Dialect, find_dialect
from meshir.ir.limits import MAX_NESTING
from meshir.ir.locations import Source, TextLocation
from meshir.ir.types import FunctionType, OpaqueType, TensorType
from meshir.parser.aliases import Aliases
from meshir.parser.builtin_actions import BUILTIN_ACTIONS, INTEGER_TYPE, NAMED_TYPES
from meshir.parser.dialect_grammar import grammar_of
from meshir.parser.engine import Engine, Grammar
from meshir.parser.syntax_errors import describe_token
from meshir.parser.tables import (
    ATTRIBUTE,
    DICTIONARY,
    LOCATION,
    REGION,
    TYPE,
    Tables,
    bundled_grammar,
    load_tables,
)

_RULES = {TYPE: "type", ATTRIBUTE: "attribute", DICTIONARY: "dictionary", LOCATION: "location"}

# Guesses at where a term ends, for looking it up unparsed. A guess is remembered only once a parse
# has ended there, and each ends in or before a closing bracket, which nothing can continue.
_LONGEST_REMEMBERED = 4096
_BRACED = r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"
_EXTENTS = {
    TYPE: re.compile(r"(?:\([^()]*+\) -> )?tensor<[^<>]*+>|\w++(?=>)"),
    DICTIONARY: re.compile(_BRACED),
    ATTRIBUTE: re.compile(
        rf"{_BRACED}|(?:#sdy\.\w++|#stablehlo[.\w]*+|array)<(?:[^<>]++|<[^<>]*+>)*+>"
    ),
    LOCATION: re.compile(r"loc\([^()]*+\)"),
}
_FUNCTION_TYPE = re.compile(r"\(([^()]*+)\) -> (?:\(([^()]*+)\)|(tensor<[^<>]*+>))")

# Builtin types and attributes that no StableHLO op takes. They are carried as text.
_OPAQUE_TYPES = ("memref", "vector")
_OPAQUE_ATTRIBUTES = ("affine_map", "affine_set", "sparse", "strided")
# How the terms start that `_read_term` takes without the grammar: a terminal, or a word.
_OTHER_STARTS = {TYPE: ("BANG_NAME", _OPAQUE_TYPES), ATTRIBUTE: ("HASH_NAME", _OPAQUE_ATTRIBUTES)}
_BRACKET = re.compile(r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"|->|[][(){}<>]')
_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}


class FatalError(Error):
    """An error after which reading stops."""


@cache
def core_tables() -> Tables:
    starts = ["statement", "generic_op", *_RULES.values()]
    return load_tables("mlir", bundled_grammar("mlir.lark"), starts)


def _can_start(island: int, token: str) -> bool:
    """Whether `token` is in the island's FIRST set, which is the first row of its rule's table."""
    if island == REGION:
        return token == "{"
    tables = core_tables()
    first = tables.rows[tables.entry_points[_RULES[island]][0]]
    match: Any = tables.scanner.match(token)
    terminal, words = _OTHER_STARTS.get(island, ("", ()))
    if token in first or token in words or match.lastgroup == terminal:
        return True
    if island == TYPE and match.lastgroup == "NAME":  # the grammar takes any name for a scalar
        return token in NAMED_TYPES or INTEGER_TYPE.fullmatch(token) is not None
    return match.lastindex in first or any(_can_start(i, token) for i in _RULES if i in first)


class TermReader(Engine):
    def __init__(self, source: Source, actions: dict[str, Any], use_caches: bool) -> None:
        super().__init__(source)
        self.aliases = Aliases()
        self.core = Grammar(core_tables(), BUILTIN_ACTIONS | self.aliases.actions() | actions)
        self._extents = _EXTENTS if use_caches else {}
        self._terms: dict[str, Any] = {}
        self._starts: dict[tuple[int, str], bool] = {}
        self.depth = 0

    def peek(self) -> tuple[str, int]:
        """The next token and where it starts."""
        match: Any = self.core.tables.scanner.match(self.text, self.offset)
        return match[match.lastindex], match.start(match.lastindex)

    def take(self, expected: str | None = None) -> str:
        token, start = self.peek()
        if expected not in (None, token):
            raise Error.at(
                self.at(start), f"expected '{expected}', but found {describe_token(token)}"
            )
        self.offset = start + len(token)
        return token

    def descend(self) -> None:
        """Count a level of nesting. The caller takes it off `depth` again, come what may."""
        if self.depth >= MAX_NESTING:
            message = f"regions, types and attributes nest deeper than the limit of {MAX_NESTING}"
            raise FatalError.at(self.at(self.offset), message)
        self.depth += 1

    def starts_island(self, island: int, token: str) -> bool:
        if (starts := self._starts.get((island, token))) is None:
            starts = self._starts[island, token] = _can_start(island, token)
        return starts

    def read_island(self, island: int, stack: list[Any]) -> Any:
        start, guess = self.offset, None
        if extent := self._extents.get(island):
            guess = extent.match(self.text, start, start + _LONGEST_REMEMBERED)
            if guess and (known := self._terms.get(guess[0])) is not None:
                self.offset = guess.end()
                return known
        self.descend()
        try:
            term = self._read_term(island)
        except Error as error:
            raise error.locate(self.at(start)) from None
        finally:
            self.depth -= 1
        if guess and guess.end() == self.offset:
            self._terms[guess[0]] = term
        return term

    def read_origin(self, place: TextLocation) -> None:
        """Read the `loc(...)` at `offset` as what was written for `place`."""
        place.origin = self.read_island(LOCATION, [])
        self.aliases.deferred.append(place)

    def _read_term(self, island: int) -> Any:
        is_type = island == TYPE
        if self.text[self.offset] == ("!" if is_type else "#"):
            return self._read_extended(self.take())
        if self.text.startswith(_OPAQUE_TYPES if is_type else _OPAQUE_ATTRIBUTES, self.offset):
            return self._read_opaque(self.take(), is_type)
        return (is_type and self._of_known_types()) or self.read(self.core, _RULES[island])

    def _of_known_types(self) -> FunctionType | None:
        """Read a function type, if it only lists types that have been read before."""
        if found := _FUNCTION_TYPE.match(self.text, self.offset):
            known: Callable[[str], Any] = self._terms.get
            inputs, results = (
                tuple(map(known, listed.split(", "))) if listed else ()
                for listed in (found[1], found[2] or found[3])
            )
            if all(isinstance(term, TensorType) for term in inputs + results):
                self.offset = found.end()
                return FunctionType(inputs, results)
        return None

    def _read_extended(self, token: str) -> Any:
        """An alias, `#dialect.name<...>` or `#dialect<name ...>`, or the same with `!`."""
        is_type = token[0] == "!"
        prefix, dot, mnemonic = token[1:].partition(".")
        if not dot and not self.text.startswith("<", self.offset):
            return self.aliases.lookup(token, self.depth)
        dialect = find_dialect(prefix)
        if dialect is None:
            return self._read_opaque(token, is_type)
        if dot:
            return self._read_in_dialect(dialect, mnemonic, is_type)
        self.take("<")
        term = self._read_in_dialect(dialect, self.take(), is_type)
        self.take(">")
        return term

    def _read_in_dialect(self, dialect: Dialect, mnemonic: str, is_type: bool) -> Any:
        readers = dialect.types if is_type else dialect.attributes
        if mnemonic not in readers:
            missing = f"{'type' if is_type else 'attribute'} {describe_token(mnemonic)}"
            hint = did_you_mean(mnemonic, readers)
            raise Error.at(None, f"the {dialect.name} dialect has no {missing}" + hint)
        rule, build = readers[mnemonic]
        return build(self.read(grammar_of(dialect), rule))

    def _read_opaque(self, name: str, is_type: bool) -> Any:
        text = name
        if self.text.startswith("<", self.offset):
            text += self._read_balanced()
        elif name[0] not in "!#":
            raise Error.at(None, f"expected '<' directly after '{name}'")
        if is_type:
            return OpaqueType(text)
        if self.peek()[0] == ":":
            self.take()
            token, self.offset = self.peek()
            if not self.starts_island(TYPE, token):
                raise Error.at(None, f"expected a type, but found {describe_token(token)}")
            text += f" : {self.read_island(TYPE, [])}"
        return OpaqueAttr(text)

    def _read_balanced(self) -> str:
        start, closers = self.offset, []
        for bracket in _BRACKET.finditer(self.text, start):
            if bracket[0] in _CLOSERS:
                closers.append(_CLOSERS[bracket[0]])
            elif len(bracket[0]) == 1 and bracket[0] != (expected := closers.pop()):
                message = f"expected '{expected}', but found '{bracket[0]}'"
                raise Error.at(self.at(bracket.start()), message)
            if not closers:
                self.offset = bracket.end()
                return self.text[start : self.offset]
        raise Error.at(self.at(start), "this '<' is never closed")
