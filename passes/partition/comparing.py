"""Running a program whole and partitioned, and finding the op at which the two part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from meshir.dialects.stablehlo.dims import indexed
from meshir.dialects.stablehlo.process_groups import groups_along
from meshir.ir.arrays import Array
from meshir.ir.blocks import OpT, ValueMap
from meshir.ir.machine import Device
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.kernels import Unfuse
from meshir.passes.manager import run_passes
from meshir.passes.partition.layout import Layout
from meshir.passes.partition.pipeline import Partition, stages
from meshir.passes.partition.to_local import convert_to_local
from meshir.runtime.comparison import Comparison, compare_arrays, compare_results, rounding_noise
from meshir.runtime.interpreter import Interpreter, find_entry

_SLACK = 4.0  # partial sums are rounded once more, and the ops after them magnify that
Run = Callable[[Operation], Sequence[Any]]
History = dict[Value, dict[int, list[Any]]]  # on each device, what a value was each time


class Divergence(NamedTuple):
    """The first op whose result is wrong on some device, and how."""

    op: Operation
    problem: str


class Outcome(NamedTuple):
    """`results` are those of the partitioned program."""

    results: Sequence[Any]
    comparison: Comparison
    divergence: Divergence | None


def partitioned(module: OpT, entry: str = "main") -> OpT:
    """A partitioned copy of the module, in which `entry` is public."""
    copy = _copy_for(module, entry)
    run_passes(copy, Partition())
    return copy


def compare_partitioned(
    module: Operation, *arrays: Any, entry: str = "main", run: Run | None = None, **settings: Any
) -> Outcome:
    """`run` takes the place of the simulated mesh. `settings` are those of `Interpreter`."""

    def interpret(program: Operation, observer: Any = None) -> Sequence[Any]:
        return Interpreter(program, observer=observer, **settings).run(*arrays, entry=entry)

    def rerun(inputs: Sequence[Any]) -> Sequence[Any]:
        return Interpreter(module, **settings).run(*inputs, entry=entry)

    results = (run or interpret)(partitioned(module, entry))
    expected = interpret(module)
    noise = partial(rounding_noise, rerun, arrays, expected)
    comparison = compare_results(results, expected, _SLACK, noise)
    divergence = None if comparison.agrees else _first_divergence(module, entry, interpret)
    return Outcome(results, comparison, divergence)


def _copy_for(module: OpT, entry: str) -> OpT:
    copy = module.clone()
    if not (function := find_entry(copy, entry)).is_public:
        function.update(sym_visibility=None)
    return copy


def _first_divergence(
    module: Operation, entry: str, interpret: Callable[[Operation, Any], object]
) -> Divergence | None:
    """Hold each value of the program just before lowering against its shards just after."""
    local = _copy_for(module, entry)
    run_passes(local, [Unfuse(), *stages()[:-1]])
    twins: ValueMap = {}
    whole = local.clone(twins)
    lowerings = convert_to_local(local, SymbolTable(local))
    shards = {twins[value]: pair for found in lowerings for value, pair in found.shards().items()}
    expected, actual = (_history(program, interpret) for program in (whole, local))
    for value, wanted in expected.items():
        if value in shards and value.op is not None and isinstance(value.type, TensorType):
            shard, layout = shards[value]
            if problem := _mismatch(wanted, actual.get(shard, {}), layout):
                return Divergence(value.op, problem)
    return None


def _history(program: Operation, interpret: Callable[[Operation, Any], object]) -> History:
    """Values are in the order in which they were first computed."""
    history: History = defaultdict(lambda: defaultdict(list))

    def record(op: Operation, device: Device, _: object, results: Sequence[Any]) -> None:
        for value, array in zip(op.results, results):
            history[value][device.partition].append(array)

    interpret(program, record)
    return history


def _mismatch(wanted: dict[int, list[Array]], found: dict[int, list[Array]], layout: Layout) -> str:
    mesh = layout.scope.mesh
    terms = {id: group for group in groups_along(mesh, layout.unreduced) for id in group}
    for id in found:
        # Outside manual computations, the whole program runs on the first device only.
        wholes = wanted[id if id in wanted else 0]
        runs = zip(*(found[member] for member in terms[id]))
        for whole, parts in zip(wholes, runs) if len(wholes) == len(found[id]) else ():
            shard = np.asarray(sum(parts[1:], parts[0]))
            starts = (mesh.index_along(axes, id) * n for axes, n in zip(layout.dims, shard.shape))
            block = indexed(whole, (slice(at, at + n) for at, n in zip(starts, shard.shape)))
            comparison = compare_arrays(indexed(shard, map(slice, block.shape)), block, _SLACK)
            if not comparison.agrees:
                return f"on device {id}, its result {comparison.problem}"
    return ""
