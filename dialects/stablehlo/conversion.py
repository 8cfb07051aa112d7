"""Changing the element type, or the precision within one."""

from __future__ import annotations

import re
from collections.abc import Sequence

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo import kernels
from meshir.dialects.stablehlo.base import (
    ELEMENTS,
    FUNCTION_TYPE_SYNTAX,
    QUANTIZED,
    STABLEHLO,
    TENSOR,
    StableHloOp,
    is_complex,
    is_quantized,
)
from meshir.dialects.stablehlo.elementwise import REAL
from meshir.dialects.stablehlo.numerics import bitcast, convert, widen
from meshir.dialects.stablehlo.pointwise import Folded, Unary
from meshir.dialects.stablehlo.quantization import expressed_type, quantize, storage_type
from meshir.ir.arrays import Array, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import Constraint, tensor_of
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.diagnostics import Error
from meshir.ir.fields import attribute, operand, result_type
from meshir.ir.kinds import I32_ATTR
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import F32, FloatType, TensorType, shapes_compatible
from meshir.ir.values import Value

__all__ = ["BitcastConvert", "Convert", "ReducePrecision", "UniformDequantize", "UniformQuantize"]

_UNQUANTIZED = Constraint(
    ELEMENTS.description, lambda element: ELEMENTS.accepts(element) and not is_quantized(element)
)


class _Cast(Unary, abstract=True):
    """Its result type is given, and has the shape of the operand."""

    __slots__ = ()

    def infer(self) -> None:
        if not shapes_compatible(self.x.shape, self.result.shape):
            raise self.error(
                f"must keep the shape, but turns {self.x.type} into {self.result.type}"
            )

    def fold(self) -> Folded:
        return self.unchanged(self.x)


class Convert(_Cast, on=_UNQUANTIZED):
    """Each value, as nearly as the elements of `type` hold it."""

    __slots__ = ()
    type: TensorType = result_type(tensor_of(_UNQUANTIZED))

    def evaluate(self, x: Array) -> Array:
        return convert(x, self.type.element_type)

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        """XLA may round to f32 on the way to a narrower float."""
        source, target = self.x.element_type, self.type.element_type
        is_narrow = isinstance(target, FloatType) and target.bit_width < 32
        if not is_narrow or source is F32 or source.bit_width < 32:
            return False
        twice = (self.evaluate(convert(x, F32)) != self.evaluate(x) for x in operands)
        return not operands or any(differs.any() for differs in twice)

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        return build.convert(build.sole(tangents), self.type.element_type)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return build.convert(build.sole(cotangents), self.x.element_type)


class UniformQuantize(_Cast, on=REAL):
    """Rounds to the nearest values of a quantized type."""

    __slots__ = ()
    type: TensorType = result_type(tensor_of(QUANTIZED))

    def verify(self) -> None:
        super().verify()
        given, wanted = (expressed_type(v.element_type) for v in (self.x, self.result))
        if given is not wanted:
            raise self.error(f"is given values of {given}, but {self.type} expresses {wanted}")

    def evaluate(self, x: Array) -> Array:
        return quantize(x, self.type.element_type)

    def sharding_rule(self) -> None:
        return None


class UniformDequantize(Unary, on=QUANTIZED, kernel=lambda x: x, to=expressed_type):
    """The floats that quantized elements stand for."""

    __slots__ = ()

    def sharding_rule(self) -> None:
        return None


class BitcastConvert(StableHloOp):
    """The same bits as other elements. The side with narrower ones has a dimension more."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    type: TensorType = result_type(TENSOR)
    syntax = "$x" + FUNCTION_TYPE_SYNTAX

    @property
    def is_elementwise(self) -> bool:
        return self.x.rank == self.type.rank

    def verify(self) -> None:
        source = self.x.tensor_type
        if is_complex(source.element_type) != is_complex(self.type.element_type):
            raise self.error(f"cannot cast between real and complex: {source} to {self.type}")
        narrow, wide = sorted((source, self.type), key=_element_width)
        pieces, rest = divmod(_element_width(wide), _element_width(narrow))
        if rest:
            raise self.error(
                f"cannot split the {_element_width(wide)} bits of {wide.element_type} into "
                f"elements of {narrow.element_type}"
            )
        shape = wide.shape + (pieces,) * (pieces > 1)
        if not shapes_compatible(narrow.shape, shape):
            raise self.error(f"the bits of {wide} make a {narrow.with_shape(shape)}, not {narrow}")

    def evaluate(self, x: Array) -> Array:
        if is_quantized(self.x.element_type):
            raise self.error(f"cannot be evaluated on the quantized {self.x.type}")
        return bitcast(x, self.type.element_type)

    def fold(self) -> Folded:
        inner = self.x.op
        origins = (self.x, inner.x) if isinstance(inner, BitcastConvert) else (self.x,)
        return next((value for value in origins if value.type is self.type), None)

    def flops(self) -> int:
        return 0

    def sharding_rule(self) -> ShardingRule:
        source, target = self.x.shape, self.type.shape
        rule = RuleBuilder(self).add_pointwise(source[: len(target)])
        if len(source) > len(target):
            rule.add(source[-1], operands=len(target), kind=FactorKind.NEED_REPLICATION)
        elif len(source) < len(target):
            rule.add(target[-1], results=len(source), kind=FactorKind.NEED_REPLICATION)
        return rule.build()

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        return tangents if self.x.type is self.type else [None]

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt()


def _element_width(type: TensorType) -> int:
    return storage_type(type.element_type).bit_width


class ReducePrecision(Unary, on=REAL):
    """Rounds to a float format of these sizes and back. Its subnormals become zero."""

    __slots__ = ()
    exponent_bits: int = attribute(I32_ATTR)
    mantissa_bits: int = attribute(I32_ATTR)
    syntax = "$x `,` `format` `=` custom<ExponentMantissa> attr-dict `:` custom<SameType>"
    jvp = build.linear

    def verify(self) -> None:
        super().verify()
        if self.exponent_bits < 1:
            raise self.error(f"exponent_bits must be at least 1, but is {self.exponent_bits}")
        if self.mantissa_bits < 0:
            raise self.error(f"mantissa_bits cannot be negative, but is {self.mantissa_bits}")

    def evaluate(self, x: Array) -> Array:
        return kernels.reduce_precision(x, self.exponent_bits, self.mantissa_bits)

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        return not self.mantissa_bits and (not operands or bool(np.isnan(widen(operands[0])).any()))

    def fold(self) -> Folded:
        element = self.x.element_type
        keeps_all = (
            isinstance(element, FloatType)
            and self.exponent_bits >= element.format.exponent_bits
            and self.mantissa_bits >= element.format.fraction_bits
        )
        return self.unchanged(self.x) if keeps_all else None

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return self.jvp(emit, cotangents)


@STABLEHLO.directive
class ExponentMantissa(Directive):
    attributes = ("exponent_bits", "mantissa_bits")

    def read(self, draft: Draft, parsed: list[str]) -> None:
        sizes = re.fullmatch(r"e([0-9]{1,20})m([0-9]{1,20})", parsed[0])
        if sizes is None:
            problem = f"the format gives exponent and mantissa bits as in e5m10, not '{parsed[0]}'"
            raise Error.at(None, problem)
        draft.set(exponent_bits=int(sizes[1]), mantissa_bits=int(sizes[2]))

    def write(self, op: ReducePrecision, printer: OpPrinter) -> str:
        return f"e{op.exponent_bits}m{op.mantissa_bits}"
