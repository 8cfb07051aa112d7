"""What one loop stacks up for a later one, as a scan does for its gradient."""

from __future__ import annotations

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.ir.layout import Layout
from meshir.ir.sharding import CLOSED_DIM, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.planning.routes import shard_bytes
from meshir.passes.sharding.editing import set_shardings


def shard_stack_as_its_items(op: hlo.DynamicUpdateSlice, symbols: SymbolTable) -> None:
    """If `op` puts an item on such a stack, and the stack then takes no more memory.

    An item gets its leading dimension from a broadcast, and propagation passes those last. So the
    stack is often sharded as some reader would like it, and each item is resharded to be stored.
    """
    update = op.operands[1]
    match update.op:
        case hlo.BroadcastInDim(item, dims) if update.shape == (1, *item.shape):
            if item.sharding is None or dims != tuple(range(1, item.rank + 1)):
                return
        case _:
            return
    stated = op.result.sharding
    wanted = item.sharding.replace(dims=(CLOSED_DIM, *item.sharding.dims))
    if stated is None or wanted is stated or wanted.mesh is not stated.mesh or wanted.unreduced:
        return

    def size(sharding: TensorSharding) -> int:
        return shard_bytes(op.x.type, Layout.of(sharding, sdy.resolve_mesh(sharding, symbols)))

    if size(wanted) <= size(stated) and (carried := _carried_on(op)):
        set_shardings(dict.fromkeys([update, op.result, *carried], wanted))


def _carried_on(op: hlo.DynamicUpdateSlice) -> list[Value]:
    """The stack as the result of each loop; none if anything but loops that read it gets it."""
    loop = op.parent
    if not (isinstance(loop, hlo.While) and op.x in loop.body.arguments):
        return []
    if loop.body.returned[op.x.index] is not op.result:
        return []
    carried = [loop.results[op.x.index]]
    for reader, slot in carried[0].uses:
        if not isinstance(reader, hlo.While) or reader.results[slot].uses:
            return []
        if reader.body.returned[slot] is not reader.body.arguments[slot]:
            return []
        carried.append(reader.results[slot])
    return carried
