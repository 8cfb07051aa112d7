"""Running ops at compile time, through their own evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from meshir.dialects.builtin import Module
from meshir.dialects.sdy.constraints import ShardingConstraint
from meshir.dialects.stablehlo.base import HloOp, is_quantized
from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.dialects.stablehlo.numerics import has_subnormals
from meshir.dialects.stablehlo.shape import BroadcastInDim
from meshir.ir.arrays import Array, np, to_array
from meshir.ir.blocks import Block, Region
from meshir.ir.dense import DenseElements
from meshir.ir.machine import Device, Grid
from meshir.ir.operation import Operation
from meshir.ir.types import is_static_tensor
from meshir.ir.values import Value
from meshir.passes.directives import has_directives
from meshir.passes.kept_shardings import is_opaque

_MAX_OPS_RUN = 2_000  # within the regions of one op, so that an endless loop is given up on


def is_plain(value: Value) -> bool:
    """Whether `value` is a tensor of ordinary numbers with a static shape."""
    return is_static_tensor(value.type) and not is_quantized(value.element_type)


def is_sdy(op: Operation) -> bool:
    """Such an op is there for its shardings. Even its constants are split on purpose."""
    return op.name.startswith("sdy.")


def known(value: Value) -> DenseElements | None:
    """The elements of a constant that may be folded away: one that says nothing of shardings."""
    op = value.op
    while isinstance(op, ShardingConstraint) and _restates_scalar(op):
        op = op.input.op
    return _foldable_elements(op) if isinstance(op, ConstantLike) and not is_sdy(op) else None


def _foldable_elements(op: ConstantLike) -> DenseElements | None:
    elements = op.constant_value()
    if elements is None or is_quantized(elements.type.element_type):
        return None
    return None if has_directives(op) or (is_opaque(op) and elements.type.rank) else elements


def known_splat(value: Value) -> DenseElements | None:
    elements = known(value)
    return elements if elements is not None and elements.is_splat else None


def _restates_scalar(op: ShardingConstraint) -> bool:
    """Whether `op` only says that a scalar is replicated, which it cannot help being."""
    return not op.sharding.dims and op.sharding.is_fully_replicated


def is_evaluable(op: Operation) -> bool:
    """Whether the results follow from the operands alone, and nothing is lost with the op."""
    inner = op.walk()[1:]
    return (
        all(_computes(member) and not member.own_effects() for member in (op, *inner))
        and all(is_plain(value) for member in (op, *inner) for value in member.results)
        and not any(map(is_opaque, inner))
        and not op.captured_values()
    )


def _computes(op: Operation) -> bool:
    if not op.is_registered or is_sdy(op) or op.callees():
        return False
    # Barriers, custom calls and device ids have only `execute`.
    return bool(op.regions) or op.is_terminator or type(op).evaluate is not Operation.evaluate


def run(op: Operation, arrays: Sequence[Array]) -> list[Array]:
    """The results of `op`, or an `Error` if it refuses these operands."""
    machine = _new_machine() if op.regions or not _computes(op) else None
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in op.execute(machine, arrays)]  # type: ignore[arg-type]


def run_like_xla(op: Operation, arrays: Sequence[Array]) -> list[Array] | None:
    """`run`, or None where XLA may give other results, so that folding would change the program."""
    cases = ((member, arrays if member is op else ()) for member in op.walk())
    with np.errstate(all="ignore"):
        if any(isinstance(one, HloOp) and one.differs_on_xla(given) for one, given in cases):
            return None
        results = run(op, arrays)
        only_moves = op.flops() == 0 and not op.regions and not op.is_elementwise
        return results if only_moves or not any(map(has_subnormals, (*arrays, *results))) else None


def constant_array(
    value: Value, depth: int, max_elements: int, minds_shardings: bool = True
) -> Array | None:
    """The elements of `value`, if constants at most `depth` ops above it decide them.

    Only a broadcast, which takes no memory, may make more than `max_elements`.
    """

    @cache
    def array_of(value: Value, depth: int) -> Array | None:
        elements = known(value) if minds_shardings else value.constant
        if elements is not None and is_plain(value):
            return to_array(elements)
        op = value.op
        if op is None or not depth or op.regions or (minds_shardings and is_opaque(op)):
            return None
        if not is_evaluable(op):
            return None
        if value.tensor_type.element_count > max_elements and not isinstance(op, BroadcastInDim):
            return None
        arrays = []
        for operand in op.operands:
            if (array := array_of(operand, depth - 1)) is None:
                return None
            arrays.append(array)
        results = run_like_xla(op, arrays)
        return results[value.index] if results else None

    return array_of(value, depth)


def _new_machine() -> Any:
    from meshir.runtime.interpreter import Interpreter
    from meshir.runtime.process import Process
    from meshir.runtime.scheduler import Scheduler

    interpreter = Interpreter(Module.create(regions=[Region(Block())]), max_ops=_MAX_OPS_RUN)
    return Process(interpreter, Scheduler(), Grid(), Device())
