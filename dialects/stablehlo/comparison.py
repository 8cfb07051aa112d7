"""Comparing elements, and choosing between them."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo import kernels
from meshir.dialects.stablehlo.base import (
    BOOLEANS,
    FUNCTION_TYPE_SYNTAX,
    STABLEHLO,
    TENSOR,
    is_complex,
    same_elements,
)
from meshir.dialects.stablehlo.elementwise import boolean
from meshir.dialects.stablehlo.identities import greatest, least
from meshir.dialects.stablehlo.pointwise import Elementwise, Folded, common_type, is_splat_of
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.arrays import Array, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import tensor_of
from meshir.ir.derivatives import Derivatives, Derived
from meshir.ir.diagnostics import Error
from meshir.ir.fields import attribute, operand
from meshir.ir.spelling import counted
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import FunctionType, IntegerType, Type, shapes_compatible, spell_function_type
from meshir.ir.values import Value

__all__ = ["Clamp", "Compare", "Select"]

COMPARISON_TYPES = ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED")
COMPARISON_DIRECTION = STABLEHLO.enum("comparison_direction", *kernels.COMPARISONS)
COMPARISON_TYPE = STABLEHLO.enum("comparison_type", *COMPARISON_TYPES)


class Compare(Elementwise, to=boolean):
    """Compares elements. With `TOTALORDER`, floats go -NaN < -inf < -0 < +0 < +inf < +NaN."""

    __slots__ = ()
    lhs: Value = operand(TENSOR)
    rhs: Value = operand(TENSOR)
    comparison_direction: str = attribute(COMPARISON_DIRECTION)
    compare_type: str | None = attribute(COMPARISON_TYPE, default=None)
    syntax = "$comparison_direction `,` $lhs `,` $rhs (`,` $compare_type^)?" + FUNCTION_TYPE_SYNTAX

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        return kernels.compare(lhs, rhs, self.comparison_direction, self.compare_type)

    def fold(self) -> Folded:
        if self.lhs is self.rhs and isinstance(self.lhs.element_type, IntegerType):
            return self.filled(self.comparison_direction in ("EQ", "GE", "LE"))
        return None


class _WithScalars(Elementwise, abstract=True):
    """Some of its operands may be scalars, which then apply at every position."""

    __slots__ = ()

    def check_scalar_or_like(self, name: str, value: Value, other: Value) -> None:
        if value.rank and not shapes_compatible(value.shape, other.shape):
            raise self.error(
                f"{name} must be a scalar or have the shape of {other.type}, but is {value.type}"
            )


class Select(_WithScalars, kernel=lambda *operands: np.where(*operands)):
    """`on_true` where `pred` holds, and `on_false` elsewhere."""

    __slots__ = ()
    pred: Value = operand(tensor_of(BOOLEANS))
    on_true: Value = operand(TENSOR)
    on_false: Value = operand(TENSOR)
    syntax = "$pred `,` $on_true `,` $on_false attr-dict `:` custom<SelectOpType>"
    jvp = build.linear

    def infer(self) -> Type:
        type = common_type(self, (self.on_true, self.on_false), "the two choices")
        self.check_scalar_or_like("the predicate", self.pred, self.on_true)
        return type

    def fold(self) -> Folded:
        if self.on_true is self.on_false or is_splat_of(self.pred, True):
            return self.unchanged(self.on_true)
        return self.unchanged(self.on_false) if is_splat_of(self.pred, False) else None

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        cotangent = build.sole(cotangents)
        zeros = build.full_like(cotangent, 0)
        choices = (cotangent, zeros), (zeros, cotangent)
        terms = (Select(self.pred, *pair).result for pair in choices)
        return None, *(term if wants else None for term, wants in zip(terms, wanted[1:]))


class Clamp(
    _WithScalars, kernel=lambda low, x, high: kernels.minimum(kernels.maximum(x, low), high)
):
    """`minimum(maximum(x, min), max)`."""

    __slots__ = ()
    min: Value = operand(TENSOR)
    x: Value = operand(TENSOR)
    max: Value = operand(TENSOR)
    syntax = "$min `,` $x `,` $max attr-dict `:` custom<SameType>"

    def infer(self) -> Type:
        for name, limit in (("min", self.min), ("max", self.max)):
            if not same_elements(limit.element_type, self.x.element_type):
                raise self.error(
                    f"{name} must have the element type of {self.x.type}, but is {limit.type}"
                )
            self.check_scalar_or_like(name, limit, self.x)
        return common_type(self, [self.x, *(limit for limit in (self.min, self.max) if limit.rank)])

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        return is_complex(self.x.element_type)

    def fold(self) -> Folded:
        element = self.x.element_type
        is_open = is_splat_of(self.min, least(element)) and is_splat_of(self.max, greatest(element))
        return self.unchanged(self.x) if is_open else None

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        """As in JAX, it is zero where `x` is just at a limit."""
        low, x, high = (Term(build.broadcast_like(value, self.x)) for value in self.operands)
        counts = (x < low) & (low < high), (low < x) & (x < high), (high < x) | (high < low)
        return build.total(
            build.masked(mask.value, build.broadcast_like(tangent, self.x))
            for tangent, mask in zip(tangents, counts)
            if tangent
        )


@STABLEHLO.directive
class SelectOpType(Directive):
    """The types of the predicate and the result if the choices have that too."""

    is_types = True

    def read(self, draft: Draft, parsed: list[list[Type]]) -> None:
        match parsed[0]:
            case [FunctionType(inputs, results)]:
                draft.operand_types, draft.result_types = inputs, results
            case [pred, type]:
                draft.operand_types, draft.result_types = [pred, type, type], [type]
            case types:
                raise Error.at(
                    None,
                    "'stablehlo.select' needs the types of its predicate and its result, or a "
                    f"function type, but has {counted(len(types), 'type')}",
                )

    def write(self, op: Select, printer: OpPrinter) -> str:
        if op.on_true.type is op.on_false.type is op.result.type:
            return f"{op.pred.type}, {op.result.type}"
        return spell_function_type(op.operand_types, op.result_types)
