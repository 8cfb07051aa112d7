"""The types that a device sees, in a program that keeps the global ones."""

from __future__ import annotations

from meshir.dialects.sdy import resolve_mesh
from meshir.ir.layout import Tiling
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value
from meshir.passes.planning.op_cost import local_bytes
from meshir.passes.planning.work import element_bytes


def shard_type(value: Value, symbols: SymbolTable) -> Type:
    type, sharding = value.type, value.sharding
    if not (sharding and sharding.splitting_axes and isinstance(type, TensorType)):
        return type
    tiling = Tiling(type.shape, sharding, resolve_mesh(sharding, symbols))
    return type.with_shape(tiling.block_shape)


def moved_types(op: Operation, payload: int, symbols: SymbolTable) -> tuple[Type, ...]:
    """What a collective of `op` takes: its operands, a value of that size, or so many elements."""
    types = tuple(shard_type(value, symbols) for value in (*op.operands, *op.results))
    sizes = [local_bytes(type, None, symbols) for type in types]
    operands = types[: len(op.operands)]
    if None in sizes or sum(filter(None, sizes[: len(operands)])) == payload:
        return operands
    if payload in sizes:
        return (types[sizes.index(payload)],)
    if isinstance(first := types[0], TensorType):
        return (first.with_shape((payload // element_bytes(first),)),)
    return operands
