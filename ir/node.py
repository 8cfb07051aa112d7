"""The structure of an op: its place in the graph, and the edits that keep use lists right."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Self, TypeVar

from meshir.ir.attributes import NO_ATTRIBUTES, Attribute, Dictionary
from meshir.ir.blocks import Block, Region, ValueMap
from meshir.ir.edits import EDITS
from meshir.ir.locations import UNKNOWN_LOCATION, Location
from meshir.ir.types import Type
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.operation import Operation

OpT = TypeVar("OpT", bound="Operation")


class Node:
    """The half of `Operation` that is the same for every op.

    Read `operands` and `attributes` freely, but change them only through the `set_*` methods.
    """

    __slots__ = (
        "operands",
        "results",
        "attributes",
        "regions",
        "successors",
        "location",
        "block",
        "prev",
        "next",
    )
    operands: list[Value]
    results: Sequence[Value]
    attributes: Dictionary
    regions: Sequence[Region]
    successors: Sequence[Block]
    location: Location
    block: Block | None
    prev: Operation | None
    next: Operation | None

    @classmethod
    def create(
        cls,
        operands: Iterable[Value] = (),
        result_types: Sequence[Type] = (),
        attributes: Dictionary = NO_ATTRIBUTES,
        regions: Sequence[Region] = (),
        location: Location = UNKNOWN_LOCATION,
    ) -> Self:
        """An op from its raw parts, unchecked and in no block."""
        op = object.__new__(cls)
        op._assemble(operands, result_types, attributes, regions, location)
        return op

    def _assemble(
        self,
        operands: Iterable[Value],
        result_types: Sequence[Type],
        attributes: Dictionary,
        regions: Sequence[Region],
        location: Location,
    ) -> None:
        op: Operation = self  # type: ignore[assignment]
        self.operands = list(operands)
        if len(result_types) == 1:
            self.results = (Value(result_types[0], op, 0),)
        else:
            self.results = [Value(type, op, index) for index, type in enumerate(result_types)]
        self.attributes = attributes
        self.regions = regions
        self.successors = ()
        self.location = location
        self.block = self.prev = self.next = None
        for region in regions:
            region.op = op

    @property
    def _op(self) -> Operation:
        return self  # type: ignore[return-value]

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @property
    def operand_types(self) -> tuple[Type, ...]:
        return tuple([value.type for value in self.operands])

    @property
    def result_types(self) -> tuple[Type, ...]:
        return tuple([value.type for value in self.results])

    @property
    def is_unused(self) -> bool:
        results = self.results
        return not (results[0].uses if len(results) == 1 else any(r.uses for r in results))

    def signature(self) -> tuple[object, ...]:
        """The op's class, attributes and types: the key for memoizing what follows from them."""
        operands, results = self.operands, self.results
        if len(results) == 1 and 0 < len(operands) <= 2 and not self.regions:  # most ops
            first, last = operands[0].type, operands[-1].type
            return type(self), self.attributes, results[0].type, len(operands), first, last
        key: list[object] = [type(self), self.attributes, len(results)]
        for value in (*results, *operands):
            key.append(value.type)
        for region in self.regions:
            key.append(region.signature)
        return tuple(key)

    @property
    def parent(self) -> Operation | None:
        block = self.block
        return block.region.op if block and block.region else None

    def ancestors(self) -> Iterator[Operation]:
        """The enclosing ops, innermost first."""
        op = self.parent
        while op is not None:
            yield op
            op = op.parent

    def enclosing(self, cls: type[OpT]) -> OpT | None:
        return next((op for op in self.ancestors() if isinstance(op, cls)), None)

    def ancestor_in(self, block: Block) -> Operation | None:
        """This op, or the one around it, that stands directly in `block`."""
        op: Operation | None = self._op
        while op is not None and op.block is not block:
            op = op.parent
        return op

    def is_before(self, other: Operation) -> bool:
        """Whether this op comes earlier in the block that both are in."""
        assert self.block is not None and self.block is other.block
        return self.block.position(self._op) < self.block.position(other)

    def walk(self) -> list[Operation]:
        """This op and all within, each before those in its regions: a snapshot, safe to edit."""
        found: list[Operation] = [self]  # type: ignore[list-item]
        for region in self.regions:
            for block in region.blocks:
                block.gather(found)
        return found

    def inner_blocks(self) -> list[Block]:
        """Those directly in its regions."""
        return [block for region in self.regions for block in region.blocks]

    def captured_values(self) -> list[Value]:
        """The values from outside that its regions use, in order of first use."""
        regions = () if self._op.is_isolated else self.regions
        return list(dict.fromkeys(value for region in regions for value in region.captures()))

    def walk_blocks(self) -> list[Block]:
        return [block for op in self.walk() for region in op.regions for block in region.blocks]

    def set_attribute(self, name: str, value: Attribute | None) -> None:
        """Set an attribute, or remove it if `value` is None."""
        self.set_attributes(self.attributes.with_entry(name, value))

    def set_attributes(self, attributes: Dictionary) -> None:
        if attributes is not self.attributes:
            self.attributes = attributes
            EDITS.count += 1

    def become(self, cls: type[Operation]) -> None:
        """Turn into an op of another class in place, so that whatever refers to it stays right."""
        self.__class__ = cls
        EDITS.count += 1

    def set_operand(self, index: int, value: Value) -> None:
        if self.block is not None:
            use: tuple[Operation, int] = (self, index)  # type: ignore[assignment]
            del self.operands[index].uses[use]
            value.uses[use] = None
        self.operands[index] = value
        EDITS.count += 1

    def set_operands(self, values: Iterable[Value]) -> None:
        values = list(values)
        if self.block is not None:
            self._drop_uses()
            for index, value in enumerate(values):
                value.uses[self._op, index] = None
        self.operands = values
        EDITS.count += 1

    def move_before(self, other: Operation) -> None:
        assert other.block is not None
        other.block.insert(self._op, other)

    def move_after(self, other: Operation) -> None:
        assert other.block is not None
        other.block.insert(self._op, other.next)

    def detach(self) -> None:
        """Take the op out of its block, whole, so that it can be inserted again."""
        if self.block is not None:
            self._drop_uses()
            self.block.unlink(self._op)

    def erase(self) -> None:
        """Remove the op for good. Afterwards it, and every op inside it, has no `block`."""
        for op in self.walk() if self.regions else (self,):
            op.detach()

    def _drop_uses(self) -> None:
        op: Operation = self  # type: ignore[assignment]
        for index, value in enumerate(self.operands):
            del value.uses[op, index]

    def clone(self, mapping: ValueMap | None = None) -> Self:
        """A deep copy in no block. `mapping` replaces operands, and gains the copied values."""
        mapping = {} if mapping is None else mapping
        copy = self.create(
            [mapping.get(value, value) for value in self.operands],
            [value.type for value in self.results],
            self.attributes,
            [region.clone(mapping) for region in self.regions] if self.regions else (),
            self.location,
        )
        copy.successors = self.successors
        for original, result in zip(self.results, copy.results):
            result.name = original.name
            mapping[original] = result
        return copy
