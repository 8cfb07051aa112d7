"""Why a value is sharded as it is, as data. All values and ops are those of the user's module."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from meshir.ir.layout import Tiling
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, Mesh, TensorSharding
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.origins import Stack
from meshir.passes.sharding.listener import Cause, Obstacle


class Site(NamedTuple):
    """A dimension of a value, or all of it if `dim` is None."""

    value: Value
    label: str
    dim: int | None

    def __str__(self) -> str:
        return self.label if self.dim is None else f"dimension {self.dim} of {self.label}"


class Annotation(NamedTuple):
    """A sharding in the source. `what` names it: "the annotation on %x", "the constraint %c"."""

    site: Site
    what: str
    location: Location


@dataclass(eq=False, slots=True)
class Route:
    """How axes got from `annotation` to `site`: along `previous`, and then across `op`.

    Routes share their beginnings, so all those of a module together take linear space. The route
    to the annotated value itself has a `length` of 0, and no `previous`, `op` or `cause`.
    """

    annotation: Annotation
    site: Site
    previous: Route | None = None
    op: Operation | None = None
    cause: Cause | None = None
    location: Location | None = None
    is_backward: bool = False
    length: int = field(default=0, init=False)
    _start: Route | None = field(default=None, init=False)
    _KEPT_AT_START = 3

    def __post_init__(self) -> None:
        if previous := self.previous:
            self.length = previous.length + 1
            if self.length > self._KEPT_AT_START:
                self._start = previous._start or previous

    def _backwards(self) -> Iterator[Route]:
        route = self
        while route.previous is not None:
            yield route
            route = route.previous

    def steps(self) -> list[Route]:
        """The route to each value on the way, the annotated one left out."""
        return [*self._backwards()][::-1]

    def ends(self) -> tuple[list[Route], list[Route]]:
        """The first and the last few steps, in constant time. A short route is all in the first."""
        if self._start is None or self.length <= 2 * self._KEPT_AT_START + 1:
            return self.steps(), []
        last = [step for step, _ in zip(self._backwards(), range(self._KEPT_AT_START))]
        return self._start.steps(), last[::-1]

    def __repr__(self) -> str:
        return f"<from {self.annotation.what} to {self.site} in {self.length} steps>"


class Origin(NamedTuple):
    """Axes that `route.site` has, and where they came from."""

    axes: Axes
    route: Route


class Blockage(NamedTuple):
    """The axes of `offer` did not get across `op` to `target`.

    `rival` has the axes that stood in the way, for CONFLICT and USED_ELSEWHERE. For CLOSED,
    `closer` is the annotation that closes the target. `distance` counts the ops between `target`
    and the dimension being explained, which would have got the axes from there.
    """

    obstacle: Obstacle
    offer: Origin
    op: Operation
    target: Site
    rival: Origin | None = None
    closer: Annotation | None = None
    distance: int = 0
    location: Location | None = None  # of `op`, with the calls that lead to it


class Closure(NamedTuple):
    """An annotation keeps the dimension whole, or one `distance` ops away that it is tied to."""

    annotation: Annotation
    distance: int = 0


class Cut(Enum):
    INDIVISIBLE = "what enters or leaves a function or a manual computation must split evenly"
    SUB_AXIS = "propagation may leave no sub-axis in the signature of the entry function"


class Drop(NamedTuple):
    """Export takes these axes off again."""

    origin: Origin
    cut: Cut


class Dimension(NamedTuple):
    """If it has no axes and no drop, blockage or closure, then no sharding reaches it."""

    dim: int
    size: int
    axes: Axes
    origins: tuple[Origin, ...] = ()
    drops: tuple[Drop, ...] = ()
    blockages: tuple[Blockage, ...] = ()
    closure: Closure | None = None


class Remark(NamedTuple):
    text: str
    location: Location | None = None


class Explanation(NamedTuple):
    """One instance of a value: a function has one per call, and a constant one per use.

    `sharding` is the final one, or None if the value gets none, which leaves it replicated.
    """

    value: Value
    label: str
    location: Location
    sharding: TensorSharding | None = None
    mesh: Mesh | None = None
    dimensions: tuple[Dimension, ...] = ()
    calls: tuple[Operation, ...] = ()  # that lead to this instance, outermost first
    user: Operation | None = None  # the op that this copy of a constant is for
    remarks: tuple[Remark, ...] = ()
    manual_axes: tuple[str, ...] = ()  # of the manual computations around the value
    name: str | None = None  # in Python: of the argument that it is, or is a slice or a cast of
    stack: Stack = Stack()

    @property
    def layout(self) -> Tiling | None:
        """None for a token, a value that propagation never sees, or a module without a mesh."""
        type = self.value.type
        if self.mesh is None or self.mesh.is_empty or not isinstance(type, TensorType):
            return None
        return Tiling(type.shape, self.sharding or TensorSharding(self.mesh, ()), self.mesh)
