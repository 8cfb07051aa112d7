"""The one inliner. A pass that opens calls or composites says which, and inherits the rest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.ir.blocks import ValueMap
from meshir.ir.builder import Builder
from meshir.ir.locations import UNKNOWN_LOCATION, CallSiteLocation
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable, symbols_named_by
from meshir.ir.values import Value
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.derivative_rules import note_lost_rules
from meshir.passes.directives import hand_down_directives, has_directives
from meshir.passes.kept_shardings import with_sharding


def inline_call(call: Operation, callee: Func, keeps_shardings: bool = True) -> list[Operation]:
    """Put a copy of the one-block `callee` in place of `call`; give the new ops, nested ones too.

    `call` is any op that passes its operands to `callee` and has its results, so a composite will
    do. With `keeps_shardings`, those on the callee's signature and on the call become constraints.
    """
    note_lost_rules(call, callee)
    emit = Builder.before(call)

    def constrained(value: Value, *shardings: TensorSharding | None) -> Value:
        for sharding in shardings if keeps_shardings else ():
            value = emit.place(with_sharding(value, sharding))
        return value

    inputs = map(constrained, call.operands, callee.input_shardings())
    mapping: ValueMap = dict(zip(callee.arguments, inputs))
    for argument, passed in zip(callee.arguments, call.operands):
        if mapping[argument] is not passed and (constraint := mapping[argument].op):
            constraint.location = CallSiteLocation(argument.location, call.location)
    *body, end = callee.body.block
    copies = [member for op in body for member in emit.insert(op.clone(mapping)).walk()]
    hand_down_directives(call, copies)
    if call.location is not UNKNOWN_LOCATION:
        for copy in copies:
            if copy.location is not call.location:
                copy.location = CallSiteLocation(copy.location, call.location)
    made = set(copies)
    for result, returned, sharding in zip(call.results, end.operands, callee.output_shardings()):
        value = constrained(mapping[returned], sharding, result.sharding)
        if value.op in made and (name := result.authored_name):
            value.name = name
        result.replace_uses(value)
    call.erase()
    return copies


def is_meant_to_stay(call: Call, callee: Func) -> bool:
    return call.no_inline or callee.no_inline or has_directives(call)


class Inliner(Pass[Module], preserves=(SymbolTable,)):
    """Inlines what `opens` chooses, and removes the private functions that this leaves unused."""

    symbols: SymbolTable = requires(SymbolTable)
    graph: CallGraph = requires(CallGraph)
    keeps_shardings: ClassVar[bool] = True

    def opens(self, call: Operation, callee: Func) -> bool:
        """It is asked only about a callee of one block that is not recursive."""
        raise NotImplementedError

    def open(self, call: Operation, callee: Func) -> Sequence[Operation]:
        self.statistics["calls inlined"] += 1
        return inline_call(call, callee, self.keeps_shardings)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        """Go from callers to callees, so that no work goes into a function that is dropped."""
        if not any(self.graph.calls.values()):
            return
        self.graph.check_expansion()
        named = symbols_named_by(root.walk())
        unreached = {
            function.sym_name: function
            for function in self.graph.calls
            if function.sym_name in named
            and not (function.is_public or function in self.graph.recursive)
        }
        dropped = set(unreached.values())
        pending = [op for op in root.body.block if op not in dropped]
        found = symbols_named_by([root])
        while found or pending:
            pending += (unreached.pop(name) for name in sorted(found) if name in unreached)
            found = self._inline_into(pending.pop()) if pending else set()
        for function in unreached.values():
            self.symbols.erase(function)
            self.statistics["functions removed"] += 1

    def _inline_into(self, caller: Operation) -> set[str]:
        """Give the symbols that `caller` names afterwards."""
        calls = self.graph.calls[caller] if isinstance(caller, Func) else ()
        pending = list(dict.fromkeys(op for op, _ in calls))
        while pending:
            call = pending.pop()
            callee = self.symbols.lookup(call.callees()[0], Func)
            if callee is None or not callee.sole_exit() or callee in self.graph.recursive:
                continue
            if self.opens(call, callee):
                pending += (op for op in self.open(call, callee) if op.callees())
        return symbols_named_by(caller.walk())


def referenced_without_call(ops: Iterable[Operation]) -> set[str]:
    """The symbols that something other than a `func.call` names, such as a composite."""
    return symbols_named_by(op for op in ops if type(op) is not Call)
