"""The descriptors that name an op's operands, attributes, regions and result types.

The lower-case functions return `Any` so that a field can be annotated with what it reads as.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from meshir.ir.attributes import Attribute
from meshir.ir.constraints import ANY_TYPE, Constraint
from meshir.ir.kinds import Kind

if TYPE_CHECKING:
    from meshir.ir.operation import Operation

T = TypeVar("T")
REQUIRED: Any = object()


class Field:
    name: str
    default: Any = REQUIRED

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


class PositionalField(Field):
    """Names one entry, or if `variadic` a run of entries, of one of an op's lists."""

    def __init__(self, constraint: Constraint, variadic: bool) -> None:
        self.constraint = constraint
        self.variadic = variadic

    def select(self, op: Operation, entries: Sequence[T]) -> Sequence[T]:
        """This field's part of `entries`. Several variadic fields share the surplus equally."""
        singles_before, runs_before, singles, runs = op.layout.places[self]
        run = (len(entries) - singles) // runs if runs else 0
        start = singles_before + runs_before * run
        return entries[start : start + (run if self.variadic else 1)]

    def _read(self, op: Operation, entries: Sequence[Any]) -> Any:
        if self.variadic:
            return self.select(op, entries)
        singles_before, runs_before, _, _ = op.layout.places[self]
        return self.select(op, entries)[0] if runs_before else entries[singles_before]


class OperandField(PositionalField):
    def __get__(self, op: Operation | None, owner: type) -> Any:
        if op is None:
            return self
        index, runs_before, _, _ = op.layout.places[self]
        return self._read(op, op.operands) if runs_before or self.variadic else op.operands[index]


class ResultField(PositionalField):
    def __get__(self, op: Operation | None, owner: type) -> Any:
        if op is None:
            return self
        found = self._read(op, op.results)
        return tuple([value.type for value in found]) if self.variadic else found.type


class RegionField(PositionalField):
    def __get__(self, op: Operation | None, owner: type) -> Any:
        if op is None:
            return self
        index, runs_before, _, _ = op.layout.places[self]
        return self._read(op, op.regions) if runs_before or self.variadic else op.regions[index]


class AttributeField(Field):
    """`key` is the attribute's name in the text, where that differs from the field's."""

    def __init__(self, kind: Kind[Any], default: Any, key: str) -> None:
        self.kind = kind
        self.default = default
        self.key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.key = self.key or name

    def stored(self, value: Any) -> Attribute | None:
        """The attribute for `value`; a default value is stored by leaving the attribute out."""
        return None if value is self.default or value == self.default else self.kind.wrap(value)

    def __get__(self, op: Operation | None, owner: type) -> Any:
        if op is None:
            return self
        found = op.attributes.entries.get(self.key)
        return self.default if found is None else self.kind.unwrap(found)


class FieldTable:
    """The fields of an op class, in the order that its constructor takes them."""

    def __init__(self, fields: dict[str, Field]) -> None:
        self.fields = fields
        self.operands = [f for f in fields.values() if isinstance(f, OperandField)]
        self.results = [f for f in fields.values() if isinstance(f, ResultField)]
        self.regions = [f for f in fields.values() if isinstance(f, RegionField)]
        self.attributes = {f.key: f for f in fields.values() if isinstance(f, AttributeField)}
        self.places: dict[PositionalField, tuple[int, int, int, int]] = {}
        for group in (self.operands, self.results, self.regions):
            runs, runs_before = sum(field.variadic for field in group), 0
            for index, field in enumerate(group):
                self.places[field] = (index - runs_before, runs_before, len(group) - runs, runs)
                runs_before += field.variadic


def operand(constraint: Constraint = ANY_TYPE) -> Any:
    """Reads as a `Value`."""
    return OperandField(constraint, variadic=False)


def operands(constraint: Constraint = ANY_TYPE, *, default: Any = REQUIRED) -> Any:
    """Reads as a `Sequence[Value]`."""
    field = OperandField(constraint, variadic=True)
    field.default = default
    return field


def result_type(constraint: Constraint = ANY_TYPE) -> Any:
    """A result type that the constructor must be given, because it cannot be inferred."""
    return ResultField(constraint, variadic=False)


def result_types(constraint: Constraint = ANY_TYPE) -> Any:
    """Reads as a `Sequence[Type]`."""
    return ResultField(constraint, variadic=True)


def region() -> Any:
    """Reads as a `Region`."""
    return RegionField(ANY_TYPE, variadic=False)


def regions(*, default: Any = REQUIRED) -> Any:
    """Reads as a `Sequence[Region]`."""
    field = RegionField(ANY_TYPE, variadic=True)
    field.default = default
    return field


def attribute(kind: Kind[Any], *, default: Any = REQUIRED, key: str = "") -> Any:
    """Reads as the Python value of `kind`. With a default, the attribute is optional."""
    return AttributeField(kind, default, key)
