"""What `sdy-insert-explicit-reshards` promises about meshes, in its full version."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from meshir.dialects import func, sdy
from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import Error
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.passes.base import Pass, requires
from meshir.passes.sharding.exporting.explicit_reshards import sharding_at_sources
from meshir.passes.sharding.exporting.mesh_crossings import MeshCrossings


class VerifySingleMesh(
    Pass[Module], name="sdy-verify-single-mesh-consistency", preserves=(SymbolTable,)
):
    """Fails where an op is on two meshes, or a reshard changes both mesh and sharding."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        self._crossings = MeshCrossings(self.symbols)
        faults = [
            op.diagnostic("error", problem) for op in root.walk() for problem in self._problems(op)
        ]
        if faults:
            raise Error(faults)

    def _problems(self, op: Operation) -> Iterator[str]:
        if isinstance(op, sdy.Reshard):
            if stop := next(self._crossings.stops(op.input, op.sharding), None):
                yield f"reaches {op.sharding.mesh} without going through {stop.spell_body()}"
        elif not isinstance(op, sdy.CollectivePermute):
            for group in self._tied(op):
                stated = (s for s in group if s and not sdy.resolve_mesh(s, self.symbols).is_empty)
                if len(meshes := list(dict.fromkeys(s.mesh for s in stated))) > 1:
                    yield f"needs one mesh, but has {meshes[0]} and {meshes[1]}; add an sdy.reshard"

    def _tied(self, op: Operation) -> Iterator[Sequence[TensorSharding | None]]:
        """The groups of shardings that must be on one mesh."""
        operands, results = ([v.sharding for v in side] for side in (op.operands, op.results))
        if isinstance(op, func.Call):
            callee = self.symbols.get(op.callee, func.Func)
            yield from zip(operands + results, callee.input_shardings() + callee.output_shardings())
        elif isinstance(op, func.Return) and isinstance(op.parent, func.Func):
            yield from zip(operands, op.parent.output_shardings())
        elif edges := op.data_flow_edges():
            for edge in edges:
                sources = (user.operands[index].sharding for user, index in edge.sources)
                yield [*sources, sharding_at_sources(op, edge.targets[0])]
        elif not op.is_terminator:
            yield [v.sharding for v in (*op.operands, *op.results) if type(v.type) is TensorType]
