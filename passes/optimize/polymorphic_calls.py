"""The custom calls with which JAX expresses ops on symbolic sizes."""

from __future__ import annotations

from meshir.dialects.stablehlo import CustomCall
from meshir.dialects.stablehlo.base import is_integer
from meshir.dialects.stablehlo.dynamic import constant_sizes
from meshir.ir.arrays import to_array
from meshir.ir.dense import DenseElements
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Shape, TensorType
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import known, run
from meshir.passes.optimize.signatures import without
from meshir.runtime.sized_calls import sized_op

_SHAPE_OPERANDS = "indices_of_shape_operands"


def check_assertion(op: CustomCall) -> bool:
    """Whether `op` is an assertion about sizes that is known to hold. A false one raises."""
    if op.call_target_name != "shape_assertion" or op.results or not op.operands:
        return False
    arrays = [to_array(elements) for value in op.operands if (elements := known(value))]
    if len(arrays) == len(op.operands):
        run(op, arrays)
    return len(arrays) == len(op.operands)


def static_call(op: CustomCall, symbols: SymbolTable) -> Operation | None:
    """What `op` stands for, if the sizes among its operands are known."""
    return sized_op(op, symbols, _sizes) or _without_shape_operands(op)


def _sizes(value: Value) -> Shape | None:
    return constant_sizes(value) if is_integer(value.element_type) else None


def _without_shape_operands(op: CustomCall) -> Operation | None:
    """Any custom call may be given the shape of each result as a further operand."""
    listed = op.attributes.get(_SHAPE_OPERANDS)
    indices = listed.values() if isinstance(listed, DenseElements) else []
    if len(indices) != len(op.results) or not set(indices) <= set(range(len(op.operands))):
        return None
    types = []
    for index, type in zip(indices, op.result_types):
        shape = _sizes(op.operands[index])
        if shape is None or min(shape, default=0) < 0 or not isinstance(type, TensorType):
            return None
        types.append(type.with_shape(shape))
    if not types:
        return None
    layouts = op.operand_layouts and tuple(without(op.operand_layouts, indices))
    static = op.rebuild(without(op.operands, indices), types, operand_layouts=layouts)
    static.set_attribute(_SHAPE_OPERANDS, None)
    return static
