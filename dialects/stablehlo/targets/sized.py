"""The custom calls that stand for an op whose sizes JAX only knew as symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from meshir.dialects.func import Func
from meshir.dialects.stablehlo import CustomCall, ReduceWindow, Return, RngBitGenerator
from meshir.dialects.stablehlo.base import is_integer
from meshir.dialects.stablehlo.dims import in_pairs
from meshir.ir.arrays import Array
from meshir.ir.dense import DenseElements
from meshir.ir.dialect import find_op
from meshir.ir.machine import Machine
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Shape, TensorType
from meshir.ir.values import Value

SizesIn = Callable[[Value], Shape | None]
SHAPE_OPERANDS = "indices_of_shape_operands"


def sized_op(op: CustomCall, symbols: SymbolTable, sizes_in: SizesIn) -> Operation | None:
    """What `op` stands for, if `sizes_in` knows the operands that hold sizes."""
    match op.call_target_name.removeprefix("stablehlo."), op.operands:
        case "dynamic_top_k", [x, k] if count := sizes_in(k):
            top_k = find_op("chlo.top_k")  # CHLO builds on this dialect
            return top_k(x, count[0]) if top_k else None
        case "dynamic_rng_bit_generator", [state, shape] if (sizes := sizes_in(shape)) is not None:
            types = state.type, op.results[-1].tensor_type.with_shape(sizes)
            attributes = op.attributes.without(CustomCall.layout.attributes)
            return RngBitGenerator.create([state], types, attributes)
        case "dynamic_reduce_window", [_, _, _, _, _, _, _, *_] if op.called_computations:
            return _reduce_window(op, symbols.lookup(op.called_computations[0], Func), sizes_in)
    return _without_shape_operands(op, sizes_in)


def run_sized(*operands: Array, op: CustomCall, machine: Machine) -> Sequence[Any]:
    arrays = dict(zip(op.operands, operands))

    def sizes_in(value: Value) -> Shape | None:
        return tuple(arrays[value].ravel().tolist()) if is_integer(value.element_type) else None

    found = sized_op(op, machine.symbols, sizes_in)
    if found is None:
        raise op.error(f"does not have the operands that JAX gives @{op.call_target_name}")
    if not isinstance(found, CustomCall):  # whose operands, unlike its results, are still dynamic
        found.verify()
    return found.execute(machine, [arrays[value] for value in found.operands])


def _reduce_window(op: CustomCall, reducer: Func | None, sizes_in: SizesIn) -> Operation | None:
    count = len(op.results)
    window = [s for value in op.operands[2 * count :] if (s := sizes_in(value)) is not None]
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


def _without_shape_operands(op: CustomCall, sizes_in: SizesIn) -> Operation | None:
    """Any custom call may be given the shape of each result as a further operand."""
    listed = op.attributes.get(SHAPE_OPERANDS)
    indices = listed.values() if isinstance(listed, DenseElements) else []
    if len(indices) != len(op.results) or not set(indices) <= set(range(len(op.operands))):
        return None
    types = []
    for index, type in zip(indices, op.result_types):
        shape = sizes_in(op.operands[index])
        if shape is None or min(shape, default=0) < 0 or not isinstance(type, TensorType):
            return None
        types.append(type.with_shape(shape))
    if not types:
        return None
    kept = [index for index in range(len(op.operands)) if index not in indices]
    layouts = op.operand_layouts and tuple(op.operand_layouts[index] for index in kept)
    static = op.rebuild([op.operands[index] for index in kept], types, operand_layouts=layouts)
    static.set_attribute(SHAPE_OPERANDS, None)
    return static
