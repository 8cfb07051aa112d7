"""Dots take their operands in any dimension order, so transposes around them can go."""

from __future__ import annotations

from meshir.dialects.stablehlo import DotDimensionNumbers, DotGeneral, Transpose
from meshir.dialects.stablehlo.building import remade
from meshir.dialects.stablehlo.dims import is_increasing
from meshir.ir.operation import Operation
from meshir.ir.patterns import canonicalization
from meshir.passes.optimize.evaluation import is_plain
from meshir.passes.optimize.rules.sets import has_one_user


@canonicalization(DotGeneral, fed_by=Transpose)
def absorb_transposed_operand(op: DotGeneral) -> Operation | None:
    for side, value in enumerate(op.operands):
        if not isinstance(value.op, Transpose):
            continue
        numbers, source = op.numbers, value.op.permutation
        if is_increasing([source[dim] for dim in numbers.free(side, value.rank)]):
            contracting, batching = list(numbers.contracting), list(numbers.batching)
            for pairs in (contracting, batching):
                pairs[side] = tuple(source[dim] for dim in pairs[side])
            operands = list(op.operands)
            operands[side] = value.op.x
            numbers = DotDimensionNumbers.of(contracting, batching)
            return remade(op, operands, op.type, dot_dimension_numbers=numbers)
    return None


@canonicalization(Transpose, fed_by=DotGeneral)
def absorb_transposed_result(op: Transpose) -> Operation | None:
    """A dot can give its batch dimensions in any order, and either side's free ones first."""
    dot = op.operands[0].op
    if not isinstance(dot, DotGeneral) or not has_one_user(op.x) or not is_plain(op.result):
        return None
    numbers, order = dot.numbers, op.permutation
    count = len(numbers.batching[0])
    middle = count + len(numbers.free(0, dot.lhs.rank))
    left, right = tuple(range(count, middle)), tuple(range(middle, len(order)))
    if order[count:] == left + right:
        step = 1
    elif order[count:] == right + left and _is_symmetric(dot):
        step = -1
    else:
        return None
    batching = [[dims[dim] for dim in order[:count]] for dims in numbers.batching]
    return remade(
        dot,
        dot.operands[::step],
        op.result.type,
        dot_dimension_numbers=DotDimensionNumbers.of(numbers.contracting[::step], batching[::step]),
        precision_config=dot.precision_config and dot.precision_config[::step],
    )


def _is_symmetric(dot: DotGeneral) -> bool:
    return dot.algorithm is None and all(map(is_plain, dot.operands))
