"""Ops that say how a value is, or should be, sharded. None changes the value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meshir.dialects.sdy.base import (
    SDY,
    TENSOR_SHARDING,
    IdentityOp,
    SdyOp,
    ShardingHolder,
    choice_of,
)
from meshir.dialects.sdy.sharding_checks import check_kept_reduction, check_sharding
from meshir.dialects.stablehlo import building as build
from meshir.ir.builder import Builder
from meshir.ir.constraints import RANKED_TENSOR
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.effects import ANNOTATES
from meshir.ir.fields import attribute, operand
from meshir.ir.kinds import I64_ATTR
from meshir.ir.sharding import TensorSharding
from meshir.ir.sharding_rule import ShardingRule, pointwise_rule
from meshir.ir.symbols import SymbolTable
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.values import Value

DIRECTION = choice_of("allowed_direction", ("NONE", "FORWARD", "BACKWARD", "BOTH"), "direction")


class _ShardedCopy(ShardingHolder, abstract=True):
    __slots__ = ()
    input: Value = operand()
    sharding: TensorSharding = attribute(TENSOR_SHARDING)
    syntax = "$input $sharding attr-dict `:` type($input)"
    jvp = build.linear

    @property
    def is_elementwise(self) -> bool:
        return True

    def verify_in_context(self, symbols: SymbolTable) -> None:
        check_sharding(self, "sharding", self.sharding, self.input.type, symbols)
        if self.sharding.unreduced and (source := self.input.sharding):
            check_kept_reduction(self, source, self.sharding)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(sharding=batch.extended(self.sharding))


class ShardingConstraint(_ShardedCopy):
    """Asks for a sharding: of its uses, or if it has none, of its input."""

    __slots__ = ()
    effects = ANNOTATES

    def sharding_rule(self) -> ShardingRule:
        return pointwise_rule(self)


class Reshard(_ShardedCopy):
    """Moves a tensor into another sharding. Propagation does not cross it."""

    __slots__ = ()


class PropagationBarrier(IdentityOp):
    """Lets shardings pass only "FORWARD", only "BACKWARD", or with "NONE" not at all."""

    __slots__ = ()
    input: Value = operand(RANKED_TENSOR)
    allowed_direction: str = attribute(DIRECTION)
    syntax = "$input `allowed_direction` `` `=` `` $allowed_direction attr-dict `:` type($input)"
    jvp = build.linear

    @property
    def is_elementwise(self) -> bool:
        return True

    def verify(self) -> None:
        if self.allowed_direction == "BOTH":
            raise self.error("would stop nothing with BOTH; write FORWARD, BACKWARD or NONE")

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        mirrored = {"FORWARD": "BACKWARD", "BACKWARD": "FORWARD"}.get(
            self.allowed_direction, "NONE"
        )
        return PropagationBarrier(build.sole(cotangents), mirrored).result

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt()


class ShardingGroup(SdyOp):
    """Puts a tensor in a group whose members all get the same sharding."""

    __slots__ = ()
    input: Value = operand(RANKED_TENSOR)
    group_id: int = attribute(I64_ATTR)
    syntax = "$input custom<GroupId> attr-dict `:` type($input)"
    effects = ANNOTATES
    result_name_aliases_operand = True

    def evaluate(self, value: Any) -> tuple[()]:
        return ()


@SDY.directive
class GroupId(Directive):
    """`group_id=0`, or `, id=0` as Shardy's guides write it."""

    attributes = ("group_id",)

    def read(self, draft: Draft, parsed: list[int]) -> None:
        draft.set(group_id=parsed[0])

    def write(self, op: ShardingGroup, printer: OpPrinter) -> str:
        return f"group_id={op.group_id}"
