"""What a transformation must know of the functions that it may call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

from meshir.dialects.func import Func
from meshir.dialects.stablehlo import Composite, Send
from meshir.ir.blocks import Block
from meshir.ir.effects import ANNOTATES, COMMUNICATES
from meshir.ir.operation import Operation
from meshir.ir.reaching import reached
from meshir.ir.symbols import SymbolTable, symbols_named_by
from meshir.passes.call_graph import CallGraph
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.kept_shardings import is_annotation

# Every device runs the same program, so all of them drop or batch a collective alike.
HARMLESS_EFFECTS = ANNOTATES | COMMUNICATES


class Callees:
    def __init__(self, module: Operation) -> None:
        self._module = module
        self.symbols = SymbolTable(module)
        self.graph = CallGraph(module, self.symbols)
        self.effects = EffectAnalysis(module, self.symbols, self.graph)
        self.used_jvp_rules: dict[Composite, None] = {}

    @cached_property
    def has_sends(self) -> bool:
        return any(isinstance(op, Send) for op in self._module.walk())

    def callee(self, call: Operation, name: str, purpose: str) -> Func:
        """The function `name`, which `call` refers to, if it can be transformed."""
        function = self.symbols.get(name, Func)
        if problem := self.obstacle(function):
            error = call.error(f"cannot be {purpose}: @{name} {problem}")
            raise error.note(function.location, "the function is declared here")
        return function

    def obstacle(self, function: Func) -> str | None:
        if function.is_declaration:
            return "has no body"
        if len(function.body.blocks) > 1:
            return "has more than one block"
        return "is recursive" if function in self.graph.recursive else None

    def remove_dead(self, block: Block) -> None:
        """Erase the ops that nothing needs. An annotation lives as long as its operand does."""
        for op in reversed(block):
            if op.is_unused and not op.is_terminator and self._is_removable(op):
                op.erase()
                continue
            for inner in op.inner_blocks():
                self.remove_dead(inner)

    def _is_removable(self, op: Operation) -> bool:
        if is_annotation(op):
            return all(is_annotation(user) for value in op.operands for user, _ in value.uses)
        return self.effects.of(op) <= HARMLESS_EFFECTS


def reachable(module: Operation, roots: Iterable[Func]) -> set[Func]:
    """These functions, and all that they name, however indirectly."""
    symbols = SymbolTable(module)

    def named(function: Func) -> Iterator[Func]:
        names = symbols_named_by(function.walk())
        return filter(None, (symbols.lookup(name, Func) for name in names))

    return set(reached(roots, named))
