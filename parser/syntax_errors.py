"""Syntax errors in the user's terms."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from meshir.ir.diagnostics import Error, Hint, did_you_mean
from meshir.ir.dialect import Dialect
from meshir.ir.fields import REQUIRED, OperandField, RegionField
from meshir.ir.floats import FORMATS
from meshir.ir.locations import Source, TextLocation
from meshir.ir.operation import Operation
from meshir.ir.spelling import comma_separated, snake_case
from meshir.ir.syntax import Custom, Element, FunctionalType, Literal, Types, Variable, syntax_of
from meshir.parser.tables import END, ISLANDS, TYPE, Tables

_DESCRIPTIONS = {
    "VALUE": "a value such as %x",
    "TENSOR_HEAD": "a type",
    "NAME": "a name",
    "FLOAT": "a number",
    "INTEGER": "a number",
    "STRING": "a quoted string",
    "SYMBOL": "a name such as @main",
    "BLOCK": "a label such as ^bb0",
    "HASH_NAME": "an alias such as #name",
    "BANG_NAME": "an alias such as !name",
    "TYPE": "a type",
    "ATTRIBUTE": "an attribute value",
    "DICTIONARY": "attributes in '{...}'",
    "REGION": "a body in '{...}'",
    "LOCATION": "'loc(...)'",
}
# What word processors and web pages put in place of plain characters.
_LOOK_ALIKES = (
    ("\u201c\u201d\u201e\u2018\u2019", 'a curly quote; replace it with a straight one (")', '"'),
    ("\u00a0\u2007\u202f", "a non-breaking space; replace it with an ordinary space", " "),
    ("\u200b\u200c\u200d\u2060\ufeff", "an invisible character; delete it", ""),
    ("\u2013\u2014\u2212", "a typographic dash; replace it with a hyphen (-)", "-"),
    ("\u00d7", "a multiplication sign; replace it with the letter x", "x"),
    ("\x1b", "the start of a terminal colour code; save the text without colours", None),
    ("\u2192", "an arrow; write it as ->", "->"),
)
_STRAYS = {
    '"': "this string is not closed before the end of the line",
    "'": 'strings take double quotes ("), not single ones',
    "/": "a comment starts with '//'",
    "#": "'#' must be followed by a name; a comment starts with '//'",
    "%": "'%' must be followed by a name or a number",
    "@": "'@' must be followed by a name; quote one that starts with a digit, as in @\"1\"",
}
_TYPES = "(OPERAND_TYPES) -> RESULT_TYPES"
_TYPE_NAMES = ("tensor", "tuple", "complex", "index", "i1", "i8", "i32", "i64", "ui32", *FORMATS)
_TENSOR_SIZES = re.compile(r"tensor<[\d?x ]*$")
_OTHER_SPELLINGS = re.compile(r"(?:(b?f)(?:loat|p)|(u?i)nt)(\d+)|bool")


class UnexpectedToken(Error):
    pass


def unexpected_token(
    source: Source,
    tables: Tables,
    expected: Collection[int | str],
    previous_end: int,
    match: re.Match[str],
) -> Error:
    kind = match.lastgroup or ""
    token, start = match[kind], match.start(kind)
    if kind == "STRAY":
        return _stray_character(TextLocation(source, start), token)
    names = {key: name for name, key in (*tables.scanner.groupindex.items(), *ISLANDS.items())}
    literals = sorted(key for key in expected if isinstance(key, str))
    described = [_describe(names[key]) for key in expected if isinstance(key, int) and key != END]
    if ":" in literals:
        literals = [literal for literal in literals if literal != "->"]  # it stands for `: types`
    if "a number" in described:
        literals = [literal for literal in literals if literal != "-"]
    message = f"expected {_either([*map(repr, literals), *sorted(set(described))])}"
    message += f", but found {describe_token(token)}"
    if TYPE in expected and _TENSOR_SIZES.search(source.text[max(start - 80, 0) : start]):
        message += (kind == "NAME" and type_hint(token)) or "; the form is tensor<4x8xf32>"
    elif kind == "NAME" and TYPE in expected:
        message += type_hint(token)
    elif kind == "NAME":
        quoted = Hint.of(f'; did you mean "{token}"?', token, f'"{token}"')
        wants_string = _DESCRIPTIONS["STRING"] in described
        message += did_you_mean(token, literals) or (quoted if wants_string else "")
    # As in MLIR, something missing is reported at the end of the line that lacks it, but a wrong
    # word where it stands.
    wants_word = _DESCRIPTIONS["NAME"] in described or (
        literals and all(w[0].isalpha() for w in literals)
    )
    if kind == "EOF" or (not wants_word and "\n" in source.text[previous_end:start]):
        start = previous_end
    return UnexpectedToken.at(TextLocation(source, start), message)


def usages_of(cls: type[Operation]) -> list[str]:
    """Sketches of the ways to write an op, without their optional parts."""
    if cls.syntax is not None:
        words = (_sketch(element, cls.dialect) for element in syntax_of(cls).elements)
        forms = [" ".join([cls.name, *filter(None, words)])]
    else:
        layout = cls.layout
        operands = comma_separated(
            _sketch(Variable(found), cls.dialect) for found in layout.operands
        )
        needed = (key for key, field in layout.attributes.items() if field.default is REQUIRED)
        properties = comma_separated(f"{key} = ..." for key in needed)
        regions = comma_separated("{...}" for _ in layout.regions)
        parts = properties and f"<{{{properties}}}>", regions and f"({regions})", ":", _TYPES
        forms = [" ".join([f'"{cls.name}"({operands})', *filter(None, parts)])]
    if short := cls.dialect.short_forms.get(cls.name):
        forms.insert(0, f"{cls.name} {short.usage}")
    return [re.sub(r" (?=[,)\]])|(?<=[(\[]) ", "", form) for form in forms]


def _sketch(element: Element, dialect: Dialect) -> str:
    match element:
        case Literal(text):
            return text.strip()
        case Variable(OperandField(name=name, variadic=variadic)):
            return f"%{name}" + "..." * variadic
        case Variable(RegionField()):
            return "{...}"
        case Variable(field):
            return field.name.upper()
        case Types():
            return "TYPE"
        case FunctionalType():
            return _TYPES
        case Custom(directive):
            rule = snake_case(type(directive).__name__)
            example = re.search(rf"(?m)^// `(.*?)`.*\n(?://.*\n)*{rule}:", dialect.grammar)
            return example[1] if example else "TYPE" if directive.is_types else "..."
    return ""


def not_a_statement(location: TextLocation, token: str) -> Error:
    if len(token) == 1 and token not in "-+*?=:,<>()[]{}|0123456789":
        return _stray_character(location, token)
    return Error.at(location, f"expected an op, but found {describe_token(token)}")


def describe_token(token: str) -> str:
    if not token:
        return "the end of the file"
    return f"'{token}'" if len(token) <= 40 else f"'{token[:37]}...'"


def _stray_character(location: TextLocation, character: str) -> Error:
    code = f"U+{ord(character):04X}"
    for characters, advice, plain in _LOOK_ALIKES:
        if character in characters:
            said = f"{code} is {advice}"
            return Error.at(location, said if plain is None else Hint.of(said, character, plain))
    if 0xDC80 <= ord(character) <= 0xDCFF:
        return Error.at(location, f"byte 0x{code[-2:]} is not UTF-8 text; save the file as UTF-8")
    shown = f"'{character}'" if character.isprintable() else code
    advice = "" if character.isascii() else "; only strings and comments may go beyond ASCII"
    return Error.at(location, _STRAYS.get(character, f"unexpected character {shown}{advice}"))


def type_hint(word: str) -> str:
    if other := _OTHER_SPELLINGS.fullmatch(word):
        meant = "".join(other.groups("")) or "i1"
        return Hint.of(f"; did you mean '{meant}'?", word, meant)
    return did_you_mean(word, (name for name in _TYPE_NAMES if name != word))


def _describe(terminal: str) -> str:
    return _DESCRIPTIONS.get(terminal) or terminal.lower().replace("_", " ")


def _either(choices: Iterable[str]) -> str:
    *others, last = list(choices) or ["nothing more"]
    return f"{', '.join(others)} or {last}" if others else last
