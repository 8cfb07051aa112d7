"""A dialect's grammar: its own Lark rules, and one rule for each distinct op syntax."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.ir.dialect import Dialect
from meshir.ir.fields import AttributeField, Field, OperandField, PositionalField
from meshir.ir.operation import Operation
from meshir.ir.spelling import snake_case
from meshir.ir.syntax import (
    AttrDict,
    Custom,
    Element,
    FunctionalType,
    Group,
    Literal,
    Types,
    Variable,
    syntax_of,
)
from meshir.parser.actions import COMMON_ACTIONS
from meshir.parser.engine import Grammar
from meshir.parser.tables import load_tables

_grammars: dict[Dialect, DialectGrammar] = {}


class DialectGrammar(Grammar):
    def __init__(self, dialect: Dialect) -> None:
        self.extent = _extent(dialect)
        heads: dict[str, str] = {}
        alike: dict[object, str] = {}  # the ops of a family share a rule
        bodies: dict[type[Operation], str] = {}
        for cls in dialect.ops.values():
            if (key := (cls.syntax, cls.layout, dialect.short_forms.get(cls.name))) not in alike:
                alike[key] = _op_rule(cls, heads)
            if alike[key]:
                bodies[cls] = alike[key]
        names = {body: f"op_{i}" for i, body in enumerate(sorted(set(bodies.values())))}
        self.op_rules: dict[type[Operation], str] = {cls: names[bodies[cls]] for cls in bodies}
        readers = {
            reader.rule for reader in (*dialect.attributes.values(), *dialect.types.values())
        }
        rules = [f"{name}: {body}" for body, name in names.items()]
        rules += [f"{name}: {body} -> head" for body, name in heads.items()]
        self.text = "\n".join([dialect.grammar, *rules])
        tables = load_tables(dialect.name, self.text, [*sorted(readers), *names.values()])
        super().__init__(tables, COMMON_ACTIONS | dialect.actions)


def grammar_of(dialect: Dialect) -> DialectGrammar:
    grammar = _grammars.get(dialect)
    if grammar is None or grammar.extent != _extent(dialect):
        grammar = _grammars[dialect] = DialectGrammar(dialect)
    return grammar


def _extent(dialect: Dialect) -> int:
    """Changes when the dialect is extended, as it is when a user defines an op."""
    return dialect.revision + len(dialect.attributes) + len(dialect.types)


def _op_rule(cls: type[Operation], heads: dict[str, str]) -> str:
    """What stands before a region gets a rule in `heads`, so that it can be read from there."""
    forms = []
    if cls.syntax is not None:
        syntax = syntax_of(cls)
        elements, head = syntax.elements, ""
        opening = (isinstance(found, Custom) and found.directive.opens_region for found in elements)
        if cut := next((index for index, opens in enumerate(opening) if opens), 0):
            body = _lark_sequence(elements[:cut], (), in_group=False)
            elements, head = elements[cut:], heads.setdefault(body, f"head_{len(heads)}")
        forms.append(f"{head} {_lark_sequence(elements, syntax.types, in_group=False)}")
    if short := cls.dialect.short_forms.get(cls.name):
        forms.append(f'{short.rule} [DICTIONARY] (":" TYPE | omitted_types)')
    return " | ".join(forms)


def _lark_sequence(elements: Sequence[Element], types: Sequence[Element], in_group: bool) -> str:
    """`types` is the run of elements that may be left out."""
    parts = []
    for element in elements:
        if not isinstance(element, Group):
            part = _lark(element, in_group)
        else:
            part = _lark_sequence(element.elements, types, in_group=True)
            part = part if list(element.elements) == types else f"[{part}]"
        opens, closes = (bool(types) and element is types[end] for end in (0, -1))
        parts.append("(" * opens + part + " | omitted_types)" * closes)
    return " ".join(filter(None, parts))


def _lark(element: Element, in_group: bool) -> str:
    """Every element but a literal gives exactly one child, which is None if it is absent."""

    def listed(rule: str) -> str:
        return rule if in_group else f"[{rule}]"

    match element:
        case Literal(text):
            return f'"{text}"' if text.strip() else ""
        case Variable(AttributeField() as field):
            return field.kind.rule or "ATTRIBUTE"
        case Variable(OperandField() as field):
            return listed("values") if field.variadic else "VALUE"
        case Variable(field):
            return "REGION" if _is_single(field) else listed("regions")
        case Types(subject):
            return "TYPE" if _is_single(subject) else listed("types")
        case FunctionalType():
            return "located_type"
        case AttrDict(with_keyword):
            return '["attributes" located_dictionary]' if with_keyword else "[located_dictionary]"
        case Custom(directive):
            return snake_case(type(directive).__name__)
    raise TypeError(element)


def _is_single(subject: Field | str) -> bool:
    return isinstance(subject, PositionalField) and not subject.variadic
