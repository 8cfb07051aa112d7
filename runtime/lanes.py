"""Running a region of scalars on whole arrays at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from meshir.dialects.func import Call, Func
from meshir.dialects.stablehlo import Composite
from meshir.dialects.stablehlo.base import is_scalar
from meshir.ir.arrays import Array
from meshir.ir.blocks import Region
from meshir.ir.limits import MAX_CALL_DEPTH
from meshir.ir.machine import Machine
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Shape
from meshir.ir.values import Value

_Kernel = Callable[[Machine, Shape, list[Array]], Sequence[Any]]


class Vectorized:
    """A region whose every op treats each position of its operands on its own."""

    def __init__(self, region: Region, steps: list[tuple[Operation, _Kernel]]) -> None:
        self._region = region
        self._steps = steps
        self._captures = region.captures()

    def run(
        self, machine: Machine, shape: Shape, arguments: Sequence[Array], outer: Mapping[Value, Any]
    ) -> list[Array]:
        values: dict[Value, Array] = dict(zip(self._region.arguments, arguments))
        for captured in self._captures:
            values[captured] = np.broadcast_to(outer[captured], shape)
        for op, kernel in self._steps:
            results = kernel(machine, shape, [values[operand] for operand in op.operands])
            values.update(zip(op.results, map(np.asarray, results)))
        return [values[value] for value in self._region.returned]


class Vectorizer:
    def __init__(self, symbols: SymbolTable) -> None:
        self._symbols = symbols
        self._known: dict[Region, Vectorized | None] = {}

    def vectorized(self, region: Region, depth: int = 0) -> Vectorized | None:
        """None if the region has to be run position by position."""
        if region not in self._known:
            # Meanwhile, a function that calls itself is found to be unfit.
            self._known[region] = None
            if len(region.blocks) == 1 and depth < MAX_CALL_DEPTH:
                self._known[region] = self._build(region, depth)
        return self._known[region]

    def _build(self, region: Region, depth: int) -> Vectorized | None:
        *ops, _ = region.block
        steps = []
        for op in ops:
            on_scalars = all(map(is_scalar, op.operand_types + op.result_types))
            if not on_scalars or (kernel := self._kernel(op, depth)) is None:
                return None
            steps.append((op, kernel))
        return Vectorized(region, steps)

    def _kernel(self, op: Operation, depth: int) -> _Kernel | None:
        if op.constant_value() is not None:
            constant = op.evaluate()
            return lambda machine, shape, operands: [np.broadcast_to(constant, shape)]
        if op.is_elementwise and op.operands:
            return lambda machine, shape, operands: op.execute(machine, operands)
        if isinstance(op, Call | Composite):
            callee = self.vectorized(self._symbols.get(op.callees()[0], Func).body, depth + 1)
            if callee is None:
                return None
            return lambda machine, shape, operands: callee.run(machine, shape, operands, {})
        if len(op.operands) == 1 and op.fold() is op.operands[0]:
            return lambda machine, shape, operands: operands
        return None
