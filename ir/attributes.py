"""The builtin attributes, apart from dense constants. All are interned."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from meshir.ir.interning import Spelled
from meshir.ir.spelling import bracketed, comma_separated, identifier, quoted
from meshir.ir.types import F64, I1, I64, FloatType, Type

if TYPE_CHECKING:
    from meshir.ir.locations import Location


class Attribute(Spelled):
    """A constant that an op carries. Attributes are interned, so equality is identity."""

    def spell_in_array(self) -> str:
        """Inside `[...]`, MLIR leaves out the default types `i64` and `f64`."""
        return str(self)

    def verify_as_encoding(self, shape: Sequence[int]) -> None:
        """Raise an `Error` if this cannot be the encoding of a tensor of that shape."""

    def children(self) -> Iterable[Attribute]:
        """The attributes directly inside this one."""
        for field in self.field_values():
            for item in field if isinstance(field, tuple) else (field,):
                if isinstance(item, Attribute):
                    yield item


class UnitAttr(Attribute):
    def spell(self) -> str:
        return "unit"


class IntegerAttr(Attribute):
    """`3 : i64`, or a boolean."""

    value: int
    type: Type = I64

    def spell(self) -> str:
        return spell_integer(self.value, I1) if self.type is I1 else f"{self.value:d} : {self.type}"

    def spell_in_array(self) -> str:
        return f"{self.value:d}" if self.type is I64 else str(self)


class FloatAttr(Attribute):
    """`1.5 : f32`, stored as its bits."""

    bits: int
    type: FloatType

    @staticmethod
    def of(value: float, type: FloatType = F64) -> FloatAttr:
        return FloatAttr(type.format.encode(value), type)

    @property
    def value(self) -> float:
        return self.type.format.decode(self.bits)

    def spell(self) -> str:
        return f"{self.type.format.spell(self.bits)} : {self.type}"

    def spell_in_array(self) -> str:
        text = str(self)
        return text if text.startswith("0x") else text.removesuffix(" : f64")


class StringAttr(Attribute):
    """`"text"`, with an optional type."""

    value: str
    type: Type | None = None

    def spell(self) -> str:
        return quoted(self.value) + ("" if self.type is None else f" : {self.type}")


class TypeAttr(Attribute):
    value: Type

    def spell(self) -> str:
        return str(self.value)


class SymbolRef(Attribute):
    """`@name`, or `@name::@nested`."""

    name: str
    nested: tuple[str, ...] = ()

    def spell(self) -> str:
        return "::".join(f"@{identifier(name)}" for name in (self.name, *self.nested))


class ArrayAttr(Attribute):
    """`[a, b]`: a list of attributes."""

    items: tuple[Attribute, ...]

    def spell(self) -> str:
        return bracketed(item.spell_in_array() for item in self.items)


class DenseArray(Attribute):
    """`array<i64: 1, 2>`. Floats are held as their bits."""

    values: tuple[int, ...]
    element_type: Type = I64

    def spell(self) -> str:
        element = self.element_type
        if isinstance(element, FloatType):
            items = comma_separated(map(element.format.spell, self.values))
        else:
            items = comma_separated(spell_integer(value, element) for value in self.values)
        return f"array<{element}: {items}>" if items else f"array<{element}>"

    def children(self) -> Iterable[Attribute]:
        return ()


class Dictionary(Attribute):
    """Named attributes, sorted by name. Build one with `Dictionary.of`."""

    items: tuple[tuple[str, Attribute], ...]

    @staticmethod
    def of(entries: Mapping[str, Attribute]) -> Dictionary:
        return Dictionary(tuple(sorted(entries.items()))) if entries else NO_ATTRIBUTES

    @cached_property
    def entries(self) -> Mapping[str, Attribute]:
        return dict(self.items)

    def get(self, name: str) -> Attribute | None:
        return self.entries.get(name)

    def __getitem__(self, name: str) -> Attribute:
        return self.entries[name]

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def __len__(self) -> int:
        return len(self.items)

    def with_entry(self, name: str, value: Attribute | None) -> Dictionary:
        """This dictionary with `name` set, or removed if `value` is None."""
        if self.entries.get(name) is value:
            return self
        if value is None:
            return self.without((name,))
        if not self.items:
            return Dictionary(((name, value),))
        return Dictionary(tuple(sorted({**self.entries, name: value}.items())))

    def without(self, names: Container[str]) -> Dictionary:
        return Dictionary(tuple([item for item in self.items if item[0] not in names]))

    def children(self) -> Iterable[Attribute]:
        return self.entries.values()

    def spell(self) -> str:
        entries = [
            identifier(name) if value is UNIT_ATTR else f"{identifier(name)} = {value!s}"
            for name, value in self.items
        ]
        return f"{{{', '.join(entries)}}}"


class LocationAttr(Attribute):
    location: Location

    def spell(self) -> str:
        return f"loc({self.location.spell_inline()})"


class OpaqueAttr(Attribute):
    """An attribute of a dialect that meshir does not know, carried as its text."""

    text: str

    def spell(self) -> str:
        return self.text


class EnumAttr(Attribute):
    """`#stablehlo<precision HIGH>`. `Dialect.enum` declares one."""

    dialect: str
    mnemonic: str
    value: str

    def spell(self) -> str:
        return f"#{self.dialect}<{self.mnemonic} {self.value}>"


class StructAttr(Attribute):
    """`#stablehlo.gather<offset_dims = [1], ...>`. Subclass it, and apply `Dialect.struct`.

    Fields are ints, bools, strings, types, attributes or tuples of these. A field that has its
    default value is not printed.
    """

    qualified_name: ClassVar[str]

    def spell_fields(self) -> str:
        return comma_separated(
            f"{name} = {_spell_plain(value)}"
            for name, value in zip(self.field_names(), self.field_values())
            if value != getattr(type(self), name, ...)
        )

    def spell(self) -> str:
        return f"#{self.qualified_name}<{self.spell_fields()}>"


UNIT_ATTR = UnitAttr()
TRUE, FALSE = IntegerAttr(1, I1), IntegerAttr(0, I1)
NO_ATTRIBUTES = Dictionary(())


def spell_integer(value: int, type: Type) -> str:
    return ("true" if value else "false") if type is I1 else f"{value:d}"


def plain_value(attribute: Attribute) -> Any:
    """The Python value of a simple attribute; any other attribute stands for itself."""
    match attribute:
        case IntegerAttr(value, type):
            return bool(value) if type is I1 else value
        case FloatAttr() | StringAttr() | TypeAttr():
            return attribute.value
        case ArrayAttr(items):
            return tuple(map(plain_value, items))
    return attribute


def _spell_plain(value: object) -> str:
    match value:
        case bool():
            return spell_integer(value, I1)
        case str():
            return quoted(value)
        case tuple():
            return bracketed(map(_spell_plain, value))
    return str(value)
