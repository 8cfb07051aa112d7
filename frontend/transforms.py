"""`grad`, `jvp` and `vmap` for Python functions: trace, transform the IR, and put it in place."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from meshir.dialects.func import Func
from meshir.dialects.sdy import ShardingConstraint, ShardingGroup
from meshir.frontend import emit
from meshir.frontend.emit import lift, replaced
from meshir.frontend.manual import ManualScope
from meshir.frontend.places import fault, name_of
from meshir.frontend.scope import current_scope, is_tracing
from meshir.frontend.signature import argument_paths
from meshir.frontend.specs import Spec
from meshir.frontend.symbolic import Dim, same
from meshir.frontend.tracer import Operand, Tracer, is_weak
from meshir.frontend.tracing import (
    Traced,
    holds_arrays,
    named_like,
    partially_applied,
    require_function,
    staged,
    trace_function,
)
from meshir.frontend.trees import (
    Function,
    Structure,
    TreeT,
    flatten,
    map_leaves,
    per_argument,
    spell_path,
)
from meshir.ir import SymbolTable, Value
from meshir.ir.derivatives import is_differentiable
from meshir.passes.derive import custom
from meshir.passes.derive.editing import summed_sharding
from meshir.passes.derive.functions import add_grad, add_jvp, add_vmap


def has_derivative(x: Tracer) -> bool:
    return is_differentiable(x.value.type)


def _positions_with_derivative(values: Sequence[Tracer]) -> list[int]:
    return [index for index, x in enumerate(values) if has_derivative(x)]


def _apply(
    traced: Traced, derived: Func, inputs: Sequence[Tracer], extra: Sequence[Tracer] = ()
) -> tuple[list[Value], list[Value]]:
    """Move the body of `derived`, which takes `extra` after what `traced` does, into the trace.

    Gives the results that `traced` has too, without the tokens, and then the further ones.
    """
    scope = current_scope()
    tokens = map(scope.token, traced.effects)
    operands = [*emit.values(inputs), *traced.captures, *tokens, *emit.values(extra)]
    for argument, value in zip(derived.arguments, operands, strict=True):
        argument.replace_uses(value)
    *body, end = derived.body.block
    for op in body:
        scope.block.insert(op, scope.builder.anchor)
    # Batching makes up ids for sharding groups, which later groups must avoid.
    ids = [x.group_id + 1 for op in body for x in op.walk() if isinstance(x, ShardingGroup)]
    scope.program.group_ids = itertools.count(max([next(scope.program.group_ids), *ids]))
    count, returned = len(traced.outputs), list(end.operands)
    scope.tokens.update(zip(traced.effects, returned[count:]))
    derived.erase()
    traced.function.erase()
    scope.program.symbols = SymbolTable(scope.program.module)  # helpers may have been added
    return returned[:count], returned[count + len(traced.effects) :]


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """The function that gives the value of `function`, a real scalar, and its gradient.

    `argnums` is the position of the argument to differentiate by, or several positions. With
    `has_aux`, `function` returns a pair whose second part is passed through with the value.
    """
    require_function(function, "grad")

    def emit_gradient(*arguments: object, **options: object) -> object:
        positions = _checked_argnums(argnums, len(arguments), name_of(function))
        chosen = tuple(arguments[position] for position in positions)
        leaves, structure = flatten(chosen)
        inputs = [lift(leaf) for leaf in leaves]
        of_chosen = partially_applied(function, arguments, options, positions)
        for x, (name, *keys) in zip(inputs, argument_paths(of_chosen, chosen)):
            if not has_derivative(x):
                raise fault(
                    f"only floats and complex numbers have gradients, but argnums={argnums} "
                    f"chooses {spell_path(name, tuple(keys))}, of type {x.describe()}"
                )
        traced = trace_function(of_chosen, structure.build(inputs))
        _check_loss(traced, has_aux, name_of(function))
        module, wanted = current_scope().program.module, range(len(inputs))
        derived = add_grad(module, traced.function, wanted, 0, with_value=True)
        values, gradients = _apply(traced, derived, inputs)
        found = structure.build(map(_sharded_like, emit.results(gradients, inputs), inputs))
        value = traced.structure.build(emit.results(values, traced.outputs))
        return value, found if isinstance(argnums, Sequence) else found[0]

    return staged(emit_gradient, function)


def _sharded_like(gradient: Tracer, primal: Tracer) -> Tracer:
    """A sharding from outside a manual computation does not apply within it."""
    scope = current_scope()
    sharding = scope.program.input_shardings.get(primal.value) or primal.value.sharding
    between = itertools.takewhile(lambda inner: inner is not primal.scope, scope.chain())
    if sharding is None or any(isinstance(inner, ManualScope) for inner in between):
        return gradient
    return emit.emit(gradient.shape, ShardingConstraint, gradient, summed_sharding(sharding))


def _checked_argnums(argnums: int | Sequence[int], count: int, name: str) -> list[int]:
    given = argnums if isinstance(argnums, Sequence) else [argnums]
    if not all(isinstance(position, int) and -count <= position < count for position in given):
        raise fault(f"argnums is {argnums}, but {name} is called with {count} positional arguments")
    positions = [position % count for position in given]
    if not positions or len(set(positions)) < len(positions):
        raise fault(f"argnums must name one or more different arguments, but is {argnums}")
    return positions


def _without_aux(returned: object, has_aux: bool, name: str) -> object:
    if not has_aux:
        return returned
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise fault(f"with has_aux, {name} must return a pair, not {Structure(returned)}")
    return returned[0]


def _check_loss(traced: Traced, has_aux: bool, name: str) -> None:
    loss = _without_aux(traced.structure.build(traced.outputs), has_aux, name)
    if not isinstance(loss, Tracer):
        found = f"{Structure(loss)}; pass has_aux=True to return more"
        raise fault(f"{name} must return one scalar to have a gradient, not {found}")
    if loss.shape or not has_derivative(loss) or loss.dtype.kind == "c":
        raise loss.error(
            f"{name} must return a real scalar to have a gradient, not a {loss.describe()}"
        )


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Like `value_and_grad`, without the value. With `has_aux` it gives `(gradient, aux)`."""
    both = value_and_grad(function, argnums, has_aux)

    def emit_gradient(*arguments: object, **options: object) -> object:
        value, gradient = both(*arguments, **options)
        return (gradient, value[1]) if has_aux else gradient

    return staged(emit_gradient, function)


