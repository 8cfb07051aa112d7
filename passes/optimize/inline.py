"""Replacing calls with the bodies of their callees."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.sdy.edges import FuncDataFlowEdge
from meshir.ir.blocks import ValueMap
from meshir.ir.builder import Builder
from meshir.ir.locations import UNKNOWN_LOCATION, CallSiteLocation
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable, referenced_symbols
from meshir.ir.values import Value
from meshir.passes.base import Pass, option, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.kept_shardings import with_sharding
from meshir.passes.manager import PassManager
from meshir.passes.pipeline_text import parse_pipeline

# These tell XLA how to run the call as a whole, for example on the host.
_CALL_DIRECTIVES = ("mhlo.frontend_attributes", "mhlo.backend_config", "mhlo.sharding")


def inline_call(call: Operation, callee: Func) -> list[Operation]:
    """Put a copy of the one-block `callee` in place of `call`; give the new ops, nested ones too.

    `call` is any op that passes its operands to `callee` and has its results, so a composite will
    do. Shardings on the callee's signature and on the call become constraints.
    """
    emit = Builder.before(call)
    mapping: ValueMap = {
        argument: _constrained(emit, value, sharding)
        for argument, value, sharding in zip(
            callee.arguments, call.operands, callee.input_shardings()
        )
    }
    *body, end = callee.body.block
    copies = [member for op in body for member in emit.insert(op.clone(mapping)).walk()]
    if call.location is not UNKNOWN_LOCATION:
        for copy in copies:
            if copy.location is not call.location:
                copy.location = CallSiteLocation(copy.location, call.location)
    made = set(copies)
    for result, returned, sharding in zip(call.results, end.operands, callee.output_shardings()):
        value = _constrained(emit, _constrained(emit, mapping[returned], sharding), result.sharding)
        if value.op in made and (name := result.authored_name):
            value.name = name
        result.replace_uses(value)
    call.erase()
    return copies


def _constrained(emit: Builder, value: Value, sharding: TensorSharding | None) -> Value:
    constrained = with_sharding(value, sharding)
    if constrained is not value and constrained.op is not None:
        emit.insert(constrained.op)
    return constrained


class Inline(Pass[Module], name="inline", preserves=(SymbolTable,)):
    """Replaces calls with the callee's body, but for recursion and `no_inline`."""

    default_pipeline: str = option(default="", help="passes to run afterwards")
    op_pipelines: tuple[str, ...] = option(
        default=(), help="passes to run instead, as in 'func.func(cse)'"
    )
    inlining_threshold: int = option(
        default=-1, help="the largest callee, in percent of its caller's ops; -1 for no limit"
    )
    max_iterations: int = option(default=4, help="accepted as in MLIR; one round inlines all")
    symbols: SymbolTable = requires(SymbolTable)
    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        afterwards = parse_pipeline(",".join(self.op_pipelines) or self.default_pipeline)
        if any(self.graph.calls.values()):
            self.graph.check_expansion()
            self._inline_all(root)
        if afterwards:
            PassManager().run(root, afterwards)

    def _inline_all(self, root: Module) -> None:
        """Go from callers to callees, so that no work goes into a function that is dropped."""
        called = {callee for calls in self.graph.calls.values() for _, callee in calls}
        needed = referenced_without_call(root.walk())
        for function in reversed(self.graph.bottom_up):
            is_kept = function.is_public or function in self.graph.recursive
            if is_kept or function.sym_name in needed or function not in called:
                needed.update(self._inline_into(function))
            else:
                self.symbols.erase(function)
                self.statistics["functions removed"] += 1

    def _inline_into(self, caller: Func) -> list[str]:
        """Give the names of the functions that are still called."""
        pending = [op for op, _ in self.graph.calls[caller] if isinstance(op, Call)]
        size = len(caller.walk()) if self.inlining_threshold >= 0 else 0
        remaining = []
        while pending:
            call = pending.pop()
            callee = self.symbols.get(call.callee, Func)
            if self._is_allowed(call, callee) and self._is_small(callee, size):
                pending += (op for op in inline_call(call, callee) if isinstance(op, Call))
                self.statistics["calls inlined"] += 1
            else:
                remaining.append(callee.sym_name)
        return remaining

    def _is_allowed(self, call: Call, callee: Func) -> bool:
        return (
            len(callee.body.blocks) == 1
            and not (call.no_inline or callee.no_inline or callee in self.graph.recursive)
            and not any(name in call.attributes for name in _CALL_DIRECTIVES)
            and not _is_being_propagated(call, callee)
        )

    def _is_small(self, callee: Func, caller_size: int) -> bool:
        threshold = self.inlining_threshold
        return threshold < 0 or 100 * len(callee.walk()) <= threshold * caller_size


def _is_being_propagated(call: Call, callee: Func) -> bool:
    """Between the steps of propagation, edge ops stand on calls and arguments, and need them."""
    sole_uses = (value.uses for value in (*call.results, *callee.arguments) if len(value.uses) == 1)
    return any(isinstance(user, FuncDataFlowEdge) for uses in sole_uses for user, _ in uses)


def referenced_without_call(ops: Sequence[Operation]) -> set[str]:
    """The symbols that something other than a `func.call` names, such as a composite."""
    distinct = {op.attributes for op in ops if type(op) is not Call}
    return {name for attributes in distinct for name in referenced_symbols(attributes)}
