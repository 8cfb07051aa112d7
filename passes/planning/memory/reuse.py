"""Where memory may be shared: views, results written in place, and donated arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from meshir.dialects.func import Func
from meshir.dialects.sdy import ManualComputation
from meshir.dialects.sdy.manual_axes import without_manual_axes
from meshir.ir.attributes import TRUE, IntegerAttr
from meshir.ir.blocks import Block
from meshir.ir.flow import last_uses
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.kernels import is_kernel
from meshir.passes.optimize.signatures import ALIASED_RESULT
from meshir.passes.planning.memory.storage import Footprint, Footprints

DONOR = "jax.buffer_donor"


class Reuse(NamedTuple):
    """The operand that `result` is a view of, or else those that it may be written over."""

    result: Value
    viewed: int | None
    overwritable: Sequence[int]


class Donations(NamedTuple):
    """The `arguments` that may be written over, and by result, the one it must end up in."""

    arguments: set[int]
    aliases: dict[int, int]


class Sharing:
    """What ops allow, as far as the shards on a device line up. It holds for any order of ops."""

    results_stand_alone = False  # whether an argument, or a value returned twice, is copied

    def __init__(self, symbols: SymbolTable, in_place: bool = True) -> None:
        self.symbols = symbols
        self.footprints = Footprints(symbols)
        self._in_place = in_place
        self._ops: dict[Operation, list[Reuse]] = {}
        self._kernels: dict[str, list[Sequence[int]]] = {}

    def of(self, op: Operation) -> list[Reuse]:
        found = self._ops.get(op)
        if found is None:
            found = self._ops[op] = [self._reuse(op, result) for result in op.results]
        return found

    def donations(self, entry: Func, results: Sequence[Footprint]) -> Donations:
        sizes = [self.footprints.of(value).size for value in entry.arguments]
        aliases = aliased_arguments(entry).items()
        fitting = {result: at for result, at in aliases if sizes[at] == results[result].size}
        return Donations(donated_arguments(entry), fitting)

    def deaths(self, block: Block, ops: Sequence[Operation]) -> list[tuple[Operation, list[Value]]]:
        """The ops of `block` in this order, each with the values that it is the last to need."""
        return last_uses(block, ops)

    def copied_values(self, op: Operation) -> Sequence[Value]:
        """The operands and results of which `op` needs a copy while it runs."""
        return ()

    def across(self, op: ManualComputation) -> tuple[list[bool], list[bool]]:
        """Which operands, and which results, are the same bytes on both sides of the boundary."""
        of, under, axes = self.footprints.of, self.footprints.under, op.manual_axes
        ins = [
            of(value).shard == under(value.type, sharding).shard and not sharding.unreduced
            for value, sharding in zip(op.operands, op.in_shardings)
        ]
        outs = [
            of(value).shard == under(value.type, without_manual_axes(sharding, axes)).shard
            and not sharding.unreduced
            for value, sharding in zip(op.body.returned, op.out_shardings)
        ]
        return ins, outs

    def _reuse(self, op: Operation, result: Value) -> Reuse:
        of, operands = self.footprints.of, op.operands
        own = of(result)
        if (viewed := op.viewed_operand(result.index)) is not None:
            return Reuse(result, viewed if of(operands[viewed]) == own else None, ())
        allowed = self._overwritable(op, result.index) if self._in_place else ()
        return Reuse(result, None, [at for at in allowed if of(operands[at]) == own])

    def _overwritable(self, op: Operation, index: int) -> Sequence[int]:
        if not is_kernel(op):
            return op.overwritable_operands(index)
        (name,) = op.callees()
        if name not in self._kernels:
            self._kernels[name] = _overwritable_arguments(self.symbols.get(name, Func))
        return self._kernels[name][index]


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


def _overwritable_arguments(kernel: Func) -> list[Sequence[int]]:
    """For each result of a fused kernel, the arguments that it could be written over."""
    if len(kernel.body.blocks) != 1:
        return [()] * len(kernel.function_type.results)
    read_in_step = _read_in_step(kernel)
    candidates = [value for value in kernel.arguments if value in read_in_step]
    return [
        sorted(
            {*(v.index for v in candidates if _same_shape(v, result)), *_updated_arguments(result)}
        )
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
