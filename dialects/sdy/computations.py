"""Ops with a body: named computations, and manual ones, whose body works on local shards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from meshir.dialects.sdy.attributes import ManualAxes
from meshir.dialects.sdy.base import MANUAL_AXES, SDY, SHARDINGS, SdyOp
from meshir.dialects.sdy.manual_axes import (
    global_type,
    local_type,
    with_manual_axes,
    without_manual_axes,
)
from meshir.dialects.sdy.mesh import resolve_mesh, unknown_axis_problem
from meshir.dialects.sdy.sharding_checks import Fault, check_shardings, check_unbound, checked_mesh
from meshir.ir.blocks import Region
from meshir.ir.diagnostics import Error
from meshir.ir.fields import attribute, operands, region, result_types
from meshir.ir.flow import DataFlowEdge, Run, flows
from meshir.ir.kinds import STRING
from meshir.ir.layout import Scope
from meshir.ir.sharding import Mesh, ShardingPerValue, TensorSharding, fill_open
from meshir.ir.spelling import comma_separated, counted, quoted
from meshir.ir.symbols import SymbolTable
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.types import DYNAMIC, TensorType, Type
from meshir.ir.values import BlockArgument, Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

Shardings = tuple[TensorSharding, ...]


class Return(SdyOp):
    """Ends the body of a named or manual computation."""

    __slots__ = ()
    values: Sequence[Value] = operands()
    syntax = "attr-dict ($values^ `:` type($values))?"
    is_terminator = True


class Computation(SdyOp, abstract=True):
    """Operands flow into the body's arguments, and what it returns into the results."""

    __slots__ = ()
    is_isolated = True

    def runs(self) -> Sequence[Run]:
        return (Run(self.regions[0], 1, self.operands, self.results),)

    def data_flow_edges(self) -> Sequence[DataFlowEdge]:
        return flows(self)

    def result_sharding(self, index: int) -> TensorSharding | None:
        return self._stored_sharding("out_shardings", index)

    def _stored_sharding(self, key: str, index: int) -> TensorSharding | None:
        stored = self.attributes.entries.get(key)
        return stored.get(index) if isinstance(stored, ShardingPerValue) else None

    def verify_before_regions(self, symbols: SymbolTable) -> None:
        body = self.regions[0]
        end = body.block.terminator
        if not isinstance(end, Return):
            error = self.error(f"body must end with 'sdy.return', not '{end.name}'")
            raise error.note(end.location, "the body ends here")
        if len(body.arguments) != len(self.operands):
            taken = counted(len(body.arguments), "argument")
            raise self.error(f"has {counted(len(self.operands), 'operand')}, but its body {taken}")
        if len(end.operands) != len(self.results):
            returned = f"its body returns {counted(len(end.operands), 'value')}"
            error = self.error(f"has {counted(len(self.results), 'result')}, but {returned}")
            raise error.note(end.location, "the body ends here")


class NamedComputation(Computation):
    """A group of ops under a name: a call with its callee written in place."""

    __slots__ = ()
    label: str = attribute(STRING, key="name")
    inputs: Sequence[Value] = operands()
    body: Region = region()
    in_shardings: Shardings | None = attribute(SHARDINGS, default=None)
    out_shardings: Shardings | None = attribute(SHARDINGS, default=None)
    syntax = """
        `` `<` $label `>` `` `(` $inputs `)`
        (`in_shardings` `` `=` `` $in_shardings^)? (`out_shardings` `` `=` `` $out_shardings^)?
        custom<ComputationBody> attr-dict `:` functional-type(operands, results)
    """

    def infer(self) -> Sequence[Type]:
        return self.body.signature[1]

    def default_argument_types(self, symbols: SymbolTable) -> Sequence[Type]:
        return self.operand_types

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        return inferred is written

    def verify_before_regions(self, symbols: SymbolTable) -> None:
        super().verify_before_regions(symbols)
        for value, argument in zip(self.operands, self.body.arguments):
            if value.type is not argument.type:
                raise self.error(
                    f"passes {value.type} as operand {argument.index}, but its body takes "
                    f"{argument.type}"
                ).note(argument.location, "the argument is declared here")

    def verify_in_context(self, symbols: SymbolTable) -> None:
        if (shardings := self.in_shardings) is not None:
            check_shardings(self, "in_shardings", shardings, "operand", self.operand_types, symbols)
        if (shardings := self.out_shardings) is not None:
            check_shardings(self, "out_shardings", shardings, "result", self.result_types, symbols)

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return machine.run_region(self.body, operands)

    def argument_sharding(self, argument: BlockArgument) -> TensorSharding | None:
        return self._stored_sharding("in_shardings", argument.index)

    def set_argument_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        self.set_attribute("in_shardings", fill_open(shardings, self.operand_types))

    def set_result_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        self.set_attribute("out_shardings", fill_open(shardings, self.result_types))


