"""When each value of a program needs memory, and which values can share it.

The program is walked once as it would run: into every call, through a loop's condition and body,
and through each branch in turn. Each op is a step, and a value dies with its last user.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from meshir.dialects import sdy
from meshir.dialects.func import Func
from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.ir.blocks import Block, Region
from meshir.ir.dense import DenseElements
from meshir.ir.diagnostics import Error
from meshir.ir.flow import Run, loop_body
from meshir.ir.limits import MAX_CALL_DEPTH, MAX_NESTING
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.kernels import is_kernel
from meshir.passes.planning.memory.reuse import Sharing
from meshir.passes.planning.memory.storage import Buffer, Footprint, Tensor
from meshir.runtime.placement import ARGUMENT_OFFSETS, OFFSETS, RESULT_OFFSETS

Orders = Mapping[Block, Sequence[Operation]]  # blocks with their ops in another order
_MAX_DEPTH = MAX_CALL_DEPTH + MAX_NESTING


class Liveness:
    """The tensors of one call of `entry`, per device, with the ops of blocks in `orders`.

    `steps` has the op at each step. `tables` has the tensors behind each offset of the plan, by
    op and attribute name, with one row for each time that the walk came by. Values in `unknown`
    have no static size, so totals that include them are lower bounds.
    """

    def __init__(self, entry: Func, sharing: Sharing, orders: Orders | None = None) -> None:
        self.entry, self.sharing, self.footprints = entry, sharing, sharing.footprints
        self.steps: list[Operation] = [entry]
        self.tensors: list[Tensor] = []
        self.tensor_of: dict[Value, Tensor] = {}  # as of the last call of its function
        self.tables: defaultdict[tuple[Operation, str], list[Tensor]] = defaultdict(list)
        self.callee_rows: defaultdict[Operation, list[int]] = defaultdict(list)
        self.resident: dict[Value, Tensor] = {}  # arguments and constants outside the arena
        self.unknown: list[Value] = []
        self.deaths: dict[Block, list[tuple[Operation, list[Value]]]] = {}
        self._orders = orders or {}
        self._calls: Counter[Func] = Counter()
        self._open_functions = {entry}
        self._depth = 0
        self.results = self._run_entry()
        self.buffers = list(dict.fromkeys(filter(None, (t.buffer for t in self.tensors))))

    def require_sizes(self) -> None:
        if self.unknown:
            value = self.unknown[0]
            error = Error.at(value.location, f"the size in bytes of {value.type} is not known")
            raise error.locate(self.entry.location)

    def _run_entry(self) -> list[Tensor]:
        entry = self.entry
        self._only_block(entry.body)
        values, of = entry.body.returned, self.footprints.of
        wanted = [
            self.footprints.under(value.type, sharding or value.sharding)._replace(
                is_on_host=of(value).is_on_host
            )
            for value, sharding in zip(values, entry.output_shardings())
        ]
        donated, aliases = self.sharing.donations(entry, wanted)
        arguments = [
            self._new(value) if value.index in donated else self._resident(value)
            for value in entry.arguments
        ]
        self.tables[entry, ARGUMENT_OFFSETS] += arguments
        returned = self._run_region(entry.body, arguments)
        slots: list[Buffer | None] = []
        taken: set[Buffer | None] = {None}
        for index, (value, tensor) in enumerate(zip(values, returned)):
            if self.sharing.results_stand_alone and tensor.buffer in taken:
                wanted[index] = wanted[index]._replace(cuts=None)  # nothing is like it
            taken.add(tensor.buffer)
            if index in aliases:
                slots.append(arguments[aliases[index]].buffer)
            else:
                slots.append(None if wanted[index] == of(value) else Buffer())
        results = self._hand_over(entry.body, returned, slots, wanted, entered=0)
        self.tables[entry, RESULT_OFFSETS] += results
        self._release(results)
        return results

    # Tensors. Whoever is given one holds it, and must release it.

    def _new(
        self, value: Value, footprint: Footprint | None = None, buffer: Buffer | None = None
    ) -> Tensor:
        size = (footprint or self.footprints.of(value)).size
        if size is None:
            self.unknown.append(value)
        tensor = Tensor(
            value, size or 0, len(self.steps) - 1, (buffer or Buffer()) if size else None
        )
        self.tensors.append(tensor)
        return tensor

    def _resident(self, value: Value) -> Tensor:
        if (size := self.footprints.of(value).size) is None:
            self.unknown.append(value)
        tensor = self.resident[value] = Tensor(value, size or 0, 0, None)
        return tensor

    def _release(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            tensor.holders -= 1
            tensor.end = len(self.steps)

    def _let_go(self, values: Iterable[Value]) -> None:
        self._release(map(self.tensor_of.__getitem__, values))

    def _passed(self, tensor: Tensor, is_alike: bool, target: Value) -> Tensor:
        """`tensor` under another name, or else a copy that is sharded as `target` is."""
        return _held(tensor) if is_alike else self._new(target)

    def _take(self, dead: Tensor, value: Value) -> Tensor:
        dead.end -= 1
        return self._new(value, buffer=dead.buffer)

    # Blocks and plain ops.

    def _run_region(self, region: Region, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Takes the holds on `arguments`, and gives one for each returned value."""
        block, tensor_of = self._only_block(region), self.tensor_of
        tensor_of.update(zip(block.arguments, arguments))
        self._let_go(value for value in block.arguments if not value.uses)
        if block not in self.deaths:
            self.deaths[block] = self.sharing.deaths(block, self._orders.get(block) or list(block))
        *ops, (end, last_dying) = self.deaths[block]
        self._depth += 1
        for op, dying in ops:
            self.steps.append(op)
            runs = () if is_kernel(op) else op.runs()
            results = self._run_container(op, runs, dying) if runs else self._run_plain(op, dying)
            if results:
                self.tables[op, OFFSETS] += results
            for value, tensor in zip(op.results, results):
                tensor_of[value] = tensor
                if not value.uses:
                    self._release((tensor,))
        self._depth -= 1
        self.steps.append(end)
        returned = [_held(tensor_of[value]) for value in end.operands]
        self._let_go(last_dying)
        return returned

    def _only_block(self, region: Region) -> Block:
        if (count := len(region.blocks)) > 1:
            assert region.op is not None
            raise region.op.error(f"has {count} blocks, but memory is planned for regions of one")
        if isinstance(region.op, Func):
            region.op.check_returns()
        return region.block

    def _run_plain(self, op: Operation, dying: Sequence[Value]) -> list[Tensor]:
        if isinstance(op, ConstantLike) and not _is_splat(op):
            return [self._resident(op.result)]
        sources = [self.tensor_of[value] for value in op.operands]
        for value in self.sharing.copied_values(op):
            self._new(value)
        self._let_go(dying)
        results = []
        for result, viewed, overwritable in self.sharing.of(op):
            if viewed is not None:
                results.append(_held(sources[viewed]))
            elif dying and (dead := _to_overwrite(sources, overwritable)):
                results.append(self._take(dead, result))
            else:
                results.append(self._new(result))
        return results

    # Ops that run other ops.

    def _run_container(
        self, op: Operation, runs: Sequence[Run], dying: Sequence[Value]
    ) -> list[Tensor]:
        if self._depth >= _MAX_DEPTH:
            raise op.error(f"is nested more than {_MAX_DEPTH} deep in calls and regions")
        first = runs[0]
        if isinstance(first.body, str):
            callee = self.sharing.symbols.get(first.body, Func)
            if callee.is_declaration:
                return self._run_plain(op, dying)
            return self._run_call(op, callee, dying)
        if loop := loop_body(runs):
            return self._run_loop(op, loop, [run for run in runs if run is not loop], dying)
        if first.is_branch:
            return self._run_branches(op, runs, dying)
        is_whole = (first.arguments, first.results) == (op.operands, op.results)
        if len(runs) == 1 and first.times == 1 and is_whole:
            return self._run_inline(op, first.region, dying)
        return self._run_beside(op, runs, dying)

    def _run_call(self, op: Operation, callee: Func, dying: Sequence[Value]) -> list[Tensor]:
        if callee in self._open_functions:
            raise op.error(f"is recursive, so the memory that @{callee.sym_name} needs is unknown")
        self.callee_rows[op].append(self._calls[callee])
        self._calls[callee] += 1
        self._open_functions.add(callee)
        results = self._run_inline(op, callee.body, dying)
        self._open_functions.remove(callee)
        return results

    def _run_inline(self, op: Operation, body: Region, dying: Sequence[Value]) -> list[Tensor]:
        if isinstance(op, sdy.ManualComputation):
            same_in, same_out = self.sharing.across(op)
        else:
            same_in = list(map(self.footprints.are_alike, op.operands, body.arguments))
            same_out = list(map(self.footprints.are_alike, body.returned, op.results))
        sources = [self.tensor_of[value] for value in op.operands]
        arguments = list(map(self._passed, sources, same_in, body.arguments))
        assert body.op is not None
        self.tables[body.op, ARGUMENT_OFFSETS] += arguments
        self._let_go(dying)
        returned = self._run_region(body, arguments)
        results = list(map(self._passed, returned, same_out, op.results))
        self._release(returned)
        return results

    def _run_loop(
        self, op: Operation, loop: Run, tests: Sequence[Run], dying: Sequence[Value]
    ) -> list[Tensor]:
        """A carried value has one buffer for the whole loop. One that never changes has none."""
        entered, body = len(self.steps) - 1, loop.region
        captured = set(op.values_read()[len(op.operands) :])
        sources = [self.tensor_of[value] for value in loop.arguments]
        is_alike = list(map(self.footprints.are_alike, loop.arguments, op.results))
        fixed = {
            index: self._passed(sources[index], is_alike[index], op.results[index])
            for index, value in enumerate(body.returned)
            if value is body.arguments[index]
        }
        self._let_go(value for value in dying if value not in captured)
        carried = []
        for index, (source, result) in enumerate(zip(sources, op.results)):
            if index in fixed:
                carried.append(_held(fixed[index]))
            elif is_alike[index] and _can_take(source):
                carried.append(self._take(source, result))
            else:
                carried.append(self._new(result))
        self.tables[op, ARGUMENT_OFFSETS] += carried
        for test in tests:
            self._release(self._run_region(test.region, list(map(_held, carried))))
        slots = [None if index in fixed else t.buffer for index, t in enumerate(carried)]
        returned = self._run_region(body, carried)
        wanted = list(map(self.footprints.of, op.results))
        results = self._hand_over(body, returned, slots, wanted, entered)
        self._release(fixed.values())
        self._let_go(value for value in dying if value in captured)
        return results

    def _run_branches(
        self, op: Operation, runs: Sequence[Run], dying: Sequence[Value]
    ) -> list[Tensor]:
        entered = len(self.steps) - 1
        slots = [Buffer() for _ in op.results]
        wanted = list(map(self.footprints.of, op.results))
        results: list[Tensor] = []
        for run in runs:
            self._release(results)
            arguments = [_held(self.tensor_of[value]) for value in run.arguments]
            returned = self._run_region(run.region, arguments)
            results = self._hand_over(run.region, returned, slots, wanted, entered)
        self._let_go(dying)
        return results

    def _run_beside(
        self, op: Operation, runs: Sequence[Run], dying: Sequence[Value]
    ) -> list[Tensor]:
        """The op's operands and results are there all the while, as those of a scan are."""
        results = list(map(self._new, op.results))
        for run in runs:
            passed = [_held(self.tensor_of[value]) for value in run.arguments]
            arguments = passed or list(map(self._new, run.region.arguments))
            self.tables[op, ARGUMENT_OFFSETS] += arguments
            self._release(self._run_region(run.region, arguments))
        self._let_go(dying)
        return results

    def _hand_over(
        self,
        region: Region,
        returned: list[Tensor],
        slots: Sequence[Buffer | None],
        wanted: Sequence[Footprint],
        entered: int,
    ) -> list[Tensor]:
        """Bring what a region returned into the buffers where it is expected, if there are any.

        A value is made there if that buffer is free by then. Otherwise it is copied in a step of
        its own, and moved aside before that if another copy would overwrite it.
        """
        values, end = region.returned, region.block.terminator
        fits = [self.footprints.of(value) == footprint for value, footprint in zip(values, wanted)]
        for tensor, slot, is_fit in zip(returned, slots, fits):
            if is_fit and slot and tensor.buffer and _can_absorb(slot, tensor.buffer, entered):
                slot.absorb(tensor.buffer)
        to_copy = {
            index: slot
            for index, slot in enumerate(slots)
            if slot and not (fits[index] and returned[index].buffer is slot)
        }
        overwritten = set(to_copy.values())
        aside = [index for index, tensor in enumerate(returned) if tensor.buffer in overwritten]
        for index in aside:
            self._release((returned[index],))
            returned[index] = self._new(values[index])
        self.tables[end, OFFSETS] += returned
        if to_copy:
            assert region.op is not None
            self.steps.append(region.op)
        for index, slot in to_copy.items():
            self._release((returned[index],))
            returned[index] = self._new(values[index], wanted[index], slot)
        return returned


def _held(tensor: Tensor) -> Tensor:
    tensor.holders += 1
    return tensor


def _can_take(tensor: Tensor) -> bool:
    """Whether `tensor` has just died, and nothing has taken its place yet."""
    return not tensor.holders and tensor.buffer is not None and tensor.buffer.tensors[-1] is tensor


def _to_overwrite(sources: list[Tensor], allowed: Sequence[int]) -> Tensor | None:
    """Of the dead ones, that in the oldest buffer: a loop or the caller may want it back there."""
    offered = [sources[at] for at in allowed]
    best, oldest = None, math.inf
    for tensor in offered:
        if _can_take(tensor) and sources.count(tensor) == offered.count(tensor):
            assert tensor.buffer is not None
            if tensor.buffer.start < oldest:
                best, oldest = tensor, tensor.buffer.start
    return best


def _can_absorb(slot: Buffer, made: Buffer, entered: int) -> bool:
    """Whether `made` was first needed inside the region, after the last tensor in `slot` died."""
    if made is slot or made.start <= entered:
        return False
    return not slot.tensors or (not slot.tensors[-1].holders and slot.end <= made.start)


def _is_splat(op: ConstantLike) -> bool:
    return isinstance(op.value, DenseElements) and op.value.is_splat
