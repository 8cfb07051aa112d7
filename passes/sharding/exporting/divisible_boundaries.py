"""Arrays that cross a boundary cannot be padded, so their shardings must divide them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.sdy import ManualComputation, resolve_mesh
from meshir.ir.axes import take_dividing
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import DYNAMIC, Shape, TensorType, Type
from meshir.ir.values import Value
from meshir.passes.base import Pass, requires
from meshir.passes.sharding.exporting.resharding import keeping_collectives_valid


class DivisibleBoundaries(
    Pass[Module], name="sdy-update-non-divisible-input-output-shardings", preserves=(SymbolTable,)
):
    """Cuts the shardings of functions, calls and manual computations to what divides evenly."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for op in [op for op in root.walk() if type(op) in (Func, Call, ManualComputation)]:
            with keeping_collectives_valid([*op.results, *_arguments(op)]):
                self._cut_boundary(op)

    def _cut_boundary(self, op: Operation) -> None:
        if isinstance(op, Func):
            signature = op.function_type
            op.set_argument_shardings(self._cut(op.input_shardings(), signature.inputs))
            op.set_output_shardings(self._cut(op.output_shardings(), signature.results))
        elif isinstance(op, Call):
            shardings = [result.sharding for result in op.results]
            if (cut := self._cut(shardings, op.result_types)) != shardings:
                op.set_result_shardings(cut)
        elif isinstance(op, ManualComputation):
            op.update(
                in_shardings=self._cut(op.in_shardings, op.operand_types),
                out_shardings=self._cut(op.out_shardings, op.result_types),
            )

    def _cut(self, shardings: Sequence[TensorSharding | None], types: Sequence[Type]) -> list[Any]:
        return [
            divisible_part(sharding, type.shape, resolve_mesh(sharding, self.symbols))
            if sharding and isinstance(type, TensorType)
            else sharding
            for sharding, type in zip(shardings, types)
        ]


def _arguments(op: Operation) -> Sequence[Value]:
    return op.arguments if isinstance(op, Func) and not op.is_declaration else ()


@lru_cache(maxsize=4096)
def divisible_part(sharding: TensorSharding, shape: Shape, mesh: Mesh) -> TensorSharding:
    """`sharding` with each dimension cut to the longest start that divides its size."""
    dims = [
        dim if size == DYNAMIC else dim.with_axes(take_dividing(dim.axes, size, mesh)[0])
        for dim, size in zip(sharding.dims, shape)
    ]
    return sharding if tuple(dims) == sharding.dims else sharding.replace(dims=tuple(dims))
