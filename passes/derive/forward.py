"""Forward mode: each op is followed by the ops that compute its tangents."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import Call
from meshir.dialects.sdy import ManualComputation
from meshir.dialects.stablehlo.building import or_zeros
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Derivatives, is_differentiable
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.derivative_rules import CUSTOM_VJP, custom_kind
from meshir.passes.derive import editing
from meshir.passes.derive.activity import active_values
from meshir.passes.derive.callees import Callees
from meshir.passes.derive.custom import rules_of


def push_forward(
    callees: Callees,
    block: Block,
    tangents: Mapping[Value, Value],
    outputs: Iterable[int] | None = None,
) -> Derivatives:
    """Add tangents to `block`, starting from the given ones. Gives those of what it returns."""
    forward = _Forward(callees, active_values(callees, block, tangents, outputs), dict(tangents))
    forward.run(block)
    return [forward.tangents.get(value) for value in block.terminator.operands]


def tangents_of(
    callees: Callees, op: Operation, emit: Builder, known: Mapping[Value, Value]
) -> Derivatives:
    """The tangents of the results of `op`, from those of its operands and of what it captures."""
    tangents = [known.get(value) for value in op.operands]
    if isinstance(op, hlo.Composite) and custom_kind(op):
        return _by_custom_rule(callees, op, emit, tangents)
    editing.check_static(op, "differentiated", op.derives_dynamic_shapes)
    captured = {value: known[value] for value in op.captured_values() if value in known}
    outcome = None if captured else op.jvp(emit, tangents)
    if (found := editing.rule_outcome(op, "jvp", emit, outcome, op.result_types)) is not None:
        return found
    if (block := editing.decomposition_of(op)) is None:
        target = f" for @{op.call_target_name}" if isinstance(op, hlo.CustomCall) else ""
        raise op.error(
            f"has no derivative rule{target}; give it a custom rule, or stop the gradient before it"
        )
    given = {value: tangent for value, tangent in zip(op.operands, tangents) if tangent}
    results = push_forward(callees, block, given | captured)
    editing.splice(block, emit)
    return results


def _by_custom_rule(
    callees: Callees, op: hlo.Composite, emit: Builder, tangents: Derivatives
) -> Derivatives:
    if op.composite_name == CUSTOM_VJP:
        raise op.error("has only a custom vjp rule, so it cannot be differentiated in forward mode")
    (rule,) = rules_of(op, callees.symbols)
    callees.used_jvp_rules[op] = None
    given = [or_zeros(t, x) for t, x in zip(tangents, op.operands) if is_differentiable(x.type)]
    call = emit.insert(Call(rule.sym_name, [*op.operands, *given], rule.function_type.results))
    found = iter(call.results[len(op.results) :])
    return [next(found) if is_differentiable(type) else None for type in op.result_types]


def active_carried(loop: hlo.While, active: set[Value]) -> list[int]:
    pairs = zip(loop.results, loop.body.arguments)
    return [result.index for result, argument in pairs if result in active or argument in active]


class _Forward:
    """Ops with regions get more operands and results, so the primal is computed only once."""

    def __init__(self, callees: Callees, active: set[Value], tangents: dict[Value, Value]) -> None:
        self.callees = callees
        self.active = active
        self.tangents = tangents

    def run(self, block: Block) -> None:
        for op in list(block):
            if self.active.isdisjoint(op.results):
                continue
            match op:
                case hlo.While():
                    self._loop(op)
                case hlo.Conditional():
                    self._bodies(op)
                case ManualComputation():
                    self._manual(op)
                case _:
                    self._apply_rule(op, block)

    def _apply_rule(self, op: Operation, block: Block) -> None:
        if not any(value in self.tangents for value in op.values_read()):
            return
        emit = editing.rule_builder(op, block, op.next)
        for result, tangent in zip(op.results, tangents_of(self.callees, op, emit, self.tangents)):
            if tangent is not None and result in self.active:
                self.tangents[result] = editing.annotated(emit, tangent, result.sharding, op)

    def _written_out(self, values: Sequence[Value], positions: Iterable[int]) -> list[Value]:
        return [or_zeros(self.tangents.get(values[i]), values[i]) for i in positions]

    def _loop(self, loop: hlo.While) -> None:
        carried = active_carried(loop, self.active)
        initial = self._written_out(loop.operands, carried)
        shardings = [loop.results[index].sharding for index in carried]
        for index, argument, result in zip(carried, *editing.add_carried(loop, initial, shardings)):
            self.tangents[loop.body.arguments[index]] = argument
            self.tangents[loop.results[index]] = result
        self.run(loop.body.block)
        editing.add_returned(loop.body.block, self._written_out(loop.body.returned, carried))

    def _manual(self, op: ManualComputation) -> None:
        arguments = [argument for argument in op.body.arguments if argument in self.active]
        positions, shardings = [argument.index for argument in arguments], op.in_shardings
        editing.add_operands(op, self._written_out(op.operands, positions))
        op.update(in_shardings=[*shardings, *(shardings[index] for index in positions)])
        for argument in arguments:
            self.tangents[argument] = op.body.block.add_argument(argument.type, argument.location)
        self._bodies(op)

    def _bodies(self, op: Operation) -> None:
        results = [result for result in op.results if result in self.active]
        for region in op.regions:
            self.run(region.block)
            tangents = self._written_out(region.returned, (result.index for result in results))
            editing.add_returned(region.block, tangents)
        types, shardings = [r.type for r in results], [r.sharding for r in results]
        self.tangents.update(zip(results, editing.add_results(op, types, shardings)))
