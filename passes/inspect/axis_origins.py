"""Following an axis back through the moves of propagation, to the annotation that it came from."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from meshir.dialects.func import Call, Func
from meshir.dialects.sdy import (
    Computation,
    IdentityOp,
    ManualComputation,
    ShardingConstraint,
    ShardingGroup,
)
from meshir.ir.axes import contains
from meshir.ir.locations import Location
from meshir.ir.sharding import Axes, AxisRef, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Use, Value
from meshir.passes.inspect.explanation import Annotation, Origin, Route, Site
from meshir.passes.inspect.replay import Replay
from meshir.passes.sharding.data_flow import EDGE_OPS, definer, shown_as
from meshir.passes.sharding.listener import Cause, FunctionResult, Move


class AxisOrigins:
    """Takes instances, and answers in terms of the module. Each move is followed only once."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._symbols = SymbolTable(replay.names.module)
        self._routes: dict[tuple[int, AxisRef], Route] = {}  # by the identity of the last move
        self._starts: dict[tuple[Value, int | None], Route] = {}
        self._extended: dict[tuple[int, Route], Route] = {}

    def site(self, instance: Value, dim: int | None) -> Site:
        return Site(self._replay.shown(instance), self._replay.label(instance), dim)

    def of(self, instance: Value, dim: int | None, axes: Axes) -> tuple[Origin, ...]:
        """Axes in a row that came the same way share an origin."""
        origins: list[Origin] = []
        for axis in axes:
            for piece in self._pieces(instance, dim, axis):
                route = self.route(instance, dim, piece)
                if origins and origins[-1].route is route:
                    origins[-1] = Origin((*origins[-1].axes, piece), route)
                else:
                    origins.append(Origin((piece,), route))
        return tuple(origins)

    def _pieces(self, instance: Value, dim: int | None, axis: AxisRef) -> Axes:
        """The axis, cut where a later move brought the rest of it."""
        moves = [m for m in self._replay.trace.moves.get(instance, ()) if m.target.dim == dim]
        parts = [a.sub[0] for move in moves for a in move.axes if a.sub and contains(axis, a)]
        sharding = self._replay.trace.shardings.get(instance)
        if not parts or sharding is None:
            return (axis,)
        mesh = self._replay.mesh(sharding)
        cuts = sorted({*axis.span(mesh), *parts})
        return tuple(mesh.piece(axis.name, start, end) for start, end in pairwise(cuts))

    def route(self, instance: Value, dim: int | None, axis: AxisRef) -> Route:
        times = self._replay.trace.times
        unrouted: list[Move] = []
        route, before = None, len(times)
        while route is None:
            move = self._move_bringing(instance, dim, axis, before)
            if move is None:
                route = self._start(instance, dim)
            elif (route := self._routes.get((id(move), axis))) is None:
                unrouted.append(move)
                (instance, dim), before = move.source, times[id(move)]
        for move in reversed(unrouted):
            route = self._routes[id(move), axis] = self._extend(route, move)
        return route

    def _move_bringing(
        self, instance: Value, dim: int | None, axis: AxisRef, before: int
    ) -> Move | None:
        trace = self._replay.trace
        for move in trace.moves.get(instance, ()):
            if trace.times[id(move)] >= before:
                break
            if move.target.dim == dim and any(map(axis.overlaps, move.axes)):
                return move
        return None

    def _extend(self, route: Route, move: Move) -> Route:
        if (key := (id(move), route)) not in self._extended:
            op = move.op and self._replay.original_op(move.op)
            site, at = self.site(*move.target), self._replay.location(move.target.value)
            step = op, move.cause, move.op.location if move.op else at, _runs_backward(move)
            self._extended[key] = Route(route.annotation, site, route, *step)
        return self._extended[key]

    def _start(self, instance: Value, dim: int | None) -> Route:
        if (instance, dim) not in self._starts:
            annotation = self.annotation(instance, dim)
            self._starts[instance, dim] = Route(annotation, self.site(instance, dim))
        return self._starts[instance, dim]

    def annotation(self, instance: Value, dim: int | None) -> Annotation:
        """What gave a dimension the axes that no move brought, or closed it."""
        site = self.site(instance, dim)
        value, names = site.value, self._replay.names
        if isinstance(value, FunctionResult):
            return Annotation(site, f"the annotation on {site.label}", value.location)
        location = self._replay.location(instance)
        if value.type is instance.type:
            if _says_something(_written(value), dim):
                return _own_annotation(site, location)
            if isinstance(value.op, Call):
                callee = self._symbols.get(value.op.callee, Func)
                if _says_something(callee.output_shardings()[value.index], dim):
                    result = names.results[callee][value.index]
                    what = f"the annotation on {names.title(result)}"
                    return Annotation(site, what, result.location)
        return self._copied_annotation(instance, site) or _own_annotation(site, location)

    def _copied_annotation(self, instance: Value, site: Site) -> Annotation | None:
        """Import copies a closed constraint to its operand, and a sharding within its group."""
        group = None
        for user, index in self._uses_in_source(instance):
            if isinstance(user, ShardingConstraint) and user.sharding.is_fully_closed:
                return self.annotation(user.result, site.dim)
            if isinstance(user, ManualComputation) and user.in_shardings[index].is_fully_closed:
                return _own_annotation(
                    self.site(user.body.arguments[index], site.dim), user.location
                )
            if isinstance(user, ShardingGroup):
                group = Annotation(site, f"the sharding group of {site.label}", user.location)
        return group

    def _uses_in_source(self, instance: Value) -> Iterator[Use]:
        """Those behind the edge ops and constraints that import added, too."""
        for user, index in instance.uses:
            is_added = user.results and self._replay.instances.is_pass_through(user.results[0])
            if is_added and not self._replay.original_op(user).callees():
                yield from self._uses_in_source(user.results[0])
            else:
                yield user, index


def _runs_backward(move: Move) -> bool:
    source, target = shown_as(move.source.value), shown_as(move.target.value)
    if move.cause is Cause.FUNCTION_RESULT:
        return target.block is not None
    if move.cause is Cause.RULE or move.op is None:
        return source.op is move.op
    op = move.op
    if isinstance(op, EDGE_OPS):
        op = definer(op.operands[0])
    return move.cause is Cause.CONSTRAINT or source.op is op or target in op.operands


def _written(value: Value) -> TensorSharding | None:
    op = definer(value)
    if isinstance(op, ManualComputation) and value.op is None:
        return op.in_shardings[value.index]
    return value.sharding


def _says_something(sharding: TensorSharding | None, dim: int | None) -> bool:
    if sharding is None or dim is None or not sharding.dims:
        return sharding is not None
    return sharding.dims[dim].is_closed or bool(sharding.dims[dim].axes)


def _own_annotation(site: Site, location: Location) -> Annotation:
    value, label = site.value, site.label
    op = definer(value)
    if isinstance(op, Computation):
        side = "out_shardings" if value.op else "in_shardings"
        return Annotation(site, f"the {side} entry for {label}", location)
    if isinstance(op, ShardingConstraint):
        return Annotation(site, f"the constraint {label}", location)
    if isinstance(op, IdentityOp):
        return Annotation(site, f"the {op.name} {label}", location)
    return Annotation(site, f"the annotation on {label}", location)
