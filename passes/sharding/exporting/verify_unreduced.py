"""Partial results must not pass for whole ones: only a reshard or a reduction may finish them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from meshir.dialects import func, sdy
from meshir.dialects.builtin import Module
from meshir.ir.axes import without
from meshir.ir.diagnostics import Error
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import Axes, TensorSharding, spell_axes
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.sharding.exporting.explicit_reshards import sharding_at_sources

Stated = TensorSharding | None


class VerifyUnreducedAxes(Pass[Module], name="sdy-verify-unreduced-axes", preserves=(SymbolTable,)):
    """Fails where an op drops an unreduced axis, or the two sides of a boundary disagree on one."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        faults = [
            op.diagnostic("error", problem) for op in root.walk() for problem in self._problems(op)
        ]
        if faults:
            raise Error(faults)

    def _problems(self, op: Operation) -> Iterator[str]:
        operands, results = ([v.sharding for v in side] for side in (op.operands, op.results))
        if isinstance(op, func.Call):
            callee = self.symbols.get(op.callee, func.Func)
            yield from self._changes("argument", enumerate(zip(operands, callee.input_shardings())))
            yield from self._changes("result", enumerate(zip(callee.output_shardings(), results)))
        elif isinstance(op, func.Return) and isinstance(function := op.parent, func.Func):
            pairs = enumerate(zip(operands, function.output_shardings()))
            yield from self._changes("operand", (each for each in pairs if each[1][1]))
        elif edges := op.data_flow_edges():
            # As in Shardy, only control flow must find its operands unreduced already.
            may_gain = isinstance(op, sdy.ManualComputation) or not op.regions
            for edge in edges:
                target = sharding_at_sources(op, edge.targets[0])
                for user, index in edge.sources:
                    pair = index, (user.operands[index].sharding, target)
                    role = "operand" if user is op else "returned value"
                    yield from self._changes(role, [pair], may_gain and user is op)
        elif not op.is_terminator and not _finishes(op):
            kept = next((result for result in results if result and result.unreduced), None)
            pairs = enumerate((operand, kept) for operand in operands)
            yield from self._changes("operand", pairs, may_gain=True)

    def _changes(
        self, role: str, pairs: Iterable[tuple[int, tuple[Stated, Stated]]], may_gain: bool = False
    ) -> Iterator[str]:
        for index, (source, target) in pairs:
            if lost := self._only_in(source, target):
                yield (
                    f"drops the unreduced axes {spell_axes(lost)} of {role} {index}; "
                    "reduce it first, with an sdy.reshard or sdy.all_reduce"
                )
            elif not may_gain and (gained := self._only_in(target, source)):
                yield f"takes {role} {index} as unreduced along {spell_axes(gained)}, but it is not"
            elif source and target and source.unreduced and source.reduction != target.reduction:
                old, new = source.reduction, target.reduction
                yield f"takes {role} {index} for a partial {new}, but it is a partial {old}"

    def _only_in(self, first: Stated, second: Stated) -> Axes:
        if first is None or second is None:
            return first.unreduced if first else ()
        mesh, other = (sdy.resolve_mesh(sharding, self.symbols) for sharding in (first, second))
        # The names of one mesh say nothing about another's.
        return without(first.unreduced, second.unreduced, mesh) if mesh.axes == other.axes else ()


def _finishes(op: Operation) -> bool:
    """Whether `op` may reduce. A group only names its operand."""
    reducing = sdy.Reshard | sdy.ShardingConstraint | sdy.AllReduce | sdy.ReduceScatter
    return isinstance(op, reducing | sdy.ShardingGroup)
