"""Adding the derivative, or the batched form, of a function to its module.

Each of these leaves `function` as it is, and returns a new private function. They compose.
`argnums` and `results` are positions; by default they name every float or complex value.
If one raises `meshir.Error`, the module is unchanged.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from meshir.dialects import sdy
from meshir.dialects.func import Func, Return
from meshir.dialects.stablehlo import building
from meshir.dialects.stablehlo.base import is_complex
from meshir.ir.attributes import NO_ATTRIBUTES, Dictionary, StringAttr
from meshir.ir.builder import Builder
from meshir.ir.derivatives import (
    Derivatives,
    batched_type,
    is_differentiable,
)
from meshir.ir.diagnostics import Error
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, TensorSharding
from meshir.ir.spelling import counted
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value
from meshir.passes.deferred_rules import install_rules
from meshir.passes.derivative_rules import LOST_RULES
from meshir.passes.derive import editing
from meshir.passes.derive.batching import Batcher
from meshir.passes.derive.callees import HARMLESS_EFFECTS, Callees, reachable
from meshir.passes.derive.custom import take_results_from_rule
from meshir.passes.derive.forward import push_forward
from meshir.passes.derive.reverse import pull_back
from meshir.passes.directives import is_foreign_annotation
from meshir.passes.optimize.signatures import drop_aliases

Positions = Sequence[int] | None
Axes = int | Sequence[int | None] | None  # one for all values, or one each; None is not mapped


def add_jvp(
    module: Operation, function: Func, argnums: Positions = None, results: Positions = None
) -> Func:
    """Forward mode: `(*arguments, *tangents of argnums) -> (*all results, *those of results)`."""
    with _copy_of(module, function, "jvp") as (callees, derived):
        inputs, outputs = _chosen(function, argnums, results)
        ins, outs = function.input_shardings(), function.output_shardings()
        primals = [derived.arguments[index] for index in inputs]
        tangents = _add_arguments(derived, primals, [ins[index] for index in inputs], "tangent")
        found = push_forward(callees, derived.body.block, dict(zip(primals, tangents)), outputs)
        returned = derived.body.returned
        values = [building.or_zeros(found[index], returned[index]) for index in outputs]
        _add_results(derived, values, [outs[index] for index in outputs])
    return derived


def add_vjp(
    module: Operation, function: Func, argnums: Positions = None, results: Positions = None
) -> Func:
    """Reverse mode: `(*arguments, *cotangents of results) -> (*all results, *those of argnums)`."""
    with _copy_of(module, function, "vjp") as (callees, derived):
        inputs, outputs = _chosen(function, argnums, results)
        outs = editing.cotangent_shardings(function.output_shardings())
        primals = [derived.body.returned[index] for index in outputs]
        given = _add_arguments(derived, primals, [outs[index] for index in outputs], "cotangent")
        _add_cotangents(callees, derived, inputs, dict(zip(outputs, given)))
    return derived


def add_grad(
    module: Operation,
    function: Func,
    argnums: Positions = None,
    result: int | None = None,
    with_value: bool = False,
) -> Func:
    """The gradient of the sum of one real result, by default the first that is a float.

    It is `(*arguments) -> (*gradients of argnums)`. `with_value` puts all the results in front.
    """
    with _copy_of(module, function, "grad") as (callees, derived):
        inputs, (output, *_) = _chosen(function, argnums, None if result is None else [result])
        value, count = derived.body.returned[output], len(derived.body.returned)
        if is_complex(value.element_type):
            raise function.error(
                f"@{function.sym_name} has no gradient, as result {output} is {value.type}; "
                "return a real number, or give a cotangent"
            )
        emit = Builder.before(derived.body.block.terminator)
        seed = emit.place(building.full_like(value, 1))
        _add_cotangents(callees, derived, inputs, {output: seed})
        if not with_value:
            attributes = derived.result_attributes()[count:]
            derived.body.block.terminator.set_operands(derived.body.returned[count:])
            derived.update_type()
            derived.set_result_attributes(attributes)
    return derived


def add_vmap(
    module: Operation,
    function: Func,
    in_axes: Axes = 0,
    out_axes: Axes = 0,
    size: int = 2,
) -> Func:
    """The function for a batch of `size`, which is a new dimension at `in_axes` and `out_axes`.

    An argument whose axis is None is shared by the batch. A result whose axis is None must not
    depend on a mapped argument. Negative axes count from the end.
    """
    with _copy_of(module, function, "vmap") as (callees, derived):
        if size < 0:
            raise function.error(f"cannot be mapped over a batch of the negative size {size}")
        ins = _axes(function, "argument", in_axes, function.function_type.inputs)
        outs = _axes(function, "result", out_axes, function.function_type.results)
        block, end = derived.body.block, function.body.block.terminator
        editing.discard(block)
        emit, arguments = Builder(block, None, function.location), []
        for argument, axis in zip(block.arguments, ins):
            if axis is not None:
                argument.set_type(_with_dim(argument.type, axis, size))
            arguments.append(emit.place(_moved(argument, axis, 0)))
        batcher = Batcher(callees, size)
        returned = batcher.body(function.body.block, emit, arguments)
        for index, (source, axis) in enumerate(zip(end.operands, outs)):
            if axis is None and batcher.is_mapped(source):
                raise end.error(f"result {index} differs along the batch, so it needs an out axis")
            if axis is not None:
                (value,) = batcher.conformed([returned[index]], batcher.mapped_types([source]))
                returned[index] = _moved(value, 0, axis)
        emit.location = end.location
        emit.insert(Return(returned))
        derived.update_type()
        extend = partial(_batched, batcher)
        derived.set_argument_attributes(map(extend, function.argument_attributes(), ins))
        derived.set_result_attributes(map(extend, function.result_attributes(), outs))
        drop_aliases(derived, lambda argument, result: ins[argument] != outs[result])
        batcher.drop_unused_functions(derived)
    return derived


@contextmanager
def _copy_of(module: Operation, function: Func, suffix: str) -> Iterator[tuple[Callees, Func]]:
    """A copy to transform, which joins the module if that goes well."""
    with bulk_work():
        if suffix != "vmap":
            _require_rules(module, function)
        callees = Callees(module)
        symbols, before = callees.symbols, set(callees.symbols.symbols)
        if problem := callees.obstacle(function):
            raise function.error(f"cannot be transformed: @{function.sym_name} {problem}")
        for op in function.walk():
            if isinstance(op, sdy.DataFlowEdgeOp | sdy.FuncDataFlowEdge):
                raise op.error(
                    "belongs to a propagation under way; finish that before transforming"
                )
        for op in {op.attributes: op for op in module.walk()}.values():
            if is_foreign_annotation(op, counts_tilings=suffix == "vmap"):
                raise op.error("holds a sharding in XLA's form; run import-shardings first")
        derived = function.clone()
        derived.update(sym_name=f"{function.sym_name}_{suffix}", sym_visibility="private")
        # A donated argument is tied to a result by position, and those change.
        drop_aliases(derived, lambda argument, result: True)
        symbols.insert(derived)
        try:
            yield callees, derived
        except Error:
            for name in symbols.symbols.keys() - before:
                symbols.erase(symbols.symbols[name])
            raise
        for used in callees.used_jvp_rules:
            if used.block is not None and callees.effects.of(used) <= HARMLESS_EFFECTS:
                take_results_from_rule(used, symbols)
        callees.remove_dead(derived.body.block)


def _require_rules(module: Operation, function: Func) -> None:
    """A derivative without a rule that the author gave would be wrong, so it is refused."""
    install_rules(module)
    if function.block is None:
        raise function.error("lacks JAX's derivative rules; only @main gets them")
    for reached in reachable(module, [function]):
        if isinstance(cause := reached.attributes.get(LOST_RULES), StringAttr):
            problem = f"@{reached.sym_name} has lost its derivative rules: {cause.value}"
            raise function.error(f"cannot be differentiated, as {problem}")


def _chosen(function: Func, argnums: Positions, results: Positions) -> tuple[list[int], list[int]]:
    type = function.function_type
    inputs = _positions(function, "argument", argnums, type.inputs)
    return inputs, _positions(function, "result", results, type.results)


def _positions(function: Func, noun: str, given: Positions, types: Sequence[Type]) -> list[int]:
    name = f"@{function.sym_name}"
    possible = {
        index: None
        for index, type in enumerate(types)
        if isinstance(type, TensorType) and is_differentiable(type)
    }
    if given is None and not possible:
        raise function.error(f"cannot be differentiated: {name} has no {noun} that holds floats")
    chosen: dict[int, None] = {}
    for position in possible if given is None else given:
        if not -len(types) <= position < len(types):
            raise function.error(
                f"has no {noun} {position}: {name} has {counted(len(types), noun)}"
            )
        if (index := position % len(types)) not in possible:
            raise function.error(
                f"{noun} {index} of {name} is {types[index]}, but only tensors of floats or "
                "complex numbers have derivatives"
            )
        if index in chosen:
            raise function.error(f"{noun} {index} of {name} is chosen twice")
        chosen[index] = None
    return list(chosen)


def _add_arguments(
    function: Func, primals: Sequence[Value], shardings: editing.Shardings, role: str
) -> list[Value]:
    attributes = [*function.argument_attributes(), *map(_holding, shardings)]
    added: list[Value] = [function.body.block.add_argument(v.type, v.location) for v in primals]
    for argument, primal in zip(added, primals):
        if (name := primal.authored_name) and "#" not in name:
            argument.name = f"{name}_{role}"
    function.update_type()
    function.set_argument_attributes(attributes)
    return added


def _add_results(function: Func, values: Sequence[Value], shardings: editing.Shardings) -> None:
    attributes = [*function.result_attributes(), *map(_holding, shardings)]
    editing.add_returned(function.body.block, values)
    function.update_type()
    function.set_result_attributes(attributes)


def _add_cotangents(
    callees: Callees, function: Func, inputs: Sequence[int], given: dict[int, Value]
) -> None:
    arguments = [function.arguments[index] for index in inputs]
    cotangents: Derivatives = [given.get(index) for index in range(len(function.body.returned))]
    found = pull_back(callees, function.body.block, arguments, cotangents)
    shardings = editing.cotangent_shardings(argument.sharding for argument in arguments)
    _add_results(function, building.all_or_zeros(found, arguments), shardings)


def _holding(sharding: TensorSharding | None) -> Dictionary:
    return NO_ATTRIBUTES.with_entry(SHARDING, sharding)


def _axes(function: Func, noun: str, given: Axes, types: Sequence[Type]) -> list[int | None]:
    """One axis from 0 for each of `types`, or None."""
    axes = list(given) if isinstance(given, Sequence) else [given] * len(types)
    if len(axes) != len(types):
        found = counted(len(axes), "axis", "axes")
        raise function.error(f"has {counted(len(types), noun)}, but {found} to map over")
    for index, (axis, type) in enumerate(zip(axes, types)):
        if axis is None or batched_type(type, 1) is type:
            axes[index] = None
            continue
        rank = type.rank + 1 if isinstance(type, TensorType) else 1
        if not -rank <= axis < rank:
            raise function.error(
                f"cannot have the batch as dimension {axis} of {noun} {index}: with the batch, "
                f"{type} has {counted(rank, 'dimension')}"
            )
        axes[index] = axis % rank
    return axes


def _with_dim(type: Type, axis: int, size: int) -> Type:
    if isinstance(type, TensorType):
        return type.with_shape((*type.shape[:axis], size, *type.shape[axis:]))
    return batched_type(type, size)


def _moved(value: Value, source: int | None, target: int) -> Value:
    return value if source is None or source == target else building.move_dim(value, source, target)


def _batched(batcher: Batcher, attributes: Dictionary, axis: int | None) -> Dictionary:
    if axis is None:
        return attributes
    sharding = attributes.get(SHARDING)
    rest = attributes.without((*editing.SHAPE_BOUND_ATTRIBUTES, "mhlo.layout_mode"))
    if isinstance(sharding, TensorSharding):
        return rest.with_entry(SHARDING, batcher.extended(sharding, axis))
    return rest
