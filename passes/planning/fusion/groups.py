"""A kernel in the making, and the rules on what may join it."""

from __future__ import annotations

import copy
from typing import NamedTuple

from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.planning.fusion.tiling import Access, Tiling
from meshir.passes.planning.fusion.traits import LOADS, Role, Traits
from meshir.passes.planning.hardware import Hardware
from meshir.passes.planning.work import Kernel

MAX_CONTRACTIONS = 4  # each needs an accumulator as large as the tile


class Limits(NamedTuple):
    hardware: Hardware
    max_ops: int
    max_scratch: int

    def arithmetic_seconds(self, work: Kernel) -> float:
        return (
            self.hardware.kernel_seconds(work._replace(bytes_read=0, bytes_written=0)) - self.launch
        )

    def memory_seconds(self, size: float) -> float:
        return size / self.hardware.memory_bandwidth

    @property
    def launch(self) -> float:
        return self.hardware.launch


class Group:
    """Ops that run as one, at `position` in their block, between two fences of `stretch`.

    Every group lies after its `producers` and before its `consumers`, so there is never a cycle.
    `outputs` are what those read. An op that no kernel can hold is a group without a `tiling`.
    """

    def __init__(self, root: Operation, position: float, stretch: int, is_kernel: bool) -> None:
        self.root, self.position, self.stretch = root, position, stretch
        self.tiling = Tiling(root) if is_kernel else None
        self.ops: dict[Operation, Traits | None] = {}
        self.anchors: dict[Operation, Role] = {}  # the ops that are more than a loop
        self.pattern = ""
        self.is_grouped = False  # whether independent kernels were merged into it
        self.outputs: set[Value] = set()
        self.producers: set[Group] = set()
        self.consumers: set[Group] = set()

    def trial(self) -> Group:
        """A copy to try ops on."""
        twin = copy.copy(self)
        twin.ops, twin.anchors = dict(self.ops), dict(self.anchors)
        twin.tiling = self.tiling and self.tiling.copy()
        return twin

    @property
    def name(self) -> str:
        roles = set(self.anchors.values())
        kinds = (role.name.lower() for role in (Role.CONTRACTION, Role.REDUCTION) if role in roles)
        return self.pattern or next(kinds, "loop")

    def access_to(self, op: Operation) -> Access:
        assert self.tiling is not None
        return self.tiling.access_to(op)

    def reads(self, value: Value) -> bool:
        return self.tiling is not None and value in self.tiling.accesses

    def accepts(self, op: Operation, traits: Traits, limits: Limits) -> bool:
        """Whether `op`, whose results the group uses, may be computed in it."""
        if not self.has_room_for(op, traits, limits):
            return False
        access = self.access_to(op)
        if access.feeds_contraction:  # its operands are loaded many times over
            return isinstance(op, LOADS)
        roles = list(self.anchors.values())
        if traits.role is Role.CONTRACTION:  # each element goes to one element of the output
            is_epilogue = access.is_whole and not access.repeating
            return (
                is_epilogue and set(roles) <= {Role.CONTRACTION} and len(roles) < MAX_CONTRACTIONS
            )
        return traits.role is Role.LOOP or Role.CONTRACTION not in roles

    def has_room_for(self, op: Operation, traits: Traits, limits: Limits) -> bool:
        """The rules that hold even for the ops of a pattern."""
        if self.tiling is None or len(self.ops) >= limits.max_ops:
            return False
        access = self.tiling.access_to(op)
        if traits.changes.results or access.is_resharded or traits.role is Role.SINK:
            return False
        if self._recomputes(traits, access, limits):
            return True
        if not access.is_whole:
            return False
        return not access.repeating or self.tiling.scratch_if_kept(op, access) <= limits.max_scratch

    def add(self, op: Operation, traits: Traits, limits: Limits) -> None:
        assert self.tiling is not None
        self.tiling.add(op, traits, not self._recomputes(traits, self.access_to(op), limits))
        self.ops[op] = traits
        if traits.role is not Role.LOOP:
            self.anchors[op] = traits.role

    def _recomputes(self, traits: Traits, access: Access, limits: Limits) -> bool:
        """Whether computing an element whenever it is wanted beats a launch, a write and a read."""
        if traits.role is not Role.LOOP:
            return False
        if not traits.work.flops or (access.reuse == 1 and not access.repeating):
            return True
        assert self.tiling is not None
        extra = (self.tiling.repeats(access) - 1) * limits.arithmetic_seconds(traits.work)
        return extra <= limits.launch + limits.memory_seconds(2 * traits.sizes[-1])
