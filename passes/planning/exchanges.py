"""The mark of an op that runs on its shards as they are, with what it sends while it runs."""

from __future__ import annotations

from collections.abc import Iterable

from meshir.ir.attributes import ArrayAttr, Attribute, IntegerAttr, StringAttr
from meshir.ir.operation import Operation
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.types import I64
from meshir.passes.planning.work import Transfer

EXCHANGES = "meshir.exchanges"


def exchanges_attribute(transfers: Iterable[Transfer]) -> ArrayAttr:
    """For each, its kind, group size and payload, and a sharding that names its axes."""
    return ArrayAttr(tuple(map(_written, transfers)))


def stated_exchanges(op: Operation) -> list[Transfer] | None:
    stated = op.attributes.get(EXCHANGES)
    if not isinstance(stated, ArrayAttr):
        return None
    return [transfer for transfer in map(_read, stated.items) if transfer]


def _written(transfer: Transfer) -> ArrayAttr:
    assert transfer.mesh is not None
    sizes = (IntegerAttr(size, I64) for size in (transfer.group_size, transfer.payload))
    along = TensorSharding.closed(transfer.mesh, [transfer.axes])
    return ArrayAttr((StringAttr(transfer.kind), *sizes, along))


def _read(entry: Attribute) -> Transfer | None:
    match entry.items if isinstance(entry, ArrayAttr) else ():
        case (
            StringAttr(value=kind),
            IntegerAttr(value=size),
            IntegerAttr(value=payload),
            TensorSharding(mesh=Mesh() as mesh, splitting_axes=axes),
        ):
            return Transfer(kind, axes, size, payload, mesh)
    return None
