"""Copies of functions, marked with the name of the function that they stem from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.ir.attributes import StringAttr
from meshir.ir.limits import MAX_CALL_DEPTH
from meshir.ir.symbols import SymbolTable
from meshir.passes.call_graph import CallGraph

ORIGINAL_NAME = "sdy.original_func_name"


def original_name(function: Func) -> str:
    marked = function.attributes.get(ORIGINAL_NAME)
    return marked.value if isinstance(marked, StringAttr) else function.sym_name


def plain_calls(graph: CallGraph, callers: Iterable[Func]) -> Iterator[tuple[Call, Func]]:
    """The `func.call` ops in these functions, with their callees. Composites stay opaque."""
    for caller in callers:
        yield from ((op, callee) for op, callee in graph.calls[caller] if isinstance(op, Call))


def check_flattenable(graph: CallGraph) -> None:
    """Raise unless every call can get its own copy of its callee, within the limits."""
    depths: dict[Func, int] = {}
    for caller in graph.bottom_up:
        depth = 0
        for call, callee in plain_calls(graph, [caller]):
            if callee in graph.recursive and callee not in depths:
                raise call.error(
                    f"is recursive: @{callee.sym_name} ends up calling itself, but sharding "
                    "propagation needs a copy of the callee for every call"
                )
            if (depth := max(depth, depths[callee] + 1)) > MAX_CALL_DEPTH:
                raise call.error(f"starts a chain of calls beyond the limit of {MAX_CALL_DEPTH}")
        depths[caller] = depth
    graph.check_expansion()


class FunctionCopier:
    def __init__(self, module: Module, graph: CallGraph) -> None:
        self._module = module
        self._graph = graph

    @cached_property
    def _symbols(self) -> SymbolTable:
        check_flattenable(self._graph)
        return SymbolTable(self._module)

    def give_own_callee(self, call: Call) -> None:
        """Point `call` at a new copy of its callee, whose own calls get copies too."""
        callee = self._symbols.get(call.callee, Func)
        if callee.is_declaration:
            return
        copy = callee.clone()
        copy.set_attribute(ORIGINAL_NAME, StringAttr(original_name(callee)))
        for inner in [op for op in copy.walk() if type(op) is Call]:
            self.give_own_callee(inner)
        call.update(callee=self._symbols.insert(copy))
