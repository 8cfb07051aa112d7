"""Partitioning around the calls that only XLA can partition, through a callback into Python.

Such a call cannot stand in a manual computation. So each run of ops between them becomes a piece:
a function that is partitioned as an entry of its own, and is then put back.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from meshir.dialects import func, sdy
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func, functions
from meshir.dialects.stablehlo import CustomCall
from meshir.ir.attributes import TRUE
from meshir.ir.blocks import Block, ValueMap
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.inlining import inline_call
from meshir.passes.partition.program import STAYS_GLOBAL

_PIECE = "meshir.piece"


class OutlinePieces(Pass[Module], preserves=(SymbolTable,)):
    symbols: SymbolTable = requires(SymbolTable)
    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        staying: set[Operation] = set()
        callbacks = (op for op in root.walk() if type(op) is CustomCall and op.target.has_callback)
        for op in callbacks:
            if not op.enclosing(sdy.ManualComputation):
                staying.update((op, *op.ancestors()))
        for function in self.graph.bottom_up if staying else ():
            for call, callee in self.graph.calls[function]:
                if callee in staying:
                    staying.update((call, *call.ancestors()))
            if function in staying:
                function.set_attribute(STAYS_GLOBAL, TRUE)
                self._outline_runs(function, staying)

    def _outline_runs(self, host: Operation, staying: set[Operation]) -> None:
        for block in host.inner_blocks():
            for stays, run in groupby(list(block)[:-1], staying.__contains__):
                ops = list(run)
                if not stays and any(map(_is_sharded, ops)):
                    self._outline(ops)
                for op in ops if stays else ():
                    self._outline_runs(op, staying)

    def _outline(self, ops: Sequence[Operation]) -> None:
        inside = {member for op in ops for member in op.walk()}
        read = (value for op in ops for value in op.values_read())
        inputs = [value for value in dict.fromkeys(read) if value.op not in inside]
        outputs = [v for op in ops for v in op.results if not inside.issuperset(v.users)]
        block = Block(value.type for value in inputs)
        copies: ValueMap = dict(zip(inputs, block.arguments))
        for op in ops:
            block.append(op.clone(copies))
        block.append(func.Return([copies[value] for value in outputs]))
        piece = Func.around("piece", block, None)
        piece.set_argument_shardings([value.sharding for value in inputs])
        piece.set_output_shardings([value.sharding for value in outputs])
        piece.set_attribute(_PIECE, TRUE)
        call = Call(self.symbols.insert(piece), inputs, [value.type for value in outputs])
        for value, result in zip(outputs, Builder.before(ops[0]).insert(call).results):
            value.replace_uses(result)
        for op in reversed(ops):
            op.erase()


class InlinePieces(Pass[Module]):
    def run(self, root: Module, rewriter: Rewriter) -> None:
        pieces = {f.sym_name: f for f in functions(root) if _PIECE in f.attributes}
        for host in [f for f in functions(root) if STAYS_GLOBAL in f.attributes]:
            host.set_attribute(STAYS_GLOBAL, None)
            for op in host.walk():
                if isinstance(op, Call) and op.callee in pieces:
                    inline_call(op, pieces[op.callee], keeps_shardings=False)
                    pieces[op.callee].erase()


def _is_sharded(op: Operation) -> bool:
    values = (value for member in op.walk() for value in (*member.operands, *member.results))
    return any(value.sharding and not value.sharding.is_fully_replicated for value in values)
