"""What the cost model cannot count, and the figures that a user gives in its place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple, Self

from meshir.dialects.stablehlo.calls import CustomCall
from meshir.ir.operation import Operation

Figure = Literal["time", "traffic", "memory"]
Missing = Literal["trip count", "flops", ""]
TIME: frozenset[Figure] = frozenset({"time"})
TIME_AND_TRAFFIC: frozenset[Figure] = TIME | {"traffic"}
ALL_FIGURES: frozenset[Figure] = TIME_AND_TRAFFIC | {"memory"}


class Unknown(str):
    """A phrase for something that was not counted, because of which `figures` may be too low.

    `bytes` are those of the operands and results of `op` on one device. `missing` says what a user
    could give to have it counted.
    """

    op: Operation | None
    figures: frozenset[Figure]
    bytes: int
    missing: Missing

    def __new__(
        cls,
        phrase: str,
        op: Operation | None = None,
        figures: Iterable[Figure] = ALL_FIGURES,
        size: int = 0,
        missing: Missing = "",
    ) -> Self:
        self = super().__new__(cls, phrase)
        self.op, self.figures, self.bytes, self.missing = op, frozenset(figures), size, missing
        return self

    @staticmethod
    def about(
        op: Operation, what: str, figures: Iterable[Figure], size: int = 0, missing: Missing = ""
    ) -> Unknown:
        target = f" @{op.call_target_name}" if isinstance(op, CustomCall) else ""
        place = f" at {position}" if (position := op.location.position()) else ""
        return Unknown(f"{what} of {op.name}{target}{place}", op, figures, size, missing)


class Given(NamedTuple):
    """Figures for what is otherwise unknown, by the line of the op in its file.

    A trip count under None is for all other loops. Flops are those of one run on one device, and
    may also stand under the target of a custom call.
    """

    trip_counts: Mapping[int | None, int] = MappingProxyType({})
    flops: Mapping[int | str, int] = MappingProxyType({})


NOTHING_GIVEN = Given()
