"""Turning groups into composites, whose decompositions equal kernels share."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from meshir.dialects.func import Func, Return
from meshir.dialects.stablehlo import Composite
from meshir.ir.blocks import Block, ValueMap
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.kernels import KERNEL_PREFIX, kernel_location
from meshir.passes.planning.fusion.groups import Group
from meshir.passes.planning.fusion.traits import is_splat
from meshir.passes.planning.op_cost import is_free


class _Body(NamedTuple):
    """`ops` starts with the constants that the kernel holds itself."""

    name: str
    ops: Sequence[Operation]
    inputs: Sequence[Value]
    outputs: Sequence[Value]

    def key(self) -> Hashable:
        numbers = {value: number for number, value in enumerate(self.inputs)}
        parts: list[Hashable] = [self.name, tuple((v.type, v.sharding) for v in self.inputs)]
        for op in (inner for outer in self.ops for inner in outer.walk()):
            parts.append((op.signature(), tuple([numbers[value] for value in op.operands])))
            for value in (*op.results, *(v for region in op.regions for v in region.arguments)):
                numbers[value] = len(numbers)
        return (*parts, tuple([numbers[value] for value in self.outputs]))

    def function(self) -> Func:
        block = Block(value.type for value in self.inputs)
        mapping: ValueMap = dict(zip(self.inputs, block.arguments))
        for op in self.ops:
            block.append(op.clone(mapping))
        end = block.append(Return([mapping[value] for value in self.outputs]))
        function = Func.around(self.name, block)
        function.location = end.location = self.ops[-1].location
        function.set_argument_shardings([value.sharding for value in self.inputs])
        return function


class Outliner:
    def __init__(self, symbols: SymbolTable) -> None:
        self._symbols = symbols
        self._functions: dict[Hashable, str] = {}

    def rewrite(
        self, block: Block, groups: Sequence[Group], renamed: ValueMap | None = None
    ) -> list[Composite]:
        """Make `block` the groups in their order, and give the new kernels.

        `renamed` gains the results of those kernels, by the values that they replace.
        """
        original = list(block)
        order = {op: position for position, op in enumerate(original)}
        mapping: ValueMap = {}
        kernels, constants, kept = [], {}, set()
        for group in groups:
            if not _is_worth_wrapping(group):
                kept.add(block.append(group.root))
                continue
            body = _body_of(group, sorted(group.ops, key=order.__getitem__))
            kernels.append(block.append(self._composite(body, mapping)))
            constants.update(dict.fromkeys(body.ops[: -len(group.ops)]))
        for op in original:
            if op not in kept:
                op.erase()
        for old, new in mapping.items():
            old.replace_uses(new)
        if renamed is not None:
            renamed.update(mapping)
        for constant in constants:
            if constant.is_unused and constant.block is block:
                constant.erase()
        return kernels

    def _composite(self, body: _Body, mapping: ValueMap) -> Composite:
        key = body.key()
        if key not in self._functions:
            self._functions[key] = self._symbols.insert(body.function())
        types = [value.type for value in body.outputs]
        kernel = Composite(body.name, body.inputs, types, self._functions[key])
        kernel.location = kernel_location(body.ops)
        kernel.set_result_shardings([value.sharding for value in body.outputs])
        for old, new in zip(body.outputs, kernel.results):
            mapping[old] = new
            new.name = old.authored_name if len(types) == 1 else None
        return kernel


def _is_worth_wrapping(group: Group) -> bool:
    """One op is a kernel as it stands, unless it would read a whole tensor of one number."""
    if len(group.ops) != 1:
        return bool(group.ops)
    op = group.root
    reads_splat = any(is_splat(value) and value.rank for value in op.operands)
    return bool(group.pattern) or (reads_splat and not is_free(op))


def _body_of(group: Group, ops: Sequence[Operation]) -> _Body:
    used = [value for op in ops for value in op.operands if value.op not in group.ops]
    used += (value for op in ops for value in op.captured_values())
    outside = dict.fromkeys(used)
    constants = [value.op for value in outside if value.op and is_splat(value)]
    inputs = [value for value in outside if not is_splat(value)]
    name = KERNEL_PREFIX + "grouped_" * group.is_grouped + group.name
    outputs = [value for op in ops for value in op.results if value in group.outputs]
    return _Body(name, [*constants, *ops], inputs, outputs)