def conformed(derivative: Operand | None, primal: Tracer, what: str) -> Tracer:
    """A tangent or cotangent, which must be like its primal. None and a Python number will do."""
    if derivative is None or is_weak(derivative):
        return lift(0 if derivative is None else derivative, primal.dtype, primal.shape)
    found = lift(derivative)
    if not Spec.of(primal).fits(found):
        raise fault(f"{what} must be a {primal.describe()}, but is a {found.describe()}")
    return found


def jvp(function: Function, primals: object, tangents: object, has_aux: bool = False) -> Any:
    """`function(*primals)`, and its derivative in the direction `tangents`; then any aux.

    The tangents of integers are ignored, and those of integer results are zeros.
    """
    require_function(function, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise fault("jvp takes the primals and the tangents as tuples, with one entry per argument")
    return staged(_emit_jvp, function)(function, tuple(primals), tuple(tangents), has_aux)


def _emit_jvp(function: Function, primals: object, tangents: object, has_aux: bool) -> object:
    leaves, structure = flatten(primals)
    inputs, directions = [lift(leaf) for leaf in leaves], structure.spread(tangents, "tangents")
    traced = trace_function(function, structure.build(inputs))
    main = _without_aux(traced.structure.build(traced.outputs), has_aux, name_of(function))
    outputs, nesting = flatten(main)
    ins, outs = _positions_with_derivative(inputs), _positions_with_derivative(outputs)
    extra = [conformed(directions[at], inputs[at], f"tangent {at}") for at in ins]
    derived = add_jvp(current_scope().program.module, traced.function, ins, outs)
    values, derivatives = _apply(traced, derived, inputs, extra)
    found = dict(zip(outs, emit.results(derivatives, (outputs[at] for at in outs))))
    changes = nesting.build(conformed(found.get(at), y, "") for at, y in enumerate(outputs))
    value = traced.structure.build(emit.results(values, traced.outputs))
    return (value[0], changes, value[1]) if has_aux else (value, changes)


def vmap(function: Function, in_axes: object = 0, out_axes: object = 0) -> Function:
    """The function that applies `function` to each entry along an axis of its arguments.

    The axes nest like the arguments and the results. None is for a value that all entries share.
    Keyword arguments that hold arrays are mapped along axis 0.
    """
    require_function(function, "vmap")

    def emit_batch(*arguments: object, **options: object) -> object:
        leaves, structure = flatten((arguments, options))
        named_axes = {name: 0 if holds_arrays(x) else None for name, x in options.items()}
        axes = Structure(arguments).spread(per_argument(in_axes, arguments), "in_axes")
        axes += Structure(options).spread(named_axes, "in_axes")
        mapped = {at: lift(leaves[at]) for at, axis in enumerate(axes) if axis is not None}
        dims = [_mapped_axis(axes[at], x.ndim, "in_axes") for at, x in mapped.items()]
        size = _batch_size([x.shape[dim] for x, dim in zip(mapped.values(), dims)])

        def of_entries(*entries: Tracer) -> object:
            given = dict(zip(mapped, entries))
            positional, named = structure.build(given.get(at, x) for at, x in enumerate(leaves))
            return function(*positional, **named)

        specs = [Spec(replaced(x.shape, dim), x.dtype) for x, dim in zip(mapped.values(), dims)]
        traced = trace_function(named_like(of_entries, function), specs)
        outs = [
            None if axis is None else _mapped_axis(axis, y.ndim + 1, "out_axes")
            for axis, y in zip(traced.structure.spread(out_axes, "out_axes"), traced.outputs)
        ]
        shared, tokens = [None] * len(traced.captures), [None] * len(traced.effects)
        module = current_scope().program.module
        derived = add_vmap(module, traced.function, [*dims, *shared, *tokens], outs + tokens, size)
        values, _ = _apply(traced, derived, list(mapped.values()))
        shapes = (
            y.shape if dim is None else (*y.shape[:dim], size, *y.shape[dim:])
            for y, dim in zip(traced.outputs, outs)
        )
        return traced.structure.build(
            Tracer(current_scope(), *pair) for pair in zip(values, shapes)
        )

    return staged(emit_batch, function)


def _mapped_axis(axis: object, rank: int, what: str) -> int:
    if not isinstance(axis, int) or not -rank <= axis < rank:
        raise fault(f"{what} holds {axis!r}, which is not an axis of an array of rank {rank}")
    return axis % rank


def _batch_size(sizes: Sequence[int | Dim]) -> int:
    if not sizes:
        raise fault("vmap needs an argument to map over, but in_axes chooses none")
    if not all(same(size, sizes[0]) for size in sizes):
        raise fault(f"the axes that vmap maps over must have one size, but have {list(sizes)}")
    return emit.static(sizes[0], "vmap")


def stop_gradient(x: TreeT) -> TreeT:
    """`x`, which may be a tree, as a constant to every derivative."""

    def stopped(leaf: object) -> object:
        if not isinstance(leaf, Tracer) or not has_derivative(leaf):
            return leaf
        scope = current_scope(leaf)
        value, models = scope.use(leaf), scope.program.stop_gradients
        if value.type not in models:
            models[value.type] = custom.stop_gradient(scope.program.symbols, value)
        op = scope.insert(models[value.type].rebuild([value]))
        return emit.results(op.results, [leaf])[0]

    return map_leaves(stopped, x) if is_tracing() else x
