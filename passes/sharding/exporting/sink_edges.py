"""Moving the shardings of data-flow edges back onto the ops that own them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from meshir.dialects.func import Func
from meshir.dialects.sdy import DataFlowEdgeOp
from meshir.ir.attributes import ArrayAttr
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding, fill_open
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.base import Pass, option
from meshir.passes.sharding.data_flow import definer
from meshir.passes.sharding.editing import set_shardings


class SinkDataFlowEdges(Pass[Func], name="sdy-sink-data-flow-edges", preserves=(SymbolTable,)):
    """Removes each sdy.data_flow_edge, and stores its sharding on the op that has the edge."""

    sink_debug_sharding_origins: bool = option(
        default=False, help="keep the sdy.sharding_origins of edges, as lists on their ops"
    )
    sink_debug_propagation_edge_sharding: bool = option(
        default=False, help="keep the sdy.propagation_edges of edges, as lists on their ops"
    )

    def run(self, root: Func, rewriter: Rewriter) -> None:
        edges = [op for op in root.walk() if type(op) is DataFlowEdgeOp]
        if self.sink_debug_sharding_origins:
            _keep_records(root, edges, "sharding_origins")
        if self.sink_debug_propagation_edge_sharding:
            _keep_records(root, edges, "propagation_edges")
        found: dict[Value, TensorSharding] = {}
        for edge in edges:
            if edge.sharding is not None:
                found[edge.input] = edge.sharding
            rewriter.replace(edge, edge.input)
        for op in dict.fromkeys(map(definer, found)):
            owners = [edge.targets[0] for edge in op.data_flow_edges()]
            _store([owner for owner in owners if owner.op is None], found)
            _store([owner for owner in owners if owner.op is not None], found)


def _keep_records(root: Func, edges: Sequence[DataFlowEdgeOp], name: str) -> None:
    records = {edge.input: found for edge in edges if (found := edge.attributes.get(f"sdy.{name}"))}
    for op in root.walk():
        owners = [edge.targets[0] for edge in op.data_flow_edges()]
        for side, maker in (("block_arg", None), ("result", op)) if owners else ():
            kept = [records[owner] for owner in owners if owner.op is maker and owner in records]
            op.set_attribute(f"sdy.{side}_{name}", ArrayAttr(tuple(kept)))


def _store(owners: Sequence[Value], found: Mapping[Value, TensorSharding]) -> None:
    filled = fill_open([found.get(owner) for owner in owners], [owner.type for owner in owners])
    if filled is not None:
        set_shardings(dict(zip(owners, filled.shardings)))
