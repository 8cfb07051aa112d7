"""Writing an op from its `syntax`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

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


def custom_form(op: Operation, printer: OpPrinter) -> str:
    """The text after the op's name, spaced as MLIR spaces a declarative format."""
    pieces: list[str] = []
    wants_space, after_punctuation = True, False
    for element, text in _written(syntax_of(type(op)).elements, op, printer):
        is_literal = isinstance(element, Literal)
        if is_literal and not text.strip():
            pieces.append(text)
            wants_space = False
        elif text or isinstance(element, Variable):  # an empty list of operands keeps its space
            if is_literal:
                hugs = text in _CLOSERS or (text in _OPENERS and not after_punctuation)
            else:
                hugs = text.startswith((",", " ", "\n"))
            if (wants_space and not hugs) or isinstance(element, AttrDict):
                pieces.append(" ")
            pieces.append(text)
            wants_space = not (is_literal and text in _OPENERS)
            after_punctuation = is_literal and not (text[0].isalpha() or text[0] == "_")
    return "".join(pieces)


def _written(
    elements: Iterable[Element], op: Operation, printer: OpPrinter
) -> Iterator[tuple[Element, str]]:
    for element in elements:
        if not isinstance(element, Group):
            yield element, _text(element, op, printer)
        elif _is_present(element.anchor, op, printer):
            yield from _written(element.elements, op, printer)


def _is_present(anchor: Element, op: Operation, printer: OpPrinter) -> bool:
    match anchor:
        case Variable(AttributeField(key=key)):
            return key in op.attributes
        case Variable(RegionField() as field):
            return any(region.blocks for region in field.select(op, op.regions))
    return bool(_text(anchor, op, printer))


def _text(element: Element, op: Operation, printer: OpPrinter) -> str:
    match element:
        case Literal(text):
            return text
        case Variable(AttributeField() as field):
            value = getattr(op, field.name)
            return field.kind.spell(value) if field.kind.rule else str(field.kind.wrap(value))
        case Variable(OperandField() as field):
            return printer.values(field.select(op, op.operands))
        case Variable(RegionField() as field):
            return comma_separated(map(printer.region, field.select(op, op.regions)))
        case Types(subject):
            return comma_separated(_types(subject, op))
        case FunctionalType(inputs, outputs):
            return spell_function_type(_types(inputs, op), _types(outputs, op))
        case AttrDict(with_keyword):
            rest = op.attributes.without(syntax_of(type(op)).written_attributes)
            return f"{'attributes ' * with_keyword}{rest}" if rest else ""
        case Custom(directive):
            return directive.write(op, printer)
    raise TypeError(f"the syntax of {op.name} cannot print {element}")


def _types(subject: Field | str, op: Operation) -> Sequence[Type]:
    is_operand = subject == "operands" or isinstance(subject, OperandField)
    types = op.operand_types if is_operand else op.result_types
    return subject.select(op, types) if isinstance(subject, PositionalField) else types
