"""The dialect, its types, and what all of its ops share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from meshir.ir.attributes import Attribute
from meshir.ir.constraints import Constraint, tensor_of
from meshir.ir.diagnostics import Error
from meshir.ir.dialect import Dialect, lark_files_beside
from meshir.ir.effects import PURE
from meshir.ir.operation import Operation
from meshir.ir.spelling import comma_separated
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import (
    DYNAMIC,
    F32,
    F64,
    I1,
    ComplexType,
    FloatType,
    FunctionType,
    IntegerType,
    OpaqueType,
    TensorType,
    TupleType,
    Type,
    compatible,
    shapes_compatible,
    spell_function_type,
)

STABLEHLO = Dialect("stablehlo", lark_files_beside(__file__))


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
    return isinstance(element, ComplexType) and element.part in (F32, F64)


def is_quantized(element: Type) -> bool:
    return isinstance(element, OpaqueType) and element.text.startswith("!quant.uniform")


# Element types, to combine with `|` and pass to `tensor_of`.
BOOLEANS = Constraint("booleans", lambda element: element is I1)
INTEGERS = Constraint("integers", is_integer)
FLOATS = Constraint("floats", is_float)
COMPLEXES = Constraint("complex numbers", is_complex)
QUANTIZED = Constraint("quantized numbers", is_quantized)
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


class HloOp(Operation, abstract=True):
    """What the ops of StableHLO and CHLO share."""

    __slots__ = ()
    effects = PURE

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        return types_agree(inferred, written)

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


class StableHloOp(HloOp, dialect=STABLEHLO, abstract=True):
    __slots__ = ()


@STABLEHLO.directive
class SameType(Directive):
    """One type if the operands and the result all have it, or else a function type."""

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
