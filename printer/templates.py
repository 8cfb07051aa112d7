"""Ops that are alike print alike, so the text between their operands is worked out once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from meshir.ir.dialect import BUNDLED_DIALECTS
from meshir.ir.operation import Operation
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value

Template = list[str]  # text, a place for an operand's name, text, ...
_HOLE = "\0"  # no printed text holds one: strings escape it, and the reader refuses it
_MOST_TYPES = 8  # of an op that is compared with those of other sizes


class Templates:
    """For ops without regions. `write` gives the text of an op, with its operands from `names`."""

    def __init__(self, write: Callable[[Operation], str], names: dict[Value, str]) -> None:
        self.by_signature: dict[Hashable, Template] = {}
        self._firsts: dict[Hashable, tuple[str, Operation]] = {}  # by outline, with their text
        self._formats: dict[Hashable, str] = {}  # by outline, once it has come twice
        self._write = write
        self._names = names

    def add(self, op: Operation) -> Template:
        """It is empty unless the op writes each of its operands once, in order."""
        types = [value.type for value in (*op.operands, *op.results)]
        outline = _outline(op, types)
        if outline in self._firsts:
            if (text := self._formats.get(outline)) is None:
                text = self._formats[outline] = _for_any_sizes(*self._firsts[outline])
            if text:
                return text.format(*types).split(_HOLE)
        stand_ins = [Value(value.type, None, 0) for value in op.operands]
        numbers = list(map(str, range(len(stand_ins))))
        for value, number in zip(stand_ins, numbers):
            self._names[value] = f"{_HOLE}{number}{_HOLE}"
        text = self._write(op.create(stand_ins, op.result_types, op.attributes))
        if (template := text.split(_HOLE))[1::2] != numbers:
            return []
        if outline is not None:
            self._firsts[outline] = text, op
        return template


def _outline(op: Operation, types: Sequence[Type]) -> Hashable | None:
    """The op's signature without its sizes, but with which of its shapes are equal."""
    tensors = [type for type in types if isinstance(type, TensorType) and not type.encoding]
    if not op.operands or not len(tensors) == len(types) <= _MOST_TYPES:
        return None
    shapes, elements = [t.shape for t in tensors], [t.element_type for t in tensors]
    return type(op), op.attributes, len(op.results), *elements, *map(shapes.index, shapes)


def _for_any_sizes(text: str, op: Operation) -> str:
    """`text` with a field for each type; "" if sizes may show in it otherwise."""
    if op.name.partition(".")[0] not in BUNDLED_DIALECTS or "tensor<" in str(op.attributes):
        return ""
    text = text.replace("{", "{{").replace("}", "}}")
    for index, type in enumerate(op.operand_types + op.result_types):
        text = text.replace(str(type), f"{{{index}}}")
    return "" if "tensor<" in text else text
