"""Barriers have done their work once propagation is over."""

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import PropagationBarrier
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass
from meshir.passes.sharding.exporting.resharding import bypass


class RemoveBarriers(
    Pass[Module], name="sdy-remove-propagation-barriers", preserves=(SymbolTable,)
):
    """Removes every sdy.propagation_barrier."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for barrier in [op for op in root.walk() if type(op) is PropagationBarrier]:
            bypass(barrier, rewriter)
