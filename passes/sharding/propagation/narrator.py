"""Turning what the engine does into the moves and stops that a listener is told."""

from __future__ import annotations

from meshir.ir.axes import after_prefix, is_strict_prefix
from meshir.ir.sharding import TensorSharding
from meshir.ir.values import Value
from meshir.passes.sharding.data_flow import EDGE_OPS, shown_as
from meshir.passes.sharding.listener import Cause, Listener, Move, tell_copy
from meshir.passes.sharding.propagation.graph import Graph, Junction
from meshir.passes.sharding.propagation.step import Changes, Exchange, Meshes
from meshir.passes.sharding.propagation.stops import crossed_op, place_of, stops_at


class Narrator:
    """The engine keeps `priority` and `phase` current."""

    def __init__(self, listener: Listener, graph: Graph, meshes: Meshes) -> None:
        self.listener = listener
        self.graph = graph
        self.meshes = meshes
        self.priority = 0
        self.phase = 0

    def stepped(self, node: Junction, sweep: int, changes: Changes) -> None:
        """Called before the changes are stored."""
        step = node.steps[sweep]
        assert step is not None
        old = list(map(self.graph.shardings.get, node.tensors))
        new = list(old)
        for position, sharding in changes:
            new[position] = sharding
        mesh = self.meshes.resolve(changes[0][1].mesh)
        before, after = (Exchange(step.kind, step.seen(tuple(s)), mesh) for s in (old, new))
        for position, _ in changes:
            for factor, part in after.tensors[position].items():
                had = before.tensors[position].get(factor)
                if had is None or not is_strict_prefix(had.axes, part.axes):
                    continue
                move = Move(
                    place_of(node, step.kind.rule, position, factor),
                    after_prefix(part.axes, had.axes, mesh),
                    place_of(node, step.kind.rule, before.source(factor, part.axes), factor),
                    _cause(node),
                    crossed_op(node),
                    factor,
                    self.priority,
                    self.phase,
                )
                self.listener.moved(move)

    def shared(self, source: Value, member: Value, sharding: TensorSharding) -> None:
        old, when = self.graph.shardings.get(member), (self.priority, self.phase)
        tell_copy(self.listener, Cause.GROUP, None, source, member, old, sharding, when)

    def finish(self) -> None:
        graph = self.graph
        for node in (*graph.nodes.values(), *graph.ties):
            for stop in stops_at(node, graph, self.meshes):
                self.listener.stopped(stop)
        # An edge op comes after its operand, and so has the last word on it.
        final = {shown_as(v): graph.shardings.get(graph.holders.get(v, v)) for v in graph.values()}
        self.listener.finished(final, {v: shown_as(held) for v, held in graph.holders.items()})


def _cause(node: Junction) -> Cause:
    if node.op.is_terminator:
        return Cause.FUNCTION_RESULT
    return Cause.EDGE if isinstance(node.op, EDGE_OPS) else Cause.RULE
