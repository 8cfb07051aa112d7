"""The passes that apply rewrite rules."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.ir.patterns import canonicalization
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass
from meshir.passes.greedy import apply_patterns


class Canonicalize(Pass[Module], name="canonicalize", preserves=(SymbolTable,)):
    """Folds ops, applies the canonicalization rules and removes dead ops."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        apply_patterns(root, canonicalization, self.statistics)
