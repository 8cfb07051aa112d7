"""The layouts that XLA's propagation gives a prepared program, once it is edited."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.advice.predict.execution import execution_of
from meshir.advice.search.edits import Before, Edit
from meshir.advice.search.trials import Workbench
from meshir.dialects.func import Func
from meshir.dialects.sdy import Reshard, resolve_mesh
from meshir.dialects.stablehlo.contraction import Contraction
from meshir.dialects.stablehlo.convolution import Convolution
from meshir.ir.diagnostics import collect_diagnostics
from meshir.ir.flow import passed_through
from meshir.ir.layout import Layout, Scope
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type
from meshir.ir.values import Value
from meshir.passes.manager import PassManager
from meshir.passes.origins import origin_of
from meshir.passes.sharding.preparation import PropagateAsXla

_PRODUCTS = Contraction, Convolution


class Propagated:
    """`homes` has the layouts in which values are made, and `taken` those in which ops get them."""

    def __init__(self, bench: Workbench, edit: Edit, scope: Scope) -> None:
        module = edit.applied(bench.prepared, bench.entry.sym_name, bench.copies)
        with collect_diagnostics():
            PassManager().run(module, [PropagateAsXla()], verify=False)
        self._scope, self._symbols = scope, SymbolTable(module)
        self._known: dict[TensorSharding, Layout] = {}
        self.homes: dict[Value, Layout] = {}
        self.taken: dict[Operation, list[Layout]] = {}
        self._products: dict[Operation, Operation] = {}
        for twin in module.walk():
            for op in bench.prepared_at(twin.location):
                if type(op) is type(twin) and op.result_types == twin.result_types:
                    self._record(op, twin)

    def _record(self, op: Operation, twin: Operation) -> None:
        if isinstance(op, _PRODUCTS):
            self._products[op] = twin
        self.taken[op] = list(map(self._layout, twin.operands))
        self.homes.update(zip(op.results, map(self._layout, twin.results)))
        for _, (owner, *others) in passed_through(op):
            if owner in self.homes:
                self.homes.update(dict.fromkeys(others, self.homes[owner]))

    def clashes(self) -> Iterator[tuple[Operation, int, Layout]]:
        """The operands that a product moves itself, into a layout that another user asks for."""
        for op, twin in self._products.items():
            for index, value in enumerate(twin.operands):
                layout = self._running(twin, index)
                if layout and layout is not self._layout(value) and not layout.is_replicated:
                    others = (use for use in value.uses if not isinstance(use[0], _PRODUCTS))
                    if any(self._running(*use) is layout for use in others):
                        yield op, index, layout

    def _running(self, twin: Operation, index: int) -> Layout | None:
        if isinstance(twin, Reshard):
            return self._layout(twin.result)
        if isinstance(function := twin.parent, Func) and twin.is_terminator:
            sharding = function.output_shardings()[index]
            return self._as_layout(sharding, twin.operands[index].type)
        if twin.is_terminator or twin.runs() or twin.data_flow_edges():
            return None
        layouts = list(map(self._layout, (*twin.operands, *twin.results)))
        return execution_of(twin, layouts).taken[index]

    def _layout(self, value: Value) -> Layout:
        return self._as_layout(value.sharding, value.type)

    def _as_layout(self, sharding: TensorSharding | None, type: Type) -> Layout:
        if sharding is None or sharding.is_fully_replicated:
            return self._scope.replicated(type)
        if sharding not in self._known:
            mesh = resolve_mesh(sharding, self._symbols)
            self._known[sharding] = self._scope.nearest(sharding, mesh).reduced
        return self._known[sharding]


def guards(bench: Workbench, edit: Edit, scope: Scope) -> Edit:
    """Constraints that change no layout, for the clashes. Without them XLA 0.12 aborts on some."""
    return Edit(
        {
            Before(op, index): layout.sharding
            for made, index, layout in Propagated(bench, edit, scope).clashes()
            if isinstance(op := origin_of(made), Operation) and made in bench.copies(op)
        }
    )
