"""Explaining the sharding of any value of a module, from one run of propagation."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import ManualComputation, MeshOp, ShardingGroup
from meshir.ir.axes import after_prefix
from meshir.ir.limits import bulk_work
from meshir.ir.locations import CallSiteLocation
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, AxisRef, Mesh, TensorSharding, sharded_rank, spell_axes
from meshir.ir.values import Value
from meshir.passes.inspect.axis_origins import AxisOrigins
from meshir.passes.inspect.explanation import (
    Blockage,
    Closure,
    Cut,
    Dimension,
    Drop,
    Explanation,
    Origin,
    Remark,
)
from meshir.passes.inspect.instances import Instance
from meshir.passes.inspect.names import (
    function_of,
    jax_name,
    location_of,
    python_name,
)
from meshir.passes.inspect.replay import Replay
from meshir.passes.inspect.ties import Dim, Nearest, Ties
from meshir.passes.manager import Observer
from meshir.passes.origins import Stack
from meshir.passes.sharding.data_flow import can_hold_sharding, definer
from meshir.passes.sharding.exporting.divisible_boundaries import divisible_part
from meshir.passes.sharding.listener import FunctionResult, Obstacle, Place, Stop


class Explainer:
    """Propagates once, on a copy of a valid module. Explaining all its values takes linear time."""

    def __init__(self, module: Module, observers: Sequence[Observer] = ()) -> None:
        self.replay = Replay(module, observers)
        self.names = self.replay.names
        self._trace = self.replay.trace
        self._origins = AxisOrigins(self.replay)
        self._blockages: dict[Dim, tuple[Blockage, ...]] = {}
        meshes = [op.mesh for op in self.replay.symbols.all(MeshOp)]
        self._largest_mesh = max(meshes, key=lambda mesh: mesh.device_count, default=None)

    def explain(self, value: Value) -> list[Explanation]:
        """An explanation for each instance of the value, and at least one."""
        if isinstance(value, FunctionResult):
            value = self.names.results[value.function][value.index]
        instances = self.replay.instances.of(value)
        if not instances or not (isinstance(value, FunctionResult) or can_hold_sharding(value)):
            label, location = self.names.label(value), location_of(value)
            remarks = (Remark(self._why_unseen(value)),)
            stack = self.names.stacks.of(location)
            return [Explanation(value, label, location, remarks=remarks, stack=stack)]
        explanations = [self.explain_as(value, instance) for instance in instances]
        if len({found.calls for found in explanations}) == len(instances):
            return explanations
        return [
            found._replace(user=self._first_user(instance.value))
            for found, instance in zip(explanations, instances)
        ]

    def stack(self, value: Value, instance: Instance) -> Stack:
        """The Python that makes `value`, where the calls of this instance reach it."""
        location = location_of(value)
        for call in reversed(instance.calls):
            location = CallSiteLocation(location, call.location)
        return self.names.stacks.of(location)

    def explain_as(self, value: Value, which: Instance) -> Explanation:
        replay, instance = self.replay, which.value
        owner = replay.owner(instance)
        sharding = replay.exported(owner)
        manual = _manual_computations_around(instance)
        mesh: Mesh | None = self._largest_mesh
        if sharding:
            mesh = replay.mesh(sharding)
        elif manual:
            mesh = manual[0].mesh(replay.symbols)
        return Explanation(
            value,
            self.names.label(value),
            location_of(value),
            sharding,
            mesh,
            tuple(self._dimension(owner, dim, sharding) for dim in range(sharded_rank(value.type))),
            which.calls,
            remarks=tuple(self._remarks(value, instance, owner, manual, sharding)),
            manual_axes=tuple(name for op in reversed(manual) for name in op.manual_axes),
            name=jax_name(value) or python_name(instance),
            stack=self.stack(value, which),
        )

    def _why_unseen(self, value: Value) -> str:
        function = function_of(value)
        if not isinstance(value, FunctionResult) and not can_hold_sharding(value):
            return f"an argument of the body of {definer(value).name} has no sharding"
        if function and not (function.is_public or self.names.stacks.calls_of(function)):
            return f"nothing calls @{function.sym_name}, so it is removed before propagation"
        if isinstance(value, FunctionResult):
            return "the result of a called function is sharded as the value that it returns"
        return "nothing needs this value once the program is simplified, so it has no sharding"

    def _first_user(self, instance: Value) -> Operation | None:
        users = [op for op in instance.users if not isinstance(op, ShardingGroup)]
        return self.replay.original_op(users[0]) if users else None

    def _remarks(
        self,
        value: Value,
        instance: Value,
        owner: Value,
        manual: Sequence[ManualComputation],
        sharding: TensorSharding | None,
    ) -> Iterator[Remark]:
        if not sharded_rank(instance.type):
            yield Remark("it has no dimension to split")
        shown = self.replay.shown(instance)
        if shown is not value and (value.op is None or function_of(shown) is function_of(value)):
            same = f"after inlining and simplifying, it is {self.replay.label(instance)}"
            yield Remark(same, self.replay.location(instance))
        if owner is not instance:
            shared = f"it shares one sharding with the result {self.replay.label(owner)}"
            yield Remark(f"{shared} of {definer(owner).name}", owner.location)
        for op in manual:
            if op.manual_axes:
                axes = spell_axes(map(AxisRef, op.manual_axes))
                yield Remark(f"it is a local block, in a computation manual on {axes}", op.location)
        for user in self.replay.shown(instance).users:
            if isinstance(user, ShardingGroup):
                yield Remark(f"it is a member of sharding group {user.group_id}", user.location)
        if sharding and sharding.unreduced:
            along = spell_axes(sharding.unreduced)
            yield Remark(f"it is unreduced: a partial {sharding.reduction} along {along}")
        if sharding and (mesh := self.replay.mesh(sharding)).is_maximal:
            yield Remark(f"its mesh puts all of it on device {mesh.device_ids[0]}")

    def _dimension(self, owner: Value, dim: int, exported: TensorSharding | None) -> Dimension:
        axes = exported.dim_axes[dim] if exported and exported.dims else ()
        origins, drops = self._origins.of(owner, dim, axes), self.drops(owner, dim)
        blockages, closure = self.blockages(owner, dim), None
        if not (axes or drops or blockages):
            blockages, closure = self._distant_reason((owner, dim))
        return Dimension(dim, owner.shape[dim], axes, origins, drops, blockages, closure)

    def drops(self, owner: Value, dim: int) -> tuple[Drop, ...]:
        """The axes that export takes off a dimension of an instance."""
        if not self.replay.is_at_boundary(owner):
            return ()
        before, after = self._trace.shardings.get(owner), self.replay.exported(owner)
        if not (before and after and before.dims) or before.dim_axes[dim] == after.dim_axes[dim]:
            return ()
        mesh = self.replay.mesh(before)
        dividing = divisible_part(before, owner.shape, mesh).dim_axes[dim]
        cut = Cut.SUB_AXIS if dividing == before.dim_axes[dim] else Cut.INDIVISIBLE
        lost = after_prefix(before.dim_axes[dim], after.dim_axes[dim], mesh)
        return tuple(Drop(origin, cut) for origin in self._origins.of(owner, dim, lost))

    def blockages(self, owner: Value, dim: int) -> tuple[Blockage, ...]:
        """What kept axes off a dimension of an instance: the first stop of each kind."""
        if owner not in self._trace.stops:
            return ()
        if (owner, dim) not in self._blockages:
            stops: dict[Hashable, Stop] = {}
            for stop in self._trace.stops[owner]:
                if stop.target.dim == dim or (stop.target.dim is None and self._may_be(stop, dim)):
                    stops.setdefault(self._kind_of(stop), stop)
            self._blockages[owner, dim] = tuple(map(self.blockage, stops.values()))
        return self._blockages[owner, dim]

    def _kind_of(self, stop: Stop) -> Hashable:
        """A conflict is reported from both sides, but is one."""
        if stop.obstacle is Obstacle.CONFLICT and stop.rival:
            return frozenset(map(self._axes_at, (stop.source, stop.rival)))
        return stop.obstacle, stop.axes

    def _may_be(self, stop: Stop, dim: int) -> bool:
        """Without a rule any whole dimension may be meant; between equal shapes, the same one."""
        target, source = stop.target.value, stop.source.value
        if self._axes_at(Place(target, dim)):
            return False
        return target.shape != source.shape or dim == stop.source.dim

    def blockage(self, stop: Stop) -> Blockage:
        origins, target = self._origins, stop.target
        offer = Origin(stop.axes, origins.route(*stop.source, stop.axes[0]))
        rival = None
        if stop.rival and (axes := self._axes_at(stop.rival)):
            is_taken = stop.obstacle is Obstacle.USED_ELSEWHERE
            offered = self._axes_at(stop.source)
            telling = [
                a for a in axes if (a.name == stop.axes[0].name if is_taken else a not in offered)
            ]
            rival = Origin(axes, origins.route(*stop.rival, (telling or axes)[0]))
        closer = origins.annotation(*target) if stop.obstacle is Obstacle.CLOSED else None
        op = self.replay.original_op(stop.op)
        return Blockage(
            stop.obstacle,
            offer,
            op,
            origins.site(*target),
            rival,
            closer,
            location=stop.op.location,
        )

    def _axes_at(self, place: Place) -> Axes:
        sharding = self._trace.shardings.get(place.value)
        if sharding is None or not sharding.dims or place.dim is None:
            return ()
        return sharding.dim_axes[place.dim]

    def _distant_reason(self, place: Dim) -> tuple[tuple[Blockage, ...], Closure | None]:
        blocked, closed = self._nearest
        if place in blocked:
            start, distance = blocked[place]
            return tuple(b._replace(distance=distance) for b in self.blockages(*start)), None
        if place in closed:
            start, distance = closed[place]
            return (), Closure(self._origins.annotation(*start), distance)
        return (), None

    @cached_property
    def _nearest(self) -> tuple[Nearest, Nearest]:
        """For each whole dimension, the nearest that axes were kept off, and the nearest closed."""
        with bulk_work():
            blocked = [
                (value, dim)
                for value in self._trace.stops
                for dim in range(sharded_rank(value.type))
                if not self._axes_at(Place(value, dim)) and self.blockages(value, dim)
            ]
            closed = [
                (value, index)
                for value, sharding in self._trace.shardings.items()
                for index, dim in enumerate(sharding.dims if sharding else ())
                if dim.is_closed and not dim.axes
            ]
            ties = Ties(self.replay)
            return ties.nearest(blocked), ties.nearest(closed)


def _manual_computations_around(instance: Value) -> list[ManualComputation]:
    """Innermost first."""
    if isinstance(instance, FunctionResult):
        return []
    op = definer(instance)
    around = op.ancestors() if instance.op else (op, *op.ancestors())
    return [found for found in around if isinstance(found, ManualComputation)]
