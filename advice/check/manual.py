"""The errors in manual computations: results that are not replicated, and unfit groups."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.advice.check.blame import Blame
from meshir.advice.check.findings import Finding
from meshir.dialects.sdy import ManualComputation
from meshir.ir.devices import declared_grid
from meshir.ir.limits import MAX_CHECKED_DEVICES
from meshir.ir.sharding import Mesh
from meshir.ir.symbols import SymbolTable
from meshir.passes.call_graph import CallGraph
from meshir.passes.inspect.agreement import Agreements
from meshir.passes.inspect.names import ValueNames
from meshir.passes.inspect.variance import Variance


def manual_findings(names: ValueNames) -> Iterator[Finding]:
    module = names.module
    symbols, replicas = SymbolTable(module), declared_grid(module).replicas
    analyses: dict[Mesh, Variance] = {}
    # Callers come first, so that a computation nested through a call is seen in its context.
    for function in reversed(CallGraph(module, symbols).bottom_up):
        for op in function.walk():
            if not isinstance(op, ManualComputation) or not op.manual_axes:
                continue
            if (mesh := op.mesh(symbols)) is None or any(
                op in a.visited for a in analyses.values()
            ):
                continue
            if (count := mesh.device_count * replicas) > MAX_CHECKED_DEVICES:
                limit = f"it runs on {count:,} devices, and the limit is {MAX_CHECKED_DEVICES:,}"
                yield Finding("unchecked", op, f"this manual computation is not checked: {limit}")
                continue
            if mesh not in analyses:
                analyses[mesh] = Variance(Agreements(mesh, replicas, symbols), symbols)
            analyses[mesh].analyse(op)
    for variance in analyses.values():
        for collective, error in variance.bad_groups.items():
            yield Finding.of("replica-groups", error.diagnostics[0], collective)
        for breach in variance.breaches.values():
            yield Blame(breach, variance.agreements, names).finding()
