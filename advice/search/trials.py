"""Trying edits with the predictor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from meshir.advice.predict.memory import memory_once_compiled
from meshir.advice.predict.predictor import Prediction, Predictor
from meshir.advice.search.edits import Edit
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.ir.diagnostics import collect_diagnostics
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import AxisRef, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.ir.verifier import find_faults
from meshir.passes.manager import PassManager
from meshir.passes.origins import origin_of, tracked_copy
from meshir.passes.planning.cost import Expense
from meshir.passes.planning.hardware import Hardware
from meshir.passes.planning.memory.profile import MemoryProfile
from meshir.passes.planning.work import Cost
from meshir.passes.sharding.data_flow import definer
from meshir.passes.sharding.preparation import PrepareAsXla

# A trial does not fuse, so of the time of ops other than products it counts this share.
_LEFT_BY_FUSION = 0.25


class Figures(NamedTuple):
    """One device's step. `least_seconds` is what its products and collectives alone take."""

    seconds: float
    least_seconds: float
    flops: int
    traffic: int
    peak: int

    def minus(self, other: Figures) -> Figures:
        return Figures._make(ours - theirs for ours, theirs in zip(self, other))


class Trial:
    """`entry` is the edited program as XLA partitions it, with global types and explicit moves."""

    def __init__(self, edit: Edit, prediction: Prediction) -> None:
        self.edit = edit
        self.entry = prediction.function
        self.cost = prediction.cost
        self.seconds, self.least_seconds = seconds_of(self.cost, prediction.hardware)
        self._prediction = prediction

    @cached_property
    def memory(self) -> MemoryProfile:
        """It takes about as long as the rest of the trial."""
        return memory_once_compiled(self.entry)

    @cached_property
    def figures(self) -> Figures:
        flops, traffic = self.cost.flops, self.cost.bytes_sent
        return Figures(self.seconds, self.least_seconds, flops, traffic, self.memory.peak)

    def is_like(self, other: Trial) -> bool:
        """Whether both do the same and keep the same. Slicing a whole argument costs nothing."""
        return (
            self.cost.counts == other.cost.counts
            and self.edit.donations == other.edit.donations
            and _splits(self.entry) == _splits(other.entry)
        )

    @cached_property
    def expenses(self) -> list[Expense]:
        return list(self._prediction.expenses())

    def sharding_of(self, prepared: Value) -> TensorSharding | None:
        """What propagation gives a prepared result of an op, or an argument of the entry."""
        if prepared.op:
            twins = self._by_location.get(prepared.op.location, ())
            twin = next((op for op in twins if _is_unchanged(op, prepared.op)), None)
            return twin.results[prepared.index].sharding if twin else None
        is_argument = isinstance(definer(prepared), Func)
        return self.entry.arguments[prepared.index].sharding if is_argument else None

    @cached_property
    def _by_location(self) -> dict[Location, list[Operation]]:
        return _by_location(self.entry.walk())


def _splits(entry: Func) -> list[set[AxisRef]]:
    shardings = (*entry.input_shardings(), *entry.output_shardings())
    return [set(sharding.splitting_axes if sharding else ()) for sharding in shardings]


def seconds_of(cost: Cost, hardware: Hardware) -> tuple[float, float]:
    """With nothing overlapped: for all of it, and for its products and collectives alone."""
    products = Cost({kernel: count for kernel, count in cost.kernels.items() if kernel.product})
    in_products, sending = hardware.compute_seconds(products), hardware.transfer_seconds(cost)
    in_others = _LEFT_BY_FUSION * (hardware.compute_seconds(cost) - in_products)
    return in_products + in_others + sending, hardware.peak_seconds(products) + sending


class Workbench:
    """The user's `module`, which is left as it is, and the `prepared` copy that trials start from.

    `work` counts the ops of all trials so far, which bounds a search alike on every machine.
    """

    def __init__(self, module: Module, entry: str, hardware: Hardware) -> None:
        self.module = module
        self.hardware = hardware
        self.prepared = tracked_copy(module)
        with collect_diagnostics():
            PassManager().run(self.prepared, [PrepareAsXla()], verify=False)
        self.symbols = SymbolTable(self.prepared)
        self.entry = self.symbols.get(entry, Func)
        self.ops = self.prepared.walk()
        self.work = 0
        self._predictor = Predictor(hardware, entry)

    def trial(self, edit: Edit) -> Trial:
        """Raises `Error` if Shardy or XLA would reject the edited program."""
        self.work += len(self.ops)
        copy = edit.applied(self.prepared, self.entry.sym_name, self.copies)
        with collect_diagnostics():
            return Trial(edit, self._predictor.predict(copy))

    def accepts(self, edit: Edit) -> bool:
        """Whether the user's module stays valid. Written collectives tie their operands down."""
        return not find_faults(edit.applied(self.module, self.entry.sym_name))

    def copies(self, op: Operation) -> Sequence[Operation]:
        """The prepared ops that compute what the user's `op` does: one for each inlined call."""
        return self._copies.get(op, ())

    def prepared_at(self, location: Location) -> Sequence[Operation]:
        """The prepared ops that an op of a trial with this location is, or was made for."""
        return self._by_location.get(location, ())

    def prepared_for(self, value: Value) -> Sequence[Value]:
        """The prepared tensors at the place of a value of a trial."""
        op = definer(value)
        if isinstance(op, Func):
            return [self.entry.arguments[value.index]]
        prepared = self.prepared_at(op.location)
        tensors = [v for at in prepared for v in (*at.results, *at.operands)]
        if op.regions or any(at.regions or at.is_terminator for at in prepared):
            return [tensor for tensor in tensors if tensor.type is value.type]
        return tensors

    @cached_property
    def _copies(self) -> dict[Operation, list[Operation]]:
        found = defaultdict(list)
        for made in self.ops:
            op = origin_of(made)
            if isinstance(op, Operation) and _is_unchanged(made, op):
                found[op].append(made)
        return found

    @cached_property
    def _by_location(self) -> dict[Location, list[Operation]]:
        return _by_location(self.ops)


def _by_location(ops: Sequence[Operation]) -> dict[Location, list[Operation]]:
    found = defaultdict(list)
    for op in ops:
        found[op.location].append(op)
    return found


def _is_unchanged(made: Operation, op: Operation) -> bool:
    same_types = made.operand_types == op.operand_types and made.result_types == op.result_types
    return type(made) is type(op) and same_types
