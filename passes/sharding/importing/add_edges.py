"""Giving each data-flow edge an op, which holds its sharding and takes its step."""

from __future__ import annotations

from collections.abc import Iterable

from meshir.dialects.func import Func
from meshir.dialects.sdy import DataFlowEdgeOp
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import is_static_tensor
from meshir.ir.values import Value
from meshir.passes.base import Pass
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.data_flow import edge_op_on, has_edges


class AddDataFlowEdges(
    Pass[Func], name="sdy-add-data-flow-edges", preserves=(SymbolTable, CallGraph)
):
    """Puts an sdy.data_flow_edge on the owner of each edge of a loop, branch or computation."""

    def run(self, root: Func, rewriter: Rewriter) -> None:
        ops = root.walk()
        classes = set(filter(has_edges, set(map(type, ops))))
        for op in [op for op in ops if type(op) in classes] if classes else ():
            add_edges(op)


def add_edges(op: Operation) -> None:
    put_edge_ops((edge.targets[0] for edge in op.data_flow_edges()), DataFlowEdgeOp)


def put_edge_ops(owners: Iterable[Value], cls: type[Operation]) -> None:
    """Each new op starts with its owner's sharding, and takes over its uses."""
    for owner in reversed(list(owners)):
        if is_static_tensor(owner.type) and not edge_op_on(owner):
            edge = cls.create([owner], [owner.type])
            if sharding := owner.sharding:
                edge.set_result_shardings([sharding])
            owner.replace_uses(edge.results[0])
            Builder.after_definition(owner).insert(edge)
