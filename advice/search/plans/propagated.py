"""The layouts that XLA's propagation gives a prepared program, once it is edited."""

from __future__ import annotations

from meshir.advice.search.edits import Edit
from meshir.advice.search.trials import Workbench
from meshir.dialects.sdy import resolve_mesh
from meshir.ir.diagnostics import collect_diagnostics
from meshir.ir.flow import passed_through
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.manager import PassManager
from meshir.passes.sharding.preparation import OpenLoopCaptures
from meshir.passes.sharding.propagation.pipeline import PropagationPipeline


class Propagated:
    """`homes` has the layouts in which values are made, and `taken` those in which ops get them."""

    def __init__(self, bench: Workbench, edit: Edit, scope: Scope) -> None:
        module = edit.applied(bench.prepared, bench.entry.sym_name, bench.copies)
        with collect_diagnostics():
            PassManager().run(module, [OpenLoopCaptures(), PropagationPipeline()], verify=False)
        self._scope, self._symbols = scope, SymbolTable(module)
        self._known: dict[TensorSharding, Layout] = {}
        self.homes: dict[Value, Layout] = {}
        self.taken: dict[Operation, list[Layout]] = {}
        for twin in module.walk():
            for op in bench.prepared_at(twin.location):
                if type(op) is type(twin) and op.result_types == twin.result_types:
                    self._record(op, twin)

    def _record(self, op: Operation, twin: Operation) -> None:
        self.taken[op] = list(map(self._layout, twin.operands))
        self.homes.update(zip(op.results, map(self._layout, twin.results)))
        for _, (owner, *others) in passed_through(op):
            if owner in self.homes:
                self.homes.update(dict.fromkeys(others, self.homes[owner]))

    def _layout(self, value: Value) -> Layout:
        if (sharding := value.sharding) is None or sharding.is_fully_replicated:
            return self._scope.replicated(value.type)
        if sharding not in self._known:
            mesh = resolve_mesh(sharding, self._symbols)
            self._known[sharding] = self._scope.nearest(sharding, mesh).reduced
        return self._known[sharding]
