"""Factorizing and solving with batches of matrices, and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.arithmetic import Arithmetic, rounded
from meshir.dialects.stablehlo.base import (
    COMPLEXES,
    FLOATS,
    FUNCTION_TYPE_SYNTAX,
    STABLEHLO,
    bounded_tensor,
    bounds_of,
    is_complex,
)
from meshir.dialects.stablehlo.dims import spell_shape
from meshir.dialects.stablehlo.elementwise import INEXACT, part_of
from meshir.dialects.stablehlo.numerics import widen
from meshir.dialects.stablehlo.products import matmul
from meshir.dialects.stablehlo.rules import matrices
from meshir.ir.arrays import Array, dtype_of, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import tensor_of
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.fields import attribute, operand
from meshir.ir.kinds import BOOL, I64_ARRAY
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.types import (
    F32,
    F64,
    ComplexType,
    Shape,
    TensorType,
    Type,
    shapes_compatible,
    sizes_compatible,
)
from meshir.ir.values import Value

__all__ = ["Cholesky", "Fft", "TriangularSolve"]

MATRICES = tensor_of(INEXACT)
TRANSPOSE = STABLEHLO.enum("transpose", "TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT")
FFT_TYPE = STABLEHLO.enum("fft_type", "FFT", "IFFT", "RFFT", "IRFFT")
_REPLICATED = FactorKind.NEED_REPLICATION


class _OnSquareMatrices(Arithmetic, abstract=True):
    __slots__ = ()
    a: Value = operand(MATRICES)

    def verify(self) -> None:
        if self.a.rank < 2 or not sizes_compatible(*self.a.shape[-2:]):
            raise self.error(f"a must be a square matrix or a batch of them, but is {self.a.type}")

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt()


class Cholesky(_OnSquareMatrices):
    """The triangular factor of a Hermitian matrix, of which only that triangle is read.

    The other triangle of the result is zero. A matrix that is not positive definite gives NaN.
    """

    __slots__ = ()
    lower: bool = attribute(BOOL, default=False)
    syntax = "$a (`,` `lower` `=` $lower^)? attr-dict `:` custom<SameType>"

    def infer(self) -> Type:
        return self.a.type

    def evaluate(self, a: Array) -> Array:
        # The upper factor of a matrix is the transpose of the lower factor of its transpose.
        factor = _lower_factor(widen(a if self.lower else a.mT))
        return rounded(factor if self.lower else factor.mT, self.result.element_type)

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        return not operands or any(
            np.isnan(widen(self.evaluate(a))).any() or widen(a).diagonal(0, -2, -1).imag.any()
            for a in operands
        )

    def static_flops(self) -> int:
        return math.prod(self.a.shape) * self.a.shape[-1] // 3

    def sharding_rule(self) -> ShardingRule:
        rule = RuleBuilder(self).add_pointwise(self.a.shape[:-2])
        for dim in (self.a.rank - 2, self.a.rank - 1):
            rule.add(self.a.shape[dim], dim, dim, _REPLICATED)
        return rule.build()

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        return matrices.cholesky_jvp(self, build.sole(tangents))


def _lower_factor(a: Array) -> Array:
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        if a.ndim > 2:
            return np.stack([_lower_factor(matrix) for matrix in a])
        return np.tril(np.full_like(a, np.nan))


class TriangularSolve(_OnSquareMatrices):
    """Solves `op(a) @ x = b`, or `x @ op(a) = b`, where `transpose_a` names `op`."""

    __slots__ = ()
    b: Value = operand(MATRICES)
    left_side: bool = attribute(BOOL)
    lower: bool = attribute(BOOL)
    unit_diagonal: bool = attribute(BOOL)
    transpose_a: str = attribute(TRANSPOSE)

    def verify(self) -> None:
        super().verify()
        a, b = self.a, self.b
        self.check_same_elements(matrix=a, b=b)
        if a.rank != b.rank or not shapes_compatible(a.shape[:-2], b.shape[:-2]):
            raise self.error(f"a and b must have one rank and batch, but are {a.type} and {b.type}")
        if not sizes_compatible(a.shape[-1], b.shape[-2 if self.left_side else -1]):
            lines = "rows" if self.left_side else "columns"
            raise self.error(f"b must have as many {lines} as a, {a.type}, but is {b.type}")
        if self.transpose_a == "TRANSPOSE_INVALID":
            raise self.error("transpose_a must be NO_TRANSPOSE, TRANSPOSE or ADJOINT")

    def infer(self) -> Type:
        return self.b.type

    def evaluate(self, a: Array, b: Array) -> Array:
        a, b, lower = widen(a), widen(b), self.lower
        if self.transpose_a == "ADJOINT":
            a = a.conj()
        # Solving on the right is solving on the left with everything transposed.
        if (self.transpose_a != "NO_TRANSPOSE") == self.left_side:
            a, lower = a.mT, not lower
        x = np.array(b if self.left_side else b.mT, order="C")
        _substitute(a, x, lower, self.unit_diagonal)
        return rounded(x if self.left_side else x.mT, self.result.element_type)

    def static_flops(self) -> int:
        return math.prod(self.b.shape) * self.a.shape[-1]

    def sharding_rule(self) -> ShardingRule:
        rule = RuleBuilder(self).add_pointwise(self.a.shape[:-2])
        row, column, shape = self.a.rank - 2, self.a.rank - 1, self.b.shape
        a_row, a_column = (row, column) if self.transpose_a == "NO_TRANSPOSE" else (column, row)
        if self.left_side:
            rule.add(shape[row], [a_row, row], None, _REPLICATED)
            rule.add(shape[column], [None, column], column, _REPLICATED)
            rule.add(shape[row], [a_column], row, _REPLICATED)
        else:
            rule.add(shape[row], [None, row], row, _REPLICATED)
            rule.add(shape[column], [a_column, column], None, _REPLICATED)
            rule.add(shape[column], [a_row], column, _REPLICATED)
        return rule.build()

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        return matrices.solve_jvp(self, tangents)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return None if wanted[0] else (None, matrices.solve_cotangent(self, build.sole(cotangents)))


def _substitute(a: Array, x: Array, lower: bool, unit_diagonal: bool) -> None:
    """Solve `a @ result = x` in place, by halves, so that BLAS does the work on the whole batch."""
    size = a.shape[-1]
    if size <= 1:
        if size and not unit_diagonal:
            x /= a
        return
    halves = slice(size // 2), slice(size // 2, None)
    first, second = halves if lower else halves[::-1]
    _substitute(a[..., first, first], x[..., first, :], lower, unit_diagonal)
    x[..., second, :] -= matmul(a[..., second, first], x[..., first, :])
    _substitute(a[..., second, second], x[..., second, :], lower, unit_diagonal)


class Fft(Arithmetic):
    """A Fourier transform over the last one to three dimensions.

    RFFT goes from real numbers to the non-redundant half of their spectrum, and IRFFT back.
    """

    __slots__ = ()
    x: Value = operand(tensor_of(FLOATS | COMPLEXES))
    fft_type: str = attribute(FFT_TYPE)
    fft_length: tuple[int, ...] = attribute(I64_ARRAY)
    syntax = "$x `,` `type` `=` $fft_type `,` `length` `=` $fft_length" + FUNCTION_TYPE_SYNTAX
    jvp = build.linear

    def verify(self) -> None:
        kind, lengths, x = self.fft_type, self.fft_length, self.x
        if not 1 <= len(lengths) <= min(3, x.rank):
            raise self.error(
                f"length {list(lengths)} must have 1 to 3 entries, and no more than {x.type} has "
                "dimensions"
            )
        if not (x.element_type in (F32, F64) if kind == "RFFT" else is_complex(x.element_type)):
            wanted = "f32 or f64" if kind == "RFFT" else "complex numbers"
            raise self.error(f"{kind} takes {wanted}, but is given {x.type}")
        if kind in ("RFFT", "IRFFT"):
            self.check_not_negative("length", lengths)
            self._check_transformed_sizes()

    def _check_transformed_sizes(self) -> None:
        *outer, last = self.fft_length
        sizes = self.x.shape[-len(self.fft_length) :]
        # The spectrum of nothing may be written with the size 0 or 1.
        lasts = (last,) if self.fft_type == "RFFT" else (_spectrum_size(last), last // 2 + 1)
        if not any(shapes_compatible(sizes, (*outer, size)) for size in lasts):
            raise self.error(
                f"{self.fft_type} of length {list(self.fft_length)} needs an operand whose shape "
                f"ends in {spell_shape((*outer, lasts[0]))}, but is given {self.x.type}"
            )

    def infer(self) -> TensorType:
        source = self.x.tensor_type
        element = ComplexType(part := part_of(source.element_type))
        shape = self._result_shape(source.shape)
        return bounded_tensor(
            shape, part if self.fft_type == "IRFFT" else element, bounds_of(source)
        )

    def _result_shape(self, shape: Shape) -> Shape:
        length = self.fft_length[-1]
        last = {"RFFT": _spectrum_size(length), "IRFFT": length}.get(self.fft_type, shape[-1])
        return (*shape[:-1], last)

    def evaluate(self, x: Array) -> Array:
        shape, dtype = self._result_shape(x.shape), dtype_of(self.result.element_type)
        if not math.prod(shape):
            return np.zeros(shape, dtype)
        axes = range(-len(self.fft_length), 0)
        lengths = self.fft_length if self.fft_type == "IRFFT" else None
        transformed: Array = getattr(np.fft, f"{self.fft_type.lower()}n")(x, lengths, axes)
        return transformed.astype(dtype, copy=False)

    def static_flops(self) -> int:
        """The usual estimate: 5 n log2(n), and half of that for real data."""
        shape = max(self.x.shape, self.result.shape)
        points = math.prod(shape[-len(self.fft_length) :])
        weight = 2.5 if self.fft_type in ("RFFT", "IRFFT") else 5
        return round(weight * math.prod(shape) * math.log2(max(points, 1)))

    def sharding_rule(self) -> ShardingRule:
        shape, batch_rank = self.x.shape, self.x.rank - len(self.fft_length)
        rule = RuleBuilder(self).add_pointwise(shape[:batch_rank])
        for dim in range(batch_rank, len(shape)):
            rule.add(shape[dim], dim, dim, _REPLICATED, shape[dim] != self.result.shape[dim])
        return rule.build()

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        if 0 in self.x.shape + self.result.shape:
            return [None]
        return matrices.fft_cotangent(self, build.sole(cotangents))

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt()


def _spectrum_size(length: int) -> int:
    return length // 2 + 1 if length else 0
