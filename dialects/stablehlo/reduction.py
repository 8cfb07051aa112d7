"""Applying a region of scalars across a tensor: `reduce` and `map`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.arithmetic import Arithmetic, region_flops
from meshir.dialects.stablehlo.base import (
    STABLEHLO,
    TENSOR,
    bounded_tensor,
    bounds_of,
    is_scalar,
    same_elements,
)
from meshir.dialects.stablehlo.combiner import (
    accumulator_elements,
    binary_combiner,
    combined_by,
    combining_op,
    verify_combiner,
)
from meshir.dialects.stablehlo.pointwise import Monoid, is_splat_of
from meshir.dialects.stablehlo.reducer import Arrays, Reducer
from meshir.dialects.stablehlo.rules import reducing
from meshir.ir.arrays import Array
from meshir.ir.attributes import Dictionary
from meshir.ir.blocks import Region
from meshir.ir.builder import Builder
from meshir.ir.dense import DenseElements
from meshir.ir.derivatives import Batch, Derivatives, Derived, shifted
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.fields import attribute, operands, region
from meshir.ir.kinds import I64_ARRAY
from meshir.ir.operation import Operation
from meshir.ir.sharding_rule import (
    FactorKind,
    PropagationClass,
    RuleBuilder,
    ShardingRule,
    pointwise_rule,
)
from meshir.ir.spelling import bracketed, comma_separated, counted
from meshir.ir.syntax import (
    Argument,
    Directive,
    Draft,
    OmittedTypes,
    OpPrinter,
    RegionHeader,
    ValueName,
)
from meshir.ir.types import FunctionType, TensorType, Type, element_type_of, spell_function_type
from meshir.ir.values import Value
from meshir.ir.versions import shardy

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["Map", "Reduce"]


class Reduction(Arithmetic, abstract=True):
    """Combines elements of several tensors in step. `body` sets the results' element types."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    init_values: Sequence[Value] = operands(TENSOR)

    if TYPE_CHECKING:  # fields, which each op declares in its own order

        @property
        def body(self) -> Region: ...

    @property
    def monoid(self) -> Monoid | None:
        """The op, such as an `Add`, if applying that is all the body does."""
        found = combining_op(self.body)
        return found if isinstance(found, Monoid) else None

    @property
    def starts_from_identity(self) -> bool:
        """Whether the body is a monoid, and the initial value changes nothing under it."""
        monoid, initial = self.monoid, self.init_values[0]
        if monoid is None or initial.type is not monoid.result.type:
            return False
        return is_splat_of(initial, monoid.identity(initial.element_type))

    def check_body(self, kept_sizes: Sequence[int]) -> None:
        inputs, initial = ([v.tensor_type for v in vs] for vs in (self.inputs, self.init_values))
        verify_combiner(self, self.body, inputs, initial, kept_sizes)

    def result_types_like(self, shape: Sequence[int], bounds: Sequence[int]) -> list[TensorType]:
        return [bounded_tensor(shape, each, bounds) for each in accumulator_elements(self.body)]

    def start(self, machine: Machine, arrays: Sequence[Array]) -> tuple[Reducer, Arrays, Arrays]:
        """The means to run the body, and the inputs and initial values as it takes them."""
        reducer, count = Reducer(self, machine, self.body), len(arrays) // 2
        return reducer, reducer.enter(arrays[:count]), reducer.enter(arrays[count:])

    def batched_operands(self, batch: Batch) -> list[Value] | None:
        """None if an initial value is mapped, as those must be scalars."""
        count = len(self.inputs)
        if any(batch.is_mapped[count:]) or self.init_values[0].rank:
            return None
        return [*batch.all_mapped()[:count], *batch.operands[count:]]


