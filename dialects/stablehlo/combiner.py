"""Combiners: the regions with which reductions, scatters and collectives merge two values.

A combiner of N tensors takes N accumulated values, then N new ones, and returns N accumulated.
"""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.base import is_quantized, same_elements
from meshir.dialects.stablehlo.building import forwarded
from meshir.ir.blocks import Block, Region
from meshir.ir.locations import UNKNOWN_LOCATION, Location
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted
from meshir.ir.types import (
    ComplexType,
    FloatType,
    IntegerType,
    TensorType,
    Type,
    element_type_of,
    shapes_compatible,
    sizes_compatible,
)
from meshir.ir.values import Value


def binary_combiner(
    cls: type[Operation], element: Type, location: Location = UNKNOWN_LOCATION
) -> Region:
    """The combiner that applies a binary op, such as `Add`, to two scalars."""
    scalar = TensorType((), element)
    block = Block()
    arguments = [block.add_argument(scalar, location) for _ in range(2)]
    combined = block.append(cls.create(arguments, [scalar], location=location))
    block.append(hlo.Return.create(combined.results, location=location))
    return Region(block)


def combining_op(body: Region, index: int | None = None) -> Operation | None:
    """The binary op that `body` applies to its two arguments, if that is all it does.

    With an `index`, the body may combine several tensors, and only that result is looked at.
    The arguments may be in either order only if the op is commutative.
    """
    arguments, returned = body.arguments, body.returned
    if len(arguments) != 2 * len(returned) or not returned:
        return None
    op = returned[index or 0].op
    if op is None or op.block is not body.block or op.regions or len(op.results) != 1:
        return None
    if index is None and (len(returned) != 1 or op.prev or op.next is not body.block.last):
        return None
    pair = arguments[index or 0 :: len(returned)]
    return op if _is_applied_to(op, op.operands, pair) else None


def deciding_op(body: Region, index: int) -> Operation | None:
    """The binary op that decides one result of a combiner.

    Unlike `combining_op`, which tells what MLIR and Shardy recognize, it looks through copies of
    scalars. With explicit axes, JAX writes a constraint around every op of a combiner.
    """
    arguments, returned = body.arguments, body.returned
    op = forwarded(returned[index]).op
    if len(arguments) != 2 * len(returned) or not isinstance(op, hlo.Binary):
        return None
    operands = list(map(forwarded, op.operands))
    return op if _is_applied_to(op, operands, arguments[index :: len(returned)]) else None


def combined_by(body: Region) -> type[Operation] | None:
    """The class of the op that decides what a combiner of one tensor gives."""
    op = deciding_op(body, 0) if len(body.returned) == 1 else None
    return None if op is None else type(op)


def operands_of(value: Value, cls: type[Operation]) -> list[Value]:
    """Those of the op that makes `value`, if it is a `cls`, looking through copies."""
    op = forwarded(value).op
    return list(map(forwarded, op.operands)) if isinstance(op, cls) else []


def _is_applied_to(op: Operation, operands: Sequence[Value], pair: Sequence[Value]) -> bool:
    return operands == pair or (op.is_commutative and operands == pair[::-1])


def accumulator_elements(body: Region) -> list[Type]:
    """The element types that a verified combiner works in, and that its op's results have."""
    return [element_type_of(type) for type in body.signature[1]]


def verify_combiner(
    op: Operation,
    body: Region,
    inputs: Sequence[TensorType],
    initial: Sequence[TensorType] | None = None,
    kept_sizes: Sequence[int] = (),
) -> None:
    """Raise unless `body` can combine elements of `inputs`, starting from values like `initial`.

    The body may work in wider element types. It takes scalars, or else slices whose shape is a
    subsequence of `kept_sizes`, if the initial values have that shape too.
    """
    count = len(inputs)
    arguments, returned = body.signature
    if len(arguments) != 2 * count:
        raise op.error(
            f"combines {counted(count, 'tensor')}, so its region must take "
            f"{2 * count} arguments, not {len(arguments)}"
        )
    if len(returned) != count:
        raise op.error(f"region must return {counted(count, 'value')}, not {len(returned)}")
    for index, source in enumerate(inputs):
        start = initial[index] if initial else source.with_shape(())
        accumulated, new = arguments[index::count]
        result = returned[index]
        if not isinstance(result, TensorType):
            raise op.error(f"region must return ranked tensors, but result {index} is {result}")
        _check_argument(op, index, accumulated, result, any_precision=False)
        new = _check_argument(op, count + index, new, result, any_precision=True)
        if not shapes_compatible(start.shape, result.shape):
            raise op.error(f"region result {index} is {result}, but must have the shape of {start}")
        for narrow, wide in ((source, new), (start, result)):
            if not is_promotable(narrow.element_type, wide.element_type):
                raise op.error(
                    f"region combines {wide.element_type}, to which the "
                    f"{narrow.element_type} of {narrow} cannot be promoted"
                )
        if not _is_subsequence(new.shape, kept_sizes):
            shapes = f" or take its sizes, in order, from {list(kept_sizes)}" if kept_sizes else ""
            raise op.error(
                f"region argument {count + index} is {new}, but must be a scalar{shapes}"
            )


def is_promotable(narrow: Type, wide: Type) -> bool:
    """Whether a combiner may work in `wide` on elements of `narrow`. Any two floats will do."""
    match narrow, wide:
        case FloatType(), FloatType():
            return True
        case (IntegerType(), IntegerType()) | (ComplexType(), ComplexType()):
            return narrow.bit_width <= wide.bit_width
    return is_quantized(narrow) and is_quantized(wide)


def same_but_for_precision(a: Type, b: Type) -> bool:
    return same_elements(a, b) or (isinstance(a, FloatType) and isinstance(b, FloatType))


def _check_argument(
    op: Operation, index: int, argument: Type, result: TensorType, any_precision: bool
) -> TensorType:
    alike = same_but_for_precision if any_precision else same_elements
    if not (
        isinstance(argument, TensorType)
        and shapes_compatible(argument.shape, result.shape)
        and alike(argument.element_type, result.element_type)
    ):
        raise op.error(f"region argument {index} is {argument}, but its result is {result}")
    return argument


def _is_subsequence(shape: Sequence[int], sizes: Sequence[int]) -> bool:
    remaining = iter(sizes)
    return all(any(sizes_compatible(size, other) for other in remaining) for size in shape)
