"""Which functions call which."""

from __future__ import annotations

from meshir.dialects.func import Func, entry_functions, functions
from meshir.ir.limits import MAX_EXPANDED_OPS
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.passes.analysis import Analysis


def check_returns(module: Operation) -> None:
    """`Func.check_returns` for the entries and all that is called."""
    if odd := [function for function in functions(module) if not function.sole_exit()]:
        called = {name for op in module.walk() for name in op.callees()}
        called.update(entry.sym_name for entry in entry_functions(module))
        for function in odd:
            if function.sym_name in called:
                function.check_returns()


class CallGraph(Analysis):
    """`calls` has, for each function, the ops in it that call, each with its callee."""

    depends_on = (SymbolTable,)

    def __init__(self, module: Operation, symbols: SymbolTable) -> None:
        self.calls: dict[Func, list[tuple[Operation, Func]]] = {}
        self._sizes: dict[Func, int] = {}
        for function in symbols.symbols.values():
            if isinstance(function, Func):
                ops = function.walk()
                self._sizes[function] = len(ops)
                classes = {type(op) for op in ops}
                callers = {cls for cls in classes if cls.callees is not Operation.callees}
                self.calls[function] = [
                    (op, callee)
                    for op in ops
                    if type(op) in callers
                    for name in op.callees()
                    if (callee := symbols.lookup(name, Func))
                ]
        self.recursive: set[Func] = set()
        self.bottom_up: list[Func] = []  # callees before callers, but for recursion
        for component in self._components():
            self.bottom_up += component
            if len(component) > 1 or any(f is component[0] for _, f in self.calls[component[0]]):
                self.recursive.update(component)

    def check_expansion(self) -> None:
        """Refuse a module that would be too large with a copy of the callee at every call."""
        sizes: dict[Func, int] = {}
        for function in self.bottom_up:
            sizes[function] = self._sizes[function]
            for call, callee in self.calls[function]:
                sizes[function] += 0 if callee in self.recursive else sizes[callee]
                if sizes[function] > MAX_EXPANDED_OPS:
                    raise call.error(
                        f"would make @{function.sym_name} expand beyond the limit of "
                        f"{MAX_EXPANDED_OPS:,} ops"
                    )

    def _components(self) -> list[list[Func]]:
        """The strongly connected components, callees first (Tarjan's method, as a loop)."""
        components: list[list[Func]] = []
        lowest: dict[Func, int] = {}
        unplaced: list[Func] = []
        for start in self.calls:
            path = [] if start in lowest else [(start, len(unplaced), iter(self.calls[start]))]
            while path:
                function, depth, calls = path[-1]
                if function not in lowest:
                    lowest[function] = depth
                    unplaced.append(function)
                if callee := next((f for _, f in calls if f not in lowest), None):
                    path.append((callee, len(unplaced), iter(self.calls[callee])))
                    continue
                path.pop()
                lowest[function] = min([depth, *(lowest[f] for _, f in self.calls[function])])
                if lowest[function] == depth:
                    components.append(unplaced[depth:])
                    lowest.update(dict.fromkeys(unplaced[depth:], len(self.calls)))
                    del unplaced[depth:]
        return components
