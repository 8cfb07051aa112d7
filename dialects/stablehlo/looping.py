"""Building counted loops, and the stacks that they read or fill row by row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building
from meshir.ir.blocks import Block, Region
from meshir.ir.builder import Builder
from meshir.ir.locations import Location
from meshir.ir.types import I32, Type
from meshir.ir.values import Value


def new_block(types: Iterable[Type], location: Location) -> Builder:
    block = Block()
    for type in types:
        block.add_argument(type, location)
    return Builder(block, None, location)


def counted_loop(
    emit: Builder,
    count: int,
    initial: Sequence[Value],
    body: Callable[[Builder, Value, Sequence[Value]], Sequence[Value]],
) -> hlo.While:
    """A loop that carries a counter from `count - 1` down to 0, and after it `initial`.

    `body` takes a builder, the counter and the other carried values, and gives the next ones.
    """
    carried = [building.scalar(I32, count - 1), *initial]
    test, step = (new_block((value.type for value in carried), emit.location) for _ in range(2))
    goes_on = hlo.Compare(test.block.arguments[0], building.scalar(I32, 0), "GE", "SIGNED")
    test.insert(hlo.Return(goes_on.results))
    counter, *others = step.block.arguments
    updated = body(step, counter, others)
    step.insert(hlo.Return([hlo.Subtract(counter, building.scalar(I32, 1)).result, *updated]))
    return emit.insert(hlo.While(carried, Region(test.block), Region(step.block)))


def counted_up(counter: Value, count: int) -> Value:
    """The number of the iteration in which a `counted_loop` has this counter."""
    return hlo.Subtract(building.scalar(I32, count - 1), counter).result


def empty_stack(like: Value, count: int) -> Value:
    return building.full(like.tensor_type.with_shape((count, *like.shape)), 0)


def row_of(stack: Value, index: Value) -> Value:
    shape = stack.shape[1:]
    row = hlo.DynamicSlice(stack, _row_start(stack, index), (1, *shape))
    return building.reshape(row.result, shape)


def with_row(stack: Value, index: Value, row: Value) -> Value:
    update = building.reshape(row, (1, *row.shape))
    return hlo.DynamicUpdateSlice(stack, update, _row_start(stack, index)).result


def _row_start(stack: Value, index: Value) -> list[Value]:
    return [index, *[building.scalar(I32, 0)] * (stack.rank - 1)]
