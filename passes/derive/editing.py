"""The edits that the transformations share: calling rules, and giving ops more values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.sdy import ManualComputation, ShardingConstraint
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Derived
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, SHARDING_RULE, TensorSharding
from meshir.ir.spelling import counted
from meshir.ir.types import TensorType, Type, UnrankedTensorType, compatible
from meshir.ir.values import Value
from meshir.passes.directives import hand_down_directives, has_directives

Shardings = Sequence[TensorSharding | None]
# These describe the types of one op, so they do not hold for a copy on other operands.
SHAPE_BOUND_ATTRIBUTES = (SHARDING, SHARDING_RULE, "mhlo.sharding")


def rule_builder(op: Operation, block: Block, anchor: Operation | None = None) -> Builder:
    """The builder for a rule of `op`: new ops get its location and directives, not shardings."""
    inherited = [name for name in SHAPE_BOUND_ATTRIBUTES if name in op.attributes]

    def adopt(new: Operation) -> None:
        if type(new) is type(op):
            new.set_attributes(new.attributes.without(inherited))
        hand_down_directives(op, [new])

    return Builder(block, anchor, op.location, adopt if inherited or has_directives(op) else None)


def check_static(op: Operation, purpose: str, needs_only_ranks: bool = False) -> None:
    for type in op.operand_types + op.result_types:
        is_dynamic = isinstance(type, TensorType) and not type.is_static
        if isinstance(type, UnrankedTensorType) or (is_dynamic and not needs_only_ranks):
            raise op.error(f"can only be {purpose} on static shapes, not on {type}")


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
    return [value and emit.place(_cast(value, type)) for value, type in zip(values, types)]


def _cast(value: Value, type: Type) -> Value:
    """An op may know more or fewer sizes of its result than of its operands."""
    is_exact = value.type is type or not isinstance(type, TensorType)
    return value if is_exact else hlo.Convert.create([value], [type]).result


def decomposition_of(op: Operation) -> Block | None:
    """A block apart that returns the results of `op`, computed by simpler ops."""
    emit = rule_builder(op, Block())
    results = rule_outcome(op, "decompose", emit, op.decompose(emit), op.result_types)
    if results is None:
        return None
    emit.insert(hlo.Return(list(filter(None, results))))
    return emit.block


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
    add_operands(block.terminator, values)


def add_results(op: Operation, types: Sequence[Type], shardings: Shardings) -> Sequence[Value]:
    count, known = len(op.results), [result.sharding for result in op.results]
    op.results = [*op.results, *(Value(type, op, count + i) for i, type in enumerate(types))]
    if isinstance(op, ManualComputation):
        op.update(out_shardings=[*known, *shardings])
    else:
        op.set_result_shardings([*known, *shardings])
    return op.results[count:]


def add_operands(op: Operation, values: Iterable[Value]) -> None:
    op.set_operands([*op.operands, *(Builder.before(op).place(value) for value in values)])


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
