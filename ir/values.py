"""SSA values and their use lists."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from meshir.ir.edits import EDITS, REPLACED
from meshir.ir.locations import UNKNOWN_LOCATION, Location
from meshir.ir.types import Shape, TensorType, Type, element_type_of

if TYPE_CHECKING:
    from meshir.ir.blocks import Block
    from meshir.ir.dense import DenseElements
    from meshir.ir.operation import Operation
    from meshir.ir.sharding import TensorSharding

Use = tuple["Operation", int]  # a user, and which of its operands


class Value:
    """Result `index` of `op`; for a block argument, `op` is None.

    `uses` is an ordered set, oldest first. Only ops that are in a block count as users.
    `name` is the spelling in the source without `%`, such as `x`, `3` or `pair#1`.
    """

    __slots__ = ("type", "op", "index", "uses", "name")
    __match_args__ = ("op",)

    def __init__(self, type: Type, op: Operation | None, index: int) -> None:
        self.type = type
        self.op = op
        self.index = index
        self.uses: dict[Use, None] = {}
        self.name: str | None = None

    @property
    def tensor_type(self) -> TensorType:
        """The type, where the op's constraints guarantee a ranked tensor."""
        assert isinstance(self.type, TensorType), f"{self.type} is not a ranked tensor"
        return self.type

    @property
    def shape(self) -> Shape:
        assert isinstance(self.type, TensorType), f"{self.type} is not a ranked tensor"
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def element_type(self) -> Type:
        return element_type_of(self.type)

    @property
    def block(self) -> Block | None:
        return self.op.block if self.op else None

    @property
    def location(self) -> Location:
        return self.op.location if self.op else UNKNOWN_LOCATION

    @property
    def sharding(self) -> TensorSharding | None:
        return self.op.result_sharding(self.index) if self.op else None

    @property
    def constant(self) -> DenseElements | None:
        """The elements, if a constant op defines this value."""
        return self.op.constant_value() if self.op else None

    @property
    def users(self) -> list[Operation]:
        """Each op that uses this value, once."""
        return list({user: None for user, _ in self.uses})

    @property
    def authored_name(self) -> str | None:
        """The name, unless it is one that a printer makes up, such as `3`, `arg0` or `cst_1`."""
        name = self.name
        if name is None or name[0].isdigit():
            return None
        if (suggested := self.suggested_name()) is None:
            return name
        stem, _, suffix = name.rpartition("_")
        return None if suggested == (stem if suffix.isdigit() else name) else name

    def suggested_name(self) -> str | None:
        names = self.op.suggested_result_names() if self.op else ()
        return names[self.index] if self.index < len(names) else None

    def set_type(self, type: Type) -> None:
        self.type = type
        EDITS.count += 1

    def replace_uses(self, new: Value, where: Callable[[Operation], bool] | None = None) -> None:
        """Move uses to `new`. As in MLIR the newest moves first, which reverses their order."""
        if new is not self:
            if where is None and (replaced := REPLACED.get()) is not None:
                replaced[self] = new
            for user, index in reversed(list(self.uses)):
                if where is None or where(user):
                    user.set_operand(index, new)

    def __repr__(self) -> str:
        return f"<%{self.name or '?'}: {self.type}>"


class BlockArgument(Value):
    """A value that a block takes."""

    __slots__ = ("_block", "_location")

    def __init__(self, type: Type, block: Block, index: int, location: Location) -> None:
        super().__init__(type, None, index)
        self._block = block
        self._location = location

    @property
    def block(self) -> Block:
        return self._block

    @property
    def location(self) -> Location:
        return self._location

    def relocate(self, location: Location) -> None:
        self._location = location

    @property
    def sharding(self) -> TensorSharding | None:
        owner = self._block.parent_op
        return owner.argument_sharding(self) if owner else None

    @property
    def authored_name(self) -> str | None:
        name = self.name
        return None if name and name[:3] == "arg" and name[3:].isdigit() else super().authored_name

    def suggested_name(self) -> str | None:
        owner = self._block.parent_op
        return owner.suggested_argument_name(self) if owner else None
