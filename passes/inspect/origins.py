"""Following an axis back through the moves of propagation, to the annotation that it came from."""

from __future__ import annotations

from itertools import pairwise

from meshir.dialects.func import Call, Func
from meshir.dialects.sdy import (
    Computation,
    IdentityOp,
    ManualComputation,
    ShardingConstraint,
    ShardingGroup,
)
from meshir.ir.sharding import Axes, AxisRef
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.inspect.explanation import Annotation, Origin, Route, Site
from meshir.passes.inspect.names import location_of
from meshir.passes.inspect.replay import Replay
from meshir.passes.sharding.axes import contains
from meshir.passes.sharding.data_flow import definer, shown_as
from meshir.passes.sharding.listener import FunctionResult, Move


class Origins:
    """Takes instances, and answers in terms of the module. Each move is followed only once."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._symbols = SymbolTable(replay.names.module)
        self._routes: dict[tuple[int, AxisRef], Route] = {}  # by the identity of the last move
        self._starts: dict[tuple[Value, int | None], Route] = {}
        self._extended: dict[tuple[int, Route], Route] = {}

    def site(self, instance: Value, dim: int | None) -> Site:
        value = self._replay.shown(instance)
        return Site(value, self._replay.names.label(value), dim)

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
            site = self.site(*move.target)
            self._extended[key] = Route(route.annotation, site, route, op, move.cause)
        return self._extended[key]

    def _start(self, instance: Value, dim: int | None) -> Route:
        if (instance, dim) not in self._starts:
            annotation = self.annotation(instance, dim)
            self._starts[instance, dim] = Route(annotation, self.site(instance, dim))
        return self._starts[instance, dim]

    def annotation(self, instance: Value, dim: int | None) -> Annotation:
        """What gave an instance the sharding that it had before propagation."""
        site = self.site(instance, dim)
        value, label = site.value, site.label
        if isinstance(value, FunctionResult):
            return Annotation(site, f"the annotation on {label}", value.location)
        if self._replay.original(instance) is not None:
            op = definer(value)
            if isinstance(op, Call) and value.sharding is None:
                result = self._replay.names.results[self._symbols.get(op.callee, Func)][value.index]
                if result.function.output_shardings()[value.index]:
                    what = f"the annotation on {self._replay.names.label(result)}"
                    return Annotation(site, what, result.location)
            if value.sharding is not None:
                return _own_annotation(site)
        return self._copied_annotation(instance, site) or _own_annotation(site)

    def _copied_annotation(self, instance: Value, site: Site) -> Annotation | None:
        """Import copies a closed constraint to its operand, and a sharding within its group."""
        replay = self._replay
        users = replay.flow.holder(instance).users
        for user in [*users, *instance.users]:
            if isinstance(user, ShardingConstraint) and replay.original(user.result):
                return _own_annotation(self.site(user.result, site.dim))
            if isinstance(user, ManualComputation):
                index = list(map(shown_as, user.operands)).index(shown_as(instance))
                return _own_annotation(self.site(user.body.arguments[index], site.dim))
        for user in users:
            if isinstance(user, ShardingGroup):
                return Annotation(site, f"the sharding group of {site.label}", user.location)
        return None


def _own_annotation(site: Site) -> Annotation:
    value, label = site.value, site.label
    op = definer(value)
    if isinstance(op, Computation):
        side = "out_shardings" if value.op else "in_shardings"
        return Annotation(site, f"the {side} entry for {label}", op.location)
    if isinstance(op, ShardingConstraint):
        return Annotation(site, f"the constraint {label}", op.location)
    if isinstance(op, IdentityOp):
        return Annotation(site, f"the {op.name} {label}", op.location)
    return Annotation(site, f"the annotation on {label}", location_of(value))
