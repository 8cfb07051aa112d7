"""Shardy's dialect: meshes, shardings and the ops that carry them."""

from meshir.dialects.sdy import discardable, reading  # noqa: F401
from meshir.dialects.sdy.attributes import AxisMove
from meshir.dialects.sdy.base import SDY, IdentityOp, SdyOp
from meshir.dialects.sdy.collectives import (
    AllGather,
    AllReduce,
    AllSlice,
    AllToAll,
    Collective,
    CollectivePermute,
    ReduceScatter,
    ReplicatedToUnreduced,
    ShardedToUnreduced,
)
from meshir.dialects.sdy.computations import (
    Computation,
    ManualComputation,
    NamedComputation,
    Return,
)
from meshir.dialects.sdy.constant import Constant
from meshir.dialects.sdy.constraints import (
    PropagationBarrier,
    Reshard,
    ShardingConstraint,
    ShardingGroup,
)
from meshir.dialects.sdy.edges import DataFlowEdgeOp, FuncDataFlowEdge
from meshir.dialects.sdy.manual_axes import local_type, with_manual_axes, without_manual_axes
from meshir.dialects.sdy.mesh import MeshOp, resolve_mesh

__all__ = [
    "SDY",
    "AllGather",
    "AllReduce",
    "AllSlice",
    "AllToAll",
    "AxisMove",
    "Collective",
    "CollectivePermute",
    "Computation",
    "Constant",
    "DataFlowEdgeOp",
    "FuncDataFlowEdge",
    "IdentityOp",
    "ManualComputation",
    "MeshOp",
    "NamedComputation",
    "PropagationBarrier",
    "ReduceScatter",
    "ReplicatedToUnreduced",
    "Reshard",
    "Return",
    "SdyOp",
    "ShardedToUnreduced",
    "ShardingConstraint",
    "ShardingGroup",
    "local_type",
    "resolve_mesh",
    "with_manual_axes",
    "without_manual_axes",
]
