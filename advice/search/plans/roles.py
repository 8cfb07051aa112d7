"""What a plan uses each axis for, read off the structure of the program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from meshir.advice.search.plans.sites import Port
from meshir.advice.search.plans.space import Space
from meshir.advice.search.sites import size_of
from meshir.dialects.stablehlo.convolution import Convolution
from meshir.ir.flow import passed_through
from meshir.ir.layout import Layout
from meshir.ir.operation import Operation
from meshir.ir.sharding import AxisRef
from meshir.ir.values import Value

_WORTH_TELLING = 0.2  # a share of the arithmetic


class Role(NamedTuple):
    axis: str
    use: str


def roles_of(space: Space, layout: Callable[[Port], Layout]) -> tuple[Role, ...]:
    """By the products of a weight with an activation, or without any, by the largest argument."""
    axes, products = space.scope.free_axes, list(_weighted_products(space))
    sizes = {value: size_of(value) for value in space.entry.arguments if value in space.ports}
    homes = {value: layout(space.ports[value]) for value in sizes}
    found = []
    for axis in axes:
        uses, gathered = Counter[str](), 0
        for op, side, flops in products:
            taken = [layout(port) if port else None for port in space.runs[op][:2]]
            home = layout(space.ports[op.operands[side]])
            uses[_use(axis, op, side, taken)] += flops
            if _dim_of(axis, taken[side]) is None and _dim_of(axis, home) is not None:
                gathered += flops
        told = [use for use, flops in uses.most_common() if flops >= _WORTH_TELLING * uses.total()]
        if not told and sizes:
            dim = _dim_of(axis, homes[max(sizes, key=sizes.__getitem__)])
            told = [] if dim is None else [f"blocks along dimension {dim}"]
        use = " and ".join(told).replace(" parallelism and", " and") or "repeated work"
        use += " with gathered weights (FSDP)" * (gathered > _WORTH_TELLING * uses.total())
        found.append(Role(axis.name, use))
    return tuple(found)


def _dim_of(axis: AxisRef, layout: Layout | None) -> int | None:
    dims = enumerate(layout.dims if layout else ())
    return next((dim for dim, axes in dims if any(map(axis.overlaps, axes))), None)


def _use(axis: AxisRef, op: Operation, side: int, taken: list[Layout | None]) -> str:
    weight, activation = _dim_of(axis, taken[side]), _dim_of(axis, taken[1 - side])
    if weight is not None:
        rule = op.sharding_rule()
        factors = set(rule.operands[side][weight]) if rule else set()
        is_batch = rule and activation is not None and factors.isdisjoint(rule.reduction)
        return "expert parallelism" if is_batch else "tensor parallelism"
    if activation is None:
        return "repeated work"
    if not activation:
        return "data parallelism"
    return "spatial parallelism" if isinstance(op, Convolution) else "sequence parallelism"


def _weighted_products(space: Space) -> Iterator[tuple[Operation, int, int]]:
    """Each with the side of its weight, which is made of one argument alone, and its flops."""
    weights: set[Value] = set(space.entry.arguments)
    for op in space.entry.walk():
        for (first, *rest), targets in passed_through(op):
            is_kept = all(user.operands[at] in targets for user, at in rest)
            if is_kept and first[0].operands[first[1]] in weights:
                weights.update(targets)
        tensors = [value for value in op.operands if value in space.ports]
        shapes = [x.shape if size_of(x) else () for x in (*op.operands, *op.results)]
        if op in space.runs and op.product_shape(shapes):
            sides = [side for side, value in enumerate(op.operands[:2]) if value in weights]
            if sides and op.operands[sides[-1]] in space.ports:
                yield op, sides[-1], (op.flops() or 0) * space.weights.get(op.results[0], 1)
        elif len(tensors) == 1 and tensors[0] in weights and not op.regions:
            weights.update(op.results)
