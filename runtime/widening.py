"""The same program with every float in f64, where rounding no longer hides or fakes a fault."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from meshir.dialects.stablehlo import (
    BitcastConvert,
    Convert,
    CustomCall,
    Infeed,
    Recv,
    RngBitGenerator,
)
from meshir.ir.arrays import Array, DType, dtype_of, from_array, to_array
from meshir.ir.attributes import FloatAttr, TypeAttr
from meshir.ir.operation import Operation
from meshir.ir.types import (
    F64,
    ComplexType,
    FloatType,
    FunctionType,
    TensorType,
    TupleType,
    Type,
    UnrankedTensorType,
)
from meshir.ir.values import Value
from meshir.runtime.values import is_exact


class Widening:
    """Changes `module` in place. An op that needs its types keeps them, between conversions.

    `constants` and `calls` have what is still only as precise as it was, and its type then: the
    constants, and the results of custom calls.
    """

    def __init__(self, module: Operation) -> None:
        self.module = module
        self.constants: dict[Value, DType] = {}
        self.calls: dict[Value, DType] = {}
        ops = module.walk()
        kept = {op: op.operand_types for op in ops if _needs_its_types(op)}
        for op in ops:
            for block in op.inner_blocks():
                for argument in block.arguments:
                    argument.set_type(_wide_type(argument.type))
            if op in kept:
                self._convert_around(op, kept[op])
            else:
                self._widen(op)

    def _widen(self, op: Operation) -> None:
        constant = op.constant_value()
        if constant is not None and _wide_type(constant.type) is not constant.type:
            self.constants[op.result] = dtype_of(constant.type.element_type)
            op.set_attribute("value", from_array(widened(to_array(constant))))
        for result in op.results:
            result.set_type(_wide_type(result.type))
        for name, found in op.attributes.items:
            if isinstance(found, TypeAttr):
                op.set_attribute(name, TypeAttr(_wide_type(found.value)))
            elif name == "value" and isinstance(found, FloatAttr):
                op.set_attribute(name, FloatAttr.of(found.value))
            elif name == "algorithm":
                op.set_attribute(name, None)

    def _convert_around(self, op: Operation, operand_types: tuple[Type, ...]) -> None:
        assert op.block is not None
        for index, (value, type) in enumerate(zip(op.operands, operand_types)):
            if _wide_type(type) is not type:
                op.set_operand(index, op.block.insert(_converted(op, value, type), op).result)
        for result in op.results:
            if (type := _wide_type(result.type)) is not result.type:
                convert = _converted(op, result, type)
                result.replace_uses(convert.result)
                op.block.insert(convert, op.next)
                if isinstance(op, CustomCall):
                    self.calls[convert.result] = dtype_of(result.element_type)


def widened(value: Any) -> Any:
    """An array, or a tuple of them, for the widened program."""
    if isinstance(value, tuple):
        return tuple(map(widened, value))
    if is_exact(value.dtype):
        return value
    wide = np.complex128 if value.dtype.kind == "c" else np.float64
    stored: Array = value[tuple(slice(None if step else 1) for step in value.strides) + (...,)]
    return np.broadcast_to(stored.astype(wide), value.shape)  # a splat stays one element


def _needs_its_types(op: Operation) -> bool:
    if isinstance(op, CustomCall):  # jaxlib's kernels are each compiled for certain types
        return op.target.function() is None or op.call_target_name.endswith("_ffi")
    return isinstance(op, BitcastConvert | RngBitGenerator | Infeed | Recv)


def _converted(op: Operation, value: Value, type: Type) -> Convert:
    if isinstance(type, TupleType):
        raise op.error("has floats in a tuple, which cannot be widened")
    return Convert.create([value], [type], location=op.location)


@cache
def _wide_type(type: Type) -> Type:
    match type:
        case FloatType():
            return F64
        case ComplexType():
            return ComplexType(F64)
        case TensorType() | UnrankedTensorType():
            return type.replace(element_type=_wide_type(type.element_type))
        case TupleType(members):
            return TupleType(tuple(map(_wide_type, members)))
        case FunctionType(inputs, results):
            return FunctionType(tuple(map(_wide_type, inputs)), tuple(map(_wide_type, results)))
    return type
