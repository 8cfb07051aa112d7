"""The dialect, its types, and what all of its ops share."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

from meshir.ir.arrays import Array, DType, element_named
from meshir.ir.attributes import Attribute
from meshir.ir.blocks import Region
from meshir.ir.constraints import Constraint, tensor_of
from meshir.ir.dense import DenseElements, Scalar
from meshir.ir.diagnostics import Error
from meshir.ir.dialect import Dialect, lark_files_beside
from meshir.ir.effects import PURE
from meshir.ir.limits import MAX_ARRAY_BYTES
from meshir.ir.operation import Operation
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import (
    BF16,
    DYNAMIC,
    F16,
    F32,
    F64,
    I1,
    INDEX,
    ComplexType,
    FloatType,
    FunctionType,
    IntegerType,
    OpaqueType,
    Shape,
    TensorType,
    TupleType,
    Type,
    UnrankedTensorType,
    compatible,
    shapes_compatible,
    spell_function_type,
)
from meshir.ir.values import Value

__all__ = ["Bounds", "TokenType"]

STABLEHLO = Dialect("stablehlo", lark_files_beside(__file__))
FUNCTION_TYPE_SYNTAX = " attr-dict `:` functional-type(operands, results)"
PREDICATE = TensorType((), I1)
COMPLEX_PARTS = (F32, F64, F16, BF16)


class TokenType(Type):
    """Orders ops that have effects. It holds no data."""

    def spell(self) -> str:
        return "!stablehlo.token"


TOKEN_TYPE = TokenType()
STABLEHLO.add_type("token", "nothing", lambda _: TOKEN_TYPE)


class Bounds(Attribute):
    """The encoding of a tensor whose dynamic dimensions have upper bounds; DYNAMIC for none."""

    sizes: tuple[int, ...]

    def spell(self) -> str:
        return (
            f"#stablehlo.bounds<{comma_separated('?' if s == DYNAMIC else s for s in self.sizes)}>"
        )

    def verify_as_encoding(self, shape: Sequence[int]) -> None:
        if len(self.sizes) != len(shape):
            raise Error.at(None, f"{self} must have one entry for each of {len(shape)} dimensions")
        for dim, (bound, size) in enumerate(zip(self.sizes, shape)):
            if bound != DYNAMIC and size != DYNAMIC:
                raise Error.at(None, f"dimension {dim} is static, so its bound must be '?'")


STABLEHLO.add_attribute("bounds", "bounds")
STABLEHLO.add_attribute("type_extensions", "type_extensions")


@STABLEHLO.action
def bounds(*sizes: int) -> Bounds:
    return Bounds(sizes)


@STABLEHLO.action
def dynamic_bound() -> int:
    return DYNAMIC


def bounds_of(type: TensorType) -> tuple[int, ...]:
    return type.encoding.sizes if isinstance(type.encoding, Bounds) else (DYNAMIC,) * type.rank


def size_limits(type: TensorType) -> Shape:
    """The size of each dimension, or else its bound."""
    return tuple(map(max, type.shape, bounds_of(type)))


def bounded_tensor(shape: Iterable[int], element: Type, bounds: Iterable[int]) -> TensorType:
    """A tensor type with those of `bounds` that fall on dynamic dimensions."""
    shape = tuple(shape)
    kept = tuple(bound if size == DYNAMIC else DYNAMIC for size, bound in zip(shape, bounds))
    return TensorType(shape, element, Bounds(kept) if set(kept) - {DYNAMIC} else None)


def is_integer(element: Type) -> bool:
    """Booleans are not integers here."""
    return (
        isinstance(element, IntegerType)
        and element.width in (2, 4, 8, 16, 32, 64)
        and element.signedness != "s"
    )


def is_float(element: Type) -> bool:
    return isinstance(element, FloatType) and element.name not in ("tf32", "f80", "f128")


def is_complex(element: Type) -> bool:
    return isinstance(element, ComplexType) and element.part in COMPLEX_PARTS


def is_quantized(element: Type) -> bool:
    return isinstance(element, OpaqueType) and element.text.startswith("!quant.uniform")


# Element types, to combine with `|` and pass to `tensor_of`.
BOOLEANS = Constraint("booleans", lambda element: element is I1)
INTEGERS = Constraint("integers", is_integer)
FLOATS = Constraint("floats", is_float)
COMPLEXES = Constraint("complex numbers", is_complex)
QUANTIZED = Constraint("quantized numbers", is_quantized)
SIZES = INTEGERS | Constraint("index", lambda element: element is INDEX)
ELEMENTS = Constraint(
    "booleans, integers, floats or complex numbers",
    (FLOATS | INTEGERS | BOOLEANS | COMPLEXES | QUANTIZED).accepts,
)

TENSOR = tensor_of(ELEMENTS)
TOKEN = Constraint("a token", lambda type: type is TOKEN_TYPE)
BUFFER = Constraint(
    "a buffer", lambda type: isinstance(type, OpaqueType) and type.text.startswith("memref<")
)
TUPLE: Constraint = Constraint(
    "a tuple of tensors and tokens",
    lambda type: (
        isinstance(type, TupleType) and all(map((ANY_VALUE | BUFFER).accepts, type.members))
    ),
)
ANY_VALUE: Constraint = Constraint(
    "a ranked tensor, a token or a tuple", (TENSOR | TOKEN | TUPLE).accepts
)


def held_in(type: Type) -> Type:
    """The tensor that a buffer holds at run time. Any other type stands for itself."""
    if BUFFER.accepts(type):
        *sizes, rest = re.split(r"(?<=[\d?]) *x *", str(type).removeprefix("memref<"))
        if element := element_named(rest[:-1].partition(",")[0].strip()):
            return TensorType(tuple(DYNAMIC if n == "?" else int(n) for n in sizes), element)
    return type


def is_scalar(type: Type) -> bool:
    return isinstance(type, TensorType) and not type.shape


def same_elements(a: Type, b: Type) -> bool:
    """Quantized types are opaque here, so any two of them count as the same."""
    return a is b or (is_quantized(a) and is_quantized(b))


def types_agree(a: Type, b: Type) -> bool:
    """StableHLO's compatibility: static sizes must also lie within the other side's bounds."""
    if isinstance(a, TupleType) and isinstance(b, TupleType):
        return len(a.members) == len(b.members) and all(map(types_agree, a.members, b.members))
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return compatible(a, b)
    return (
        same_elements(a.element_type, b.element_type)
        and shapes_compatible(a.shape, b.shape)
        and _within_bounds(a, b)
        and _within_bounds(b, a)
    )


def _within_bounds(sized: TensorType, bounded: TensorType) -> bool:
    return all(b == DYNAMIC or size <= b for size, b in zip(sized.shape, bounds_of(bounded)))


def product_types(op: Operation) -> Sequence[Type] | None:
    """By default, a product has the element type of its first two operands, if they share one."""
    lhs, rhs = (value.element_type for value in op.operands[:2])
    if lhs is not rhs or is_quantized(lhs):
        return None
    return op.rebuild(op.operands, [TensorType((), lhs)]).inferred_types()


class HloOp(Operation, abstract=True):
    """What the ops of StableHLO and CHLO share: helpers for verifying and folding."""

    __slots__ = ()
    effects = PURE

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        return types_agree(inferred, written)

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        """Whether XLA may give other results than `evaluate`; with no `operands`, for any at all.

        Such an op is left unfolded. docs/running.md lists the cases.
        """
        return False

    def check_dims(self, what: str, dims: Sequence[int], rank: int) -> None:
        """Raise unless `dims` are distinct dimensions of a tensor of that rank."""
        for dim in dims:
            if not 0 <= dim < rank:
                raise self.error(
                    f"{what} {list(dims)} names dimension {dim}, but the rank is {rank}"
                )
        if len(set(dims)) != len(dims):
            raise self.error(f"{what} {list(dims)} names a dimension twice")

    def check_dim(self, what: str, dim: int, rank: int) -> None:
        if not 0 <= dim < rank:
            raise self.error(f"{what} is {dim}, but must be at least 0 and below the rank {rank}")

    def check_same_elements(self, **values: Value) -> None:
        """The keywords name the values in the message."""
        (first_name, first), *others = values.items()
        for name, value in others:
            if not same_elements(first.element_type, value.element_type):
                raise self.error(
                    f"{name} must have the element type of the {first_name}, "
                    f"{first.element_type}, but has {value.element_type}"
                )

    def check_one_per_dim(self, what: str, count: int, rank: int, of: str = "operand") -> None:
        if count != rank:
            raise self.error(
                f"{what} must have one entry for each dimension of the {of}, "
                f"but has {counted(count, 'entry', 'entries')} for rank {rank}"
            )

    def check_not_negative(self, what: str, entries: Sequence[int]) -> None:
        if any(entry < 0 for entry in entries):
            raise self.error(f"{what} {list(entries)} must not be negative")

    def check_fits(self, what: str, part: Sequence[int], whole: Sequence[int]) -> None:
        for dim, (size, limit) in enumerate(zip(part, whole)):
            if limit != DYNAMIC and size > limit:
                raise self.error(
                    f"{what} of size {size} does not fit in dimension {dim} of the operand, "
                    f"whose size is {limit}"
                )

    def check_slice_sizes(self, sizes: Sequence[int], shape: Sequence[int]) -> None:
        self.check_one_per_dim("slice_sizes", len(sizes), len(shape))
        self.check_not_negative("slice_sizes", sizes)
        self.check_fits("a slice", sizes, shape)

    def check_affordable(self, shape: Sequence[int], dtype: DType) -> None:
        """Refuse a result shape, known only at run time, that no memory would hold."""
        if math.prod(max(size, 1) for size in shape) * dtype.itemsize > MAX_ARRAY_BYTES:
            raise self.error(
                f"result of shape {list(shape)} is over the limit of {MAX_ARRAY_BYTES >> 30} GiB"
            )

    def check_divisible(self, what: str, size: int, divisor_name: str, divisor: int) -> None:
        if size != DYNAMIC and size % divisor:
            raise self.error(f"{what} is {size}, which {divisor_name} = {divisor} must divide")

    def check_predicate(self, what: str, region: Region) -> None:
        returned = region.signature[1]
        if returned != (PREDICATE,):
            found = comma_separated(returned) or "nothing"
            raise self.error(f"{what} must return one {PREDICATE}, but returns {found}")

    def common_shape(self, what: str, values: Sequence[Value]) -> Shape:
        """The most specific shape that all of `values`, at least one, can have at once."""
        if not values:
            raise self.error("needs at least one input")
        shape = values[0].shape
        for value in values:
            if not shapes_compatible(shape, value.shape):
                types = comma_separated(dict.fromkeys(value.type for value in values))
                raise self.error(f"{what} must have the same shape, but are {types}")
            shape = tuple(map(max, shape, value.shape))
        return shape

    def unchanged(self, value: Value, is_identity: bool = True) -> Value | None:
        """For `fold`: `value`, if the op leaves it as it is, its type included."""
        return value if is_identity and value.type is self.result.type else None

    def filled(self, scalar: Scalar) -> DenseElements | None:
        """For `fold`: a splat, if the result's type can have one."""
        type = self.result.type
        if isinstance(type, TensorType) and type.is_static and not is_quantized(type.element_type):
            return DenseElements.splat(type, scalar)
        return None


class StableHloOp(HloOp, dialect=STABLEHLO, abstract=True):
    __slots__ = ()

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        """Only CHLO has tensors of unknown rank."""
        return not isinstance(written, UnrankedTensorType) and types_agree(inferred, written)


class Movement(StableHloOp, abstract=True):
    """An op that does no arithmetic."""

    __slots__ = ()

    def flops(self) -> int | None:
        return 0


@STABLEHLO.directive
class SameType(Directive):
    """One type if the operands and the result all have it, or else a function type."""

    is_types = True

    def read(self, draft: Draft, parsed: list[Type]) -> None:
        (type,) = parsed
        if isinstance(type, FunctionType):
            draft.operand_types, draft.result_types = type.inputs, type.results
        else:
            draft.operand_types, draft.result_types = [type] * len(draft.operands), [type]

    def write(self, op: Operation, printer: OpPrinter) -> str:
        if len({*op.operand_types, *op.result_types}) == 1:
            return str(op.result.type)
        return spell_function_type(op.operand_types, op.result_types)
