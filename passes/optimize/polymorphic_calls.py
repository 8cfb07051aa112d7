"""The custom calls with which JAX expresses ops on symbolic sizes."""

from __future__ import annotations

from meshir.dialects.stablehlo import CustomCall
from meshir.dialects.stablehlo.base import is_integer
from meshir.dialects.stablehlo.dynamic import constant_sizes
from meshir.dialects.stablehlo.targets.sized import sized_op
from meshir.ir.arrays import to_array
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Shape
from meshir.ir.values import Value
from meshir.passes.optimize.evaluation import known, run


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
    return sized_op(op, symbols, _sizes)


def _sizes(value: Value) -> Shape | None:
    return constant_sizes(value) if is_integer(value.element_type) else None
