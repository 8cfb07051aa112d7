"""Random numbers: from a hidden state, or from one that is passed along."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from meshir.dialects.stablehlo.base import (
    BOOLEANS,
    FLOATS,
    FUNCTION_TYPE_SYNTAX,
    INTEGERS,
    SIZES,
    STABLEHLO,
    StableHloOp,
)
from meshir.dialects.stablehlo.numerics import convert, from_bits, widen
from meshir.ir.arrays import Array, dtype_of, np
from meshir.ir.constraints import tensor_of
from meshir.ir.effects import DRAWS_RANDOM
from meshir.ir.fields import attribute, operand, result_type
from meshir.ir.sharding_rule import FactorKind, RuleBuilder, ShardingRule
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import FloatType, TensorType, shapes_compatible
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["Rng", "RngBitGenerator"]

DISTRIBUTION = STABLEHLO.enum("rng_distribution", "UNIFORM", "NORMAL")
ALGORITHM = STABLEHLO.enum("rng_algorithm", "DEFAULT", "THREE_FRY", "PHILOX")
_FLOPS_PER_SAMPLE = 25  # Philox: ten rounds of ten integer ops give four words
_SAMPLES = BOOLEANS | INTEGERS | FLOATS


class Rng(StableHloOp):
    """Samples that are uniform on [a, b), or normal with mean `a` and standard deviation `b`."""

    __slots__ = ()
    a: Value = operand(tensor_of(_SAMPLES, rank=0))
    b: Value = operand(tensor_of(_SAMPLES, rank=0))
    shape: Value = operand(tensor_of(SIZES, rank=1, static=True))
    rng_distribution: str = attribute(DISTRIBUTION)
    type: TensorType = result_type(tensor_of(_SAMPLES))
    syntax = "$a `,` $b `,` $shape `,` `distribution` `=` $rng_distribution" + FUNCTION_TYPE_SYNTAX
    effects = DRAWS_RANDOM

    def verify(self) -> None:
        element = self.type.element_type
        if not self.a.element_type is self.b.element_type is element:
            raise self.error(
                f"parameters must have the result's element type {element}, but are "
                f"{self.a.type} and {self.b.type}"
            )
        if self.rng_distribution == "NORMAL" and not isinstance(element, FloatType):
            raise self.error(f"draws only floats from a normal distribution, not {element}")
        if self.shape.shape != (self.type.rank,):
            raise self.error(
                f"needs a size for each dimension of {self.type}, but is given {self.shape.type}"
            )

    def verify_in_context(self, symbols: SymbolTable) -> None:
        if (constant := self.shape.constant) is not None:
            self._check_sizes(constant.values())

    def _check_sizes(self, sizes: list[int]) -> None:
        if any(size < 0 for size in sizes) or not shapes_compatible(sizes, self.type.shape):
            raise self.error(f"is given the shape {sizes}, which does not fit {self.type}")

    def flops(self) -> int | None:
        return _FLOPS_PER_SAMPLE * self.type.element_count if self.type.is_static else None

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Array]:
        a, b, sizes = map(widen, operands)
        shape, element = sizes.tolist(), self.type.element_type
        generator = machine.random_generator()
        self._check_sizes(shape)
        if self.rng_distribution == "NORMAL":
            return [convert(np.asarray(a + b * generator.standard_normal(shape)), element)]
        if not a < b:
            raise self.error(f"draws from [{a}, {b}), which is empty")
        if not isinstance(element, FloatType):
            return [convert(generator.integers(int(a), int(b), shape, a.dtype), element)]
        fraction = generator.random(shape)
        samples = convert(np.asarray(a * (1 - fraction) + b * fraction), element)
        # Rounding can reach `b`, which is outside the interval.
        return [np.where(widen(samples) < b, samples, operands[0])]


class RngBitGenerator(StableHloOp):
    """Random bits and the next state. `DEFAULT` is Philox, as in XLA on a CPU."""

    __slots__ = ()
    initial_state: Value = operand(tensor_of(INTEGERS | FLOATS))
    rng_algorithm: str = attribute(ALGORITHM)
    state_type: TensorType = result_type(tensor_of(INTEGERS | FLOATS))
    output_type: TensorType = result_type(tensor_of(INTEGERS | FLOATS, static=True))
    syntax = "$initial_state `,` `algorithm` `=` $rng_algorithm" + FUNCTION_TYPE_SYNTAX

    def verify(self) -> None:
        if not shapes_compatible(self.initial_state.shape, self.state_type.shape):
            raise self.error(
                f"must keep the shape of its state, but turns {self.initial_state.type} into "
                f"{self.state_type}"
            )

    def evaluate(self, state: Array) -> tuple[Array, Array]:
        from meshir.dialects.stablehlo.random_bits import philox, three_fry  # not at start-up

        if state.nbytes not in (16, 24) or state.dtype != dtype_of(self.state_type.element_type):
            raise self.error(
                "runs only on a state of two or three 64-bit words that keeps its type, but turns "
                f"{self.initial_state.type} into {self.state_type}"
            )
        generate = three_fry if self.rng_algorithm == "THREE_FRY" else philox
        dtype = dtype_of(self.output_type.element_type)
        words = state.ravel().view(np.uint64).tolist()
        words, bits = generate(words, self.output_type.shape, wide=dtype.itemsize == 8)
        following = np.array(words, np.uint64).view(state.dtype).reshape(state.shape)
        return following, from_bits(bits, dtype)

    def flops(self) -> int:
        return _FLOPS_PER_SAMPLE * self.output_type.element_count

    def sharding_rule(self) -> ShardingRule:
        rule = RuleBuilder(self)
        for dim, size in enumerate(self.initial_state.shape):
            rule.add(size, [dim], [dim], FactorKind.NEED_REPLICATION, blocked=True)
        for dim, size in enumerate(self.output_type.shape):
            rule.add(size, results=[None, dim])
        return rule.build()

    def suggested_result_names(self) -> Sequence[str]:
        return ("output_state", "output")
