"""Reverse mode: a sweep over the ops, last first, that turns cotangents of results into those of
operands. The new ops use the primal values directly.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import Call
from meshir.dialects.sdy import ManualComputation
from meshir.dialects.stablehlo import building
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Derivatives, is_differentiable
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.derivative_rules import CUSTOM_VJP, custom_kind
from meshir.passes.derive import editing, reverse_regions
from meshir.passes.derive.activity import active_values
from meshir.passes.derive.callees import Callees
from meshir.passes.derive.custom import rules_of
from meshir.passes.derive.forward import tangents_of

Pairs = Iterable[tuple[Value, Value | None]]  # primals, each with a term of its cotangent


def pull_back(
    callees: Callees,
    block: Block,
    inputs: Sequence[Value],
    cotangents: Derivatives,
    transposing: frozenset[Hashable] = frozenset(),
) -> Derivatives:
    """The cotangents of `inputs`, from those of what `block` returns. They are made at its end."""
    outputs = [index for index, cotangent in enumerate(cotangents) if cotangent]
    reverse = Reverse(callees, active_values(callees, block, inputs, outputs), transposing)
    end = block.terminator
    return reverse.through(block, Builder.before(end), zip(end.operands, cotangents), inputs)


class Reverse:
    """`transposing` has the signatures of the ops whose `jvp` rules this sweep is within."""

    def __init__(
        self, callees: Callees, active: set[Value], transposing: frozenset[Hashable]
    ) -> None:
        self.callees = callees
        self.active = active
        self.transposing = transposing

    def through(
        self, block: Block, emit: Builder, seeds: Pairs, inputs: Sequence[Value]
    ) -> Derivatives:
        """Sweep over `block`, building at `emit`, and give the cotangents of `inputs`."""
        ops, cotangents = list(reversed(block)), dict[Value, Value]()
        self._accumulate(cotangents, emit, seeds)
        for op in ops:
            given = [cotangents.pop(result, None) for result in op.results]
            if any(given):
                here = editing.rule_builder(op, emit.block, emit.anchor)
                self._accumulate(cotangents, here, self._visit(op, here, given))
        return [cotangents.get(value) for value in inputs]

    def _accumulate(self, cotangents: dict[Value, Value], emit: Builder, terms: Pairs) -> None:
        for primal, term in terms:
            if term is not None and primal in self.active:
                known = cotangents.get(primal)
                cotangents[primal] = emit.place(_sum(known, term) if known else term)

    def _visit(self, op: Operation, emit: Builder, given: Derivatives) -> Pairs:
        match op:
            case hlo.While():
                return reverse_regions.of_loop(self, op, emit, given)
            case hlo.Conditional():
                return reverse_regions.of_branches(self, op, emit, given)
            case ManualComputation():
                return reverse_regions.of_manual(self, op, emit, given)
        shardings = editing.cotangent_shardings(result.sharding for result in op.results)
        given = [g and editing.annotated(emit, g, s, op) for g, s in zip(given, shardings)]
        if isinstance(op, hlo.Composite) and custom_kind(op) == CUSTOM_VJP:
            return self._by_custom_rule(op, emit, given)
        if not custom_kind(op) and self.active.isdisjoint(op.captured_values()):
            editing.check_static(op, "differentiated", op.derives_dynamic_shapes)
            outcome = op.vjp(emit, given, [value in self.active for value in op.operands])
            terms = editing.rule_outcome(op, "vjp", emit, outcome, op.operand_types)
            if terms is not None:
                return zip(op.operands, terms)
        return self._by_transposing(op, emit, given)

    def _by_custom_rule(self, op: hlo.Composite, emit: Builder, given: Derivatives) -> Pairs:
        forward, backward = rules_of(op, self.callees.symbols)
        call = Call(forward.sym_name, op.operands, forward.function_type.results)
        Builder.before(op).insert(call)
        count = len(op.results)
        pairs = [(g, y) for g, y in zip(given, call.results) if is_differentiable(y.type)]
        arguments = [*call.results[count:], *(building.or_zeros(*pair) for pair in pairs)]
        terms = emit.insert(Call(backward.sym_name, arguments, backward.function_type.results))
        for old, new in zip(op.results, call.results):
            old.replace_uses(new)
        op.erase()
        return zip((x for x in call.operands if is_differentiable(x.type)), terms.results)

    def _by_transposing(self, op: Operation, emit: Builder, given: Derivatives) -> Pairs:
        """Tangents are linear in one another, so their own vjp, at zero, is that of `op`."""
        if op.signature() in self.transposing:
            raise op.error("is applied to tangents by its own jvp rule, so it needs a vjp rule too")
        used = dict.fromkeys(op.values_read())
        inputs = [value for value in used if value in self.active]
        block = Block(value.type for value in inputs)
        linear = editing.rule_builder(op, block)
        tangents = tangents_of(self.callees, op, linear, dict(zip(inputs, block.arguments)))
        pairs = [(t, cotangent) for t, cotangent in zip(tangents, given) if t and cotangent]
        end = linear.insert(hlo.Return([tangent for tangent, _ in pairs]))
        within = self.transposing | {op.signature()}
        terms = pull_back(self.callees, block, block.arguments, [g for _, g in pairs], within)
        end.set_operands(filter(None, terms))
        self.callees.remove_dead(block)
        for argument, value in zip(block.arguments, inputs):
            if argument.uses:
                argument.replace_uses(emit.place(building.full_like(value, 0)))
        editing.splice(block, emit)
        return zip(inputs, terms)


def _sum(known: Value, term: Value) -> Value:
    """A block among zeros is added in place: a scan would otherwise take quadratic time."""
    match term.op:
        case hlo.DynamicUpdateSlice(x, block, starts) if x.constant and not any(x.constant.data):
            old = hlo.DynamicSlice(known, starts, block.shape).result
            return hlo.DynamicUpdateSlice(known, hlo.Add(old, block).result, starts).result
    return hlo.Add(known, term).result
