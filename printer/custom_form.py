"""Writing an op from its `syntax`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from meshir.ir.attributes import Dictionary
from meshir.ir.fields import AttributeField, Field, OperandField, PositionalField, RegionField
from meshir.ir.operation import Operation
from meshir.ir.spelling import comma_separated
from meshir.ir.syntax import (
    AttrDict,
    Custom,
    Element,
    FunctionalType,
    Group,
    Literal,
    OpPrinter,
    Types,
    Variable,
    syntax_of,
)
from meshir.ir.types import Type, spell_function_type

_OPENERS, _CLOSERS = ("(", "[", "{", "<"), (")", "]", "}", ">", ",")
Writer = Callable[[Operation, OpPrinter], str]


def custom_form(op: Operation, printer: OpPrinter) -> str:
    """The text after the op's name, spaced as MLIR spaces a declarative format."""
    pieces: list[str] = []
    wants_space, after_punctuation = True, False
    pending = list(_parts.get(type(op)) or _compile(type(op)))
    while pending:
        part = pending.pop()
        if type(part) is _Word:
            pieces.append(part.spaced[after_punctuation] if wants_space else part.text)
            wants_space, after_punctuation = part.wants_space, part.is_punctuation
        elif type(part) is _Slot:
            if (text := part.write(op, printer)) or part.keeps_space:
                if (wants_space and not text.startswith((",", " ", "\n"))) or part.stands_apart:
                    pieces.append(" ")
                pieces.append(text)
                wants_space, after_punctuation = True, False
        elif type(part) is _Optional and part.is_present(op, printer):
            pending += part.parts
    return "".join(pieces)


class _Word:
    """`spaced` has the text as it follows a word, and as it follows punctuation."""

    def __init__(self, text: str) -> None:
        self.text = text
        is_blank = not text.strip()
        apart = text if is_blank or text in _CLOSERS else f" {text}"
        self.spaced = (text if text in _OPENERS else apart, apart)
        self.wants_space = not (is_blank or text in _OPENERS)
        self.is_punctuation = not (text[:1].isalpha() or text[:1] == "_")


class _Slot:
    def __init__(self, element: Element, cls: type[Operation]) -> None:
        self.write = _writer(element, cls)
        self.keeps_space = isinstance(element, Variable)  # even an empty list of operands does
        self.stands_apart = isinstance(element, AttrDict)


class _Optional:
    def __init__(self, group: Group, cls: type[Operation]) -> None:
        self.parts = list(_last_first(group.elements, cls))
        self.is_present = _presence(group.anchor, cls)


_Part = _Word | _Slot | _Optional
_parts: dict[type[Operation], list[_Part]] = {}


def _compile(cls: type[Operation]) -> list[_Part]:
    return _parts.setdefault(cls, list(_last_first(syntax_of(cls).elements, cls)))


def _last_first(elements: Sequence[Element], cls: type[Operation]) -> Iterator[_Part]:
    for element in reversed(elements):
        if isinstance(element, Literal):
            yield _Word(element.text)
        else:
            yield _Optional(element, cls) if isinstance(element, Group) else _Slot(element, cls)


def _presence(anchor: Element, cls: type[Operation]) -> Callable[[Operation, OpPrinter], object]:
    match anchor:
        case Variable(AttributeField(key=key)):
            return lambda op, _: key in op.attributes
        case Variable(RegionField() as field):
            return lambda op, _: any(region.blocks for region in field.select(op, op.regions))
    return _writer(anchor, cls)


def _writer(element: Element, cls: type[Operation]) -> Writer:
    match element:
        case Literal(text):
            return lambda op, _: text
        case Variable(AttributeField(name=name, kind=kind)):
            spell = kind.spell if kind.rule else lambda value: str(kind.wrap(value))
            return lambda op, _: spell(getattr(op, name))
        case Variable(OperandField(name=name, variadic=False)):
            return lambda op, printer: printer.value(getattr(op, name))
        case Variable(OperandField(name=name)):
            return lambda op, printer: printer.values(getattr(op, name))
        case Variable(RegionField(select=select)):
            return lambda op, printer: comma_separated(map(printer.region, select(op, op.regions)))
        case Types(subject):
            return lambda op, _: comma_separated(_types(subject, op))
        case FunctionalType(inputs, outputs):
            return lambda op, _: spell_function_type(_types(inputs, op), _types(outputs, op))
        case AttrDict(with_keyword):
            written, keyword = syntax_of(cls).written_attributes, "attributes " * with_keyword
            return lambda op, _: _other_attributes(op.attributes, written, keyword)
        case Custom(directive):
            return directive.write
    raise TypeError(f"the syntax of {cls.name} cannot print {element}")


def _other_attributes(attributes: Dictionary, written: set[str], keyword: str) -> str:
    if written.issuperset(attributes.entries):
        return ""
    return f"{keyword}{attributes.without(written) if written else attributes}"


def _types(subject: Field | str, op: Operation) -> Sequence[Type]:
    is_operand = subject == "operands" or isinstance(subject, OperandField)
    types = op.operand_types if is_operand else op.result_types
    return subject.select(op, types) if isinstance(subject, PositionalField) else types
