"""Collectives that do nothing go, and neighbours fuse."""

from __future__ import annotations

from meshir.dialects.sdy.collectives import (
    AllGather,
    AllReduce,
    AllSlice,
    AllToAll,
    CollectivePermute,
    ReduceScatter,
    ReplicatedToUnreduced,
    ShardedToUnreduced,
)
from meshir.dialects.sdy.mesh import resolve_mesh
from meshir.ir.operation import Operation
from meshir.ir.patterns import PatternSet
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value

collective_rewrites = PatternSet()


@collective_rewrites(AllGather, AllSlice, AllReduce, ReduceScatter, benefit=2)
def drop_collective_without_axes(op: Operation) -> Value | None:
    match op:
        case AllGather(tensor, axes) | AllSlice(tensor, axes) | ReduceScatter(tensor, axes):
            return None if any(axes) else tensor
        case AllReduce(tensor, ()):
            return tensor
    return None


@collective_rewrites(CollectivePermute)
def drop_permute_in_place(op: CollectivePermute) -> Value | None:
    source, target = op.tensor.sharding, op.out_sharding
    is_same = source and source.mesh is target.mesh and source.dim_axes == target.dim_axes
    return op.tensor if is_same else None


@collective_rewrites(AllSlice)
def cancel_slice_of_gather(op: AllSlice) -> Value | None:
    match op:
        case AllSlice(Value(AllGather(tensor, gathered)), sliced) if gathered == sliced:
            return tensor
    return None


@collective_rewrites(AllReduce)
def cancel_reduce_of_unreduce(op: AllReduce) -> Value | Operation | None:
    if (source := op.tensor.sharding) and source.reduction != op.reduction_op:
        return None
    match op.tensor:
        case Value(ReplicatedToUnreduced(tensor, axes)) if axes == op.reduction_axes:
            return tensor
        case Value(ShardedToUnreduced(tensor, axes_per_dim)):
            mesh = resolve_mesh(op.out_sharding, SymbolTable.around(op))
            if mesh.merged(mesh.sorted(sum(axes_per_dim, ()))) == op.reduction_axes:
                return AllGather(tensor, axes_per_dim, op.out_sharding)
    return None


@collective_rewrites(AllToAll)
def fuse_all_to_alls(op: AllToAll) -> Operation | None:
    match op.tensor:
        case Value(AllToAll(tensor, earlier)) if len(op.tensor.uses) == 1:
            moves = sorted(earlier + op.params, key=lambda move: move.source)
            if len({dim for move in moves for dim in (move.source, move.target)}) == 2 * len(moves):
                return AllToAll(tensor, tuple(moves), op.out_sharding)
    return None
