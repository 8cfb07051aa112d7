"""Making manual computations of the ops between the custom calls that enter and leave them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from meshir.dialects import sdy
from meshir.dialects.stablehlo.base import TOKEN
from meshir.ir.blocks import Block, Region, ValueMap
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding, sharded_rank
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value


class Boundary(NamedTuple):
    """What an op that turns whole tensors into shards, or shards back, says about them."""

    is_entry: bool
    shardings: Sequence[TensorSharding]  # of the whole tensors
    manual: frozenset[str] | None  # the axes that the region binds; None for all that are left
    enclosing: frozenset[str]  # those that regions around it have bound


class _Cone(NamedTuple):
    ops: dict[Operation, None]
    inputs: dict[Value, None]  # the results of entries, and values that are the same everywhere


class RegionFinder:
    """A region's body is whatever its exits need, back to the entries.

    The ops are copied, as a constant may serve both sides, and then erased if nothing uses them.
    """

    def __init__(self, boundaries: Mapping[Operation, Boundary], symbols: SymbolTable) -> None:
        self._boundaries = boundaries
        self._symbols = symbols

    def outline(self, block: Block) -> Iterator[sdy.ManualComputation]:
        marks = {op: self._boundaries[op] for op in block if op in self._boundaries}
        for depth in sorted({len(mark.enclosing) for mark in marks.values()}, reverse=True):
            level = {op: mark for op, mark in marks.items() if len(mark.enclosing) == depth}
            exits = [op for op, mark in level.items() if not mark.is_entry][::-1]
            while exits:
                group = [exits.pop()]
                cone = self._cone(group[0].operands, block)
                while exits and self._join(exits[-1], group[0], cone):
                    group.append(exits.pop())
                yield self._build(cone, group, group[0])
            for entry in [op for op, mark in level.items() if mark.is_entry]:
                if not entry.is_unused:
                    yield self._outline_effects(entry, block)
                entry.erase()

    def _join(self, later: Operation, first: Operation, cone: _Cone) -> bool:
        """Add an exit to the region that ends at `first`, if all it needs has entered by then."""
        assert first.block is not None
        if self._boundaries[later].manual != self._boundaries[first].manual:
            return False
        more = self._cone(later.operands, first.block, cone.ops)
        makers = [v.op for v in more.inputs if v.op and v.op.block is first.block]
        is_another_body = not more.inputs and any(op.callees() for op in more.ops)
        if (
            is_another_body
            or first in more.ops
            or not all(maker.is_before(first) for maker in makers)
        ):
            return False
        cone.ops.update(more.ops)
        cone.inputs.update(more.inputs)
        return True

    def _outline_effects(self, entry: Operation, block: Block) -> sdy.ManualComputation:
        """The ops that use shards and lead to no exit."""
        reached: dict[Operation, None] = {}
        pending = [entry]
        while pending:
            for user in (u for v in pending.pop().results if not _is_token(v) for u in v.users):
                op = user.ancestor_in(block)
                if op is None or op.is_terminator:
                    error = entry.error("makes a shard that is never made whole again")
                    raise error.note(user.location, "it leaves here")
                if op not in reached:
                    reached[op] = None
                    pending.append(op)
        cone = self._cone([value for op in reached for value in op.values_read()], block)
        cone.ops.update(reached)
        return self._build(cone, [], max(reached, key=block.position))

    def _cone(
        self, values: Iterable[Value], block: Block, known: Iterable[Operation] = ()
    ) -> _Cone:
        cone, pending = _Cone({}, {}), list(values)[::-1]
        while pending:
            value = pending.pop()
            op = value.op
            if op is None or op.block is not block or self._entry(value) or _is_token(value):
                cone.inputs[value] = None
            elif op not in cone.ops and op not in known:
                cone.ops[op] = None
                pending += reversed(op.values_read())
        return cone

    def _entry(self, value: Value) -> Boundary | None:
        boundary = self._boundaries.get(value.op) if value.op else None
        return boundary if boundary and boundary.is_entry else None

    def _build(
        self, cone: _Cone, exits: Sequence[Operation], anchor: Operation
    ) -> sdy.ManualComputation:
        block, body = anchor.block, Block()
        assert block is not None
        ops = sorted(cone.ops, key=block.position)
        inputs = [value for value in cone.inputs if value.op not in cone.ops]
        mapping: ValueMap = {v: body.add_argument(v.type, v.location) for v in inputs}
        for value, argument in mapping.items():
            argument.name = value.name
        for op in ops:
            body.append(op.clone(mapping))
        tokens = [v for op in ops for v in op.results if _is_token(v) and _leaves(v, cone)]
        returned = [mapping[v] for v in (*(v for op in exits for v in op.operands), *tokens)]
        Builder(body, None, anchor.location).insert(sdy.Return(returned))

        entries = {value: entry for value in inputs if (entry := self._entry(value))}
        marks = [*(self._boundaries[op] for op in exits), *entries.values()]
        stated = [sharding for mark in marks for sharding in mark.shardings]
        home = next((sharding for sharding in stated if sharding.all_axes), stated[0])
        mesh = sdy.resolve_mesh(home, self._symbols)
        manual = next((mark.manual for mark in marks if mark.manual is not None), mesh.sizes)

        def on_mesh(sharding: TensorSharding) -> TensorSharding:
            return sharding if sharding.all_axes else sharding.replace(mesh=home.mesh)

        def whole(value: Value) -> TensorSharding:
            return TensorSharding.open(home.mesh, sharded_rank(value.type))

        results = [*(value for op in exits for value in op.results), *tokens]
        outs = [on_mesh(sharding) for op in exits for sharding in self._boundaries[op].shardings]
        computation = sdy.ManualComputation(
            [v.op.operands[v.index] if v.op and v in entries else v for v in inputs],
            tuple(
                on_mesh(entries[v].shardings[v.index]) if v in entries else whole(v) for v in inputs
            ),
            (*outs, *map(whole, tokens)),
            tuple(name for name in mesh.sizes if name in manual and name not in marks[0].enclosing),
            Region(body),
            [value.type for value in results],
        )
        Builder.before(anchor).insert(computation)
        for old, new in zip(results, computation.results):
            new.name = old.name
            old.replace_uses(new)
        for op in (*exits, *reversed(ops)):
            if op.is_unused:
                op.erase()
        return computation


def _is_token(value: Value) -> bool:
    """Tokens pass in and out without a custom call."""
    return TOKEN.accepts(value.type)


def _leaves(value: Value, cone: _Cone) -> bool:
    assert value.block is not None
    return any(user.ancestor_in(value.block) not in cone.ops for user in value.users)
