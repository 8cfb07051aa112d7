"""Batching of loops and branches, and the loop that stands in for a missing rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building, looping
from meshir.ir.blocks import Region
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.types import I1, TensorType, Type
from meshir.ir.values import Value
from meshir.passes.derive import editing
from meshir.passes.derive.callees import HARMLESS_EFFECTS

if TYPE_CHECKING:
    from meshir.passes.derive.batching import Batcher


def of_loop(
    batcher: Batcher, loop: hlo.While, emit: Builder, initial: Sequence[Value]
) -> Sequence[Value]:
    """The carried values that the body makes mapped, are. The first try seldom misses one."""
    mapped = batcher.surely_mapped_around(loop)
    pairs = zip(loop.results, initial, batcher.mapped_types(loop.operands))
    types = [type if result in mapped else value.type for result, value, type in pairs]
    while True:
        test, (verdict,) = _copy(batcher, loop.cond, types)
        step, returned = _copy(batcher, loop.body, types)
        if verdict.rank:
            wanted = batcher.mapped_types(loop.operands)
        else:
            wanted = _covering(loop.body.returned, [returned, step.block.arguments])
        if wanted == types:
            break
        types = wanted
        editing.discard(step.block)
        editing.discard(test.block)
    returned = batcher.conformed(returned, types)
    if verdict.rank:
        # The loop runs until all elements are done, and those that are done keep their values.
        _check_no_effects(batcher, loop, "condition")
        verdict = hlo.Reduce.of(hlo.Or, verdict, building.scalar(I1, False), [0]).result
        (goes_on,) = batcher.body(loop.cond.block, step, step.block.arguments)
        returned = _chosen(goes_on, returned, step.block.arguments)
    test.insert(hlo.Return([verdict]))
    step.insert(hlo.Return(returned))
    initial = batcher.conformed(initial, types)
    return emit.insert(hlo.While(initial, Region(test.block), Region(step.block))).results


def of_branches(
    batcher: Batcher, op: hlo.Conditional, emit: Builder, selector: Value
) -> Sequence[Value]:
    if selector.rank:
        return _of_all_branches(batcher, op, emit, selector)
    copies = [_copy(batcher, branch, ()) for branch in op.regions]
    types = _covering(op.results, [returned for _, returned in copies])
    for inner, returned in copies:
        inner.insert(hlo.Return(batcher.conformed(returned, types)))
    regions = [Region(inner.block) for inner, _ in copies]
    return emit.insert(op.create([selector], types, regions=regions)).results


def _of_all_branches(
    batcher: Batcher, op: hlo.Conditional, emit: Builder, selector: Value
) -> Sequence[Value]:
    """Every branch runs, and each element takes its results from its own."""
    _check_no_effects(batcher, op, "choice of branch")
    types = batcher.mapped_types(op.results)
    *others, results = (
        batcher.conformed(batcher.body(branch.block, emit, ()), types) for branch in op.regions
    )
    for index, returned in enumerate(others):
        is_taken = selector
        if isinstance(op, hlo.Case):
            is_taken = hlo.Compare(selector, building.full_like(selector, index), "EQ").result
        results = _chosen(is_taken, returned, results)
    return [emit.place(value) for value in results]


def one_by_one(
    batcher: Batcher, op: Operation, emit: Builder, used: Sequence[Value]
) -> Sequence[Value]:
    """Run `op` for each element in turn. `used` are its operands and what it captures."""
    editing.check_static(op, "batched by a loop")
    mapped = list(filter(batcher.is_mapped, used))
    for value in (*mapped, *op.results):
        if not isinstance(value.type, TensorType):
            raise op.error(f"has no batching rule, and a loop cannot stack a {value.type}")

    def step(inner: Builder, countdown: Value, stacks: Sequence[Value]) -> Sequence[Value]:
        index = looping.counted_up(countdown, batcher.size)
        mapping = {value: batcher.copies[value] for value in used}
        for value in dict.fromkeys(mapped):
            mapping[value] = inner.place(looping.row_of(mapping[value], index))
        rows = inner.insert(op.clone(mapping)).results
        return [looping.with_row(stack, index, row) for stack, row in zip(stacks, rows)]

    stacks = [emit.place(looping.empty_stack(y, batcher.size)) for y in op.results]
    if not batcher.size:
        return stacks
    return looping.counted_loop(emit, batcher.size, stacks, step).results[1:]


def _copy(batcher: Batcher, region: Region, types: Sequence[Type]) -> tuple[Builder, list[Value]]:
    """A batched block that still lacks its terminator, and what it is to return."""
    assert region.op is not None
    emit = looping.new_block(types, region.op.location)
    return emit, batcher.body(region.block, emit, emit.block.arguments)


def _covering(sources: Sequence[Value], alternatives: Sequence[Sequence[Value]]) -> list[Type]:
    """For each of `sources`, the mapped type if any of its copies has that."""
    return [
        next((copy.type for copy in copies if copy.type is not source.type), source.type)
        for source, *copies in zip(sources, *alternatives)
    ]


def _chosen(mask: Value, on_true: Sequence[Value], on_false: Sequence[Value]) -> list[Value]:
    return [
        hlo.Select(building.broadcast_like(mask, a), a, b).result
        if isinstance(a.type, TensorType) and a is not b
        else a
        for a, b in zip(on_true, on_false)
    ]


def _check_no_effects(batcher: Batcher, op: Operation, decision: str) -> None:
    if effects := batcher.callees.effects.of(op) - HARMLESS_EFFECTS:
        raise op.error(
            f"cannot be batched: its {decision} differs along the batch, so the effect "
            f"'{min(effects).name}' would also happen for elements that skip it"
        )
