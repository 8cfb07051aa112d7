"""Constant tensors, kept as bytes so that reading and writing them needs no NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

from meshir.ir.attributes import Attribute, spell_integer
from meshir.ir.spelling import bracketed, identifier
from meshir.ir.types import I1, ComplexType, FloatType, IntegerType, TensorType, Type

Scalar = bool | int | float | complex
_MOST_ELEMENTS_IN_DECIMAL = 100


class DenseElements(Attribute):
    """`dense<...>`. `data` is little-endian, in whole bytes per element; a splat stores one.

    Build one with `from_bytes`, `of` or `splat`, which notice splats.
    """

    type: TensorType
    data: bytes

    @staticmethod
    def from_bytes(type: TensorType, data: bytes) -> DenseElements:
        if type.element_count == 0:
            return DenseElements(type, b"")
        size = stored_size(type.element_type)
        # All elements are equal exactly when the data equals itself shifted by one element.
        is_splat = data.startswith(memoryview(data)[size:])
        return DenseElements(type, data[:size] if is_splat else data)

    @staticmethod
    def of(type: TensorType, values: Iterable[Scalar]) -> DenseElements:
        """From the elements in row-major order."""
        element = type.element_type
        return DenseElements.from_bytes(type, b"".join(_encode(v, element) for v in values))

    @staticmethod
    def splat(type: TensorType, value: Scalar) -> DenseElements:
        return _splat(type, value, repr(value))

    @cached_property
    def is_splat(self) -> bool:
        return len(self.data) == stored_size(self.type.element_type)

    @cached_property
    def splat_value(self) -> Scalar | None:
        return _decode(self.data, self.type.element_type) if self.is_splat else None

    def values(self) -> list[Any]:
        """Every element in row-major order, as Python numbers."""
        stored = [_decode(chunk, self.type.element_type) for chunk in self._chunks()]
        return stored * self.type.element_count if self.is_splat else stored

    def spell(self) -> str:
        return f"dense<{self._spell_literal()}> : {self.type}"

    def _chunks(self) -> Iterator[bytes]:
        size = stored_size(self.type.element_type)
        return (self.data[start : start + size] for start in range(0, len(self.data), size))

    def _spell_literal(self) -> str:
        if not self.data:
            return ""
        if self.is_splat:
            return _spell(self.data, self.type.element_type)
        if self.type.element_count > _MOST_ELEMENTS_IN_DECIMAL:
            return f'"0x{self.data.hex().upper()}"'
        items = [_spell(chunk, self.type.element_type) for chunk in self._chunks()]
        for size in reversed(self.type.shape):
            items = [bracketed(items[at : at + size]) for at in range(0, len(items), size)]
        return items[0]


@lru_cache(maxsize=1024)
def _splat(type: TensorType, value: Scalar, spelling: str) -> DenseElements:
    """The spelling is in the key because `0.0 == -0.0`."""
    return DenseElements.of(type, [value])


class Resource:
    """A named blob from the `dialect_resources` section, which follows the ops that use it."""

    __slots__ = ("name", "alignment", "data")

    def __init__(self, name: str) -> None:
        self.name = name
        self.alignment = 0
        self.data: bytes | None = None


class DenseResource(Attribute):
    """`dense_resource<name>`: a constant whose bytes are stored apart, or were left out."""

    type: TensorType
    resource: Resource

    def load(self) -> DenseElements | None:
        """The elements, if the file holds all of them."""
        data = self.resource.data
        if data is None or len(data) != self.type.element_count * stored_size(
            self.type.element_type
        ):
            return None
        return DenseElements.from_bytes(self.type, data)

    def spell(self) -> str:
        return f"dense_resource<{identifier(self.resource.name)}> : {self.type}"


def stored_size(element: Type) -> int:
    """Bytes that one element takes in a dense constant."""
    if isinstance(element, ComplexType):
        return 2 * stored_size(element.part)
    return max(element.byte_width, 1)


def bits_to_bytes(bits: int, element: Type) -> bytes:
    return (bits & ((1 << element.bit_width) - 1)).to_bytes(stored_size(element), "little")


def _encode(value: Any, element: Type) -> bytes:
    if isinstance(element, ComplexType):
        return _encode(value.real, element.part) + _encode(value.imag, element.part)
    if isinstance(element, FloatType):
        return bits_to_bytes(element.format.encode(float(value)), element)
    return bits_to_bytes(bool(value) if element is I1 else int(value), element)


def _halves(data: bytes) -> tuple[bytes, bytes]:
    return data[: len(data) // 2], data[len(data) // 2 :]


def _decode(data: bytes, element: Type) -> Any:
    if isinstance(element, ComplexType):
        return complex(*(_decode(half, element.part) for half in _halves(data)))
    if isinstance(element, FloatType):
        return element.format.decode(_float_bits(data, element))
    value = int.from_bytes(data, "little", signed=True)
    if element is I1:
        return bool(value)
    return element.wrap(value) if isinstance(element, IntegerType) else value


def _float_bits(data: bytes, element: FloatType) -> int:
    return int.from_bytes(data, "little") & ((1 << element.bit_width) - 1)


def _spell(data: bytes, element: Type) -> str:
    if isinstance(element, ComplexType):
        real, imaginary = (_spell(half, element.part) for half in _halves(data))
        return f"({real},{imaginary})"
    if isinstance(element, FloatType):
        return element.format.spell(_float_bits(data, element))
    return spell_integer(_decode(data, element), element)
