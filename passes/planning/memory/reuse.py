"""Where memory may be used again: operands of fused kernels, and donated arguments."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.func import Func
from meshir.ir.attributes import TRUE, IntegerAttr
from meshir.ir.spelling import counted
from meshir.ir.types import TensorType
from meshir.ir.values import Value

DONOR = "jax.buffer_donor"
ALIASED_RESULT = "tf.aliasing_output"


def donated_arguments(function: Func) -> set[int]:
    """The arguments whose memory the caller gives away."""
    return {
        index
        for index, attributes in enumerate(function.argument_attributes())
        if attributes.get(DONOR) is TRUE or ALIASED_RESULT in attributes
    }


def aliased_arguments(function: Func) -> dict[int, int]:
    """For each result that must end up in the memory of an argument, that argument."""
    found: dict[int, int] = {}
    count = len(function.function_type.results)
    for index, attributes in enumerate(function.argument_attributes()):
        if (result := attributes.get(ALIASED_RESULT)) is None:
            continue
        if not isinstance(result, IntegerAttr) or not 0 <= result.value < count:
            raise function.error(
                f"has {counted(count, 'result')}, but argument {index} has "
                f"{ALIASED_RESULT} = {result.spell_in_array()}"
            )
        if (other := found.setdefault(result.value, index)) != index:
            raise function.error(f"aliases result {result.value} to arguments {other} and {index}")
    return found


def overwritable_arguments(kernel: Func) -> list[Sequence[int]]:
    """For each result of a fused kernel, the arguments that it could be written over."""
    read_in_step = _read_in_step(kernel)
    candidates = [value for value in kernel.arguments if value in read_in_step]
    return [
        [value.index for value in candidates if _same_shape(value, result)]
        + _updated_arguments(result)
        for result in kernel.body.returned
    ]


def _read_in_step(kernel: Func) -> set[Value]:
    """The values of which each element feeds only the result elements at its own position."""
    block = kernel.body.block
    found: set[Value] = set()
    defined = [*block.arguments, *(result for op in block for result in op.results)]
    for value in reversed(defined):
        if all(
            user is block.last
            or (
                user.block is block
                and user.is_elementwise
                and all(result in found and _same_shape(result, value) for result in user.results)
            )
            for user, _ in value.uses
        ):
            found.add(value)
    return found


def _updated_arguments(result: Value) -> list[int]:
    """The arguments that only the op making `result` reads, and that it may write over."""
    op = result.op
    if op is None or len(result.uses) > 1:
        return []
    sources = (op.operands[at] for at in op.overwritable_operands(result.index))
    return [value.index for value in sources if value.op is None and len(value.uses) == 1]


def _same_shape(a: Value, b: Value) -> bool:
    return isinstance(a.type, TensorType) and isinstance(b.type, TensorType) and a.shape == b.shape
