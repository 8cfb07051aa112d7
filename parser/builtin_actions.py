"""The actions that make builtin types, attributes and locations. They need no context."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from meshir.ir.attributes import (
    FALSE,
    TRUE,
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
)
from meshir.ir.diagnostics import Error
from meshir.ir.floats import FORMATS
from meshir.ir.limits import MAX_INTEGER_WIDTH, MAX_RANK
from meshir.ir.locations import (
    UNKNOWN_LOCATION,
    CallSiteLocation,
    FileLocation,
    FusedLocation,
    Location,
    NameLocation,
)
from meshir.ir.types import (
    DYNAMIC,
    F64,
    I1,
    I64,
    INDEX,
    ComplexType,
    FloatType,
    FunctionType,
    IntegerType,
    OpaqueType,
    TensorType,
    TupleType,
    Type,
    UnrankedTensorType,
)
from meshir.parser import literals
from meshir.parser.actions import COMMON_ACTIONS, integer
from meshir.parser.syntax_errors import type_hint

INTEGER_TYPE = re.compile(r"([su]?)i([0-9]+)")
NAMED_TYPES: dict[str, Type] = {
    **{name: FloatType(name) for name in FORMATS},
    "index": INDEX,
    "none": OpaqueType("none"),
}


def scalar_type(name: str) -> Type:
    if name in NAMED_TYPES:
        return NAMED_TYPES[name]
    match: Any = INTEGER_TYPE.fullmatch(name)
    if match is None:
        raise Error.at(None, f"'{name}' is not a type{type_hint(name)}")
    if (width := integer(match[2])) > MAX_INTEGER_WIDTH:
        raise Error.at(None, f"{name} is wider than the limit of {MAX_INTEGER_WIDTH} bits")
    return IntegerType(width, match[1])


def tensor_type(head: str, element: Type, encoding: Attribute | None) -> Type:
    sizes = "".join(head.partition("<")[2].split()).split("x")[:-1]
    if isinstance(element, TensorType | UnrankedTensorType | TupleType | FunctionType):
        raise Error.at(None, f"the elements of a tensor cannot have type {element}")
    if "*" in sizes:
        if len(sizes) > 1 or encoding is not None:
            raise Error.at(None, f"a tensor of unknown rank is written tensor<*x{element}>")
        return UnrankedTensorType(element)
    if len(sizes) > MAX_RANK:
        raise Error.at(None, f"rank {len(sizes)} is above the limit of {MAX_RANK}")
    shape = tuple(DYNAMIC if size == "?" else integer(size) for size in sizes)
    if encoding is not None:
        encoding.verify_as_encoding(shape)
    return TensorType(shape, element, encoding)


def complex_type(part: Type) -> Type:
    if not isinstance(part, IntegerType | FloatType):
        raise Error.at(None, f"the parts of a complex number are floats or integers, not {part}")
    return ComplexType(part)


def number_attribute(text: str, written: Type | None) -> Attribute:
    type = written or (F64 if "." in text else I64)
    value = literals.scalar_value(text, type)
    return FloatAttr(value, type) if isinstance(type, FloatType) else IntegerAttr(value, type)


def dense_array(element: Type, texts: list[str] | None) -> Attribute:
    if not isinstance(element, IntegerType | FloatType) or (
        element.bit_width % 8 and element is not I1
    ):
        raise Error.at(None, f"array<...> holds i1, or whole bytes of numbers, not {element}")
    return DenseArray(tuple(literals.scalar_value(text, element) for text in texts or ()), element)


def dictionary(*entries: tuple[str, Attribute | None]) -> Dictionary:
    values: dict[str, Attribute] = {}
    for name, value in entries:
        if name in values or not name:
            problem = f"'{name}' is given twice" if name else "name is empty"
            raise Error.at(None, f"the attribute {problem}")
        values[name] = UNIT_ATTR if value is None else value
    return Dictionary.of(values)


def file_location(
    filename: str, line: int, column: int | None, end_line: int | None, end_column: int | None
) -> Location:
    end = None if end_column is None else (line if end_line is None else end_line, end_column)
    return FileLocation(filename, line, column or 0, end)


_NAMED = (
    scalar_type,
    tensor_type,
    complex_type,
    number_attribute,
    dense_array,
    dictionary,
    file_location,
    literals.dense_elements,
    literals.nested_literal,
)
BUILTIN_ACTIONS: dict[str, Callable[..., Any]] = {
    **COMMON_ACTIONS,
    **{action.__name__: action for action in _NAMED},
    "first": lambda only: only,
    "tuple_type": lambda members: TupleType(tuple(members or ())),
    "function_type": lambda inputs, results: FunctionType(tuple(inputs or ()), tuple(results)),
    "string_attribute": StringAttr,
    "boolean_attribute": lambda value: TRUE if value else FALSE,
    "unit_attribute": lambda: UNIT_ATTR,
    "symbol_attribute": lambda name, *nested: SymbolRef(name, nested),
    "array_attribute": lambda *items: ArrayAttr(items),
    "type_attribute": TypeAttr,
    "negative": lambda text: f"-{text}",
    "hex_literal": literals.Hex,
    "complex_literal": lambda real, imaginary: (real, imaginary),
    "unknown_location": lambda: UNKNOWN_LOCATION,
    "name_location": lambda name, inner: NameLocation(name, inner or UNKNOWN_LOCATION),
    "call_site_location": CallSiteLocation,
    "fused_location": lambda metadata, parts: FusedLocation(tuple(parts or ()), metadata),
}
