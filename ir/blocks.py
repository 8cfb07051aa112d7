"""Blocks, which are linked lists of ops, and regions, which are lists of blocks."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from meshir.ir.edits import EDITS
from meshir.ir.locations import UNKNOWN_LOCATION, Location
from meshir.ir.types import Type
from meshir.ir.values import BlockArgument, Value

if TYPE_CHECKING:
    from meshir.ir.operation import Operation

OpT = TypeVar("OpT", bound="Operation")
ValueMap = dict[Value, Value]


class Block:
    """A list of ops, with arguments. Insertion and removal take constant time.

    While iterating, the current op may be erased or moved, and ops may be inserted anywhere;
    those put directly after the current op are not visited. Iterate over `list(block)` to
    erase later ops.
    """

    __slots__ = ("arguments", "region", "first", "last", "_positions", "_walk")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments: list[BlockArgument] = []
        self.region: Region | None = None
        self.first: Operation | None = None
        self.last: Operation | None = None
        self._positions: dict[Operation, float] | None = None
        self._walk: list[Operation] | None = None  # kept until an op comes or goes, at any depth
        for type in argument_types:
            self.add_argument(type)

    @property
    def parent_op(self) -> Operation | None:
        return self.region.op if self.region else None

    @property
    def terminator(self) -> Operation:
        assert self.last is not None, "the block is empty"
        return self.last

    @property
    def argument_types(self) -> tuple[Type, ...]:
        return tuple([argument.type for argument in self.arguments])

    def add_argument(self, type: Type, location: Location = UNKNOWN_LOCATION) -> BlockArgument:
        argument = BlockArgument(type, self, len(self.arguments), location)
        self.arguments.append(argument)
        EDITS.count += 1
        return argument

    def erase_arguments(self, indices: Container[int]) -> None:
        self.arguments = [argument for argument in self.arguments if argument.index not in indices]
        for index, argument in enumerate(self.arguments):
            argument.index = index
        EDITS.count += 1

    def append(self, op: OpT) -> OpT:
        return self.insert(op, None)

    def insert(self, op: OpT, before: Operation | None) -> OpT:
        """Put `op` before another op, or at the end. An op that is in a block is moved."""
        if op is before:
            return op
        if op.block is None:
            for index, operand in enumerate(op.operands):
                operand.uses[op, index] = None
        else:
            op.block.unlink(op)
        previous = self.last if before is None else before.prev
        op.block, op.prev, op.next = self, previous, before
        if self._walk is not None:
            self.forget_walk()
        EDITS.count += 1
        if previous is None:
            self.first = op
        else:
            previous.next = op
        if before is None:
            self.last = op
        else:
            before.prev = op
        if self._positions is not None:
            self._place(op, self._positions)
        return op

    def unlink(self, op: Operation) -> None:
        """Take `op` out of the list and nothing more; `Operation.erase` also drops its uses."""
        if op.prev is None:
            self.first = op.next
        else:
            op.prev.next = op.next
        if op.next is None:
            self.last = op.prev
        else:
            op.next.prev = op.prev
        op.block = op.prev = op.next = None
        if self._walk is not None:
            self.forget_walk()
        EDITS.count += 1

    def position(self, op: Operation) -> float:
        """A number that grows along the block. Compare only numbers taken between two edits."""
        if self._positions is None:
            self._positions = {member: index for index, member in enumerate(self)}
        return self._positions[op]

    def _place(self, op: Operation, positions: dict[Operation, float]) -> None:
        low = positions[op.prev] if op.prev else (positions[op.next] if op.next else 0) - 2
        high = positions[op.next] if op.next else low + 2
        positions[op] = middle = (low + high) / 2
        if not low < middle < high:
            self._positions = None

    def walk(self) -> list[Operation]:
        """Every op at any depth, each before the ops in its regions: a snapshot, safe to edit."""
        found: list[Operation] = []
        self.gather(found)
        return found

    def gather(self, found: list[Operation]) -> None:
        if self._walk is None:
            walk, op = [], self.first
            while op is not None:
                walk.append(op)
                for region in op.regions:
                    for block in region.blocks:
                        block.gather(walk)
                op = op.next
            self._walk = walk
        found += self._walk

    def forget_walk(self) -> None:
        """A block remembers its walk only while all blocks within it do."""
        block: Block | None = self
        while block is not None and block._walk is not None:
            block._walk = None
            block = owner.block if (owner := block.parent_op) else None

    def __iter__(self) -> Iterator[Operation]:
        op = self.first
        while op is not None:
            following = op.next
            yield op
            op = following

    def __reversed__(self) -> Iterator[Operation]:
        op = self.last
        while op is not None:
            preceding = op.prev
            yield op
            op = preceding


class Region:
    """The blocks that an op holds."""

    __slots__ = ("blocks", "op", "__weakref__")

    def __init__(self, *blocks: Block) -> None:
        self.blocks: list[Block] = []
        self.op: Operation | None = None
        for block in blocks:
            self.append(block)

    def append(self, block: Block) -> Block:
        block.region = self
        self.blocks.append(block)
        self._note_edit()
        return block

    def _note_edit(self) -> None:
        EDITS.count += 1
        if self.op is not None and self.op.block is not None:
            self.op.block.forget_walk()

    @property
    def block(self) -> Block:
        """The entry block, which in StableHLO is the only one."""
        return self.blocks[0]

    @property
    def arguments(self) -> list[BlockArgument]:
        return self.blocks[0].arguments

    @property
    def returned(self) -> list[Value]:
        """The operands of the entry block's terminator."""
        return self.blocks[0].terminator.operands

    @property
    def signature(self) -> tuple[tuple[Type, ...], tuple[Type, ...]]:
        """The types of the arguments and of the returned values."""
        entry = self.blocks[0] if self.blocks else Block()
        return entry.argument_types, entry.last.operand_types if entry.last else ()

    def take(self) -> Region:
        """A new region with this one's blocks, for moving a body to another op."""
        blocks, self.blocks = self.blocks, []
        self._note_edit()
        return Region(*blocks)

    def walk(self) -> list[Operation]:
        found: list[Operation] = []
        for block in self.blocks:
            block.gather(found)
        return found

    def captures(self) -> list[Value]:
        """The values from outside that ops in here use, in order of first use."""
        ops = self.walk()
        inside = {op.block for op in ops}
        used = (value for op in ops for value in op.operands if value.block not in inside)
        return list(dict.fromkeys(used))

    def clone(self, mapping: ValueMap | None = None) -> Region:
        """A deep copy. `mapping` replaces captured values, and gains the copied ones."""
        mapping = {} if mapping is None else mapping
        copies = {block: Block() for block in self.blocks}
        for block, copy in copies.items():
            for argument in block.arguments:
                mapping[argument] = copy.add_argument(argument.type, argument.location)
                mapping[argument].name = argument.name
            for op in block:
                cloned = copy.append(op.clone(mapping))
                if op.successors:
                    cloned.successors = tuple(copies[target] for target in op.successors)
        region = Region(*copies.values())
        if len(copies) > 1:  # a block may use values of a block that is written later
            for op in region.walk():
                op.set_operands([mapping.get(value, value) for value in op.operands])
        return region
