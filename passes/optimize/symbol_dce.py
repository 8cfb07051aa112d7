"""Removing functions that nothing can reach."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.ir.attributes import Dictionary, StringAttr
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable, referenced_symbols, symbol_name
from meshir.passes.base import Pass, requires

_HIDDEN = (StringAttr("private"), StringAttr("nested"))


class SymbolDce(Pass[Module], name="symbol-dce", preserves=(SymbolTable,)):
    """Removes private symbols that no public one refers to, however indirectly."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        unreached = {name: op for name, op in self.symbols.symbols.items() if _is_private(op)}
        reached = [op for op in root.body.block if symbol_name(op) not in unreached]
        seen: set[Dictionary] = set()
        while unreached and (reached or not seen):
            found = {op.attributes for top in reached for op in top.walk()} | {root.attributes}
            names = referenced_symbols(*found - seen)
            reached = [unreached.pop(name) for name in names if name in unreached]
            seen |= found
        self.statistics["symbols removed"] += len(unreached)
        for op in unreached.values():
            self.symbols.erase(op)


def _is_private(op: Operation) -> bool:
    return op.attributes.get("sym_visibility") in _HIDDEN
