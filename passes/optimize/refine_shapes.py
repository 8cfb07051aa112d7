"""Carrying known sizes forward through a program with dynamic dimensions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func, functions
from meshir.dialects.sdy.computations import Computation, ManualComputation
from meshir.dialects.sdy.manual_axes import global_type, local_type
from meshir.dialects.stablehlo import Composite, Constant, Convert, CustomCall, While
from meshir.dialects.stablehlo.base import bounded_tensor, bounds_of, is_integer, types_agree
from meshir.dialects.stablehlo.dynamic import constant_sizes
from meshir.dialects.stablehlo.targets.sized import sized_op
from meshir.ir.arrays import to_array
from meshir.ir.attributes import Dictionary, SymbolRef
from meshir.ir.blocks import Block, Region
from meshir.ir.builder import Builder
from meshir.ir.dense import DenseElements
from meshir.ir.derivatives import is_differentiable
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING_RULE, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import (
    IntegerType,
    Shape,
    TensorType,
    TupleType,
    Type,
    UnrankedTensorType,
)
from meshir.ir.values import Value
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.derivative_rules import CUSTOM_JVP, custom_kind
from meshir.passes.directives import hand_down_directives
from meshir.passes.inlining import referenced_without_call
from meshir.passes.kept_shardings import with_sharding
from meshir.passes.optimize.evaluation import is_plain, known, run
from meshir.passes.optimize.rules.constants import ConstantFolder
from meshir.passes.optimize.rules.dynamic import SIZED_BY_OPERANDS, static_form
from meshir.passes.optimize.signatures import drop_aliases

_MAX_SIZE_ELEMENTS = 1 << 10  # what is larger is data, not a list of sizes


class RefineShapes(Pass[Module], name="refine-shapes", preserves=(SymbolTable,)):
    """Makes dimensions static wherever the argument types and constants decide them."""

    symbols: SymbolTable = requires(SymbolTable)
    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        self.graph.check_expansion()
        self._rewriter = rewriter
        self._folder = ConstantFolder(_MAX_SIZE_ELEMENTS)
        self._copies: dict[Hashable, Func] = {}
        called = {callee.sym_name for calls in self.graph.calls.values() for _, callee in calls}
        called |= referenced_without_call(root.walk())
        for function in functions(root):
            if len(function.body.blocks) == 1 and function.sym_name not in called:
                self._refine_block(function.body.block)
                function.update_type()
                drop_aliases(function)

    def _refine_block(self, block: Block) -> None:
        for op in block:
            if isinstance(op, While):
                self._refine_loop(op)
            elif isinstance(op, Call | Composite):
                self._refine_call(op)
            elif isinstance(op, Computation):
                self._refine_computation(op)
            elif op.is_registered and not op.is_terminator:
                self._refine_op(op)

    def _refine_op(self, op: Operation) -> None:
        if isinstance(op, CustomCall) and _check_assertion(op):
            op.erase()
        elif static := self._static_form(op):
            static.location = op.location
            hand_down_directives(op, [static])
            static.verify()
            self._replace(op, static.results)
        elif constants := self._sizes_computed_by(op):
            self._replace(op, constants)
        else:
            for block in op.inner_blocks():
                self._refine_block(block)
            op.verify()
            self._narrow(op, op.inferred_types() or _elementwise_types(op))

    def _static_form(self, op: Operation) -> Operation | None:
        if isinstance(op, CustomCall):
            return sized_op(op, self.symbols, _sizes)
        return static_form(op) if isinstance(op, SIZED_BY_OPERANDS) else None

    def _sizes_computed_by(self, op: Operation) -> Sequence[Value] | None:
        folded = op.fold()
        if isinstance(folded, DenseElements):
            return Constant(folded).results
        return None if op.regions else self._folder.evaluate_constants(op)

    def _replace(self, op: Operation, values: Sequence[Value]) -> None:
        for old, new in zip(op.results, values):
            _narrowed(op, old.type, new.type)
        kept = [with_sharding(new, old.sharding) for old, new in zip(op.results, values)]
        self._rewriter.replace(op, kept)
        self.statistics["ops replaced"] += 1

    def _narrow(self, op: Operation, types: Sequence[Type]) -> None:
        for result, type in zip(op.results, types):
            if (narrowed := _narrowed(op, result.type, type)) is not result.type:
                result.set_type(narrowed)
                op.set_attribute(SHARDING_RULE, None)
                self.statistics["types refined"] += 1

    def _refine_loop(self, loop: While) -> None:
        """Assume that the initial sizes last, and give up each that the body does not keep."""
        types = [_narrowed(loop, a, b) for a, b in zip(loop.result_types, loop.operand_types)]
        while True:
            trial = Builder.before(loop).insert(loop.clone())
            for region in trial.regions:
                _set_types(region.arguments, types)
                self._refine_block(region.block)
            widened = list(map(_widened, types, trial.body.signature[1], loop.result_types))
            if widened == types:
                break
            trial.erase()
            types = widened
        _set_types(trial.results, types)
        for user in (trial, trial.body.block.terminator):
            _cast_operands(user, types)
        self._rewriter.replace(loop, trial.results)

    def _refine_call(self, op: Call | Composite) -> None:
        callee = self.symbols.get(op.callees()[0], Func)
        signature = callee.function_type
        if len(callee.body.blocks) != 1 or callee in self.graph.recursive:
            _cast_operands(op, signature.inputs)
            return
        sizes = tuple(map(_known_size, op.operands))
        types = (*signature.inputs, *signature.results)
        if all(map(_is_final, types)) and not any(sizes):
            return
        copy = self._refined_copy(callee, op.operand_types, sizes)
        op.update(**{"callee" if isinstance(op, Call) else "decomposition": copy.sym_name})
        self._narrow(op, copy.function_type.results)
        if isinstance(op, Composite):
            self._refine_jvp_rule(op, sizes)
        else:
            for result, returned in zip(op.results, copy.body.returned):
                if size := _known_size(returned):
                    result.replace_uses(Builder.before(op)(Constant(size)))

    def _refine_jvp_rule(self, op: Composite, sizes: tuple[DenseElements | None, ...]) -> None:
        named = op.composite_attributes.get("jvp") if custom_kind(op) == CUSTOM_JVP else None
        rule = self.symbols.lookup(named.name, Func) if isinstance(named, SymbolRef) else None
        types = (*op.operand_types, *filter(is_differentiable, op.operand_types))
        if rule and len(rule.body.blocks) == 1 and len(rule.arguments) == len(types):
            copy = self._refined_copy(rule, types, sizes)
            op.update(composite_attributes=Dictionary.of({"jvp": SymbolRef(copy.sym_name)}))

    def _refined_copy(
        self, function: Func, types: Sequence[Type], sizes: Sequence[DenseElements | None]
    ) -> Func:
        key = function, *types, *sizes
        if key in self._copies:  # perhaps unfinished, as a rule may use the function it is for
            return self._copies[key]
        copy = self._copies[key] = function.clone()
        copy.update(sym_visibility="private")
        self.symbols.insert(copy, function)
        _enter(copy.body, types, sizes)
        self._refine_block(copy.body.block)
        copy.update_type()
        return copy

    def _refine_computation(self, op: Computation) -> None:
        body = op.regions[0]
        inputs: Sequence[Type] = op.operand_types
        if isinstance(op, ManualComputation):
            inputs = self._across_boundary(op, inputs, op.in_shardings, local_type)
        _enter(body, inputs, list(map(_known_size, op.operands)))
        self._refine_block(body.block)
        outputs: Sequence[Type] = body.signature[1]
        if isinstance(op, ManualComputation):
            outputs = self._across_boundary(op, outputs, op.out_shardings, global_type)
        self._narrow(op, outputs)

    def _across_boundary(
        self,
        op: ManualComputation,
        types: Sequence[Type],
        shardings: Sequence[TensorSharding],
        scale: Callable[..., TensorType],
    ) -> list[Type]:
        mesh = op.mesh(self.symbols)
        return [
            scale(t, sharding, mesh, op.manual_axes) if mesh and isinstance(t, TensorType) else t
            for t, sharding in zip(types, shardings)
        ]


def _cast_operands(op: Operation, types: Sequence[Type]) -> None:
    """Give `op` the less exact operand types that it insists on."""
    for index, (value, type) in enumerate(zip(op.operands, types)):
        if value.type is not type and isinstance(type, TensorType):
            op.set_operand(index, Builder.before(op)(Convert(value, type)))


def _set_types(values: Sequence[Value], types: Sequence[Type]) -> None:
    for value, type in zip(values, types):
        value.set_type(type)


def _enter(body: Region, types: Sequence[Type], sizes: Sequence[DenseElements | None]) -> None:
    _set_types(body.arguments, types)
    for argument, size in zip(body.arguments, sizes):
        if size is not None and argument.uses:
            argument.replace_uses(Builder.after_definition(argument)(Constant(size)))


def _known_size(value: Value) -> DenseElements | None:
    """JAX passes the sizes of symbolic dimensions around as scalars, and computes with them."""
    is_size = is_plain(value) and not value.rank and isinstance(value.element_type, IntegerType)
    return known(value) if is_size else None


def _sizes(value: Value) -> Shape | None:
    return constant_sizes(value) if is_integer(value.element_type) else None


def _check_assertion(op: CustomCall) -> bool:
    """Whether `op` is an assertion about sizes that is known to hold. A false one raises."""
    if op.call_target_name != "shape_assertion" or op.results or not op.operands:
        return False
    arrays = [to_array(elements) for value in op.operands if (elements := known(value))]
    if len(arrays) == len(op.operands):
        run(op, arrays)
    return len(arrays) == len(op.operands)


def _is_final(type: Type) -> bool:
    if isinstance(type, TensorType):
        return type.is_static
    return not isinstance(type, UnrankedTensorType | TupleType)


def _elementwise_types(op: Operation) -> list[Type]:
    """For the ops that only keep the shape, and infer nothing."""
    if op.is_elementwise and op.operands and isinstance(type := op.operands[0].type, TensorType):
        return [type.with_element_type(result.element_type) for result in op.results]
    return []


def _narrowed(op: Operation, written: Type, found: Type) -> Type:
    """`written`, with the sizes that only `found` knows."""
    if not (isinstance(written, TensorType) and isinstance(found, TensorType)):
        return found if types_agree(written, found) else written
    if not types_agree(written, found.with_element_type(written.element_type)):
        raise op.error(f"must give a {written}, but with these sizes would give a {found}")
    if written.is_static:
        return written
    shape = map(max, written.shape, found.shape)
    return bounded_tensor(shape, written.element_type, bounds_of(written))


def _widened(assumed: Type, returned: Type, written: Type) -> Type:
    """`assumed`, with the size from `written` wherever `returned` has another."""
    if not (isinstance(assumed, TensorType) and isinstance(returned, TensorType)):
        return assumed
    assert isinstance(written, TensorType)
    shape = (a if a == b else c for a, b, c in zip(assumed.shape, returned.shape, written.shape))
    return bounded_tensor(shape, written.element_type, bounds_of(written))
