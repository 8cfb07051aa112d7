"""Seeded random inputs for a function's signature."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from meshir.dialects.func import Func
from meshir.dialects.stablehlo.base import TOKEN_TYPE, bounds_of
from meshir.ir.arrays import Array, dtype_of
from meshir.ir.diagnostics import Error
from meshir.ir.machine import token
from meshir.ir.types import (
    DYNAMIC,
    I1,
    ComplexType,
    FloatType,
    Shape,
    TensorType,
    TupleType,
    Type,
    UnrankedTensorType,
)
from meshir.ir.values import Value
from meshir.runtime.interpreter import program_grid
from meshir.runtime.process import check_simulated
from meshir.runtime.shape_checks import size_problem

DYNAMIC_SIZE = 8
# Small enough for deep networks to stay finite, and for integers to be usable as indices.
_FLOAT_SCALE = 0.3
_INTEGER_END = 4


def random_inputs(function: Func, seed: int = 0, dynamic_size: int = DYNAMIC_SIZE) -> list[Any]:
    """One value per argument. Each `?` becomes `dynamic_size`, or its bound if that is less."""
    devices = input_rows(function)
    return [random_input(value, seed, dynamic_size, None, devices) for value in function.arguments]


def input_rows(function: Func) -> int:
    """How many devices each get inputs of their own."""
    count = program_grid(function.parent or function).device_count
    check_simulated(count)
    return count


def random_input(
    argument: Value,
    seed: int = 0,
    dynamic_size: int = DYNAMIC_SIZE,
    shape: Sequence[int] | None = None,
    devices: int = 1,
) -> Any:
    """The values depend on the seed and on the argument's position, not on other arguments."""
    type = argument.type
    if shape is not None and isinstance(type, TensorType | UnrankedTensorType):
        type = TensorType(tuple(shape), type.element_type)
    generator = np.random.default_rng([seed, argument.index])
    try:
        if devices == 1 or not isinstance(type, TensorType):
            return _random_value(generator, type, dynamic_size)
        return np.stack([_random_value(generator, type, dynamic_size) for _ in range(devices)])
    except Error as error:
        raise error.locate(argument.location) from None


def _random_value(generator: np.random.Generator, type: Type, dynamic_size: int) -> Any:
    if type is TOKEN_TYPE:
        return token()
    if isinstance(type, TupleType):
        return tuple(_random_value(generator, member, dynamic_size) for member in type.members)
    if not isinstance(type, TensorType):
        raise Error.at(None, f"cannot make up a random {type}; give this input or its shape")
    limits = (dynamic_size if b == DYNAMIC else min(b, dynamic_size) for b in bounds_of(type))
    shape = tuple(limit if size == DYNAMIC else size for size, limit in zip(type.shape, limits))
    if problem := size_problem(type.with_shape(shape)):
        raise Error.at(None, f"this input is {problem}")
    element = type.element_type
    dtype = dtype_of(element)
    return np.asarray(_draw(generator, shape, element)).astype(dtype, copy=False)


def _draw(generator: np.random.Generator, shape: Shape, element: Type) -> Array:
    if isinstance(element, ComplexType):
        return _draw(generator, shape, element.part) + 1j * _draw(generator, shape, element.part)
    if isinstance(element, FloatType):
        precision = np.float64 if element.bit_width > 32 else np.float32
        return _FLOAT_SCALE * generator.standard_normal(shape, precision)
    end = 2 if element is I1 or element.bit_width == 2 else _INTEGER_END
    return generator.integers(0, end, shape, np.int8)
