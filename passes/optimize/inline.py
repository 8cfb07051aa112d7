"""Replacing calls with the bodies of their callees."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.sdy.edges import FuncDataFlowEdge
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.passes.base import option
from meshir.passes.inlining import Inliner, is_meant_to_stay
from meshir.passes.manager import PassManager
from meshir.passes.pipeline_text import parse_pipeline


class Inline(Inliner, name="inline"):
    """Replaces calls with the callee's body, but for recursion and `no_inline`."""

    default_pipeline: str = option(default="", help="passes to run afterwards")
    op_pipelines: tuple[str, ...] = option(
        default=(), help="passes to run instead, as in 'func.func(cse)'"
    )
    inlining_threshold: int = option(
        default=-1, help="the largest callee, in percent of its caller's ops; -1 for no limit"
    )
    max_iterations: int = option(default=4, help="accepted as in MLIR; one round inlines all")

    def run(self, root: Module, rewriter: Rewriter) -> None:
        afterwards = parse_pipeline(",".join(self.op_pipelines) or self.default_pipeline)
        is_limited = self.inlining_threshold >= 0
        self._sizes: dict[Func | None, int] = {
            function: len(function.walk()) for function in self.graph.calls if is_limited
        }
        super().run(root, rewriter)
        if afterwards:
            PassManager().run(root, afterwards)

    def opens(self, call: Operation, callee: Func) -> bool:
        if not isinstance(call, Call) or is_meant_to_stay(call, callee):
            return False
        sizes, percent = self._sizes, self.inlining_threshold
        is_small = percent < 0 or 100 * sizes[callee] <= percent * sizes[call.enclosing(Func)]
        return is_small and not _is_being_propagated(call, callee)


def _is_being_propagated(call: Call, callee: Func) -> bool:
    """Between the steps of propagation, edge ops stand on calls and arguments, and need them."""
    sole_uses = (value.uses for value in (*call.results, *callee.arguments) if len(value.uses) == 1)
    return any(isinstance(user, FuncDataFlowEdge) for uses in sole_uses for user, _ in uses)
