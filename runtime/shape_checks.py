"""The checks that the verifier had to leave open, made once dynamic sizes are known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from meshir.dialects.stablehlo.base import types_agree
from meshir.ir.limits import MAX_ARRAY_BYTES
from meshir.ir.operation import Operation
from meshir.ir.types import TensorType, Type, UnrankedTensorType
from meshir.ir.values import Value


def size_problem(type: Type) -> str:
    """Why a value of this type is too large to hold, or ""."""
    if not isinstance(type, TensorType) or type.byte_size <= MAX_ARRAY_BYTES:
        return ""
    return (
        f"a {type}, which takes {type.byte_size >> 30:,} GiB; "
        f"the interpreter's limit for one array is {MAX_ARRAY_BYTES >> 30} GiB"
    )


def check_size(op: Operation, type: Type) -> None:
    if problem := size_problem(type):
        raise op.error(f"gives {problem}")


def has_static_shapes(module: Operation) -> bool:
    types = {type for op in module.walk() for type in op.operand_types + op.result_types}
    return all(type.is_static for type in types if isinstance(type, TensorType))


def actual_type(declared: Type, value: Any) -> Type:
    """`declared` with the sizes that `value` has."""
    if isinstance(declared, TensorType | UnrankedTensorType):
        return TensorType(np.shape(value), declared.element_type)
    return declared


def check_operands(op: Operation, operands: Sequence[Any]) -> None:
    """Hold the actual shapes against the op's rules: NumPy would broadcast a mismatch away."""
    only_passes_on = op.layout.results and type(op).execute is not Operation.execute
    if only_passes_on or op.own_effects() or not op.is_registered:
        return
    types = map(actual_type, op.operand_types, operands)
    values = [Value(type, None, 0) for type in types]
    twin = op.create(values, op.result_types, op.attributes, location=op.location)
    twin.regions = op.regions
    twin.verify()
    for inferred in twin.inferred_types() or ():
        check_size(op, inferred)


def check_results(op: Operation, results: Sequence[Any]) -> None:
    for result, value in zip(op.results, results):
        actual = actual_type(result.type, value)
        check_size(op, actual)
        if not types_agree(actual, result.type):
            raise op.error(f"gives {actual} for these inputs, but is declared as {result.type}")
