"""Sums of products of two tensors: dots and einsums."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, ClassVar

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.arithmetic import Arithmetic, rounded
from meshir.dialects.stablehlo.base import (
    FUNCTION_TYPE_SYNTAX,
    STABLEHLO,
    TENSOR,
    bounded_tensor,
    bounds_of,
    is_complex,
    product_types,
    types_agree,
)
from meshir.dialects.stablehlo.dims import DimPairs, spell_shape
from meshir.dialects.stablehlo.encodings import (
    BLOCK_SCALING,
    SPARSITY,
    BlockScalingConfig,
    SparsityConfig,
)
from meshir.dialects.stablehlo.precision import (
    ALGORITHM,
    PRECISIONS,
    DotAlgorithm,
    check_precisions,
)
from meshir.dialects.stablehlo.products import contract, promoted
from meshir.dialects.stablehlo.rules import matrices
from meshir.ir.arrays import Array, np
from meshir.ir.attributes import StructAttr
from meshir.ir.builder import Builder
from meshir.ir.dense import DenseElements
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.fields import attribute, operand, result_type
from meshir.ir.kinds import STRING, instance_of
from meshir.ir.operation import ProductShape
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.spelling import bracketed, quoted
from meshir.ir.symbols import SymbolTable
from meshir.ir.syntax import Directive, Draft, OpPrinter, ValueName
from meshir.ir.types import I1, Shape, TensorType, Type, shapes_compatible, sizes_compatible
from meshir.ir.values import Value

__all__ = [
    "Contraction",
    "Dot",
    "DotAlgorithm",
    "DotDimensionNumbers",
    "DotGeneral",
    "Einsum",
    "UnaryEinsum",
]

Dims = tuple[int, ...]


@STABLEHLO.struct("dot")
class DotDimensionNumbers(StructAttr):
    lhs_batching_dimensions: tuple[int, ...] = ()
    rhs_batching_dimensions: tuple[int, ...] = ()
    lhs_contracting_dimensions: tuple[int, ...] = ()
    rhs_contracting_dimensions: tuple[int, ...] = ()

    @staticmethod
    def of(contracting: DimPairs, batching: DimPairs = ((), ())) -> DotDimensionNumbers:
        return DotDimensionNumbers(*map(tuple, (*batching, *contracting)))

    @cached_property
    def batching(self) -> tuple[Dims, Dims]:
        return self.lhs_batching_dimensions, self.rhs_batching_dimensions

    @cached_property
    def contracting(self) -> tuple[Dims, Dims]:
        return self.lhs_contracting_dimensions, self.rhs_contracting_dimensions

    def free(self, side: int, rank: int) -> Dims:
        """The dimensions of the lhs (side 0) or the rhs (side 1) that are paired with none."""
        paired = {*self.batching[side], *self.contracting[side]}
        return tuple([dim for dim in range(rank) if dim not in paired])

    def product_shape(self, lhs: Shape, rhs: Shape) -> ProductShape:
        parts = (
            (lhs, self.batching[0]),
            (lhs, self.free(0, len(lhs))),
            (rhs, self.free(1, len(rhs))),
            (lhs, self.contracting[0]),
        )
        return ProductShape(*(math.prod(shape[dim] for dim in dims) for shape, dims in parts))

    def result_shape(self, lhs: Shape, rhs: Shape) -> Shape:
        """The batch dimensions, then the free ones of the lhs, then those of the rhs."""
        return (
            *(max(lhs[left], rhs[right]) for left, right in zip(*self.batching)),
            *(lhs[dim] for dim in self.free(0, len(lhs))),
            *(rhs[dim] for dim in self.free(1, len(rhs))),
        )


DOT_DIMENSIONS = instance_of(DotDimensionNumbers, "a #stablehlo.dot<...>")


def strictest(precisions: Sequence[str] | None) -> str:
    return next((p.lower() for p in ("HIGHEST", "HIGH") if p in (precisions or ())), "default")


class Product(Arithmetic, abstract=True):
    """The shape of its result follows from the operands, but the element type is free."""

    __slots__ = ()
    lhs: Value = operand(TENSOR)
    rhs: Value = operand(TENSOR)

    def default_types(self, symbols: SymbolTable) -> Sequence[Type] | None:
        return product_types(self)

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        assert isinstance(inferred, TensorType) and isinstance(written, TensorType)
        return shapes_compatible(inferred.shape, written.shape)


class Contraction(Product, abstract=True):
    """`dot` and `dot_general`."""

    __slots__ = ()
    jvp = build.bilinear
    derives_dynamic_shapes = True

    @property
    def numbers(self) -> DotDimensionNumbers:
        raise NotImplementedError

    def infer(self) -> TensorType:
        numbers, lhs, rhs = self.numbers, self.lhs, self.rhs
        for side, (name, value) in enumerate((("lhs", lhs), ("rhs", rhs))):
            batching, contracting = numbers.batching[side], numbers.contracting[side]
            self.check_dims(f"the {name}'s batching_dims", batching, value.rank)
            self.check_dims(f"the {name}'s contracting_dims", contracting, value.rank)
            if both := set(batching) & set(contracting):
                raise self.error(f"both batches and contracts dimension {min(both)} of the {name}")
        self._check_pairs("batching", *numbers.batching)
        self._check_pairs("contracting", *numbers.contracting)
        has_bounds = lhs.tensor_type.encoding or rhs.tensor_type.encoding
        if has_bounds and not types_agree(*map(_batch_part, (lhs, rhs), numbers.batching)):
            raise self.error(f"a batch size exceeds its bound between {lhs.type} and {rhs.type}")
        return self.result.tensor_type.with_shape(numbers.result_shape(lhs.shape, rhs.shape))

    def _check_pairs(self, role: str, left: Dims, right: Dims) -> None:
        if len(left) != len(right):
            raise self.error(f"{role}_dims {list(left)} x {list(right)} must be equally long")
        sizes = [self.lhs.shape[dim] for dim in left], [self.rhs.shape[dim] for dim in right]
        if not all(map(sizes_compatible, *sizes)):
            raise self.error(
                f"{role} dimensions must have equal sizes, but {list(left)} of {self.lhs.type} are "
                f"{spell_shape(sizes[0])} and {list(right)} of {self.rhs.type} are "
                f"{spell_shape(sizes[1])}"
            )

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        element = self.result.element_type
        return rounded(self.product(*promoted((lhs, rhs), element)), element)

    def product(self, lhs: Array, rhs: Array) -> Array:
        """In the one dtype that both have."""
        numbers = self.numbers
        batch, summed = numbers.batching, numbers.contracting
        self.check_affordable(numbers.result_shape(lhs.shape, rhs.shape), lhs.dtype)
        lhs = lhs.transpose((*batch[0], *numbers.free(0, lhs.ndim), *summed[0]))
        rhs = rhs.transpose((*batch[1], *summed[1], *numbers.free(1, rhs.ndim)))
        return contract(lhs, rhs, len(batch[0]), len(summed[0]))

    def fold(self) -> DenseElements | None:
        is_empty_sum = any(self.lhs.shape[dim] == 0 for dim in self.numbers.contracting[0])
        return self.filled(0) if is_empty_sum else None

    def product_shape(self, shapes: Sequence[Shape]) -> ProductShape:
        return self.numbers.product_shape(shapes[0], shapes[1])

    def static_flops(self) -> int:
        depth = math.prod(self.lhs.shape[dim] for dim in self.numbers.contracting[0])
        return 2 * depth * math.prod(self.result.shape)

    def sharding_rule(self) -> ShardingRule:
        numbers, rule = self.numbers, RuleBuilder(self)
        sources: list[Sequence[int | None]] = [
            *zip(*numbers.batching),
            *((dim, None) for dim in numbers.free(0, self.lhs.rank)),
            *((None, dim) for dim in numbers.free(1, self.rhs.rank)),
        ]
        for dim, size in enumerate(self.result.shape):
            rule.add(size, sources[dim], dim)
        for pair in zip(*numbers.contracting):
            rule.add(self.lhs.shape[pair[0]], pair, None, FactorKind.REDUCTION)
        return rule.build()

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        cotangent = build.sole(cotangents)
        return [
            matrices.dot_cotangent(self, cotangent, side) if wanted[side] else None
            for side in (0, 1)
        ]

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return matrices.batched_dot(self, batch)


def _batch_part(value: Value, dims: Dims) -> TensorType:
    """A type with just the sizes and bounds of these dimensions."""
    bounds = bounds_of(value.tensor_type)
    return bounded_tensor([value.shape[dim] for dim in dims], I1, [bounds[dim] for dim in dims])


class Dot(Contraction):
    """The product of vectors or matrices."""

    __slots__ = ()
    type: TensorType = result_type(TENSOR)
    precision_config: tuple[str, ...] | None = attribute(PRECISIONS, default=None)
    syntax = "$lhs `,` $rhs custom<DotPrecision>" + FUNCTION_TYPE_SYNTAX

    def product_precision(self) -> str:
        return strictest(self.precision_config)

    @property
    def numbers(self) -> DotDimensionNumbers:
        return DotDimensionNumbers.of(([self.lhs.rank - 1], [0]))

    def verify(self) -> None:
        check_precisions(self, self.precision_config)
        for value in self.operands:
            if value.rank not in (1, 2):
                raise self.error(f"takes vectors and matrices, not {value.type}; use dot_general")


class DotGeneral(Contraction):
    """Sums products over the contracting dimensions, once for each position in the batch."""

    __slots__ = ()
    dot_dimension_numbers: DotDimensionNumbers = attribute(DOT_DIMENSIONS)
    type: TensorType = result_type(TENSOR)
    precision_config: tuple[str, ...] | None = attribute(PRECISIONS, default=None)
    algorithm: DotAlgorithm | None = attribute(ALGORITHM, default=None)
    block_scaling_config: BlockScalingConfig | None = attribute(BLOCK_SCALING, default=None)
    sparsity_config: SparsityConfig | None = attribute(SPARSITY, default=None)
    syntax = (
        "$lhs `,` $rhs `,` custom<DotExtras> custom<DotDimensions> custom<DotOptions>"
        + FUNCTION_TYPE_SYNTAX
    )

    @classmethod
    def create(cls, operands: Iterable[Value] = (), *parts: Any, **named: Any) -> Any:
        """With further operands it is an `EncodedDot`, which no rule for plain dots matches."""
        operands = list(operands)
        create = hlo.EncodedDot.create if len(operands) > 2 else super().create
        return create(operands, *parts, **named)

    @staticmethod
    def of(
        lhs: Value,
        rhs: Value,
        contracting: DimPairs,
        batching: DimPairs = ((), ()),
        element: Type | None = None,
        **attributes: Any,
    ) -> DotGeneral:
        """`DotGeneral.of(a, b, ([1], [0]))`. By default the result has the elements of `lhs`."""
        numbers = DotDimensionNumbers.of(contracting, batching)
        scalar = TensorType((), element or lhs.element_type)
        op = DotGeneral(lhs, rhs, numbers, scalar, **attributes)
        op.infer_results()
        return op

    @property
    def numbers(self) -> DotDimensionNumbers:
        return self.dot_dimension_numbers

    def verify(self) -> None:
        check_precisions(self, self.precision_config, self.algorithm)
        if config := self.block_scaling_config or self.sparsity_config:
            raise self.error(f"has only two operands, so none that {config} could name")

    def precision(self) -> tuple[Type | None, int]:
        if algorithm := self.algorithm:
            return algorithm.lhs_precision_type, algorithm.num_primitive_operations
        return super().precision()

    def product_precision(self) -> str:
        return "highest" if self.algorithm else strictest(self.precision_config)

    def evaluate(self, lhs: Array, rhs: Array) -> Array:
        algorithm = self.algorithm
        if algorithm is None or is_complex(self.lhs.element_type):
            return super().evaluate(lhs, rhs)
        terms = (self.product(a, b) for a, b in algorithm.factors(lhs, rhs))
        total = rounded(reduce(np.add, terms), algorithm.accumulation_type)
        return rounded(total, self.result.element_type)

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        return self.algorithm is not None


@STABLEHLO.directive
class DotExtras(Directive):
    def read(self, draft: Draft, parsed: list[list[ValueName] | None]) -> None:
        draft.operands += parsed[0] or ()

    def write(self, op: Product, printer: OpPrinter) -> str:
        return f"[{printer.values(op.operands[2:])}]," if len(op.operands) > 2 else ""


@STABLEHLO.directive
class DotDimensions(Directive):
    attributes = ("dot_dimension_numbers",)

    def read(self, draft: Draft, parsed: list[DimPairs]) -> None:
        batching, contracting = parsed
        draft.set(dot_dimension_numbers=DotDimensionNumbers.of(contracting, batching or ((), ())))

    def write(self, op: DotGeneral, printer: OpPrinter) -> str:
        numbers = op.numbers
        batching = f"batching_dims = {' x '.join(map(bracketed, numbers.batching))}, "
        contracting = f"contracting_dims = {' x '.join(map(bracketed, numbers.contracting))}"
        return batching + contracting if any(numbers.batching) else contracting


@STABLEHLO.directive
class DotPrecision(Directive):
    attributes: ClassVar[tuple[str, ...]] = ("precision_config",)

    def read(self, draft: Draft, parsed: list[Any]) -> None:
        draft.set(**dict(zip(self.attributes, parsed)))

    def write(self, op: Dot | DotGeneral, printer: OpPrinter) -> str:
        precisions = op.precision_config
        return "" if precisions is None else f", precision = {bracketed(precisions)}"


@STABLEHLO.directive
class DotOptions(DotPrecision):
    attributes = ("precision_config", "algorithm")

    def write(self, op: Any, printer: OpPrinter) -> str:
        algorithm = f", algorithm = <{op.algorithm.spell_fields()}>" if op.algorithm else ""
        return super().write(op, printer) + algorithm


class _Einsum(Arithmetic, abstract=True):
    """As in MLIR, the equation is not held against the types until the op is run."""

    __slots__ = ()

    if TYPE_CHECKING:  # fields, which each op declares in its own order

        @property
        def einsum_config(self) -> str: ...

    def evaluate(self, *operands: Array) -> Array:
        type, equation = self.result.tensor_type, self.einsum_config
        operands = tuple(promoted(operands, type.element_type))
        try:
            result = np.einsum(equation, *operands, dtype=operands[0].dtype, optimize=True)
        except (ValueError, IndexError, KeyError, TypeError):
            shapes = " and ".join(spell_shape(x.shape) for x in operands)
            raise self.error(
                f"config {quoted(equation)} does not fit the shapes {shapes}"
            ) from None
        if not shapes_compatible(result.shape, type.shape):
            shape = spell_shape(result.shape)
            raise self.error(f"config {quoted(equation)} gives the shape {shape}, not {type}")
        return rounded(result, type.element_type)

    def static_flops(self) -> int | None:
        terms = self.einsum_config.replace(" ", "").partition("->")[0].split(",")
        if "." in self.einsum_config or list(map(len, terms)) != [v.rank for v in self.operands]:
            return None
        sizes = dict(zip("".join(terms), (size for v in self.operands for size in v.shape)))
        return len(terms) * math.prod(sizes.values())

    def decompose(self, emit: Builder) -> Derived:
        return matrices.einsum_as_dot(self.einsum_config, self.operands, self.result.element_type)


class Einsum(_Einsum):
    """The sum of products that an equation such as `ab,bc->ac` describes."""

    __slots__ = ()
    lhs: Value = operand(TENSOR)
    rhs: Value = operand(TENSOR)
    einsum_config: str = attribute(STRING)
    type: TensorType = result_type(TENSOR)
    syntax = "$lhs `,` $rhs `,` `config` `=` $einsum_config" + FUNCTION_TYPE_SYNTAX


class UnaryEinsum(_Einsum):
    """The sum, diagonal or transpose that an equation such as `ab->b` describes."""

    __slots__ = ()
    x: Value = operand(TENSOR)
    einsum_config: str = attribute(STRING)
    type: TensorType = result_type(TENSOR)
    syntax = "$x `,` `config` `=` $einsum_config" + FUNCTION_TYPE_SYNTAX
