"""The vocabulary of derivative and batching rules. `Operation` has the hooks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from meshir.ir.sharding import TensorSharding
from meshir.ir.types import ComplexType, FloatType, TensorType, TupleType, Type, element_type_of
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.operation import Operation

Derivatives = Sequence[Value | None]
"""Tangents or cotangents, one for each operand or result. None stands for zero."""
Derived = Value | Derivatives | None
"""What a rule gives. One value stands for a list of one; None says that the op has no such rule."""


def is_differentiable(type: Type) -> bool:
    """Only floats and complex numbers have derivatives."""
    if isinstance(type, TupleType):
        return any(map(is_differentiable, type.members))
    return isinstance(element_type_of(type), FloatType | ComplexType)


def batched_type(type: Type, size: int) -> Type:
    """The type with a new dimension 0. What holds no data, such as a token, stays as it is."""
    if isinstance(type, TupleType):
        return TupleType(tuple(batched_type(member, size) for member in type.members))
    return type.with_shape((size, *type.shape)) if isinstance(type, TensorType) else type


def shifted(dims: Iterable[int]) -> tuple[int, ...]:
    """Where `dims` are once the batch stands in front of them."""
    return tuple(dim + 1 for dim in dims)


class Mapper(Protocol):
    """What batching rules need of the transformation."""

    size: int

    def repeated(self, value: Value) -> Value: ...

    def extended(self, sharding: TensorSharding | None) -> TensorSharding | None: ...


class Batch:
    """The operands of `op` under `vmap`. Those that are mapped have the batch as dimension 0."""

    def __init__(self, op: Operation, operands: Sequence[Value], mapper: Mapper) -> None:
        self.op = op
        self.size = mapper.size
        self.operands = operands
        self.is_mapped = [new.type is not old.type for new, old in zip(operands, op.operands)]
        self._mapper = mapper

    def mapped(self, index: int) -> Value:
        """An operand with the batch dimension, repeated along it if it is not mapped."""
        value = self.operands[index]
        return value if self.is_mapped[index] else self._mapper.repeated(value)

    def all_mapped(self) -> list[Value]:
        return [self.mapped(index) for index in range(len(self.operands))]

    def extended(self, sharding: TensorSharding) -> TensorSharding | None:
        """The sharding of a value once it is mapped."""
        return self._mapper.extended(sharding)

    def result_types(self) -> list[Type]:
        return [batched_type(type, self.size) for type in self.op.result_types]

    def rebuilt(self, operands: Sequence[Value] | None = None, **changes: Any) -> Sequence[Value]:
        """The results of the same op on `operands`, by default `all_mapped()`."""
        operands = self.all_mapped() if operands is None else operands
        return self.op.rebuild(operands, self.result_types(), **changes).results