class Reduce(Reduction):
    """Combines all elements along `dimensions`, which the results lack."""

    __slots__ = ()
    dimensions: tuple[int, ...] = attribute(I64_ARRAY)
    body: Region = region()
    syntax = "`` custom<ReduceSyntax>"
    derives_dynamic_shapes = True

    @staticmethod
    def of(cls: type[Operation], x: Value, initial: Value, dimensions: Sequence[int]) -> Reduce:
        """`Reduce.of(Add, x, zero, [1])`."""
        return Reduce([x], [initial], tuple(dimensions), binary_combiner(cls, initial.element_type))

    def kept(self, entries: Sequence[int]) -> list[int]:
        """Of one entry for each dimension of the inputs, those that the results keep."""
        reduced = set(self.dimensions)
        return [entry for dim, entry in enumerate(entries) if dim not in reduced]

    def verify(self) -> None:
        shape = self.common_shape("inputs", self.inputs)
        self.check_dims("dimensions", self.dimensions, len(shape))
        self.check_body(self.kept(shape))

    def infer(self) -> list[TensorType]:
        source = self.inputs[0].tensor_type
        return self.result_types_like(self.kept(source.shape), self.kept(bounds_of(source)))

    def execute(self, machine: Machine, operands: Sequence[Array]) -> list[Array]:
        reducer, inputs, initial = self.start(machine, operands)
        return reducer.leave(reducer.reduce(inputs, initial, self.dimensions))

    def fold(self) -> Value | DenseElements | None:
        if len(self.results) != 1:
            return None
        (x,), type, initial = self.inputs, self.result.tensor_type, self.init_values[0].constant
        if not self.dimensions:
            return self.unchanged(x, self.starts_from_identity)
        has_nothing = any(x.shape[dim] == 0 for dim in self.dimensions)
        if has_nothing and type.is_static and initial and initial.type is type.with_shape(()):
            return DenseElements.from_bytes(type, initial.data)
        return None

    def static_flops(self) -> int:
        return math.prod(self.inputs[0].shape) * region_flops(self.body)

    def sharding_rule(self) -> ShardingRule:
        rule, count, shape = RuleBuilder(self), len(self.results), self.inputs[0].shape
        places = {dim: place for place, dim in enumerate(self.kept(range(len(shape))))}
        for dim, size in enumerate(shape):
            kind = FactorKind.PLAIN if dim in places else FactorKind.REDUCTION
            rule.add(size, [dim] * count, places.get(dim), kind)
        return rule.build()

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        combine = combined_by(self.body)
        if combine in (hlo.Maximum, hlo.Minimum):
            return reducing.extreme_jvp(self, tangents)
        return build.linear(self, emit, tangents) if combine is hlo.Add else None

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        if combined_by(self.body) is not hlo.Add or self.init_values[0].rank:
            return None
        cotangent, x = build.sole(cotangents), self.inputs[0]
        spread = build.broadcast_like(
            build.convert(cotangent, x.element_type), x, self.kept(range(x.rank))
        )
        initial = reducing.initial_cotangent(self, cotangent) if wanted[1] else None
        return spread if wanted[0] else None, initial

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        operands = self.batched_operands(batch)
        return operands and batch.rebuilt(operands, dimensions=shifted(self.dimensions))

    def decompose(self, emit: Builder) -> Derived:
        return reducing.reduce_as_tree(self)


class _Signature(NamedTuple):
    dimensions: list[int]
    attributes: Dictionary | None
    type: Type | OmittedTypes


STABLEHLO.actions["reduce_signature"] = _Signature


@STABLEHLO.action
def applied_op(name: str) -> type[Operation]:
    monoids = {found: cls for found, cls in STABLEHLO.ops.items() if issubclass(cls, Monoid)}
    if name not in monoids:
        problem = f"`applies` takes one of {comma_separated(sorted(monoids))}, not '{name}'"
        hint = (
            "; write a `reducer` region" if name in STABLEHLO.ops else did_you_mean(name, monoids)
        )
        raise Error.at(None, problem + hint)
    return monoids[name]


class _Reducer(RegionHeader):
    """Each pair is an accumulated and a new value, but the block takes all accumulated first."""

    def __init__(
        self, operands: list[list[ValueName]], signature: _Signature, *pairs: list[Argument]
    ) -> None:
        self.operands, self.signature = operands, signature
        initial = [init for _, init in operands] + [None] * len(pairs)
        super().__init__(
            [
                pair[side]._replace(like=like)
                for side in (0, 1)
                for pair, like in zip(pairs, initial)
            ]
        )


STABLEHLO.actions["reducer_header"] = _Reducer


