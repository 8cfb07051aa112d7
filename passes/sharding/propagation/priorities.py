"""User priorities: a dimension marked `p1`, `p2`, ... is hidden until its round comes."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache

from meshir.ir.sharding import CLOSED_DIM, DimSharding, TensorSharding
from meshir.ir.values import Value
from meshir.passes.sharding.propagation.engine import Engine
from meshir.passes.sharding.propagation.later_rounds import LaterRounds


def run_by_priority(engine: Engine) -> None:
    """Run a round for each priority that occurs, the lowest number first."""
    shardings = engine.graph.shardings
    waiting: dict[int, list[tuple[Value, TensorSharding]]] = defaultdict(list)
    for value, written in shardings.items():
        if priorities := _priorities(written):
            shardings[value] = _revealed(written, written, 0)
            for priority in priorities - {0}:
                waiting[priority].append((value, written))
    engine.run_round()
    if waiting:
        engine = LaterRounds(engine)
    for priority in sorted(waiting):
        for value, written in waiting[priority]:
            if value.op is None or value.op.block is not None:
                engine.assign(value, _revealed(shardings[value], written, priority))
        engine.run_round(priority)


@lru_cache(maxsize=1024)
def _priorities(sharding: TensorSharding) -> frozenset[int]:
    return frozenset(dim.priority for dim in sharding.dims if dim.priority is not None)


def _revealed(current: TensorSharding, written: TensorSharding, priority: int) -> TensorSharding:
    """`current` with the dimensions of this priority as written, and the later ones hidden.

    A hidden dimension is closed and empty, and its axes are replicated, which reserves them.
    """
    dims, reserved = list(current.dims), written.replicated
    for index, dim in enumerate(written.dims):
        if (dim.priority or 0) == priority:
            dims[index] = DimSharding(dim.axes, dim.is_closed, None)
        elif (dim.priority or 0) > priority:
            dims[index] = CLOSED_DIM
            reserved += dim.axes
    return current.replace(dims=tuple(dims), replicated=reserved)
