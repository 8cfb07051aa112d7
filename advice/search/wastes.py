"""Where a trial spends what another sharding might save."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from meshir.advice.search.sites import axes_splitting, manual_axes_at, size_of
from meshir.advice.search.trials import Trial, Workbench, seconds_of
from meshir.ir.layout import Scope
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.planning.work import Cost
from meshir.passes.sharding.data_flow import definer

Kind = Literal["traffic", "work", "memory"]
_NEGLIGIBLE = 0.002


@dataclass(eq=False)
class Waste:
    """Like collectives along `axes`, or like work or buffers that are repeated along them.

    `share` is of the step's time, or of the peak. `values` are the prepared tensors involved.
    """

    kind: Kind
    axes: frozenset[str]
    share: float = 0.0
    values: list[Value] = field(default_factory=list)


def wastes_in(trial: Trial, bench: Workbench, scope: Scope, large: int) -> list[Waste]:
    """Largest first. A tensor counts if it reaches `large` bytes, over all trips of its loops."""
    alike: dict[Hashable, Waste] = {}
    for kind, axes, share, tensors in (
        *_in_time(trial, bench, scope, large),
        *_in_memory(trial, scope, large),
    ):
        key = kind, axes, tuple(value.type for value in tensors)
        waste = alike.setdefault(key, Waste(kind, axes))
        waste.share += share
        waste.values += bench.prepared_for(tensors[-1])
    found = (waste for waste in alike.values() if waste.axes and waste.share > _NEGLIGIBLE)
    return sorted(found, key=lambda waste: -waste.share)


_Found = Iterator[tuple[Kind, frozenset[str], float, tuple[Value, ...]]]


def _in_time(trial: Trial, bench: Workbench, scope: Scope, large: int) -> _Found:
    whole, least = trial.figures.seconds, trial.figures.least_seconds
    for op, cost, times in trial.expenses:
        tensors = (*op.operands, *op.results)
        if max(map(size_of, tensors), default=0) * times < large:
            continue
        for transfer, count in cost.transfers.items():
            seconds = bench.hardware.transfer_seconds(Cost({transfer: count * times}))
            axes = frozenset(axis.name for axis in transfer.axes) - manual_axes_at(op)
            yield "traffic", axes, seconds and seconds / least, tensors
        axes, repeated = _idle(op, tensors, scope)
        if axes and cost.kernels:
            kernels = Cost({kernel: count * times for kernel, count in cost.kernels.items()})
            seconds, in_product = seconds_of(kernels, bench.hardware)
            share = in_product / least if in_product else seconds / whole
            yield "work", axes, share * repeated, tensors


def _in_memory(trial: Trial, scope: Scope, large: int) -> _Found:
    for value, size, _ in trial.memory.live_at_peak():
        if size_of(value) >= large:
            axes, repeated = _idle(definer(value), (value,), scope)
            yield "memory", axes, repeated * size / trial.figures.peak, (value,)


def _idle(op: Operation, tensors: tuple[Value, ...], scope: Scope) -> tuple[frozenset[str], float]:
    """The axes that split none of the tensors, and the share that splitting along them saves."""
    used = axes_splitting(tensors) | manual_axes_at(op)
    idle = [axis for axis in scope.free_axes if axis.name not in used]
    return frozenset(axis.name for axis in idle), 1 - 1 / scope.mesh.size_of(idle)