@STABLEHLO.directive
class ReduceSyntax(Directive):
    def read(self, draft: Draft, parsed: list[Any]) -> None:
        match parsed:
            case [_Reducer(operands=pairs, signature=signature), body] | [pairs, body, signature]:
                dimensions, attributes, type = signature
        draft.operands += [pair[side] for side in (0, 1) for pair in pairs]
        if isinstance(type, OmittedTypes):
            draft.omit(type)
        elif isinstance(type, FunctionType) and type.inputs:
            draft.operand_types, draft.result_types = type.inputs, type.results
        else:
            raise Error.at(None, f"'stablehlo.reduce' needs `(operands) -> results`, not {type}")
        draft.attributes.update(attributes.entries if attributes else {})
        if "dimensions" in draft.attributes:
            raise Error.at(None, "'stablehlo.reduce' op gives its dimensions twice")
        draft.set(dimensions=dimensions)
        if not isinstance(body, Region):
            first, *_ = draft.operand_types or [draft.site.value(draft.operands[0]).type]
            body = binary_combiner(body, element_type_of(first), draft.location)
        draft.regions.append(body)

    def write(self, op: Reduce, printer: OpPrinter) -> str:
        name, applied = printer.value, self._applied(op)
        text = comma_separated(
            f"({name(x)} init: {name(initial)})" for x, initial in zip(op.inputs, op.init_values)
        )
        text += f" applies {applied.name}" if applied else ""
        text += f" across dimensions = {bracketed(op.dimensions)}"
        if others := op.attributes.without(("dimensions",)):
            text += f" {others}"
        text += f" : {spell_function_type(op.operand_types, op.result_types)}"
        return text if applied else text + printer.newline() + self._reducer(op, printer)

    def _applied(self, op: Reduce) -> Operation | None:
        """The op for the `applies` form. As in MLIR, its attributes are not written."""
        monoid, scalar = op.monoid, op.inputs[0].tensor_type.with_shape(())
        is_plain = monoid and monoid.operands == op.body.arguments and monoid.lhs.type is scalar
        return monoid if is_plain else None

    def _reducer(self, op: Reduce, printer: OpPrinter) -> str:
        count, arguments = len(op.inputs), list(map(printer.argument, op.body.arguments))
        pairs = "".join(f"({comma_separated(arguments[i::count])}) " for i in range(count))
        return f" reducer{pairs} {printer.region(op.body, arguments=False)}"


class Map(Arithmetic):
    """Applies `computation` at each position of the inputs."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    dimensions: tuple[int, ...] = attribute(I64_ARRAY)
    computation: Region = region()

    def verify(self) -> None:
        every_dim = list(range(len(self.common_shape("inputs", self.inputs))))
        tensors = [value for value in self.results if isinstance(value.type, TensorType)]
        self.common_shape("inputs and result", [*self.inputs, *tensors])
        if list(self.dimensions) != every_dim:
            raise self.error(f"dimensions must be {every_dim}, not {list(self.dimensions)}")
        arguments, returned = self.computation.signature
        if len(arguments) != len(self.inputs):
            raise self.error(
                f"has {counted(len(self.inputs), 'input')}, "
                f"but its region takes {counted(len(arguments), 'argument')}"
            )
        for index, (x, argument) in enumerate(zip(self.inputs, arguments)):
            if not (
                is_scalar(argument) and same_elements(element_type_of(argument), x.element_type)
            ):
                scalar = x.tensor_type.with_shape(())
                raise self.error(f"region argument {index} must be {scalar}, but is {argument}")
        if len(returned) != 1 or not is_scalar(returned[0]):
            found = comma_separated(returned) or "nothing"
            raise self.error(f"region must return one tensor of rank 0, but returns {found}")

    def infer(self) -> TensorType:
        return TensorType(self.inputs[-1].shape, self.computation.returned[0].element_type)

    def execute(self, machine: Machine, operands: Sequence[Array]) -> list[Array]:
        return machine.map_region(self.computation, operands)

    def fold(self) -> Value | None:
        block, (returned,) = self.computation.block, self.computation.returned
        if block.first is block.last and returned.block is block:
            return self.unchanged(self.inputs[returned.index])
        return None

    def sharding_rule(self) -> ShardingRule | None:
        return pointwise_rule(self) if shardy().has_map_rule else None

    def propagation_class(self) -> PropagationClass:
        return PropagationClass.PASS_THROUGH

    def static_flops(self) -> int:
        return math.prod(self.result.shape) * region_flops(self.computation)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        return batch.rebuilt(dimensions=(0, *shifted(self.dimensions)))

    def decompose(self, emit: Builder) -> Derived:
        region = self.computation
        return build.applied(region, self.inputs) if build.is_vectorizable(region) else None
