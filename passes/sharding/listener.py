"""What propagation tells a listener: why each axis moved, and why others did not."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple, Self

from meshir.dialects.func import Func
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, TensorSharding
from meshir.ir.values import Value
from meshir.passes.sharding.data_flow import shown_as

IGNORED_OPTION = "accepted and ignored: `meshir explain` gives the reasons for a sharding"


class FunctionResult(Value):
    """Stands for result `index` in the signature of `function`, which has its own sharding."""

    __slots__ = ("function",)

    def __init__(self, function: Func, index: int) -> None:
        super().__init__(function.function_type.results[index], None, index)
        self.function = function

    @staticmethod
    def all_of(function: Func) -> list[FunctionResult]:
        return [FunctionResult(function, i) for i in range(len(function.function_type.results))]

    @property
    def location(self) -> Location:
        return self.function.location


class Cause(Enum):
    RULE = "a factor of the op's sharding rule, or a barrier that lets it pass"
    EDGE = "a data-flow edge of a loop, branch, call or manual computation"
    FUNCTION_RESULT = "the tie between a returned value and the function's result"
    GROUP = "a sharding group"
    CONSTRAINT = "a closed constraint or in sharding, copied to its operand"


class Obstacle(Enum):
    CONFLICT = "another tensor of the op has other axes for the same factor"
    CLOSED = "the dimension is closed"
    USED_ELSEWHERE = "the axis already splits another dimension"
    REPLICATED = "the value is explicitly replicated along the axis"
    UNREDUCED = "the value is unreduced along the axis"
    INDIVISIBLE = "the axis does not fit the part of the dimension that the op maps it to"
    SUB_AXIS = "conservative propagation moves no sub-axis"
    RESULT_LACKS_IT = "an elementwise op gives an operand only what its result has"
    OTHER_TENSOR = "the basic strategy stops an axis for all tensors if one cannot take it"
    BARRIER = "a propagation barrier does not allow this direction"
    BLOCKED_FACTOR = "the op's rule blocks propagation along the factor"
    NO_RULE = "the op has no sharding rule"
    DIFFERENT_MESHES = "the op's tensors are on different meshes"


class Place(NamedTuple):
    """A dimension of a value. `dim` is None where no rule says which dimension it would be."""

    value: Value
    dim: int | None


class Move(NamedTuple):
    """`target` gained `axes`, behind those it had, because `source` has them.

    `priority` is the round and `phase` the op-priority phase, counted from 0, or None if the move
    came before the first sweep. `op` is the op crossed, or the one that has the edge.
    """

    target: Place
    axes: Axes
    source: Place
    cause: Cause
    op: Operation | None
    factor: int | None = None
    priority: int = 0
    phase: int | None = None


class Stop(NamedTuple):
    """`source` has `axes`, which did not get across `op` to `target`.

    `rival` is what stood in the way: for CONFLICT the dimension with the other axes, which may be
    `target` itself, and for USED_ELSEWHERE the dimension that has the axis.
    """

    target: Place
    axes: Axes
    source: Place
    obstacle: Obstacle
    op: Operation
    factor: int | None = None
    rival: Place | None = None


class Listener:
    """Override what is of interest. Values keep the `name` and `location` they have in the source.

    A callee is copied for each call, and a constant for each use, so several values can share both.
    """

    def moved(self, move: Move) -> None:
        """Called for each move, in order. Axes that no move brought were written in the source."""

    def stopped(self, stop: Stop) -> None:
        """Called once nothing moves any more, for each axis that is still held back."""

    def finished(
        self, shardings: Mapping[Value, TensorSharding | None], holders: Mapping[Value, Value]
    ) -> None:
        """Called last, with every value and its sharding before export closes and shortens it.

        `holders` gives each argument of a loop the result under which its events were told.
        """


class Trace(Listener):
    """A listener that keeps all it is told, by the value that it concerns."""

    def __init__(self) -> None:
        self.moves: dict[Value, list[Move]] = {}
        self.stops: dict[Value, list[Stop]] = {}
        self.shardings: Mapping[Value, TensorSharding | None] = {}
        self.holders: Mapping[Value, Value] = {}

    def moved(self, move: Move) -> None:
        self.moves.setdefault(move.target.value, []).append(move)

    def stopped(self, stop: Stop) -> None:
        self.stops.setdefault(stop.target.value, []).append(stop)

    def finished(
        self, shardings: Mapping[Value, TensorSharding | None], holders: Mapping[Value, Value]
    ) -> None:
        self.shardings, self.holders = shardings, holders


class TakesListener:
    """A pass that can tell a listener what it does."""

    listener: Listener | None = None

    def with_listener(self, listener: Listener | None) -> Self:
        self.listener = listener
        return self


def tell_copy(
    listener: Listener,
    cause: Cause,
    op: Operation | None,
    source: Value,
    target: Value,
    old: TensorSharding | None,
    new: TensorSharding,
    when: tuple[int, int | None] = (0, None),
) -> None:
    """Report the moves that come of `target` getting the whole sharding of `source`."""
    for dim, axes in enumerate(new.dim_axes):
        had = old.dim_axes[dim] if old else ()
        if gained := tuple(axis for axis in axes if axis not in had):
            places = Place(shown_as(target), dim), Place(shown_as(source), dim)
            listener.moved(Move(places[0], gained, places[1], cause, op, None, *when))
