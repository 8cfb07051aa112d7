"""Running a program whole and partitioned, and finding the op at which the two part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo.dims import indexed
from meshir.dialects.stablehlo.process_groups import groups_along
from meshir.ir.arrays import Array
from meshir.ir.blocks import OpT, ValueMap
from meshir.ir.devices import device_count
from meshir.ir.diagnostics import Error
from meshir.ir.layout import Layout
from meshir.ir.machine import Device
from meshir.ir.operation import Operation
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.kernels import Unfuse
from meshir.passes.manager import run_passes
from meshir.passes.partition.pipeline import Partition, stages
from meshir.passes.partition.to_local import convert_to_local
from meshir.passes.sharding.foreign.entry import with_sdy_shardings
from meshir.runtime.comparison import Comparison, compare_arrays, tolerance
from meshir.runtime.interpreter import Interpreter, find_entry
from meshir.runtime.judging import WIDE_SLACK, Evaluate, Judge
from meshir.runtime.trials import Trial, blank_results, run_trials, why_untested
from meshir.runtime.values import is_exact
from meshir.runtime.widening import Widening, widened

History = dict[Value, dict[int, list[Any]]]  # on each device, what a value was each time


class Divergence(NamedTuple):
    """The first op whose result is wrong on some device, and how."""

    op: Operation
    problem: str


class Outcome(NamedTuple):
    """`results` are those of the partitioned program, and `blank` those that were never finite.

    A comparison that tested nothing does not agree, and has `is_tested` false.
    """

    results: Sequence[Any]
    comparison: Comparison
    divergence: Divergence | None
    blank: Sequence[int] = ()
    is_tested: bool = True


def partitioned(module: OpT, entry: str = "main") -> OpT:
    """A partitioned copy of the module, in which `entry` is public."""
    copy = _copy_for(module, entry)
    run_passes(copy, Partition())
    return copy


def compare_partitioned(
    module: Module,
    *arrays: Any,
    entry: str = "main",
    run: Evaluate | None = None,
    drawn: Collection[int] = (),
    **settings: Any,
) -> Outcome:
    """`run` takes the place of `meshir.evaluate`. `settings` are those of `Interpreter`.

    The inputs at the positions `drawn` are arbitrary, so others may be tried if they show little.
    """
    module = with_sdy_shardings(module)
    local, whole = partitioned(module, entry), Interpreter(module, **settings)
    run_local = partial(run, local) if run else Interpreter(local, **settings).run
    judge = Judge(module, local, entry, run, whole.seed)
    trials = run_trials(whole, entry, arrays, drawn)
    runs, largest = [], 0.0
    for trial in trials:
        runs.append(run_local(*trial.inputs, entry=entry))
        comparison = judge.compare(runs[-1], trial)
        if not comparison.agrees:
            return Outcome(runs[0], comparison, _first_divergence(module, entry, trial, whole.seed))
        largest = max(largest, comparison.largest_difference)
    reason = why_untested(trials)
    comparison = Comparison(reason and f"nothing was tested: {reason}", largest)
    return Outcome(runs[0], comparison, None, blank_results(trials), not reason)


def _copy_for(module: OpT, entry: str) -> OpT:
    copy = module.clone()
    if not (function := find_entry(copy, entry)).is_public:
        function.update(sym_visibility=None)
    return copy


def _first_divergence(module: Operation, entry: str, trial: Trial, seed: int) -> Divergence | None:
    """Hold each value of the program just before lowering against its shards just after."""
    local = _copy_for(module, entry)
    run_passes(local, [Unfuse(), *stages()[:-1]])
    twins: ValueMap = {}
    whole = local.clone(twins)
    lowerings = convert_to_local(local, SymbolTable(local))
    shards = {twins[value]: pair for found in lowerings for value, pair in found.shards().items()}
    try:
        calls = Widening(whole).calls | Widening(local).calls
        trial = trial._replace(inputs=widened(tuple(trial.inputs)))
        expected, actual = (_history(program, entry, trial, seed) for program in (whole, local))
    except Error:
        return None
    # Values are as precise as the custom calls, which keep their types.
    error = max(
        [WIDE_SLACK * tolerance(np.dtype(float)), *(tolerance(t) / 2 for t in calls.values())]
    )
    for value, wanted in expected.items():
        if value in shards and value.op is not None and isinstance(value.type, TensorType):
            shard, layout = shards[value]
            if problem := _mismatch(wanted, actual.get(shard, {}), layout, error):
                return Divergence(value.op, problem)
    return None


def _history(program: Operation, entry: str, trial: Trial, seed: int) -> History:
    """Values are in the order in which they were first computed."""
    history: History = defaultdict(lambda: defaultdict(list))

    def record(op: Operation, device: Device, _: object, results: Sequence[Any]) -> None:
        for value, array in zip(op.results, results):
            history[value][device.partition].append(array)

    max_ops = trial.max_ops * device_count(program)
    Interpreter(program, observer=record, seed=seed, max_ops=max_ops).run(
        *trial.inputs, entry=entry
    )
    return history


def _mismatch(
    wanted: dict[int, list[Array]], found: dict[int, list[Array]], layout: Layout, error: float
) -> str:
    mesh = layout.scope.mesh
    terms = {id: group for group in groups_along(mesh, layout.unreduced) for id in group}
    for id in found:
        # Outside manual computations, the whole program runs on the first device only.
        wholes = wanted[id if id in wanted else 0]
        runs = zip(*(found[member] for member in terms[id]))
        for whole, parts in zip(wholes, runs) if len(wholes) == len(found[id]) else ():
            shard = np.asarray(sum(parts[1:], parts[0]))
            places = zip(layout.block_on(id), shard.shape)
            block = indexed(whole, (slice(at * n, (at + 1) * n) for at, n in places))
            slack = 0 if is_exact(block.dtype) else error / tolerance(block.dtype)
            comparison = compare_arrays(indexed(shard, map(slice, block.shape)), block, slack)
            if not comparison.agrees:
                return f"on device {id}, its result {comparison.problem}"
    return ""
