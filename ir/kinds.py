"""The kinds of attribute an op can declare: each ties a Python value to its stored form."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Generic, TypeVar

from meshir.ir.attributes import (
    UNIT_ATTR,
    ArrayAttr,
    Attribute,
    DenseArray,
    Dictionary,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    SymbolRef,
    TypeAttr,
    spell_integer,
)
from meshir.ir.diagnostics import Error
from meshir.ir.spelling import bracketed, quoted
from meshir.ir.types import F32, I1, I32, I64, IntegerType

T = TypeVar("T")
A = TypeVar("A", bound=Attribute)
_value, _values, _items = map(attrgetter, ("value", "values", "items"))


def _same(value: Any) -> Any:
    return value


class Kind(Generic[T]):
    """What an attribute field holds. `description` completes "must be ...".

    In an op's custom syntax the attribute is read by the Lark symbol `rule`, whose value goes
    through `wrap`, and is written by `spell`. Without a rule it is written in full.
    """

    def __init__(
        self,
        description: str,
        accepts: Callable[[Attribute], bool],
        wrap: Callable[[T], Attribute] = _same,
        unwrap: Callable[[Any], T] = _same,
        rule: str | None = None,
        spell: Callable[[T], str] = str,
    ) -> None:
        self.description = description
        self.accepts = accepts
        self.wrap = wrap
        self.unwrap = unwrap
        self.rule = rule
        self.spell = spell

    def written_as(self, rule: str, spell: Callable[[T], str]) -> Kind[T]:
        """The same kind with another spelling in custom syntax."""
        return Kind(self.description, self.accepts, self.wrap, self.unwrap, rule, spell)


def instance_of(cls: type[A], description: str) -> Kind[A]:
    return Kind(description, lambda attribute: isinstance(attribute, cls))


def integer(type: IntegerType) -> Kind[int]:
    def wrap(value: int) -> Attribute:
        if type.wrap(int(value)) != value:
            raise Error.at(None, f"{value} does not fit in {type}")
        return IntegerAttr(int(value), type)

    return Kind(
        f"an integer of type {type}",
        lambda attribute: isinstance(attribute, IntegerAttr) and attribute.type is type,
        wrap,
        _value,
        "integer",
    )


def array_of(item: Kind[T]) -> Kind[tuple[T, ...]]:
    """`[a, b]`."""
    is_plain = item.wrap is item.unwrap is _same
    return Kind[Any](
        f"a list, each item {item.description}",
        lambda attribute: (
            isinstance(attribute, ArrayAttr) and all(map(item.accepts, attribute.items))
        ),
        lambda values: ArrayAttr(tuple(values if is_plain else map(item.wrap, values))),
        _items if is_plain else lambda attribute: tuple(map(item.unwrap, attribute.items)),
    )


def dense_array(element: IntegerType, convert: Callable[[int], T]) -> Kind[tuple[T, ...]]:
    """`array<i64: 1, 2>`; in custom syntax, `[1, 2]`."""
    return Kind[Any](
        f"an array<{element}: ...>",
        lambda attribute: isinstance(attribute, DenseArray) and attribute.element_type is element,
        lambda values: DenseArray(tuple(map(int, values)), element),
        _values if convert is int else lambda attribute: tuple(map(convert, attribute.values)),
        "booleans" if element is I1 else "integers",
        lambda values: bracketed(spell_integer(value, element) for value in values),
    )


ANY_ATTRIBUTE = instance_of(Attribute, "an attribute")
DICTIONARY = instance_of(Dictionary, "a dictionary")
I32_ATTR, I64_ATTR = integer(I32), integer(I64)
I64_ARRAY, BOOL_ARRAY = dense_array(I64, int), dense_array(I1, bool)
BOOL: Kind[bool] = Kind(
    "true or false",
    integer(I1).accepts,
    lambda value: IntegerAttr(int(value), I1),
    lambda attribute: bool(attribute.value),
    "boolean",
    lambda value: spell_integer(value, I1),
)
F32_ATTR: Kind[float] = Kind(
    "a number of type f32",
    lambda attribute: isinstance(attribute, FloatAttr) and attribute.type is F32,
    lambda value: FloatAttr.of(value, F32),
    _value,
)
# Declare a flag with `default=False`: it is true when the attribute is present.
FLAG: Kind[bool] = Kind(
    "a flag with no value",
    lambda attribute: attribute is UNIT_ATTR,
    lambda value: UNIT_ATTR,
    lambda attribute: True,
)
STRING: Kind[str] = Kind(
    "a string",
    lambda attribute: isinstance(attribute, StringAttr),
    StringAttr,
    _value,
    "string",
    quoted,
)
SYMBOL_NAME = STRING.written_as("symbol", lambda name: str(SymbolRef(name)))
SYMBOL: Kind[str] = Kind(
    "a reference to a symbol, such as @name",
    lambda attribute: isinstance(attribute, SymbolRef) and not attribute.nested,
    SymbolRef,
    attrgetter("name"),
    "symbol",
    SYMBOL_NAME.spell,
)


def type_attribute(cls: type[T], description: str) -> Kind[T]:
    return Kind[Any](
        description,
        lambda attribute: isinstance(attribute, TypeAttr) and isinstance(attribute.value, cls),
        TypeAttr,
        _value,
        "TYPE",
    )
