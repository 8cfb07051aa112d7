"""Filling in the draft of an op from the children of its rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meshir.ir.attributes import Dictionary
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.fields import AttributeField, Field, OperandField, ResultField
from meshir.ir.invariants import wrong_kind
from meshir.ir.locations import Location
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.syntax import (
    AttrDict,
    Custom,
    Draft,
    FunctionalType,
    OmittedTypes,
    Types,
    ValueName,
    Variable,
    syntax_of,
)
from meshir.ir.types import FunctionType, Type
from meshir.parser.actions import Head
from meshir.parser.op_names import FROM_NEWER_JAX

OperandTypes = dict[ValueName, Type]


def fill_custom(draft: Draft, children: Sequence[Any]) -> OperandTypes:
    """Fill in the draft, and give the types that were written for its operands.

    The children may be only those of a `Head`.
    """
    syntax = syntax_of(draft.cls)
    slots, run = syntax.slots, syntax.type_slots
    if children and type(children[0]) is Head:
        children = [*children[0], *children[1:]]
    if run and run.start < len(children) and type(children[run.start]) is OmittedTypes:
        draft.omit(children[run.start])
        slots = [*slots[: run.start], *slots[run.stop :]]
        children = [*children[: run.start], *children[run.start + 1 :]]
    operands: dict[Field | str, list[ValueName]] = {}
    types: dict[Field | str, Sequence[Type]] = {}
    extra_attributes = None
    for element, child in zip(slots, children):
        if isinstance(element, Types):  # here `match` would take several times as long
            types[element.subject] = _as_list(child)
        elif child is None:
            pass
        elif isinstance(element, Variable):
            if isinstance(field := element.field, OperandField):
                operands[field] = _as_list(child)
                draft.operands += operands[field]
            elif isinstance(field, AttributeField):
                draft.attributes[field.key] = field.kind.wrap(child) if field.kind.rule else child
            else:
                draft.regions += _as_list(child)
        elif isinstance(element, FunctionalType):
            function = function_type(*child)
            types[element.inputs], types[element.outputs] = function.inputs, function.results
        elif isinstance(element, AttrDict):
            extra_attributes = _checked_kinds(draft, *child)
        elif isinstance(element, Custom):
            element.directive.read(draft, child)
    add_attributes(draft, extra_attributes)
    layout = draft.cls.layout
    if "results" in types:
        draft.result_types = types.pop("results")
    elif any(isinstance(subject, ResultField) for subject in types):
        draft.result_types = [found for field in layout.results for found in types.pop(field, ())]
    written: OperandTypes = {}
    if draft.operand_types is not None:
        written |= pair_types(draft, draft.operands, draft.operand_types)
    if sum(map(len, operands.values())) == len(draft.operands):  # they may be written out of order
        draft.operands = [name for field in layout.operands for name in operands.get(field, ())]
    operands["operands"] = draft.operands
    for subject, listed in types.items():
        written |= pair_types(draft, operands.get(subject, ()), listed)
    return written


def _checked_kinds(draft: Draft, attributes: Dictionary, location: Location) -> Dictionary:
    """In custom form, MLIR reports an attribute of the wrong kind at its dictionary."""
    for name, value in attributes.items:
        if problem := wrong_kind(draft.cls, name, value):
            raise Error.at(location, f"'{draft.cls.name}' op {problem}")
    return attributes


def add_properties(draft: Draft, properties: Dictionary) -> None:
    """MLIR drops a property that the op does not have, though it may change what the op means."""
    known = draft.cls.layout.attributes
    for name, value in properties.items:
        if name not in known:
            problem = f"'{draft.cls.name}' op has no property '{name}'" + did_you_mean(name, known)
            raise Error.at(None, problem).note(None, FROM_NEWER_JAX)
        draft.attributes[name] = value


def add_attributes(draft: Draft, attributes: Dictionary | None) -> None:
    for name, value in attributes.items if attributes else ():
        if name in draft.attributes:
            raise Error.at(None, f"'{draft.cls.name}' op gives the attribute '{name}' twice")
        draft.attributes[name] = value


def pair_types(draft: Draft, names: Sequence[ValueName], types: Sequence[Type]) -> OperandTypes:
    if len(names) != len(types):
        found = f"{counted(len(names), 'operand')}, but {counted(len(types), 'type')} for them"
        raise Error.at(None, f"'{draft.cls.name}' op has {found}")
    return dict(zip(names, types))


def check_written_types(
    draft: Draft, written: Type | OmittedTypes, operands: Sequence[Type], results: Sequence[Type]
) -> None:
    """A short form that expands needs no types, but those that it has must be right."""
    found: Sequence[Type] | None
    match written:
        case OmittedTypes():
            found = written.results
        case FunctionType(inputs, found):
            if list(inputs) != list(operands[: len(inputs)]):
                wrong = comma_separated(inputs)
                raise draft.error(f"takes ({comma_separated(operands)}), not ({wrong})")
        case _:
            found = [written]
    if found is not None and list(found) != list(results):
        gives = comma_separated(results) or "nothing"
        raise draft.error(f"gives {gives}, but is written as {comma_separated(found)}")


def function_type(type: Type, location: Location) -> FunctionType:
    if not isinstance(type, FunctionType):
        form = f"the types of its operands and results, as in ({type}) -> {type}"
        raise Error.at(location, f"this op takes {form}, not a single type")
    return type


def _as_list(child: Any) -> list[Any]:
    return child if isinstance(child, list) else [] if child is None else [child]
