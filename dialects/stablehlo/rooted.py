"""What the collectives share in which one member of each group gives or gets the data."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import types_agree
from meshir.dialects.stablehlo.exchange import Collective, Parts
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.machine import Device, Machine
from meshir.ir.types import I32, TensorType
from meshir.ir.values import Value

__all__ = ["Rooted"]


class Rooted(Collective, abstract=True):
    """The root is the first member of the group.

    With `has_dynamic_root`, the last operand holds, for each other one, its root's place.
    """

    __slots__ = ()

    @property
    def roots(self) -> Value | None:
        return self.operands[-1] if "has_dynamic_root" in self.attributes else None

    @property
    def data(self) -> Sequence[Value]:
        return self.operands[:-1] if "has_dynamic_root" in self.attributes else self.operands

    def verify(self) -> None:
        if not self.data:
            raise self.error("needs at least one operand to send")
        wanted = TensorType((len(self.data),), I32)
        if self.roots and not types_agree(self.roots.type, wanted):
            raise self.error(f"the roots must be a {wanted}, but are a {self.roots.type}")

    def with_root(self, machine: Machine, parts: Parts, root: int) -> Parts:
        """What each device of a group ends up with."""
        raise NotImplementedError

    def combine_all(
        self, machine: Machine, group: Sequence[Device], by_operand: Sequence[Parts]
    ) -> list[Parts]:
        roots = by_operand[-1][0].tolist() if self.roots else [0] * len(by_operand)
        for device, given in zip(group, by_operand[-1] if self.roots else ()):
            if given.tolist() != roots:
                raise self.error(
                    f"gets the roots {roots} from {group[0]}, but {given.tolist()} from {device}"
                )
        if not all(0 <= root < len(group) for root in roots):
            raise self.error(f"the roots {roots} must be places in a group of {len(group)}")
        return [self.with_root(machine, parts, root) for parts, root in zip(by_operand, roots)]

    def applied(self, x: Value, index: int) -> Value:
        """This op on `x` alone, with the root of operand `index`."""
        root = [build.slice_along(self.roots, 0, index, index + 1)] if self.roots else []
        return build.remade(self, [x, *root]).result

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        return [t and self.applied(t, i) for i, t in enumerate(tangents[: len(self.results)])]

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        if self.roots and batch.is_mapped[-1]:
            return None
        count = len(self.results)
        return batch.rebuilt([*map(batch.mapped, range(count)), *batch.operands[count:]])
