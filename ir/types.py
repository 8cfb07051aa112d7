"""The builtin types. They are interned: compare them with `is` or `==` alike."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeGuard

from meshir.ir.floats import FORMATS, FloatFormat
from meshir.ir.interning import Spelled
from meshir.ir.spelling import comma_separated

if TYPE_CHECKING:
    from meshir.ir.attributes import Attribute

DYNAMIC = -1
"""The size of a `?` dimension."""
Shape = tuple[int, ...]


class Type(Spelled):
    """The type of a value. Types are interned, so equality is identity."""

    @property
    def bit_width(self) -> int:
        """Bits in one value of a scalar type; 0 where that is not known."""
        return 0

    @property
    def byte_width(self) -> int:
        return (self.bit_width + 7) // 8


class IntegerType(Type):
    """`i32`, `si32` or `ui32`. StableHLO takes `i1` as boolean and other `iN` as signed."""

    width: int
    signedness: Literal["", "s", "u"] = ""

    @property
    def bit_width(self) -> int:
        return self.width

    @property
    def is_unsigned(self) -> bool:
        return self.signedness == "u"

    def wrap(self, value: int) -> int:
        """The value of this type that has the low bits of `value`."""
        value &= (1 << self.width) - 1
        if self.is_unsigned or self is I1 or not self.width:
            return value
        return value - ((value >> (self.width - 1)) << self.width)

    def spell(self) -> str:
        return f"{self.signedness}i{self.width}"


class IndexType(Type):
    @property
    def bit_width(self) -> int:
        return 64

    def spell(self) -> str:
        return "index"


class FloatType(Type):
    """`f32`, `bf16` or another float format, by name."""

    name: str

    @property
    def format(self) -> FloatFormat:
        return FORMATS[self.name]

    @cached_property
    def bit_width(self) -> int:
        return self.format.width

    def spell(self) -> str:
        return self.name


class ComplexType(Type):
    """`complex<f32>`."""

    part: Type

    @property
    def bit_width(self) -> int:
        return 2 * self.part.bit_width

    def spell(self) -> str:
        return f"complex<{self.part}>"


class TensorType(Type):
    """A ranked tensor. `encoding` holds the bounds of dynamic dimensions, if there are any."""

    shape: Shape
    element_type: Type
    encoding: Attribute | None = None

    @cached_property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def is_static(self) -> bool:
        return DYNAMIC not in self.shape

    @cached_property
    def element_count(self) -> int:
        """The number of elements, or DYNAMIC."""
        return math.prod(self.shape) if self.is_static else DYNAMIC

    @property
    def byte_size(self) -> int:
        """The bytes that the elements take unpacked, or DYNAMIC."""
        return self.element_count * self.element_type.byte_width if self.is_static else DYNAMIC

    def with_shape(self, shape: Iterable[int]) -> TensorType:
        """The same elements in another shape. Bounds belong to the old shape, and are dropped."""
        return TensorType(tuple(map(int, shape)), self.element_type, None)

    def with_element_type(self, element_type: Type) -> TensorType:
        if element_type is self.element_type:
            return self
        return TensorType(self.shape, element_type, self.encoding)

    def spell(self) -> str:
        sizes = "".join(["?x" if size == DYNAMIC else f"{size}x" for size in self.shape])
        encoding = "" if self.encoding is None else f", {self.encoding}"
        return f"tensor<{sizes}{self.element_type}{encoding}>"


class UnrankedTensorType(Type):
    element_type: Type

    def spell(self) -> str:
        return f"tensor<*x{self.element_type}>"


class TupleType(Type):
    """`tuple<a, b>`."""

    members: tuple[Type, ...]

    def spell(self) -> str:
        return f"tuple<{comma_separated(self.members)}>"


class FunctionType(Type):
    """`(inputs) -> results`."""

    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def spell(self) -> str:
        return spell_function_type(self.inputs, self.results)


class OpaqueType(Type):
    """A type that is carried as its text: `none`, `memref<...>`, `!quant.uniform<...>`."""

    text: str

    def spell(self) -> str:
        return self.text


I1, I8, I16, I32, I64 = (IntegerType(width) for width in (1, 8, 16, 32, 64))
UI8, UI16, UI32, UI64 = (IntegerType(width, "u") for width in (8, 16, 32, 64))
BF16, F16, F32, F64 = (FloatType(name) for name in ("bf16", "f16", "f32", "f64"))
INDEX = IndexType()
_TENSORS = (TensorType, UnrankedTensorType)


def spell_function_type(inputs: Iterable[Type], results: Sequence[Type]) -> str:
    if len(results) == 1 and not isinstance(results[0], FunctionType):
        return f"({comma_separated(inputs)}) -> {results[0]}"
    return f"({comma_separated(inputs)}) -> ({comma_separated(results)})"


def element_type_of(type: Type) -> Type:
    """The element type of a tensor, or else the type itself."""
    return type.element_type if isinstance(type, _TENSORS) else type


def tensor_shape(type: Type) -> Shape:
    """The shape of a ranked tensor. Any other type has no dimensions."""
    return type.shape if isinstance(type, TensorType) else ()


def is_static_tensor(type: Type) -> TypeGuard[TensorType]:
    return isinstance(type, TensorType) and type.is_static


def sizes_compatible(a: int, b: int) -> bool:
    return a == b or DYNAMIC in (a, b)


def shapes_compatible(a: Sequence[int], b: Sequence[int]) -> bool:
    return a == b or (len(a) == len(b) and all(map(sizes_compatible, a, b)))


def compatible(a: Type, b: Type) -> bool:
    """Whether one value could have both types, once dynamic sizes and ranks are known."""
    match a, b:
        case TensorType(), TensorType():
            return a.element_type is b.element_type and shapes_compatible(a.shape, b.shape)
        case TensorType() | UnrankedTensorType(), TensorType() | UnrankedTensorType():
            return element_type_of(a) is element_type_of(b)
        case TupleType(left), TupleType(right):
            return len(left) == len(right) and all(map(compatible, left, right))
    return a is b
