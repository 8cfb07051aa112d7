"""Propagation run on a copy of a module, with a record of what it did and the way back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, entry_function
from meshir.dialects.sdy import Computation, resolve_mesh
from meshir.ir.diagnostics import collect_diagnostics
from meshir.ir.edits import record_replacements
from meshir.ir.limits import bulk_work
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, Mesh, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.base import Pass
from meshir.passes.inspect.instances import Instances
from meshir.passes.inspect.names import ValueNames, holder_of, location_of, python_name
from meshir.passes.manager import Observer, PassManager
from meshir.passes.origins import calls_to, origin_of, tracked_copy
from meshir.passes.sharding.data_flow import DataFlow, definer, shown_as
from meshir.passes.sharding.exporting.divisible_boundaries import divisible_part
from meshir.passes.sharding.exporting.remove_sub_axes import whole_axes
from meshir.passes.sharding.listener import FunctionResult, Move, Trace
from meshir.passes.sharding.preparation import PrepareAsXla, through_hlo
from meshir.passes.sharding.propagation.pipeline import PropagationPipeline
from meshir.passes.sharding.propagation.propagate import UserPriorityPropagate


class _OrderedTrace(Trace):
    def __init__(self) -> None:
        super().__init__()
        self.times: dict[int, int] = {}  # by the identity of a move

    def moved(self, move: Move) -> None:
        super().moved(move)
        self.times[id(move)] = len(self.times)


class _UntilExport(PropagationPipeline):
    def passes(self) -> Iterator[Pass[Any]]:
        for current in super().passes():
            yield current
            if isinstance(current, UserPriorityPropagate):
                return


class Replay:
    """`copy` is the program that XLA hands to Shardy, as propagation leaves it before export.

    Calls are inlined, constants are split, and edges have ops. So a value of
    the module has any number of *instances* in it.
    """

    def __init__(self, module: Module, observers: Sequence[Observer] = ()) -> None:
        self.names = ValueNames(module)
        self.trace = _OrderedTrace()
        self.flow = DataFlow()
        manager = PassManager(observers)
        with bulk_work(), collect_diagnostics():
            self.copy = tracked_copy(module)
            with record_replacements() as replaced:
                manager.run(self.copy, [PrepareAsXla(), *through_hlo()], verify=False)
            manager.run(self.copy, [_UntilExport().with_listener(self.trace)], verify=False)
            self.instances = Instances(self.names, self.trace.shardings, replaced)
        self.symbols = SymbolTable(self.copy)
        self._entry = entry_function(self.copy)

    def shown(self, instance: Value) -> Value:
        """The original; or, for what a pass added, the nearest value that the user wrote."""
        while (original := self.instances.original(instance)) is None:
            op = definer(instance)
            cause = self.original_op(op)
            is_step = cause.callees() or not self.instances.is_pass_through(instance)
            if is_step and cause.results:
                return next((v for v in cause.results if v.type is instance.type), cause.results[0])
            if not op.operands:
                return instance
            instance = op.operands[0]
        return original

    def label(self, instance: Value) -> str:
        """`%3`, `params['w']`, or `%3 (of params['w'])` for a slice or a cast of that."""
        value = self.shown(instance)
        title = self.names.title(value)
        if value.type is not instance.type:
            return f"a step of {title}"
        name = python_name(instance)
        return title if name in (None, title) else f"{title} (of {name})"

    def location(self, instance: Value) -> Location:
        """It knows the calls that lead to the instance, which that of the original does not."""
        if instance.op is None and (
            isinstance(instance, FunctionResult) or not calls_to(definer(instance))
        ):
            return location_of(self.shown(instance))
        return definer(instance).location

    def original_op(self, op: Operation) -> Operation:
        """The op in the module that `op` is, or was made for."""
        origin = origin_of(op)
        return definer(origin) if isinstance(origin, Value) else origin or op

    def owner(self, instance: Value) -> Value:
        """The instance on which the trace has the moves: of a loop's argument, the result."""
        if isinstance(instance, FunctionResult):
            return instance
        return shown_as(self.flow.holder(instance))

    def mesh(self, sharding: TensorSharding) -> Mesh:
        return resolve_mesh(sharding, self.symbols)

    def splitting_axes(self, instance: Value) -> Axes:
        sharding = self.exported(shown_as(instance))
        return sharding.splitting_axes if sharding else ()

    def is_at_boundary(self, instance: Value) -> bool:
        """Whether it is a tensor that enters or leaves a function or a computation."""
        is_tensor = isinstance(instance.type, TensorType)
        return is_tensor and isinstance(holder_of(instance), Func | Computation)

    def exported(self, instance: Value) -> TensorSharding | None:
        """The sharding once export has cut it to what may cross a boundary, and closed it."""
        sharding = self.trace.shardings.get(instance)
        if sharding is None:
            return None
        if self.is_at_boundary(instance):
            sharding = divisible_part(sharding, instance.shape, self.mesh(sharding))
            if holder_of(instance) is self._entry:
                sharding = whole_axes(sharding)
        return _closed(sharding)


@lru_cache(maxsize=1024)
def _closed(sharding: TensorSharding) -> TensorSharding:
    return TensorSharding.closed(
        sharding.mesh, sharding.dim_axes, sharding.unreduced, sharding.reduction
    )
