"""How precisely dots and convolutions ask to be computed.

The interpreter works in at least f32, which meets any `precision`. An algorithm it follows.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from meshir.dialects.stablehlo.base import STABLEHLO
from meshir.dialects.stablehlo.kernels import reduce_precision
from meshir.dialects.stablehlo.numerics import convert, widen
from meshir.ir.arrays import Array, np
from meshir.ir.attributes import StructAttr
from meshir.ir.diagnostics import Error
from meshir.ir.dialect import read_struct
from meshir.ir.kinds import array_of, instance_of
from meshir.ir.operation import Operation
from meshir.ir.spelling import bracketed, comma_separated
from meshir.ir.syntax import StructField
from meshir.ir.types import F32, FloatType, Type

PRECISION = STABLEHLO.enum("precision", "DEFAULT", "HIGH", "HIGHEST")
PRECISIONS = array_of(PRECISION)

# For the type of both operands and the type of the sum, how many dots may make up the result.
_KNOWN_ALGORITHMS = {
    ("bf16", "bf16"): (1,),
    ("bf16", "f32"): (1, 3, 6, 9),
    ("f16", "f16"): (1,),
    ("f16", "f32"): (1,),
    ("tf32", "f32"): (1, 3),
    ("f32", "f32"): (1,),
    ("f64", "f64"): (1,),
}


class DotAlgorithm(StructAttr):
    qualified_name = "stablehlo.dot_algorithm"
    lhs_precision_type: Type
    rhs_precision_type: Type
    accumulation_type: Type
    lhs_component_count: int
    rhs_component_count: int
    num_primitive_operations: int
    allow_imprecise_accumulation: bool

    def fault(self) -> str:
        """Why no hardware has this algorithm, or "" if some does."""
        lhs, rhs, total = self.lhs_precision_type, self.rhs_precision_type, self.accumulation_type
        components = self.lhs_component_count, self.rhs_component_count
        if components != (1, 1):
            return f"a dot algorithm's component counts must be 1, not {list(components)}"
        if _is_f8(lhs) and _is_f8(rhs) and total is F32:
            counts: tuple[int, ...] | None = (1,)
        elif self.allow_imprecise_accumulation:
            return "only a dot algorithm that sums 8-bit floats in f32 may accumulate imprecisely"
        else:
            counts = _KNOWN_ALGORITHMS.get((str(lhs), str(total))) if lhs is rhs else None
        if counts is None:
            return f"no dot algorithm multiplies {lhs} by {rhs} and accumulates in {total}"
        if self.num_primitive_operations not in counts:
            return (
                f"num_primitive_operations of a dot algorithm on {lhs} must be "
                f"{'one of ' * (len(counts) > 1)}{comma_separated(counts)}, "
                f"not {self.num_primitive_operations}"
            )
        return ""

    def factors(self, lhs: Array, rhs: Array) -> list[tuple[Array, Array]]:
        """The operands of each primitive dot: of the pairs of pieces, those that weigh most."""
        count = self.num_primitive_operations
        depth = {1: 1, 3: 2}.get(count, 3)
        left = _pieces(lhs, self.lhs_precision_type, depth)
        right = _pieces(rhs, self.rhs_precision_type, depth)
        pairs = sorted(np.ndindex(depth, depth), key=sum)[:count]
        # Only the leading pieces keep infinities, which a later piece of zero would make NaN.
        finite = partial(np.nan_to_num, posinf=0, neginf=0)
        return [(finite(left[i]), finite(right[j])) for i, j in pairs[:0:-1]] + [
            (left[0], right[0])
        ]


def _pieces(x: Array, type: Type, count: int) -> list[Array]:
    """`x` rounded to `type`, then what that left over, and so on; each in a dtype for BLAS."""
    if str(type) == "tf32":
        piece = reduce_precision(convert(x, F32), 8, 10)
    else:
        piece = widen(convert(x, type))
    return [piece, *(_pieces(convert(x, F32) - piece, type, count - 1) if count > 1 else ())]


ALGORITHM = instance_of(DotAlgorithm, "a #stablehlo.dot_algorithm<...>")
STABLEHLO.add_attribute("dot_algorithm", "algorithm_fields")


@STABLEHLO.action
def algorithm_fields(entries: Sequence[StructField]) -> DotAlgorithm:
    algorithm: DotAlgorithm = read_struct(DotAlgorithm, entries)
    if fault := algorithm.fault():
        raise Error.at(None, fault)
    return algorithm


@STABLEHLO.action
def precision_case(case: str) -> str:
    PRECISION.wrap(case)  # so that a misspelling is reported at its own place
    return case


def check_precisions(
    op: Operation, precisions: Sequence[str] | None, algorithm: DotAlgorithm | None = None
) -> None:
    if precisions and len(precisions) > 2:
        raise op.error(f"takes at most a precision for each operand, not {bracketed(precisions)}")
    if algorithm is None:
        return
    if fault := algorithm.fault():
        raise op.error(fault)
    if precisions and set(precisions) != {"DEFAULT"}:
        raise op.error(f"has an algorithm, so precision must be DEFAULT: {bracketed(precisions)}")


def _is_f8(type: Type) -> bool:
    return isinstance(type, FloatType) and type.bit_width == 8 and type.format.signed
