"""Which value holds the sharding that the targets of a data-flow edge share."""

from __future__ import annotations

from meshir.dialects.func import Func
from meshir.dialects.sdy import DataFlowEdgeOp, FuncDataFlowEdge
from meshir.ir.flow import DataFlowEdge
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.values import Value

EDGE_OPS = (DataFlowEdgeOp, FuncDataFlowEdge)


def has_edges(cls: type[Operation]) -> bool:
    return cls.data_flow_edges is not Operation.data_flow_edges


def definer(value: Value) -> Operation:
    """The op that has `value` as a result or as an argument of one of its blocks."""
    op = value.op or (value.block.parent_op if value.block else None)
    assert op is not None, f"{value!r} is in no op"
    return op


def can_hold_sharding(value: Value) -> bool:
    """False for the arguments of a reduction's body and the like."""
    op = definer(value)
    if value.op is None and isinstance(op, Func):
        return value.block is op.body.block
    return value.op is not None or has_edges(type(op))


def edge_op_on(owner: Value) -> Operation | None:
    """The edge op that stands on `owner`, if there is one. It is then the only user."""
    user = next(iter(owner.uses))[0] if owner.uses else None
    return user if isinstance(user, EDGE_OPS) else None


def shown_as(value: Value) -> Value:
    """The value in the source that `value` stands for: an edge op stands for its operand."""
    return value.op.operands[0] if isinstance(value.op, EDGE_OPS) else value


class DataFlow:
    """Finds edges by their targets. Each op is asked for its edges once."""

    def __init__(self) -> None:
        self._edges: dict[Operation, dict[Value, DataFlowEdge]] = {}

    def edge_to(self, target: Value) -> DataFlowEdge | None:
        op = definer(target)
        if not has_edges(type(op)):
            return None
        if op not in self._edges:
            edges = op.data_flow_edges()
            self._edges[op] = {value: edge for edge in edges for value in edge.targets}
        return self._edges[op].get(target)

    def holder(self, value: Value) -> Value:
        """The result of the edge op, or else the edge's owner, or else `value` itself."""
        edge = self.edge_to(value)
        owner = edge.targets[0] if edge else value
        op = edge_op_on(owner)
        return op.results[0] if op else owner

    def sharding(self, value: Value) -> TensorSharding | None:
        return self.holder(value).sharding
