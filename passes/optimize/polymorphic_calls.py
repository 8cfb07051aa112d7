"""The custom calls with which JAX expresses ops on symbolic sizes."""

from __future__ import annotations

from meshir.dialects.chlo.top_k import TopK
from meshir.dialects.func import Func
from meshir.dialects.stablehlo import CustomCall, ReduceWindow, Return, RngBitGenerator
from meshir.dialects.stablehlo.base import is_integer
from meshir.dialects.stablehlo.dims import in_pairs
from meshir.dialects.stablehlo.dynamic import constant_sizes
from meshir.ir.arrays import to_array
from meshir.ir.dense import DenseElements
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Shape, TensorType
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import known, run
from meshir.passes.optimize.signatures import without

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
    match op.call_target_name.removeprefix("stablehlo."), op.operands:
        case "dynamic_top_k", [x, k] if count := _sizes(k):
            return TopK(x, count[0])
        case "dynamic_rng_bit_generator", [state, shape] if (sizes := _sizes(shape)) is not None:
            types = state.type, op.results[-1].tensor_type.with_shape(sizes)
            attributes = op.attributes.without(CustomCall.layout.attributes)
            return RngBitGenerator.create([state], types, attributes)
        case "dynamic_reduce_window", [_, _, _, _, _, _, _, *_] if op.called_computations:
            return _reduce_window(op, symbols.lookup(op.called_computations[0], Func))
    return _without_shape_operands(op)


def _sizes(value: Value) -> Shape | None:
    return constant_sizes(value) if is_integer(value.element_type) else None


def _reduce_window(op: CustomCall, reducer: Func | None) -> Operation | None:
    count = len(op.results)
    window = [sizes for value in op.operands[2 * count :] if (sizes := _sizes(value)) is not None]
    if len(window) != 5 or reducer is None or len(reducer.body.blocks) != 1:
        return None
    sizes, strides, base_dilations, dilations, amounts = window
    body = reducer.body.clone()
    end = body.block.terminator
    body.block.append(Return.create(end.operands, location=end.location))
    end.erase()
    inputs, initial = op.operands[:count], op.operands[count : 2 * count]
    padding = in_pairs(amounts)
    return ReduceWindow(
        inputs=inputs,
        init_values=initial,
        window_dimensions=sizes,
        body=body,
        window_strides=strides,
        padding=padding,
        base_dilations=base_dilations,
        window_dilations=dilations,
    )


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
