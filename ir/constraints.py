"""Which types an operand or result may have."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from meshir.ir.types import TensorType, Type, UnrankedTensorType


class Constraint(NamedTuple):
    """The types that a field takes. `description` completes "must be ..."."""

    description: str
    accepts: Callable[[Type], bool]

    def __or__(self, other: Constraint) -> Constraint:
        return Constraint(
            f"{self.description} or {other.description}",
            lambda type: self.accepts(type) or other.accepts(type),
        )


def tensor_of(elements: Constraint, *, rank: int | None = None, static: bool = False) -> Constraint:
    """Ranked tensors whose elements satisfy `elements`, described as in "integers"."""

    accepts_element = lru_cache(maxsize=64)(elements.accepts)

    def accepts(type: Type) -> bool:
        return (
            isinstance(type, TensorType)
            and (rank is None or rank == type.rank)
            and (not static or type.is_static)
            and accepts_element(type.element_type)
        )

    kind = f"{rank}-dimensional" if rank is not None else "ranked"
    shape = " with a static shape" if static else ""
    return Constraint(f"a {kind} tensor of {elements.description}{shape}", accepts)


def unranked_tensor_of(elements: Constraint) -> Constraint:
    return Constraint(
        f"an unranked tensor of {elements.description}",
        lambda type: isinstance(type, UnrankedTensorType) and elements.accepts(type.element_type),
    )


ANY_TYPE = Constraint("any type", lambda type: True)
RANKED_TENSOR = Constraint("a ranked tensor", lambda type: isinstance(type, TensorType))
ANY_TENSOR = Constraint("a tensor", lambda type: isinstance(type, TensorType | UnrankedTensorType))
