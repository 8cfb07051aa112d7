"""Reading types, attributes and locations. Each distinct spelling is parsed once."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from meshir.ir.attributes import OpaqueAttr
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.dialect import Dialect, find_dialect
from meshir.ir.limits import MAX_NESTING
from meshir.ir.locations import Source, TextLocation
from meshir.ir.types import OpaqueType
from meshir.parser.aliases import Aliases
from meshir.parser.builtin_actions import BUILTIN_ACTIONS, INTEGER_TYPE, NAMED_TYPES
from meshir.parser.dialect_grammar import grammar_of
from meshir.parser.engine import Engine, Grammar
from meshir.parser.syntax_errors import describe_token
from meshir.parser.tables import (
    ATTRIBUTE,
    DICTIONARY,
    LOCATION,
    TYPE,
    Tables,
    bundled_grammar,
    load_tables,
)

_RULES = {TYPE: "type", ATTRIBUTE: "attribute", DICTIONARY: "dictionary", LOCATION: "location"}

# Guesses at where a term ends, for looking it up unparsed. A guess is remembered only once a parse
# has ended there, and each ends in a closing bracket, which nothing can continue.
_LONGEST_REMEMBERED = 4096
_EXTENTS = {
    TYPE: re.compile(r"(?:\([^()]*+\) -> )?tensor<[^<>]*+>"),
    DICTIONARY: re.compile(r"\{(?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+\}"),
    LOCATION: re.compile(r"loc\([^()]*+\)"),
}

# Builtin types and attributes that no StableHLO op takes. They are carried as text.
_OPAQUE_TYPES = ("memref", "vector")
_OPAQUE_ATTRIBUTES = ("affine_map", "affine_set", "sparse", "strided")
_TYPE_WORDS = {"(", "complex", "tuple", *NAMED_TYPES, *_OPAQUE_TYPES}
_ATTRIBUTE_WORDS = {
    *("true", "false", "unit", "array", "dense", "dense_resource", "loc", "[", "{", "-"),
    *_OPAQUE_ATTRIBUTES,
}
_BRACKET = re.compile(r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"|->|[][(){}<>]')
_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}


class FatalError(Error):
    """An error after which reading stops."""


@cache
def core_tables() -> Tables:
    starts = ["statement", "generic_op", *_RULES.values()]
    return load_tables("mlir", bundled_grammar("mlir.lark"), starts)


class TermReader(Engine):
    def __init__(self, source: Source, actions: dict[str, Any], use_caches: bool) -> None:
        super().__init__(source)
        self.aliases = Aliases()
        self.core = Grammar(core_tables(), BUILTIN_ACTIONS | self.aliases.actions() | actions)
        self._extents = _EXTENTS if use_caches else {}
        self._terms: dict[str, Any] = {}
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
        if island == TYPE:
            return (
                token in _TYPE_WORDS
                or (token.startswith("tensor") and "<" in token)
                or (token.startswith("!") and len(token) > 1)
                or INTEGER_TYPE.fullmatch(token) is not None
            )
        if island == ATTRIBUTE:
            return (
                token in _ATTRIBUTE_WORDS
                or (len(token) > 1 and token[0] in '"@#' and token != "#-}")
                or "0" <= token[:1] <= "9"
                or self.starts_island(TYPE, token)
            )
        return token == ("loc" if island == LOCATION else "{")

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
        return self.read(self.core, _RULES[island])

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
            raise Error.at(None, f"the {dialect.name} dialect has no {missing}{hint}")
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
