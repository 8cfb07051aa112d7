"""The edits that the transformations share: calling rules, and giving ops more values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.sdy import ManualComputation, ShardingConstraint
from meshir.dialects.stablehlo import building
from meshir.ir.blocks import Block, Region
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Derived
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, SHARDING_RULE, TensorSharding
from meshir.ir.spelling import counted
from meshir.ir.types import I32, Type, compatible
from meshir.ir.values import Value

Shardings = Sequence[TensorSharding | None]
# These describe the types of one op, so they do not hold for a copy on other operands.
SHAPE_BOUND_ATTRIBUTES = (SHARDING, SHARDING_RULE, "mhlo.sharding")


def rule_builder(op: Operation, block: Block, anchor: Operation | None = None) -> Builder:
    """The builder for a rule of `op`: new ops get its location, but never its shardings."""
    inherited = [name for name in SHAPE_BOUND_ATTRIBUTES if name in op.attributes]

    def strip(new: Operation) -> None:
        if type(new) is type(op):
            new.attributes = new.attributes.without(inherited)

    return Builder(block, anchor, op.location, strip if inherited else None)


def placed(emit: Builder, value: Value) -> Value:
    """`value`, once the ops that make it are in a block."""
    if value.op is not None and value.op.block is None:
        emit.insert(value.op)
    return value


def rule_outcome(
    op: Operation, rule: str, emit: Builder, outcome: Derived, types: Sequence[Type]
) -> list[Value | None] | None:
    """What a rule gave, checked against `types` and inserted; None if `op` has no such rule."""
    if outcome is None:
        return None
    values = [outcome] if isinstance(outcome, Value) else list(outcome)
    if len(values) != len(types):
        raise op.error(
            f"has a {rule} rule that gives {counted(len(values), 'value')}, not {len(types)}"
        )
    for index, (value, type) in enumerate(zip(values, types)):
        if value is not None and not compatible(value.type, type):
            raise op.error(
                f"has a {rule} rule that gives {value.type} as value {index}, not {type}"
            )
    return [value and placed(emit, value) for value in values]


def decomposition_of(op: Operation) -> Block | None:
    """A block apart that returns the results of `op`, computed by simpler ops."""
    emit = rule_builder(op, Block())
    results = rule_outcome(op, "decompose", emit, op.decompose(emit), op.result_types)
    if results is None:
        return None
    emit.insert(hlo.Return(list(filter(None, results))))
    return emit.block


def captures_of(op: Operation) -> list[Value]:
    regions = () if op.is_isolated else op.regions
    return list(dict.fromkeys(value for region in regions for value in region.captures()))


def annotated(emit: Builder, value: Value, sharding: TensorSharding | None, by: Operation) -> Value:
    """`value` under `sharding`: as an attribute of its op if `by` has one too, or constrained."""
    if sharding is None or value.sharding is sharding:
        return value
    op = value.op
    is_free = op and len(op.results) == 1 and not value.uses and value.sharding is None
    if op and is_free and SHARDING in by.attributes:
        op.set_result_shardings([sharding])
        return value
    return emit(ShardingConstraint(value, sharding))


def summed_sharding(sharding: TensorSharding) -> TensorSharding:
    """The sharding of a cotangent. Each term of an unreduced sum gets the whole cotangent."""
    return sharding.replace(unreduced=()) if sharding.unreduced else sharding


def cotangent_shardings(shardings: Iterable[TensorSharding | None]) -> Shardings:
    return [sharding and summed_sharding(sharding) for sharding in shardings]


def splice(block: Block, emit: Builder) -> None:
    """Move the ops of `block` to `emit`, and erase its terminator."""
    block.terminator.erase()
    for op in block:
        emit.block.insert(op, emit.anchor)


def discard(block: Block) -> None:
    """Erase the ops of a block that was a trial, so that they use nothing any more."""
    for op in reversed(block):
        op.erase()


def substitute(block: Block, mapping: Mapping[Value, Value]) -> None:
    for op in block.walk() if mapping else ():
        for index, value in enumerate(op.operands):
            if value in mapping:
                op.set_operand(index, mapping[value])


def add_returned(block: Block, values: Iterable[Value]) -> None:
    end = block.terminator
    end.set_operands([*end.operands, *(placed(Builder.before(end), value) for value in values)])


def add_results(op: Operation, types: Sequence[Type], shardings: Shardings) -> Sequence[Value]:
    count, known = len(op.results), [result.sharding for result in op.results]
    op.results = [*op.results, *(Value(type, op, count + i) for i, type in enumerate(types))]
    if isinstance(op, ManualComputation):
        op.update(out_shardings=[*known, *shardings])
    else:
        op.set_result_shardings([*known, *shardings])
    return op.results[count:]


def add_operands(op: Operation, values: Sequence[Value]) -> None:
    op.set_operands([*op.operands, *(placed(Builder.before(op), value) for value in values)])


def add_carried(
    loop: hlo.While, initial: Sequence[Value], shardings: Shardings
) -> tuple[Sequence[Value], Sequence[Value]]:
    """The new arguments of the body, which must yet return as many more, and the new results."""
    count, types = len(loop.operands), [value.type for value in initial]
    add_operands(loop, initial)
    for region in loop.regions:
        for type in types:
            region.block.add_argument(type, loop.location)
    return loop.body.arguments[count:], add_results(loop, types, shardings)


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
