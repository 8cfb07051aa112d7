"""Dead code elimination."""

from __future__ import annotations

from collections.abc import Iterable

from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo.control_flow import Conditional, While
from meshir.ir.effects import ANNOTATES
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.base import Pass, option
from meshir.passes.optimize import signatures
from meshir.passes.optimize.needed import Needed


class Dce(Pass[Module], name="dce", preserves=(SymbolTable,)):
    """Removes unused ops, loop-carried values, branch results and parts of private signatures."""

    drop_annotations: bool = option(
        default=False, help="also remove constraints and groups on values that nothing else needs"
    )

    def run(self, root: Module, rewriter: Rewriter) -> None:
        live = Needed(root, self.analyses, keeps_annotations=not self.drop_annotations)
        for op in live.members:
            if op in live.ops:
                if op.regions:
                    self._shrink_control_flow(op, live)
            elif op.block is not None and not _stays(op, live):
                op.erase()
                self.statistics["ops removed"] += 1
        self._shrink_functions(live)

    def _shrink_control_flow(self, op: Operation, live: Needed) -> None:
        if isinstance(op, While) and (dead := _dead(op.results, live)):
            signatures.drop_carried_values(op, dead)
            self.statistics["loop-carried values removed"] += len(dead)
        elif isinstance(op, Conditional) and (dead := _dead(op.results, live)):
            signatures.drop_branch_results(op, dead)
            self.statistics["branch results removed"] += len(dead)

    def _shrink_functions(self, live: Needed) -> None:
        for function, calls in live.calls.items():
            arguments = _dead(function.arguments, live)
            results = set(range(len(function.body.returned)))
            for call in calls:
                results &= _dead(call.results, live)
            if not self.drop_annotations:
                results -= {i for i, found in enumerate(function.output_shardings()) if found}
            if arguments or results:
                signatures.shrink_function(function, arguments, results)
                for call in calls:
                    signatures.shrink_call(call, arguments, results)
            self.statistics["arguments removed"] += len(arguments)
            self.statistics["results removed"] += len(results)


def _dead(values: Iterable[Value], live: Needed) -> set[int]:
    return {value.index for value in values if value not in live.values}


def _stays(op: Operation, live: Needed) -> bool:
    """For an op that nothing needs: whether it ends a block, or annotates a value that stays."""
    if op.effects is ANNOTATES and live.values.issuperset(op.operands):
        return True
    parent = op.parent
    return op.is_terminator or (parent is not None and parent.is_symbol_table)
