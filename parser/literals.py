"""Numbers and dense literals, which get their meaning from the type written after them."""

from __future__ import annotations

from typing import NamedTuple

from meshir.ir.dense import DenseElements, bits_to_bytes, stored_size
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_RANK
from meshir.ir.spelling import counted
from meshir.ir.types import (
    I1,
    INDEX,
    ComplexType,
    FloatType,
    IntegerType,
    Shape,
    TensorType,
    Type,
)
from meshir.parser.actions import whole_number

Element = str | tuple[str, str]  # a number's text, or those of a complex number's parts


class Nested(NamedTuple):
    shape: Shape
    elements: list[Element]


class Hex(NamedTuple):
    token: str


def nested_literal(*items: Element | Nested) -> Nested:
    shapes = {item.shape if isinstance(item, Nested) else () for item in items} or {()}
    if len(shapes) > 1:
        first, second, *_ = sorted(map(list, shapes))
        raise Error.at(None, f"the items of this list differ in shape: {first} and {second}")
    (inner,) = shapes
    if len(inner) >= MAX_RANK:
        raise Error.at(None, f"lists are nested beyond the limit of {MAX_RANK} dimensions")
    elements: list[Element] = []
    for item in items:
        elements += item.elements if isinstance(item, Nested) else (item,)
    return Nested((len(items), *inner), elements)


def scalar_value(text: str, type: Type) -> int:
    """An integer's value, or a float's bits."""
    if text in ("true", "false"):
        if type is not I1:
            raise Error.at(None, f"'{text}' is a value of type i1, not {type}")
        return int(text == "true")
    if isinstance(type, FloatType):
        return _float_bits(text, type)
    if type is INDEX:
        return _integer_value(text, IntegerType(64, "s"))
    if isinstance(type, IntegerType):
        return _integer_value(text, type)
    hint = f"; write dense<{text}>" if isinstance(type, TensorType) else ""
    raise Error.at(None, f"{text} is not a value of type {type}{hint}")


def _float_bits(text: str, type: FloatType) -> int:
    if "." in text:
        return type.format.encode(float(text))
    if "x" not in text:
        raise Error.at(None, f"{text} is an integer, but the type is {type}; write {text}.0")
    bits = whole_number(text)
    if text[0] == "-" or bits >> type.bit_width:
        raise Error.at(None, f"{text} is not a pattern of the {type.bit_width} bits of {type}")
    return bits


def _integer_value(text: str, type: IntegerType) -> int:
    if "." in text:
        raise Error.at(None, f"{text} is a float, but the type is {type}")
    value, span = whole_number(text), 1 << type.width
    low = 0 if type.is_unsigned else -(span // 2)
    high = span // 2 if type.signedness == "s" else span
    if not low <= value < high:
        raise Error.at(None, f"{text} is out of range for {type}")
    return type.wrap(value)


def constant_type(type: Type) -> TensorType:
    if not isinstance(type, TensorType) or not type.is_static:
        raise Error.at(None, f"a constant needs a tensor type with a static shape, not {type}")
    if not type.element_type.bit_width:
        raise Error.at(None, f"a constant holds numbers, not elements of type {type.element_type}")
    return type


def dense_elements(body: Element | Nested | Hex | None, written: Type) -> DenseElements:
    type = constant_type(written)
    if isinstance(body, Hex):
        return _from_hex(hex_bytes(body.token[1:-1]), type)
    if body is None:
        if type.element_count:
            raise Error.at(None, f"dense<> is empty, but {type} has {type.element_count} elements")
        return DenseElements(type, b"")
    if isinstance(body, Nested) and body.shape != type.shape:
        raise Error.at(None, f"the literal has shape {list(body.shape)}, but the type is {type}")
    elements = body.elements if isinstance(body, Nested) else [body]
    encoded = {text: _encode(text, type.element_type) for text in dict.fromkeys(elements)}
    return DenseElements.from_bytes(type, b"".join(map(encoded.__getitem__, elements)))


def _encode(element: Element, type: Type) -> bytes:
    if isinstance(type, ComplexType):
        if isinstance(element, str):
            raise Error.at(None, f"write a value of {type} as (real, imaginary), not {element}")
        return b"".join(_encode(part, type.part) for part in element)
    if not isinstance(element, str):
        raise Error.at(None, f"({', '.join(element)}) is complex, but the type is {type}")
    return bits_to_bytes(scalar_value(element, type), type)


def hex_bytes(text: str) -> bytes:
    try:
        if text.startswith("0x") and 2 * len(data := bytes.fromhex(text[2:])) == len(text) - 2:
            return data
    except ValueError:
        pass
    raise Error.at(None, 'a string of data must be "0x" and then pairs of hexadecimal digits')


def _from_hex(data: bytes, type: TensorType) -> DenseElements:
    element, count = type.element_type, type.element_count
    size = stored_size(element)
    if element is I1 and len(data) == (count + 7) // 8 and 1 < len(data) < count:
        # Older versions of MLIR pack eight booleans into a byte.
        data = bytes(data[index // 8] >> index % 8 & 1 for index in range(count))
    if len(data) not in (size, size * count):
        found = counted(len(data), "byte")
        raise Error.at(None, f"the string holds {found}, but {type} takes {size * count}")
    if element.bit_width < 8:
        data = data.translate(bytes(byte % (1 << element.bit_width) for byte in range(256)))
    return DenseElements.from_bytes(type, data)
