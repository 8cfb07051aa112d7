"""What `--strict` refuses: the liberties that JAX takes with manual axes."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.dialects.sdy.attributes import ManualAxes
from meshir.dialects.sdy.computations import ManualComputation
from meshir.ir.diagnostics import Diagnostic
from meshir.ir.operation import Operation
from meshir.ir.sharding import AxisRef, Mesh
from meshir.ir.spelling import comma_separated
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType

_REMEDY = "the pass sdy-manual-axes-cleanup makes this change"


def strict_faults(module: Operation) -> list[Diagnostic]:
    """An error for each unsorted or unmentioned manual axis of a verified module."""
    faults = []
    tables: dict[Operation | None, SymbolTable] = {}
    for op in module.walk():
        if isinstance(op, ManualComputation):
            scope = next((outer for outer in op.ancestors() if outer.is_symbol_table), None)
            if scope not in tables:
                tables[scope] = SymbolTable.around(op)
            if mesh := op.mesh(tables[scope]):
                for problem, token in _liberties(op, mesh):
                    fault = op.diagnostic("error", problem)
                    faults.append(fault.note(op.location.find(token), _REMEDY))
    return faults


def _liberties(op: ManualComputation, mesh: Mesh) -> Iterator[tuple[str, str]]:
    """Each problem, with the text at which to mend it."""
    ordered = tuple(sorted(set(op.manual_axes), key=mesh.order.__getitem__))
    if ordered != op.manual_axes:
        names = ManualAxes(ordered).spell_body()
        yield f"manual_axes must be in the order of the mesh; write {names}", "manual_axes"
    for noun, label, shardings, types in (
        ("operand", "in_shardings", op.in_shardings, op.operand_types),
        ("result", "out_shardings", op.out_shardings, op.result_types),
    ):
        for index, sharding in enumerate(shardings):
            named = {axis.name for axis in sharding.all_axes}
            missing = tuple(AxisRef(name) for name in ordered if name not in named)
            # The sharding of a token can name no axis.
            if missing and isinstance(types[index], TensorType):
                right = sharding.replace(replicated=mesh.sorted(sharding.replicated + missing))
                problem = f"sharding of {noun} {index} must name every manual axis"
                lack = f"but leaves out {comma_separated(missing)}"
                yield f"{problem}, {lack}; write {right.spell_body()}", label
