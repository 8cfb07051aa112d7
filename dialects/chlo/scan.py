"""A loop over one dimension of some tensors, which carries values from step to step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from meshir.dialects.chlo.base import ANY_RANK, CHLO, ChloOp
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo import looping
from meshir.dialects.stablehlo.base import types_agree
from meshir.ir.arrays import Array, dtype_of, np
from meshir.ir.blocks import Region, ValueMap
from meshir.ir.builder import Builder
from meshir.ir.derivatives import Derived
from meshir.ir.diagnostics import Error
from meshir.ir.fields import attribute, operands, region, result_types
from meshir.ir.flow import Run
from meshir.ir.kinds import BOOL, I64_ATTR, dense_array
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.syntax import Directive, Draft, OmittedTypes, OpPrinter, ValueName
from meshir.ir.types import DYNAMIC, I32, FunctionType, TensorType, Type, spell_function_type
from meshir.ir.values import BlockArgument, Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["Scan"]

_SEGMENTS = dense_array(I32, int)


class Scan(ChloOp):
    """The body takes a slice of each input and the carries, and gives slices and new carries.

    Operands are the inputs and then the first carries; results are the stacked slices and then the
    last carries. The two `segments` count each of these runs.
    """

    __slots__ = ()
    values: Sequence[Value] = operands(ANY_RANK)
    body: Region = region()
    types: Sequence[Type] = result_types(ANY_RANK)
    operand_segments: tuple[int, ...] = attribute(_SEGMENTS, key="operandSegmentSizes")
    result_segments: tuple[int, ...] = attribute(_SEGMENTS, key="resultSegmentSizes")
    dimension: int = attribute(I64_ATTR)
    scan_dim_size: int | None = attribute(I64_ATTR, default=None)
    is_reverse: bool = attribute(BOOL, default=False)
    is_associative: bool | None = attribute(BOOL, default=None)
    syntax = "`` custom<ScanOperands> attr-dict-with-keyword $body custom<ScanType>"
    is_isolated = True

    @property
    def inputs(self) -> Sequence[Value]:
        return self.operands[: self.operand_segments[0]]

    @property
    def inits(self) -> Sequence[Value]:
        return self.operands[self.operand_segments[0] :]

    def verify(self) -> None:
        for noun, segments, count in (
            ("operand", self.operand_segments, len(self.operands)),
            ("result", self.result_segments, len(self.results)),
        ):
            if len(segments) != 2 or min(segments) < 0 or sum(segments) != count:
                problem = f"must split {counted(count, noun)} in two, but is {list(segments)}"
                raise self.error(f"{noun}SegmentSizes {problem}")
        if self.result_segments[1] != len(self.inits):
            raise self.error(f"has {counted(len(self.inits), 'init')}, and needs a result for each")
        if not self.inputs and not self.result_segments[0]:
            raise self.error("needs an input to scan over, or an output to stack")
        for name, value in (("dimension", self.dimension), ("scan_dim_size", self.scan_dim_size)):
            if value is not None and value < 0:
                raise self.error(f"{name} cannot be negative, but is {value}")
        self._verify_arguments()

    def _verify_arguments(self) -> None:
        given = [*(self._sliced(x.type) for x in self.inputs), *(x.type for x in self.inits)]
        taken = self.body.block.argument_types
        if len(given) != len(taken):
            problem = f"passes {counted(len(given), 'argument')}, but its body takes {len(taken)}"
            raise self.error(problem)
        for index, (passed, declared) in enumerate(zip(given, taken)):
            if not types_agree(passed, declared):
                raise self.error(
                    f"passes {passed} as argument {index}, but its body takes {declared}"
                )

    def _sliced(self, type: Type) -> Type:
        if not isinstance(type, TensorType) or self.dimension >= type.rank:
            raise self.error(f"scans dimension {self.dimension}, which {type} does not have")
        return type.with_shape(type.shape[: self.dimension] + type.shape[self.dimension + 1 :])

    def _stacked(self, type: Type, steps: int) -> Type:
        if not isinstance(type, TensorType):
            return type
        if self.dimension > type.rank:
            raise self.error(f"cannot stack {type} along dimension {self.dimension}")
        return type.with_shape(
            (*type.shape[: self.dimension], steps, *type.shape[self.dimension :])
        )

    def _steps(self, shapes: Sequence[Sequence[int]]) -> int:
        sizes = {shape[self.dimension] for shape in shapes} | {self.scan_dim_size}
        known = sorted(size for size in sizes if size is not None and size != DYNAMIC)
        if len(known) > 1:
            raise self.error(f"must have one size in dimension {self.dimension}, but has {known}")
        return known[0] if known else DYNAMIC

    def runs(self) -> Sequence[Run]:
        return (Run(self.body, None if (steps := self.step_count()) == DYNAMIC else steps),)

    def step_count(self) -> int:
        """How often the body runs, or DYNAMIC."""
        return self._steps([x.shape for x in self.inputs])

    def default_types(self, symbols: SymbolTable) -> Sequence[Type]:
        return self.infer()

    def infer(self) -> Sequence[Type]:
        steps = self.step_count()
        returned = self.body.signature[1]
        outputs = len(returned) - len(self.inits)
        return [
            self._stacked(type, steps) if i < outputs else type for i, type in enumerate(returned)
        ]

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        inputs, carries = operands[: len(self.inputs)], operands[len(self.inputs) :]
        outputs = self.results[: self.result_segments[0]]
        steps = self._steps([x.shape for x in inputs] or [output.shape for output in outputs])
        if steps == DYNAMIC:
            raise self.error("has no input and no scan_dim_size to tell the number of steps")
        rows = [np.moveaxis(x, self.dimension, 0) for x in inputs]
        direction = -1 if self.is_reverse else 1
        slices = []
        for step in range(steps)[::direction]:
            returned = machine.run_region(self.body, [*(x[step, ...] for x in rows), *carries])
            slices.append(returned[: len(outputs)])
            carries = returned[len(outputs) :]
        stacked = [np.stack(column, self.dimension) for column in zip(*slices[::direction])]
        return [*(stacked or map(_empty, outputs)), *carries]

    def decompose(self, emit: Builder) -> Derived:
        if not all(
            isinstance(t, TensorType) and t.is_static
            for t in self.operand_types + self.result_types
        ):
            return None
        count, dim = self.result_segments[0], self.dimension
        steps = self._steps([x.shape for x in (*self.inputs, *self.results[:count])])
        rows = [emit.place(build.move_dim(x, dim, 0)) for x in self.inputs]

        def step(inner: Builder, counter: Value, carried: Sequence[Value]) -> Sequence[Value]:
            index = counter if self.is_reverse else looping.counted_up(counter, steps)
            given = [*(inner.place(looping.row_of(x, index)) for x in rows), *carried[count:]]
            copies: ValueMap = dict(zip(self.body.arguments, given))
            *ops, end = self.body.block
            for op in ops:
                inner.insert(op.clone(copies))
            returned = [copies[value] for value in end.operands]
            filled = (looping.with_row(x, index, y) for x, y in zip(carried[:count], returned))
            return [*filled, *returned[count:]]

        values: Sequence[Value] = [
            *(looping.empty_stack(y, steps) for y in self.body.returned[:count]),
            *self.inits,
        ]
        if steps:
            values = looping.counted_loop(emit, steps, values, step).results[1:]
        return [*(build.move_dim(stack, 0, dim) for stack in values[:count]), *values[count:]]

    def suggested_argument_name(self, argument: BlockArgument) -> str:
        segments = self.attributes.get("operandSegmentSizes")
        is_readable = segments is not None and _SEGMENTS.accepts(segments) and self.operand_segments
        return "input" if is_readable and argument.index < len(self.inputs) else "carry"


def _empty(output: Value) -> Array:
    return np.empty([max(size, 0) for size in output.shape], dtype_of(output.element_type))


@CHLO.directive
class ScanOperands(Directive):
    attributes = ("dimension", "operandSegmentSizes", "resultSegmentSizes")

    def read(
        self, draft: Draft, parsed: tuple[list[ValueName] | None, list[ValueName] | None, int]
    ) -> None:
        inputs, inits = parsed[0] or [], parsed[1] or []
        draft.operands += [*inputs, *inits]
        draft.set(operand_segments=(len(inputs), len(inits)), dimension=parsed[2])

    def write(self, op: Scan, printer: OpPrinter) -> str:
        inputs, inits = printer.values(op.inputs), printer.values(op.inits)
        return f"({inputs}) inits ({inits}) dimension={op.dimension} "


@CHLO.directive
class ScanType(Directive):
    def read(self, draft: Draft, parsed: list[Type | OmittedTypes]) -> None:
        (type,) = parsed
        _, carries = _SEGMENTS.unwrap(draft.attributes["operandSegmentSizes"])
        if isinstance(type, OmittedTypes):
            draft.omit(type)
            returned = len(draft.regions[0].signature[1])
            draft.set(result_segments=(max(returned - carries, 0), carries))
            return
        if not isinstance(type, FunctionType) or len(type.results) < carries:
            problem = f"needs a function type with a result for each init, not {type}"
            raise Error.at(None, f"'chlo.scan' {problem}")
        draft.operand_types, draft.result_types = type.inputs, type.results
        draft.set(result_segments=(len(type.results) - carries, carries))

    def write(self, op: Scan, printer: OpPrinter) -> str:
        return f": {spell_function_type(op.operand_types, op.result_types)}"
