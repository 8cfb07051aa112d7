"""A call gives its results as its callee does, whatever its users were promised."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.sdy import Reshard
from meshir.ir.builder import Builder
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import fill_open
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.sharding.exporting.resharding import interpose, replicated_like, same_placement


class InsertCallReshards(
    Pass[Module], name="sdy-insert-func-call-reshards", preserves=(SymbolTable,)
):
    """Gives each call its callee's result shardings, and reshards where it had others."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for call in [op for op in root.walk() if type(op) is Call]:
            self._follow_callee(call)

    def _follow_callee(self, call: Call) -> None:
        promised = [result.sharding for result in call.results]
        given = self.symbols.get(call.callee, Func).output_shardings()
        if filled := fill_open(given, call.result_types):
            shardings = filled.shardings
        elif filled := fill_open(promised, call.result_types):
            shardings = tuple(map(replicated_like, filled.shardings))
        else:
            return
        call.set_result_shardings(shardings)
        for result, old, new in zip(call.results, promised, shardings):
            if not same_placement(old, new, self.symbols):
                interpose(Builder.after(call), Reshard(result, old or replicated_like(new)))
