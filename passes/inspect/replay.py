"""Propagation run on a copy of a module, with a record of what it did and the way back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, entry_function
from meshir.dialects.sdy import Computation, IdentityOp, NamedComputation, resolve_mesh
from meshir.ir.diagnostics import collect_diagnostics
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, Mesh, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.base import Pass
from meshir.passes.inspect.names import ValueNames, holder_of
from meshir.passes.manager import Observer, PassManager
from meshir.passes.origins import origin_of, tracked_copy
from meshir.passes.sharding.data_flow import DataFlow, definer, shown_as
from meshir.passes.sharding.exporting.divisible_boundaries import divisible_part
from meshir.passes.sharding.exporting.remove_sub_axes import whole_axes
from meshir.passes.sharding.importing.callees_in_place import write_callees_in_place
from meshir.passes.sharding.importing.function_copies import original_name
from meshir.passes.sharding.listener import FunctionResult, Move, Trace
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
    """`copy` is as propagation leaves it, before export: calls are written out in place, constants
    are split, and edges have ops. So a value of the module has any number of *instances* in it.
    """

    def __init__(self, module: Module, observers: Sequence[Observer] = ()) -> None:
        self.names = ValueNames(module)
        self.trace = _OrderedTrace()
        self.flow = DataFlow()
        self._functions = {function.sym_name: function for function in self.names.results}
        with bulk_work(), collect_diagnostics():
            self.copy = tracked_copy(module)
            pipeline = _UntilExport().with_listener(self.trace)
            PassManager(observers).run(self.copy, [pipeline], verify=False)
            self._calls = write_callees_in_place(self.copy)
            self.trace.shardings = {
                instance: sharding
                for instance, sharding in self.trace.shardings.items()
                if not (isinstance(instance, FunctionResult) and instance.function in self._calls)
            }
            self.instances: dict[Value, list[Value]] = defaultdict(list)
            for instance in self.trace.shardings:
                if (original := self.original(instance)) is not None:
                    self.instances[original].append(instance)
        self.symbols = SymbolTable(self.copy)
        self._entry = entry_function(self.copy)

    def original(self, instance: Value) -> Value | None:
        """None for the result of an op that a pass added."""
        if isinstance(instance, FunctionResult):
            function = self._functions[original_name(instance.function)]
            return self.names.results[function][instance.index]
        op, origin = instance.op, origin_of(instance)
        if op is None:
            return origin if isinstance(origin, Value) else None
        is_added = isinstance(op, IdentityOp) and type(op) is not type(origin)
        return (
            origin.results[instance.index]
            if isinstance(origin, Operation) and not is_added
            else None
        )

    def shown(self, instance: Value) -> Value:
        """The original; for an edge op or a constraint that a pass added, that of its operand."""
        while (original := self.original(instance)) is None:
            instance = definer(instance).operands[0]
        return original

    def label(self, instance: Value) -> str:
        return self.names.title(self.shown(instance))

    def original_op(self, op: Operation) -> Operation:
        """The op in the module that `op` is, or was made for."""
        origin = origin_of(self._calls.get(op, op))
        return definer(origin) if isinstance(origin, Value) else origin or op

    def owner(self, instance: Value) -> Value:
        """The instance on which the trace has the moves: of a loop's argument, the result."""
        if isinstance(instance, FunctionResult):
            return instance
        return shown_as(self.flow.holder(instance))

    def calls_around(self, instance: Value) -> tuple[Operation, ...]:
        """The calls that lead to this instance of a value in a function, outermost first."""
        if isinstance(instance, FunctionResult):
            return ()
        op = definer(instance)
        around = [*([] if instance.op else [op]), *op.ancestors()]
        return tuple(self.original_op(op) for op in reversed(around) if self.is_call(op))

    def is_call(self, op: Operation) -> bool:
        return isinstance(op, NamedComputation) and type(self.original_op(op)) is not type(op)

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
