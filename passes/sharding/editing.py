"""Reading and changing shardings wherever ops keep them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from meshir.dialects.func import Call
from meshir.ir.attributes import ArrayAttr, Attribute, Dictionary
from meshir.ir.blocks import Block
from meshir.ir.operation import Operation
from meshir.ir.sharding import ShardingPerValue, TensorSharding
from meshir.ir.values import Value

ShardingMap = Callable[[TensorSharding], TensorSharding]
_HOLDERS = (Dictionary, ArrayAttr, ShardingPerValue)


def set_sharding(value: Value, sharding: TensorSharding | None) -> None:
    """It takes time in the number of the value's siblings: for many, use `set_shardings`."""
    set_shardings({value: sharding})


def set_shardings(shardings: Mapping[Value, TensorSharding | None]) -> None:
    """Store shardings on results and block arguments, rewriting each op's attributes once."""
    makers: dict[Operation, None] = {}
    blocks: dict[Block, None] = {}
    outcomes: dict[object, Dictionary] = {}
    for value, sharding in shardings.items():
        op = value.op
        if op is None:
            assert value.block is not None
            blocks[value.block] = None
        elif len(op.results) == 1:
            if (known := outcomes.get(key := (type(op), op.attributes, sharding))) is not None:
                op.set_attributes(known)
            else:
                op.set_result_shardings((sharding,))
                outcomes[key] = op.attributes
        else:
            makers[op] = None

    def updated(values: Iterable[Value]) -> list[TensorSharding | None]:
        return [shardings.get(value, value.sharding) for value in values]

    for op in makers:
        op.set_result_shardings(updated(op.results))
    for block in blocks:
        assert block.parent_op is not None
        block.parent_op.set_argument_shardings(updated(block.arguments))


def is_dead(op: Operation) -> bool:
    """Whether Shardy would erase `op`. It takes every call to have effects."""
    if op.is_terminator or not op.is_unused:
        return False
    return not any(inner.own_effects() or isinstance(inner, Call) for inner in op.walk())


def shardings_in(ops: Iterable[Operation]) -> set[TensorSharding]:
    """The distinct shardings that these ops hold."""
    found: set[TensorSharding] = set()
    level: set[Attribute] = {op.attributes for op in ops}
    while level:
        found.update(held for held in level if isinstance(held, TensorSharding))
        level = {child for held in level if isinstance(held, _HOLDERS) for child in held.children()}
    return found


def map_shardings(root: Operation, function: ShardingMap) -> None:
    """Replace every sharding in `root`. `function` is called once for each distinct one."""
    mapped = _MappedAttributes(function)
    for op in root.walk():
        if (attributes := mapped[op.attributes]) is not op.attributes:
            op.set_attributes(attributes)


class _MappedAttributes(dict[Attribute, Any]):
    def __init__(self, function: ShardingMap) -> None:
        self._function = function

    def __missing__(self, attribute: Attribute) -> Attribute:
        result = attribute
        if isinstance(attribute, Dictionary):
            items = tuple([(name, self[value]) for name, value in attribute.items])
            result = attribute if items == attribute.items else Dictionary(items)
        elif isinstance(attribute, TensorSharding):
            result = self._function(attribute)
        elif isinstance(attribute, ShardingPerValue):
            result = ShardingPerValue(tuple([self[sharding] for sharding in attribute.shardings]))
        elif isinstance(attribute, ArrayAttr):
            result = ArrayAttr(tuple([self[item] for item in attribute.items]))
        self[attribute] = result
        return result
