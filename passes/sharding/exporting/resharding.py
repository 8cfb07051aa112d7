"""Putting reshards and collectives between a value and its users."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from meshir.dialects.sdy import (
    AllReduce,
    ReplicatedToUnreduced,
    Reshard,
    ShardedToUnreduced,
    resolve_mesh,
)
from meshir.dialects.sdy.collectives import Collective
from meshir.ir.axes import after_prefix, is_prefix, without
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import Axes, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value


def replicated_like(sharding: TensorSharding) -> TensorSharding:
    return TensorSharding.whole(sharding.mesh, len(sharding.dims))


def is_on_one_device(sharding: TensorSharding | None, symbols: SymbolTable) -> bool:
    return sharding is not None and resolve_mesh(sharding, symbols).is_maximal


def same_placement(
    a: TensorSharding | None, b: TensorSharding | None, symbols: SymbolTable
) -> bool:
    """Whether both split a tensor alike, unreduced axes apart. No sharding means replicated."""
    if a is None or b is None or not (a.splitting_axes and b.splitting_axes):
        return not any(sharding and sharding.splitting_axes for sharding in (a, b))
    return a.dim_axes == b.dim_axes and resolve_mesh(a, symbols) is resolve_mesh(b, symbols)


def interpose(emit: Builder, op: Operation) -> None:
    """Insert `op`, and let it take over the other uses of its operand."""
    value = op.operands[0]
    value.replace_uses(op.result)
    op.location = value.location
    emit.insert(op)


def reshard_around(
    op: Operation,
    wanted: Sequence[TensorSharding | None],
    promised: Sequence[TensorSharding | None] = (),
) -> None:
    """Run `op` with its operands, and then results, in the `wanted` shardings; None keeps one.

    Users still get the results as they were `promised`, by default in their present shardings.
    """
    before, after, count = Builder.before(op), Builder.after(op), len(op.operands)
    for index, sharding in enumerate(wanted[:count]):
        if sharding:
            op.set_operand(index, before(Reshard(op.operands[index], sharding)))
    if any(given := wanted[count:]):
        promised = promised or [result.sharding for result in op.results]
        op.set_result_shardings([new or old for new, old in zip(given, promised)])
        for result, new, old in zip(op.results, given, promised):
            if new and old:
                interpose(after, Reshard(result, old))


def bypass(op: Operation, rewriter: Rewriter) -> None:
    """Replace `op` with its operand. Collectives go on seeing the sharding that they name."""
    value, old = op.operands[0], op.result.sharding
    if old is not value.sharding and any(isinstance(user, Collective) for user in op.result.users):
        stated = old or (value.sharding and replicated_like(value.sharding))
        assert stated is not None
        value = Builder.before(op)(Reshard(value, stated))
    rewriter.replace(op, value)


@contextmanager
def keeping_collectives_valid(values: Sequence[Value]) -> Iterator[None]:
    """A collective names axes of its operand, so it gets a reshard if those change in the block."""
    before = [(v, v.sharding) for v in values if any(isinstance(u, Collective) for u, _ in v.uses)]
    yield
    for value, old in before:
        if old is not None and value.sharding is not old:
            restored = Builder.after_definition(value)(Reshard(value, old))
            value.replace_uses(restored, where=lambda user: isinstance(user, Collective))


def reduce_for(
    emit: Builder, value: Value, target: TensorSharding | None, symbols: SymbolTable
) -> Value:
    """`value`, reduced over those of its unreduced axes that `target` does not keep."""
    source = value.sharding
    if source is None or not source.unreduced:
        return value
    mesh = resolve_mesh(source, symbols)
    kept = target.unreduced if target and target.reduction == source.reduction else ()
    axes = without(source.unreduced, kept, mesh)
    if not axes:
        return value
    reduced = source.replace(unreduced=without(source.unreduced, axes, mesh))
    return emit(AllReduce(value, axes, reduced, source.reduction))


def gained_unreduced_axes(
    source: TensorSharding | None, target: TensorSharding | None, symbols: SymbolTable
) -> Axes:
    if source is None or target is None or not target.unreduced:
        return ()
    mesh = resolve_mesh(target, symbols)
    is_same_mesh = mesh is resolve_mesh(source, symbols)
    return without(target.unreduced, source.unreduced, mesh) if is_same_mesh else ()


def unreduce(emit: Builder, value: Value, target: TensorSharding, symbols: SymbolTable) -> Value:
    """`value` in `target`, which has all of its unreduced axes and more."""
    source, mesh = value.sharding, resolve_mesh(target, symbols)
    assert source is not None
    gained = gained_unreduced_axes(source, target, symbols)
    pairs = zip(source.dim_axes, target.dim_axes)
    tails = (after_prefix(old, new, mesh) if is_prefix(new, old) else () for old, new in pairs)
    from_dims = tuple(() if without(tail, gained, mesh) else tail for tail in tails)
    from_replicas = without(gained, sum(from_dims, ()), mesh)
    dims = tuple(
        dim.with_axes(mesh.merged(dim.axes + more)) for dim, more in zip(target.dims, from_dims)
    )
    staged = target.replace(dims=dims, unreduced=source.unreduced)
    if staged.dim_axes != source.dim_axes:
        value = emit(Reshard(value, staged))
    if from_replicas:
        unreduced = mesh.merged(mesh.sorted(source.unreduced + from_replicas))
        partial = target.replace(dims=dims, unreduced=unreduced)
        value = emit(ReplicatedToUnreduced(value, from_replicas, partial))
    return emit(ShardedToUnreduced(value, from_dims, target)) if any(from_dims) else value
