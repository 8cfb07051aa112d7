"""Batching: a copy of a function that works on a whole batch at once.

A value is mapped if it differs along the batch. Its copy then has the batch as dimension 0, so the
two types tell whether it is.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import Call, Func, Return
from meshir.dialects.stablehlo import building, looping
from meshir.ir.attributes import Dictionary, SymbolRef
from meshir.ir.blocks import Block, Region, ValueMap
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Batch, batched_type
from meshir.ir.limits import MAX_CALL_DEPTH
from meshir.ir.operation import Operation
from meshir.ir.sharding import OPEN_DIM, SHARDING, SHARDING_RULE, TensorSharding
from meshir.ir.types import TensorType, TupleType, Type
from meshir.ir.values import Value
from meshir.passes.derivative_rules import LOST_RULES, RULE_KEYS, custom_kind
from meshir.passes.derive import batching_control, editing
from meshir.passes.derive.callees import HARMLESS_EFFECTS, Callees, reachable
from meshir.passes.derive.custom import let_shardings_through, rules_of
from meshir.passes.derive.mapped_values import surely_mapped


class Batcher:
    """`copies` takes each value of the source to its latest copy."""

    def __init__(self, callees: Callees, size: int) -> None:
        self.callees = callees
        self.size = size
        self.copies: ValueMap = {}
        self._variants: dict[tuple[Func, tuple[Type, ...], bool], str] = {}
        self._made: dict[str, Func] = {}
        self._depth = 0
        self._surely_mapped: dict[tuple[Value, ...], set[Value]] = {}

    def body(self, source: Block, emit: Builder, arguments: Sequence[Value]) -> list[Value]:
        """Copy the ops of `source` to `emit`, and give the copies of what it returns."""
        self.copies.update(zip(source.arguments, arguments))
        *ops, end = source
        for op in ops:
            self.copies.update(zip(op.results, self._visit(op, emit)))
        return [self.copies[value] for value in end.operands]

    def is_mapped(self, source: Value) -> bool:
        return self.copies[source].type is not source.type

    def surely_mapped_around(self, op: Operation) -> set[Value]:
        function = op.enclosing(Func)
        arguments = tuple(filter(self.is_mapped, function.arguments if function else ()))
        if arguments not in self._surely_mapped:
            self._surely_mapped[arguments] = surely_mapped(self.callees, arguments)
        return self._surely_mapped[arguments]

    def repeated(self, value: Value) -> Value:
        """A value that is not mapped, once for each element of the batch."""
        if isinstance(value.type, TupleType):
            members = (hlo.GetTupleElement(value, i).result for i in range(len(value.type.members)))
            return hlo.Tuple([self.repeated(member) for member in members]).result
        return building.repeat(value, self.size) if isinstance(value.type, TensorType) else value

    def extended(self, sharding: TensorSharding | None, at: int = 0) -> TensorSharding | None:
        """The new dimension is open, so that propagation decides it."""
        if sharding is None or sdy.resolve_mesh(sharding, self.callees.symbols).is_maximal:
            return sharding
        return sharding.replace(dims=(*sharding.dims[:at], OPEN_DIM, *sharding.dims[at:]))

    def _shardings(
        self, shardings: Iterable[TensorSharding | None], old: Iterable[Value], new: Iterable[Value]
    ) -> editing.Shardings:
        return [s if a.type is b.type else self.extended(s) for s, a, b in zip(shardings, old, new)]

    def conformed(self, values: Iterable[Value], types: Iterable[Type]) -> list[Value]:
        """`values`, repeated where `types` have a batch that they lack."""
        return [v if v.type is type else self.repeated(v) for v, type in zip(values, types)]

    def mapped_types(self, values: Iterable[Value]) -> list[Type]:
        return [batched_type(value.type, self.size) for value in values]

    def drop_unused_functions(self, root: Func) -> None:
        """Trial runs over loops may have made variants that nothing calls in the end."""
        symbols = self.callees.symbols
        for function in set(self._made.values()) - reachable(symbols.root, [root]):
            symbols.erase(function)

    def _visit(self, op: Operation, outer: Builder) -> Sequence[Value]:
        emit = editing.rule_builder(op, outer.block, outer.anchor)
        captured = op.captured_values()
        is_mapped = any(map(self.is_mapped, op.operands + captured))
        if not is_mapped and self._can_be_shared(op):
            return outer.insert(op.clone(self.copies)).results
        editing.check_static(op, "batched", needs_only_ranks=True)
        operands = [self.copies[value] for value in op.operands]
        if (results := self._structured(op, emit, operands)) is None:
            results = self._plain(op, emit, operands, captured)
        shardings = self._shardings((r.sharding for r in op.results), op.results, results)
        if (made := results and results[0].op) and list(made.results) == list(results):
            is_bare = not any(result.sharding or result.uses for result in results)
            if is_bare and SHARDING in op.attributes:
                made.set_result_shardings(shardings)
        return [editing.annotated(emit, *pair, op) for pair in zip(results, shardings)]

    def _can_be_shared(self, op: Operation) -> bool:
        """Whether one run serves the whole batch, as for an assertion, but not for `rng`."""
        if self.callees.effects.of(op) <= HARMLESS_EFFECTS:
            return True
        gives_data = self.mapped_types(op.results) != list(op.result_types)
        return not (gives_data or op.regions or op.callees())

    def _structured(
        self, op: Operation, emit: Builder, operands: Sequence[Value]
    ) -> Sequence[Value] | None:
        match op:
            case hlo.While():
                return batching_control.of_loop(self, op, emit, operands)
            case hlo.Conditional():
                return batching_control.of_branches(self, op, emit, operands[0])
            case sdy.Computation():
                return self._computation(op, emit, operands)
            case hlo.Composite() if custom_kind(op):
                return self._custom(op, emit, operands)
            case Call() | hlo.Composite():
                # A back end knows a composite by its name, and would not expect the batch.
                name = self._variant(op, op.callees()[0], [value.type for value in operands])
                types = self._made[name].function_type.results
                return emit.insert(Call(name, operands, types)).results
            case sdy.ShardingGroup():
                # The members of a group have one shape, so the mapped ones form another.
                emit.insert(sdy.ShardingGroup(operands[0], op.group_id + self._group_offset))
                return ()
        return None

    @cached_property
    def _group_offset(self) -> int:
        ops = self.callees.symbols.root.walk()
        ids = [op.group_id for op in ops if isinstance(op, sdy.ShardingGroup)]
        return max(ids) - min(ids) + 1

    def _plain(
        self, op: Operation, emit: Builder, operands: Sequence[Value], captured: Sequence[Value]
    ) -> Sequence[Value]:
        editing.check_static(op, "batched", op.derives_dynamic_shapes)
        if not any(map(self.is_mapped, captured)):
            local = op.clone({value: self.copies[value] for value in captured}) if captured else op
            results = self._by_rule(Batch(local, operands, self), emit)
            if captured:
                local.erase()
            if results is not None:
                return results
        if ordered := [e.name for e in self.callees.effects.of(op) - HARMLESS_EFFECTS if e.ordered]:
            raise op.error(
                f"cannot be batched: it has no batching rule, and its ordered effect "
                f"'{min(ordered)}' would be reordered among the elements of the batch"
            )
        if (block := editing.decomposition_of(op)) is None:
            return batching_control.one_by_one(self, op, emit, op.operands + list(captured))
        results = self.body(block, emit, ())
        editing.discard(block)
        return results

    def _by_rule(self, batch: Batch, emit: Builder) -> Sequence[Value] | None:
        op, types = batch.op, batch.result_types()
        outcome = op.batch(emit, batch)
        if outcome is None and op.is_elementwise and not op.own_effects():
            operands = batch.all_mapped()
            widest = max(operands, key=lambda x: x.rank)
            outcome = batch.rebuilt([building.broadcast_like(x, widest) for x in operands])
        if outcome is not None and not isinstance(outcome, Value):
            # A rule may leave a result unmapped.
            for index, (new, old) in enumerate(zip(outcome, op.results)):
                if new is None:
                    raise op.error(f"has a batching rule that gives nothing as value {index}")
                types[index] = old.type if new.type is old.type else types[index]
        results = editing.rule_outcome(op, "batching", emit, outcome, types)
        return None if results is None else list(filter(None, results))

    def _computation(
        self, op: sdy.Computation, emit: Builder, operands: Sequence[Value]
    ) -> Sequence[Value]:
        source = op.regions[0]
        types = [
            batched_type(argument.type, self.size) if self.is_mapped(value) else argument.type
            for argument, value in zip(source.arguments, op.operands)
        ]
        inner = looping.new_block(types, op.location)
        returned = self.body(source.block, inner, inner.block.arguments)
        inner.insert(sdy.Return(returned))
        types = [
            batched_type(result.type, self.size) if self.is_mapped(value) else result.type
            for result, value in zip(op.results, source.returned)
        ]
        copy = op.create(operands, types, op.attributes, [Region(inner.block)])
        for field, old, new in (
            ("in_shardings", op.operands, operands),
            ("out_shardings", op.results, copy.results),
        ):
            if shardings := getattr(op, field):
                copy.update(**{field: self._shardings(shardings, old, new)})
        return emit.insert(copy).results

    def _custom(
        self, op: hlo.Composite, emit: Builder, operands: Sequence[Value]
    ) -> Sequence[Value]:
        """With everything mapped, the batched rules fit the batched function as before."""

        def batched(function: Func) -> str:
            types = [batched_type(type, self.size) for type in function.function_type.inputs]
            return self._variant(op, function.sym_name, types, maps_all=True)

        attributes = op.composite_attributes
        if LOST_RULES not in attributes:
            rules = zip(RULE_KEYS[op.composite_name], rules_of(op, self.callees.symbols))
            attributes = Dictionary.of({key: SymbolRef(batched(rule)) for key, rule in rules})
        copy = op.rebuild(
            self.conformed(operands, self.mapped_types(op.operands)),
            self.mapped_types(op.results),
            decomposition=batched(self.callees.symbols.get(op.decomposition, Func)),
            composite_attributes=attributes,
        )
        emit.insert(copy)
        if SHARDING_RULE in op.attributes:
            let_shardings_through(copy, self.callees.symbols)
        return copy.results

    def _variant(
        self, call: Operation, name: str, types: Sequence[Type], maps_all: bool = False
    ) -> str:
        """The name of the copy of a function that takes `types`."""
        source = self.callees.callee(call, name, "batched")
        key = source, tuple(types), maps_all
        if key in self._variants:
            return self._variants[key]
        if self._depth >= MAX_CALL_DEPTH:
            raise call.error(f"cannot be batched: calls nest more than {MAX_CALL_DEPTH} deep")
        # The name is taken first, as a custom rule may well use the function that it is for.
        emit = looping.new_block(types, source.location)
        function = Func.around(f"{name}_vmap", emit.block)
        function.location = source.location
        self._variants[key] = self.callees.symbols.insert(function)
        self._made[function.sym_name] = function
        outer, self.copies = self.copies, {}
        self._depth += 1
        returned = self.body(source.body.block, emit, emit.block.arguments)
        self._depth -= 1
        self.copies = outer
        if maps_all:
            returned = self.conformed(returned, self.mapped_types(source.body.returned))
        emit.insert(Return(returned))
        function.update_type()
        function.update(no_inline=source.no_inline)
        function.set_attribute(LOST_RULES, source.attributes.get(LOST_RULES))
        ins, outs = source.input_shardings(), source.output_shardings()
        function.set_argument_shardings(self._shardings(ins, source.arguments, function.arguments))
        function.set_output_shardings(self._shardings(outs, source.body.returned, returned))
        return function.sym_name
