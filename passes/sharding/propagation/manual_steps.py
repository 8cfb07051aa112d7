"""Steps across the boundary of a manual computation, which only free axes may cross."""

from __future__ import annotations

from meshir.dialects.sdy import with_manual_axes, without_manual_axes
from meshir.ir.sharding import TensorSharding
from meshir.passes.sharding.propagation.step import Changes, Shardings, Step


class _BoundaryStep(Step):
    """The step of an edge that stores its sharding, the last, in another form than it steps in."""

    __slots__ = ("manual_axes", "boundary")

    def __init__(self, step: Step, manual_axes: tuple[str, ...], boundary: TensorSharding) -> None:
        super().__init__(step.kind, step.meshes)
        self.manual_axes = manual_axes
        self.boundary = boundary  # the in or out sharding

    def compute(self, shardings: Shardings) -> Changes:
        edge = len(shardings) - 1
        return tuple(
            (position, self._stored(new) if position == edge else new)
            for position, new in super().compute(self.seen(shardings))
        )

    def _stored(self, sharding: TensorSharding, /) -> TensorSharding:
        raise NotImplementedError

    def _from_inside(self, sharding: TensorSharding) -> TensorSharding:
        return without_manual_axes(sharding, self.manual_axes)

    def _from_outside(self, inner: TensorSharding) -> TensorSharding:
        manual = [axis for axis in self.boundary.replicated if axis.name in self.manual_axes]
        replicated = self.meshes.resolve(inner.mesh).sorted((*manual, *inner.replicated))
        outer = with_manual_axes(inner, self.boundary, self.manual_axes)
        return outer.replace(replicated=replicated)


class ManualArgumentStep(_BoundaryStep):
    """The operand sees the manual axes, and may take them. The body never does."""

    __slots__ = ()
    _stored = _BoundaryStep._from_inside

    def seen(self, shardings: Shardings) -> Shardings:
        operand, inner = shardings
        return operand, inner and self._from_outside(inner)


class ManualResultStep(_BoundaryStep):
    """The users of the result see the manual axes, and the returned value does not."""

    __slots__ = ()
    _stored = _BoundaryStep._from_outside

    def seen(self, shardings: Shardings) -> Shardings:
        returned, outer = shardings
        return returned, outer and self._from_inside(outer)