class ManualComputation(Computation):
    """Runs its body on each shard along `manual_axes`; the other axes stay free to propagate.

    A manual axis that an in or out sharding leaves out is replicated there.
    """

    __slots__ = ()
    inputs: Sequence[Value] = operands()
    in_shardings: Shardings = attribute(SHARDINGS)
    out_shardings: Shardings = attribute(SHARDINGS)
    manual_axes: tuple[str, ...] = attribute(MANUAL_AXES)
    body: Region = region()
    types: Sequence[Type] = result_types()
    syntax = """
        `(` $inputs `)` `in_shardings` `` `=` `` $in_shardings
        `out_shardings` `` `=` `` $out_shardings `manual_axes` `` `=` `` $manual_axes
        custom<ComputationBody> attr-dict `:` functional-type(operands, results)
    """

    def bound_axes(self) -> tuple[str, ...]:
        stored = self.attributes.get("manual_axes")
        return stored.names if isinstance(stored, ManualAxes) else ()

    def mesh(self, symbols: SymbolTable) -> Mesh | None:
        """The mesh of the shardings, the empty one only if all are on it; None without any."""
        mesh = None
        for sharding in chain(self.in_shardings, self.out_shardings):
            if not (mesh := resolve_mesh(sharding, symbols)).is_empty:
                break
        return mesh

    def manual_scope(self, symbols: SymbolTable) -> Scope | None:
        for sharding in chain(self.in_shardings, self.out_shardings):
            if not (mesh := checked_mesh(self, "sharding", sharding, symbols)).is_empty:
                self._check_one_mesh(mesh, symbols)
                return Scope(mesh, sharding.mesh, frozenset(self.manual_axes))
        return None

    def default_argument_types(self, symbols: SymbolTable) -> Sequence[Type]:
        ins, types = self.in_shardings, self.operand_types
        check_shardings(self, "in_shardings", ins, "operand", types, symbols)
        return [
            self._local_type(f"operand {index}", sharding, resolve_mesh(sharding, symbols), type)[0]
            for index, (sharding, type) in enumerate(zip(ins, types))
        ]

    def default_types(self, symbols: SymbolTable) -> Sequence[Type]:
        outs, types = self.out_shardings, self.body.signature[1]
        check_shardings(self, "out_shardings", outs, "result", types, symbols)
        return [
            global_type(type, sharding, resolve_mesh(sharding, symbols), self.manual_axes)
            if isinstance(type, TensorType)
            else type
            for sharding, type in zip(outs, types)
        ]

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return machine.run_manual(self, operands)

    def argument_sharding(self, argument: BlockArgument) -> TensorSharding | None:
        """The in sharding as the body sees it: without the manual axes."""
        outer = self._stored_sharding("in_shardings", argument.index)
        return outer and without_manual_axes(outer, self.bound_axes())

    def set_argument_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        """The shardings name free axes, which go behind the manual ones."""
        manual = self.manual_axes
        pairs = zip(shardings, self.in_shardings, strict=True)
        self.update(
            in_shardings=[with_manual_axes(new, old, manual) if new else old for new, old in pairs]
        )

    def set_result_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        pairs = zip(shardings, self.out_shardings, strict=True)
        self.update(out_shardings=[new or old for new, old in pairs])

    def verify_before_regions(self, symbols: SymbolTable) -> None:
        super().verify_before_regions(symbols)
        check_unbound(self, "manual_axes", self.manual_axes)

    def verify_in_context(self, symbols: SymbolTable) -> None:
        ins, outs = self.in_shardings, self.out_shardings
        check_shardings(self, "in_shardings", ins, "operand", self.operand_types, symbols)
        check_shardings(self, "out_shardings", outs, "result", self.result_types, symbols)
        if (mesh := self.mesh(symbols)) is None:
            return
        if self.manual_axes:
            self._check_one_mesh(mesh, symbols)
        for noun, shardings, outer, inner in (
            ("operand", ins, self.operands, self.body.arguments),
            ("result", outs, self.results, self.body.returned),
        ):
            for index, sharding in enumerate(shardings):
                subject = f"{noun} {index}"
                self._check_manual_axes_lead(subject, sharding)
                self._check_local_type(subject, sharding, mesh, outer[index].type, inner[index])

    def _check_one_mesh(self, mesh: Mesh, symbols: SymbolTable) -> None:
        shardings = dict.fromkeys((*self.in_shardings, *self.out_shardings))
        meshes = {s: checked_mesh(self, "sharding", s, symbols) for s in shardings}
        first = next(s for s in shardings if meshes[s] is mesh)
        for sharding, other in meshes.items():
            if other is not mesh and not other.is_empty:
                raise self.error(
                    f"needs one mesh for all in and out shardings, but {first.spell_body()} and "
                    f"{sharding.spell_body()} are on different ones"
                )
        for name in self.manual_axes:
            if name not in mesh.sizes:
                problem = unknown_axis_problem(name, mesh, first.mesh)
                raise Fault(problem, quoted(name), True).error(self, "manual_axes")

    def _check_manual_axes_lead(self, subject: str, sharding: TensorSharding) -> None:
        manual = self.manual_axes
        for index, dim in enumerate(sharding.dims):
            right = tuple(sorted(dim.axes, key=lambda axis: axis.name not in manual))
            if right != dim.axes:
                problem = (
                    f"manual axes must come before free ones, but dimension {index} is {dim}; "
                    f"write {dim.replace(axes=right)}"
                )
                fault = Fault(problem, str(dim))
                raise fault.error(self, f"sharding of {subject}", sharding.spell_body())

    def _check_local_type(
        self, subject: str, sharding: TensorSharding, mesh: Mesh, outer: Type, inner: Value
    ) -> None:
        expected, reason = self._local_type(subject, sharding, mesh, outer)
        is_tensor = isinstance(outer, TensorType) or isinstance(inner.type, TensorType)
        if is_tensor and inner.type is not expected:
            raise self._wrong_local_type(subject, outer, expected, inner, reason)

    def _local_type(
        self, subject: str, sharding: TensorSharding, mesh: Mesh, outer: Type
    ) -> tuple[Type, str]:
        """The type in the body, and the reason for it."""
        if not isinstance(outer, TensorType):
            return outer, "it is not split"
        steps = []
        for dim, (size, axes) in enumerate(zip(outer.shape, sharding.dim_axes)):
            manual = [axis for axis in axes if axis.name in self.manual_axes]
            if not manual or size == DYNAMIC:
                continue
            parts = math.prod(axis.size_in(mesh) for axis in manual)
            factors = " x ".join(f"{axis}={axis.size_in(mesh)}" for axis in manual)
            if size % parts:
                raise self.error(
                    f"{subject}: manual axes must split a dimension evenly, but dimension {dim} of "
                    f"{outer} has size {size} and is split {parts} ways ({factors})"
                )
            steps.append(f"dimension {dim} is {size} / ({factors}) = {size // parts}")
        reason = comma_separated(steps) or "no manual axis splits it"
        return local_type(outer, sharding, mesh, self.manual_axes), reason

    def _wrong_local_type(
        self, subject: str, outer: Type, expected: Type, inner: Value, reason: str
    ) -> Error:
        is_operand = subject.startswith("operand")
        error = self.error(
            f"{subject} is {outer}, so the body must {'take' if is_operand else 'return'} "
            f"{expected}, not {inner.type}: {reason}"
        )
        if is_operand:
            return error.note(inner.location, "the argument is declared here")
        return error.note(self.body.block.terminator.location, "the body ends here")


@SDY.directive
class ComputationBody(Directive):
    """`(%x: tensor<f32>) { ... }`"""

    opens_region = True

    def read(self, draft: Draft, parsed: list[Any]) -> None:
        draft.regions.append(parsed[1])

    def write(self, op: Computation, printer: OpPrinter) -> str:
        body = op.regions[0]
        arguments = comma_separated(map(printer.argument, body.arguments))
        return f"({arguments}) {printer.region(body, arguments=False)}"
