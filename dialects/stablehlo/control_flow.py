"""Loops, branches, the end of a region, and the optimization barrier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from meshir.dialects.stablehlo.base import (
    BUFFER,
    PREDICATE,
    STABLEHLO,
    TENSOR,
    TOKEN,
    StableHloOp,
    bounded_tensor,
    size_limits,
    types_agree,
)
from meshir.dialects.stablehlo.trip_counts import trip_count
from meshir.ir.blocks import Region
from meshir.ir.builder import Builder
from meshir.ir.constraints import Constraint
from meshir.ir.derivatives import Batch, Derivatives, Derived
from meshir.ir.diagnostics import Error
from meshir.ir.fields import operand, operands, region, regions
from meshir.ir.flow import DataFlowEdge, Run, flows
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.syntax import (
    Argument,
    Directive,
    Draft,
    OmittedTypes,
    OpPrinter,
    RegionHeader,
    ValueName,
)
from meshir.ir.types import DYNAMIC, I32, TensorType, Type
from meshir.ir.values import BlockArgument, Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["Case", "Conditional", "If", "OptimizationBarrier", "Return", "While"]

_TENSOR_OR_TOKEN = Constraint("a ranked tensor or a token", (TENSOR | TOKEN).accepts)


def _exactly(type: Type) -> Constraint:
    return Constraint(f"a {type}", lambda found: found is type)


class Return(StableHloOp):
    """Ends a region with its results."""

    __slots__ = ()
    values: Sequence[Value] = operands(TENSOR | TOKEN | BUFFER)
    syntax = "$values attr-dict (`:` type($values)^)?"
    is_terminator = True


class While(StableHloOp):
    """Runs `body` on the carried values for as long as `cond` returns true for them."""

    __slots__ = ()
    initial: Sequence[Value] = operands(_TENSOR_OR_TOKEN | BUFFER)
    cond: Region = region()
    body: Region = region()
    syntax = "`` custom<LoopHeader> attr-dict-with-keyword `` custom<LoopRegions>"
    shares_argument_names = True

    def suggested_argument_name(self, argument: Value) -> str:
        return "iterArg"

    def infer(self) -> Sequence[Type]:
        carried = self.operand_types
        tested, (taken, returned) = self.cond.signature[0], self.body.signature
        for what, types in (
            ("condition takes", tested),
            ("body takes", taken),
            ("body returns", returned),
        ):
            if difference := _difference(types, carried):
                raise self.error(f"{what} {difference[0]}, but the loop carries {difference[1]}")
        self.check_predicate("condition", self.cond)
        return carried

    @property
    def has_custom_form(self) -> bool:
        """It writes one list of types for the operands, the results and both regions."""
        others = (self.result_types, self.cond.signature[0], self.body.signature[0])
        return others == (self.operand_types,) * 3

    def runs(self) -> Sequence[Run]:
        trips, (goes_on,) = trip_count(self), self.cond.returned
        return (
            Run(self.cond, None if trips is None else trips + 1, self.operands, control=goes_on),
            Run(self.body, trips, self.operands, self.results, feeds_back=True, control=goes_on),
        )

    def data_flow_edges(self) -> Sequence[DataFlowEdge]:
        return flows(self)

    def argument_sharding(self, argument: BlockArgument) -> TensorSharding | None:
        return self.result_sharding(argument.index)

    def set_argument_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        self.set_result_shardings(shardings)

    def flops(self) -> int:
        return 0

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        cond, body = self.regions
        while machine.run_region(cond, operands)[0]:
            operands = machine.run_region(body, operands)
        return operands


class Conditional(StableHloOp, abstract=True):
    """Runs the one of its regions that its operand selects."""

    __slots__ = ()

    def branch_for(self, selector: int) -> Region:
        raise NotImplementedError

    def infer(self) -> Sequence[Type]:
        if not self.regions:
            raise self.error("needs at least one branch")
        returned = [branch.signature[1] for branch in self.regions]
        for index, (branch, types) in enumerate(zip(self.regions, returned)):
            if branch.arguments:
                raise self.error(
                    f"branch {index} must take no arguments, but takes {len(branch.arguments)}; "
                    "a branch uses the values around it directly"
                )
            if difference := _difference(types, returned[0]):
                raise self.error(
                    f"branch {index} returns {difference[0]}, but branch 0 returns {difference[1]}"
                )
        for type in returned[0]:
            if not _TENSOR_OR_TOKEN.accepts(type):
                raise self.error(f"branches must return tensors or tokens, not {type}")
        return [_covering(alternatives) for alternatives in zip(*returned)]

    def runs(self) -> Sequence[Run]:
        (selector,) = self.operands
        return [
            Run(branch, results=self.results, control=selector, is_branch=True)
            for branch in self.regions
        ]

    def flops(self) -> int:
        return 0

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return machine.run_region(self.branch_for(int(operands[0])), ())


class Case(Conditional):
    """Runs branch `index`, or the last branch if there is no such one."""

    __slots__ = ()
    index: Value = operand(_exactly(TensorType((), I32)))
    branches: Sequence[Region] = regions()

    def branch_for(self, selector: int) -> Region:
        return self.regions[selector if 0 <= selector < len(self.regions) else -1]

    def data_flow_edges(self) -> Sequence[DataFlowEdge]:
        return flows(self)


class If(Conditional):
    """Runs one of two branches. As in Shardy, it has no data-flow edges."""

    __slots__ = ()
    pred: Value = operand(_exactly(PREDICATE))
    true_branch: Region = region()
    false_branch: Region = region()

    def branch_for(self, selector: int) -> Region:
        return self.true_branch if selector else self.false_branch


class OptimizationBarrier(StableHloOp):
    """The identity, but no computation may be moved across it."""

    __slots__ = ()
    values: Sequence[Value] = operands(_TENSOR_OR_TOKEN)
    syntax = "attr-dict `` custom<BarrierOperands>"
    derives_dynamic_shapes = True

    def infer(self) -> Sequence[Type]:
        return self.operand_types

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        return inferred is written

    def data_flow_edges(self) -> Sequence[DataFlowEdge]:
        return [DataFlowEdge(((self, result.index),), (result,)) for result in self.results]

    def viewed_operand(self, index: int) -> int | None:
        return index

    def flops(self) -> int:
        return 0

    # Not `evaluate`: constant folding would then see through the barrier.
    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return operands

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        held = iter(OptimizationBarrier(list(filter(None, tangents))).results)
        return [tangent and next(held) for tangent in tangents]

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        return self.jvp(emit, cotangents)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return OptimizationBarrier(batch.operands).results


def _difference(found: Sequence[Type], wanted: Sequence[Type]) -> tuple[str, str] | None:
    """How two lists of types first differ, as words for each side."""
    if len(found) != len(wanted):
        return counted(len(found), "value"), str(len(wanted))
    for index, (a, b) in enumerate(zip(found, wanted)):
        if a is not b and not types_agree(a, b):
            return f"{a} as value {index}", str(b)
    return None


def _covering(types: Sequence[Type]) -> Type:
    """The most specific type that fits a value of any of `types`."""
    tensors = [type for type in types if isinstance(type, TensorType)]
    if not tensors or len(set(tensors)) == 1:
        return types[0]
    sizes = zip(*(type.shape for type in tensors))
    shape = [same[0] if len(set(same)) == 1 else DYNAMIC for same in sizes]
    limits = zip(*map(size_limits, tensors))
    bounds = [DYNAMIC if DYNAMIC in found else max(found) for found in limits]
    return bounded_tensor(shape, tensors[0].element_type, bounds)


def _check_one_type_each(count: int, types: Sequence[Type]) -> None:
    if count != len(types):
        problem = f"has {counted(count, 'operand')} and {counted(len(types), 'type')}"
        raise Error.at(None, f"each operand needs a type, but this op {problem}")


def _read_carried(
    draft: Draft, values: Sequence[ValueName], types: Sequence[Type] | OmittedTypes
) -> None:
    draft.operands += values
    if isinstance(types, OmittedTypes):
        draft.omit(types)
    else:
        _check_one_type_each(len(values), types)
        draft.operand_types = draft.result_types = types


class _Bindings(RegionHeader):
    def __init__(
        self,
        bindings: Sequence[tuple[ValueName, ValueName]] = (),
        types: Sequence[Type] | OmittedTypes = (),
    ) -> None:
        self.initial = [value for _, value in bindings]
        self.types = types
        if isinstance(types, OmittedTypes):
            super().__init__([Argument(name, None, like=value) for name, value in bindings])
        else:
            _check_one_type_each(len(bindings), types)
            super().__init__([Argument(name, type) for (name, _), type in zip(bindings, types)])


STABLEHLO.actions["loop_header"] = _Bindings


@STABLEHLO.directive
class LoopHeader(Directive):
    def read(self, draft: Draft, parsed: _Bindings) -> None:
        _read_carried(draft, parsed.initial, parsed.types)

    def write(self, op: While, printer: OpPrinter) -> str:
        if not op.operands:
            return "()"
        bindings = comma_separated(
            f"{printer.value(argument)} = {printer.value(initial)}"
            for argument, initial in zip(op.body.arguments, op.operands)
        )
        return f"({bindings}) : {comma_separated(op.operand_types)}"


@STABLEHLO.directive
class LoopRegions(Directive):
    def read(self, draft: Draft, parsed: list[Region]) -> None:
        draft.regions += parsed

    def write(self, op: While, printer: OpPrinter) -> str:
        cond, body = (printer.region(region, arguments=False) for region in op.regions)
        return f"{printer.newline()}cond {cond} do {body}"


@STABLEHLO.directive
class BarrierOperands(Directive):
    def read(self, draft: Draft, parsed: list[Any]) -> None:
        _read_carried(draft, *parsed or ((), ()))

    def write(self, op: Operation, printer: OpPrinter) -> str:
        if not op.operands:
            return "()"
        return f" {printer.values(op.operands)} : {comma_separated(op.operand_types)}"
