"""Reverse mode for loops, branches and manual computations.

Each gets a backward op of its own kind. The forward op gains results that hand over the residuals,
so nothing with an effect runs twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building, looping
from meshir.dialects.stablehlo.combiner import binary_combiner, combined_by
from meshir.dialects.stablehlo.process_groups import groups_along
from meshir.dialects.stablehlo.trip_counts import is_invariant, trip_count
from meshir.ir.blocks import Block, Region
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Derivatives
from meshir.ir.sharding import CLOSED_DIM, OPEN_DIM, AxisRef, DimSharding, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I32
from meshir.ir.values import Value
from meshir.passes.derive import editing
from meshir.passes.derive.forward import active_carried
from meshir.passes.derive.residuals import residuals

if TYPE_CHECKING:
    from meshir.passes.derive.reverse import Pairs, Reverse


def of_loop(reverse: Reverse, loop: hlo.While, emit: Builder, given: Derivatives) -> Pairs:
    """The backward loop carries the cotangents of the carried and of the captured values."""
    count, body = trip_count(loop), loop.body
    if count is None or count >= 1 << 31:
        raise loop.error(
            "cannot be differentiated in reverse mode, as the number of its iterations is not "
            "known; count from a constant to a constant, as a scan does, or use forward mode"
        )
    if not count:
        return zip(loop.operands, given)
    carried = active_carried(loop, reverse.active)
    captured = [value for value in body.captures() if value in reverse.active]

    def at_carried(values: Sequence[Value]) -> list[Value]:
        return [*(values[index] for index in carried), *captured]

    def step(inner: Builder, _: Value, cotangents: Sequence[Value]) -> Sequence[Value]:
        seeds, inputs = zip(at_carried(body.returned), cotangents), at_carried(body.arguments)
        return building.all_or_zeros(reverse.through(body.block, inner, seeds, inputs), inputs)

    results = at_carried(loop.results)
    known = [*(given[index] for index in carried), *[None] * len(captured)]
    backward = looping.counted_loop(emit, count, building.all_or_zeros(known, results), step)
    shardings = editing.cotangent_shardings(value.sharding for value in results)
    backward.set_result_shardings([None, *shardings])
    _stack_residuals(reverse, loop, backward.body.block, count)
    return zip(at_carried(loop.operands), backward.results[1:])


def _stack_residuals(reverse: Reverse, loop: hlo.While, backward: Block, count: int) -> None:
    """Iteration `i` writes row `i` of a buffer for each residual, and the backward one reads it."""
    pairs = zip(loop.body.arguments, loop.operands)
    fixed: dict[Value, Value] = {a: x for a, x in pairs if is_invariant(loop, a.index)}
    kept = [
        v for v in residuals(reverse.callees, loop.body.block, backward, fixed) if v not in fixed
    ]
    if kept:
        initial = [building.scalar(I32, 0), *(looping.empty_stack(value, count) for value in kept)]
        (index, *stacks), (_, *filled) = editing.add_carried(loop, initial, [None] * len(initial))
        following = hlo.Add(index, building.scalar(I32, 1)).result
        written = (looping.with_row(stack, index, value) for stack, value in zip(stacks, kept))
        editing.add_returned(loop.body.block, [following, *written])
        start = Builder(backward, backward.first, loop.location)
        for value, stack in zip(kept, filled):
            fixed[value] = start.place(looping.row_of(stack, backward.arguments[0]))
    editing.substitute(backward, fixed)


def of_branches(reverse: Reverse, op: hlo.Conditional, emit: Builder, given: Derivatives) -> Pairs:
    """Each branch returns its own residuals, and zeros in place of those of the others."""
    inputs = [value for value in op.captured_values() if value in reverse.active]
    blocks, kept = [], []
    for branch in op.regions:
        inner = looping.new_block((), op.location)
        terms = reverse.through(branch.block, inner, zip(branch.returned, given), inputs)
        inner.insert(hlo.Return(building.all_or_zeros(terms, inputs)))
        blocks.append(inner.block)
        kept += residuals(reverse.callees, branch.block, inner.block)
    passed = editing.add_results(op, [value.type for value in kept], [None] * len(kept))
    for branch, block in zip(op.regions, blocks):
        own = (value if value.block is branch.block else None for value in kept)
        editing.add_returned(branch.block, building.all_or_zeros(own, kept))
        editing.substitute(block, dict(zip(kept, passed)))
    types, regions = [value.type for value in inputs], [Region(block) for block in blocks]
    return zip(inputs, emit.insert(op.create(op.operands, types, regions=regions)).results)


def of_manual(
    reverse: Reverse, op: sdy.ManualComputation, emit: Builder, given: Derivatives
) -> Pairs:
    """A replicated result shares its cotangent out, and a replicated operand adds its own up."""
    axes, body, ins = _ManualAxes(op, reverse.callees.symbols), op.body, op.in_shardings
    inner = looping.new_block((), op.location)
    feeds: list[tuple[Value, TensorSharding]] = []  # the operands of the backward op

    def feed(value: Value, sharding: TensorSharding, local: Value) -> Value:
        feeds.append((value, sharding))
        return inner.block.add_argument(local.type, op.location)

    seeds = [
        axes.seed(local, feed(cotangent, editing.summed_sharding(sharding), local), sharding)
        for cotangent, sharding, local in zip(given, op.out_shardings, body.returned)
        if cotangent
    ]
    terms = reverse.through(body.block, inner, seeds, body.arguments)
    found = {index: term for index, term in enumerate(terms) if term}
    inner.insert(sdy.Return([axes.add_up(term, ins[index]) for index, term in found.items()]))

    needed = residuals(reverse.callees, body.block, inner.block, set(body.arguments))
    passed = {v: feed(op.operands[v.index], ins[v.index], v) for v in needed if v.op is None}
    kept = [value for value in needed if value.op]
    start = Builder(inner.block, inner.block.first, op.location)
    for value, row, result in zip(kept, *axes.hand_out(op, kept)):
        assert result.sharding is not None
        argument = feed(result, result.sharding, row)
        passed[value] = start.place(building.reshape(argument, value.shape))
    editing.substitute(inner.block, passed)

    inputs = [op.operands[index] for index in found]
    backward = sdy.ManualComputation(
        [value for value, _ in feeds],
        tuple(sharding for _, sharding in feeds),
        tuple(editing.summed_sharding(ins[index]) for index in found),
        op.manual_axes,
        Region(inner.block),
        [value.type for value in inputs],
    )
    return zip(inputs, emit.insert(backward).results)


class _ManualAxes:
    def __init__(self, op: sdy.ManualComputation, symbols: SymbolTable) -> None:
        mesh = op.mesh(symbols)
        assert mesh is not None
        self.mesh = mesh
        self.symbols = symbols
        self.axes = tuple(AxisRef(name) for name in mesh.sizes if name in op.manual_axes)

    def _without(self, used: Sequence[AxisRef]) -> tuple[AxisRef, ...]:
        names = {axis.name for axis in used}
        return tuple(axis for axis in self.axes if axis.name not in names)

    def _divided(self, value: Value, parts: int) -> Value:
        return hlo.Divide(value, building.full_like(value, parts)).result if parts > 1 else value

    def seed(
        self, result: Value, cotangent: Value, sharding: TensorSharding
    ) -> tuple[Value, Value]:
        """Each of the devices that return copies of a shard answers for an equal part of it.

        If an all-reduce made the copies, its transpose would only add the parts up again.
        """
        copies, op = self._without((*sharding.splitting_axes, *sharding.unreduced)), result.op
        if isinstance(op, hlo.AllReduce) and self._sums_along(op, copies):
            term = op.operands[result.index]
            return term, building.convert(cotangent, term.element_type)
        return result, self._divided(cotangent, self.mesh.size_of(copies))

    def _sums_along(self, op: hlo.AllReduce, axes: tuple[AxisRef, ...]) -> bool:
        if not op.use_global_device_ids or combined_by(op.computation) is not hlo.Add:
            return False
        found, wanted = op.groups(self.symbols), groups_along(self.mesh, axes)
        return set(map(frozenset, found)) == set(map(frozenset, wanted))

    def add_up(self, cotangent: Value, sharding: TensorSharding) -> Value:
        """The sum over the devices that got copies of a shard; the mean, if they got terms."""
        copies = self._without(sharding.splitting_axes)
        if self.mesh.size_of(copies) == 1:
            return cotangent
        total = hlo.AllReduce(
            [cotangent],
            binary_combiner(hlo.Add, cotangent.element_type),
            hlo.id_table(groups_along(self.mesh, copies)),
            hlo.ChannelHandle(1, 1),
            use_global_device_ids=True,
        )
        terms = (axis for axis in sharding.unreduced if axis in copies)
        return self._divided(total.result, self.mesh.size_of(terms))

    def hand_out(
        self, op: sdy.ManualComputation, values: Sequence[Value]
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        """Make `op` return `values`, as one row per device. Gives the rows and the results."""
        count, mesh = self.mesh.size_of(self.axes), op.out_shardings[0].mesh
        rest = OPEN_DIM if len(self.axes) < len(self.mesh.axes) else CLOSED_DIM
        rows = [building.reshape(value, (1, *value.shape)) for value in values]
        editing.add_returned(op.body.block, rows)
        types = [value.tensor_type.with_shape((count, *value.shape)) for value in values]
        dims = [(DimSharding(self.axes), *[rest] * value.rank) for value in values]
        return rows, editing.add_results(op, types, [TensorSharding(mesh, each) for each in dims])
