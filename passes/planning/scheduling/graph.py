"""What the ops of a block wait for, and which memory they take and read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from meshir.ir.blocks import Block
from meshir.ir.effects import UNKNOWN_EFFECT, Effect, Effects
from meshir.ir.operation import Operation
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.planning.memory.liveness import Liveness
from meshir.passes.planning.memory.storage import Tensor


class BlockGraph:
    """A node is the position of an op in the block. The terminator, which stays last, has none.

    `before` lists what a node waits for, and `outputs` the nodes that are returned or that
    nothing waits for. `taken` is the bytes of a node's new results. `reads` lists, by number, the
    tensors that it reads and that can be freed within the block; `sizes` has their bytes, and
    `makers` the nodes that make them, or None for arguments.
    """

    def __init__(self, block: Block, liveness: Liveness, effects: EffectAnalysis) -> None:
        *self.ops, self.end = block
        self.nodes = range(len(self.ops))
        self.before: list[list[int]] = []  # the longest history first
        self.after: list[list[int]] = [[] for _ in self.nodes]
        self.outputs: list[int] = []  # the shortest history first
        self.is_generated: list[bool] = []  # made from constants alone
        self.taken: list[int] = []
        self.reads: list[list[int]] = []
        self.sizes: list[int] = []
        self.makers: list[int | None] = []
        self._link(effects)
        self._weigh(block, liveness)

    def in_order(self, order: Sequence[int]) -> list[Operation]:
        return [*map(self.ops.__getitem__, order), self.end]

    @cached_property
    def only_grows(self) -> list[bool]:
        """Whether a node takes more than it could ever free, or merely passes on such a value."""
        grows: list[bool] = []
        for taken, reads, before in zip(self.taken, self.reads, self.before):
            freed = sum([self.sizes[tensor] for tensor in reads])
            passes_on = bool(before) and taken in (0, freed) and all(grows[n] for n in before)
            grows.append(taken > freed or passes_on)
        return grows

    def reuse_distance(self, order: Iterable[int]) -> int:
        """Over all reads, the bytes read times the bytes written since their last use."""
        written, total = 0, 0
        last_use: dict[int, int] = {}
        made_at: dict[int | None, int] = {None: 0}
        for node in order:
            for tensor in self.reads[node]:
                since = last_use.get(tensor, made_at[self.makers[tensor]])
                total += self.sizes[tensor] * (written - since)
                last_use[tensor] = written + self.taken[node]
            written = made_at[node] = written + self.taken[node]
        return total

    def _link(self, effects: EffectAnalysis) -> None:
        node_of: dict[Operation | None, int] = {op: node for node, op in enumerate(self.ops)}
        latest: dict[Effect, int] = {}
        depths: list[int] = []
        for node, op in enumerate(self.ops):
            makers = {node_of.get(value.op) for value in op.values_read()}
            needs = {maker for maker in makers if maker is not None}
            if found := effects.of(op):
                needs.update(_earlier_effects(node, found, latest))
            is_closed = not found and None not in makers
            self.is_generated.append(is_closed and all(self.is_generated[n] for n in needs))
            before = sorted(sorted(needs), key=depths.__getitem__, reverse=True)
            self.before.append(before)
            depths.append(
                0 if self.is_generated[node] else 1 + (depths[before[0]] if before else 0)
            )
            for need in before:
                self.after[need].append(node)
        returned = {node_of.get(value.op) for value in self.end.operands}
        outputs = (node for node in self.nodes if node in returned or not self.after[node])
        self.outputs += sorted(outputs, key=depths.__getitem__)

    def _weigh(self, block: Block, liveness: Liveness) -> None:
        tensor_of = liveness.tensor_of
        kept = {tensor_of[value] for value in self.end.operands}
        numbers: dict[Tensor, int] = {}

        def add(tensor: Tensor, maker: int | None) -> None:
            if tensor.buffer and tensor not in kept and tensor not in numbers:
                numbers[tensor] = len(self.sizes)
                self.sizes.append(tensor.size)
                self.makers.append(maker)

        for argument in block.arguments:
            add(tensor_of[argument], None)
        for node, op in enumerate(self.ops):
            read = dict.fromkeys([tensor_of[value] for value in op.values_read()])
            self.reads.append([numbers[tensor] for tensor in read if tensor in numbers])
            made = [t for value in op.results if (t := tensor_of[value]).buffer and t not in read]
            self.taken.append(sum([tensor.size for tensor in made]))
            for tensor in made:
                add(tensor, node)


def _earlier_effects(node: int, effects: Effects, latest: dict[Effect, int]) -> Iterator[int]:
    """The nodes that `node` must follow. An unknown effect may be any other, so it orders all."""
    ordered = [effect for effect in effects if effect.ordered]
    if ordered:
        rivals = latest if UNKNOWN_EFFECT in effects else (*ordered, UNKNOWN_EFFECT)
        yield from (latest[effect] for effect in rivals if effect in latest)
        latest.update(dict.fromkeys(ordered, node))
