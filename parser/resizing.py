"""Layers of different widths repeat a statement with other sizes. That too is parsed once."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache

from meshir.ir.dialect import BUNDLED_DIALECTS
from meshir.ir.operation import Operation
from meshir.ir.types import Shape, TensorType, Type

_SIZES = re.compile(r"tensor<((?:[1-9][0-9]{0,8}x){1,16})(?=[a-z][0-9A-Za-z]*>)")
_OTHER_SIZES = re.compile(r"!|tensor(?!<[a-z])")
_tensor_type = lru_cache(maxsize=1024)(TensorType)


class Sizes:
    """The shapes written in a line, and its `outline`: all else, and which shapes are equal."""

    __slots__ = ("shapes", "outline", "_rest")

    def __init__(self, parts: Iterable[str]) -> None:
        pieces = _SIZES.split("\n".join(parts))
        self._rest = pieces[::2]
        self.shapes = shapes = list(map(_shape, pieces[1::2]))
        self.outline: Hashable = (*self._rest, *map(shapes.index, shapes), *map(len, shapes))

    def are_only_in_types(self, op: Operation) -> bool:
        """Whether other sizes in the line of `op` would change its types and nothing else."""
        inner = (value for region in op.regions for value in region.arguments)
        return (
            op.name.partition(".")[0] in BUNDLED_DIALECTS  # a plugin may compute with the sizes
            and not _OTHER_SIZES.search("\n".join(self._rest))
            and all(_shape_of(v.type) in ((), *self.shapes) for v in (*op.operands, *op.results))
            and not any(_shape_of(value.type) != () for value in inner)
            and "tensor<" not in str(op.attributes)
        )

    def in_place_of(self, old: Sequence[Shape]) -> Callable[[Type], Type]:
        """What becomes of the types of a line with the same outline and the `old` shapes."""

        def resized(type: Type) -> Type:
            assert isinstance(type, TensorType)
            if not type.shape:
                return type
            return _tensor_type(self.shapes[old.index(type.shape)], type.element_type)

        return resized


@lru_cache(maxsize=4096)
def _shape(sizes: str) -> Shape:
    return tuple(map(int, sizes.split("x")[:-1]))


def _shape_of(type: Type) -> Shape | None:
    return type.shape if isinstance(type, TensorType) else None
