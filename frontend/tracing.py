"""Running a Python function on tracers, to get a function or a whole module."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, Return
from meshir.dialects.stablehlo.base import TOKEN_TYPE
from meshir.frontend import emit
from meshir.frontend.dispatch import mismatch
from meshir.frontend.places import definition_of, fault, name_of
from meshir.frontend.scope import ModuleDraft, Scope, current_scope, is_tracing
from meshir.frontend.sharding import checked_sharding
from meshir.frontend.signature import argument_paths, bind_sizes, parameter_names, value_name
from meshir.frontend.specs import Spec
from meshir.frontend.tracer import Tracer
from meshir.frontend.trees import Function, Structure, flatten, leaves_of, per_argument, spell_path
from meshir.ir import Array, Effect, StringAttr, TensorSharding, Value
from meshir.ir.arrays import to_array
from meshir.ir.limits import bulk_work
from meshir.ir.spelling import counted
from meshir.ir.verifier import verify
from meshir.passes.manager import run_passes

EFFECT = "meshir.effect"  # on a token argument: the name of the effect that it orders


class PythonInterface(NamedTuple):
    """What a module needs in order to be called like the function that it was traced from."""

    results: Structure
    hoisted: Sequence[Array] = ()
    prepare: Callable[[Sequence[object]], Sequence[object]] = leaves_of  # from arguments to inputs
    arguments: Structure | None = None

    def attach_to(self, module: Module) -> None:
        setattr(module, "python_interface", self)  # noqa: B010 - a slot, not a field of the op


class Traced(NamedTuple):
    """A function whose arguments are its inputs, then `captures`, then a token for each effect."""

    function: Func
    outputs: list[Tracer]
    structure: Structure
    captures: list[Value]
    effects: list[Effect]


def add_inputs(
    function: Function, examples: Sequence[object]
) -> tuple[list[Tracer], tuple[object, ...]]:
    """Arguments of the current block for the leaves of `examples`: flat, and nested like them."""
    leaves, structure = flatten(tuple(examples))
    location, inputs = definition_of(function), []
    for spec, path in zip(map(Spec.of, leaves), argument_paths(function, examples)):
        inputs.append(emit.argument(spec.shape, spec.dtype, spec.weak))
        added = current_scope().block.arguments[-1]
        added.name = value_name(path)
        added.relocate(location)
    return inputs, structure.build(inputs)


def lifted_results(function: Function, returned: object) -> tuple[list[Tracer], Structure]:
    leaves, structure = flatten(returned)
    for leaf, path in zip(leaves, structure.paths()):
        if isinstance(leaf, str) or callable(leaf) or isinstance(leaf, set):
            place = spell_path(f"the result of {name_of(function)}", path)
            raise fault(f"{place} must be an array or a number, but is a {type(leaf).__name__}")
    return [emit.lift(leaf) for leaf in leaves], structure


def private_name(name: str) -> str:
    """A name for a function that leaves `main` free."""
    return "called_main" if name == "main" else value_name((name.strip("<>"),))


def finish_function(function: Function, returned: object, name: str = "") -> Traced:
    """End the current block with what `function` returned, and add it to the module."""
    scope, location = current_scope(), definition_of(function)
    outputs, structure = lifted_results(function, returned)
    scope.insert(Return([*emit.values(outputs), *scope.tokens.values()])).location = location
    scope.bind_tokens(lambda effect: scope.block.add_argument(TOKEN_TYPE, location))
    made = Func.around(name or private_name(name_of(function)), scope.block)
    made.location = location
    scope.program.symbols.insert(made)
    return Traced(made, outputs, structure, list(scope.captures), list(scope.tokens))


def trace_function(
    function: Function, examples: Sequence[object], *, what: str = "", is_sealed: bool = False
) -> Traced:
    """Add `function` to the module that is being traced, as a private function."""
    with Scope(what or name_of(function), is_isolated=True, is_sealed=is_sealed):
        inputs, arguments = add_inputs(function, examples)
        if is_sealed:
            bind_sizes(inputs, check=False)
        return finish_function(function, function(*arguments))


def trace(
    function: Function,
    /,
    *examples: object,
    in_shardings: object = None,
    out_shardings: object = None,
    hoist_above: int | None = None,
    **options: object,
) -> Module:
    """The verified module whose `@main` computes what `function` does on such arguments.

    Examples are arrays, numbers or `Spec`s, in any nesting of tuples, lists and dicts. Shardings
    nest in the same way, and one may stand for a whole subtree. Constants of more than
    `hoist_above` bytes become further arguments, whose values are in `module.hoisted`.
    Other keywords go to `function`: arrays and `Spec`s as further examples, the rest untraced.
    """
    require_function(function, "trace")
    require_examples(function, examples, options)
    if options:
        function, examples = _without_keywords(function, examples, options)
    program = ModuleDraft()
    with bulk_work(), Scope(name_of(function), program) as scope:
        scope.hoist_above = hoist_above
        inputs, arguments = add_inputs(function, examples)
        leaves, structure = flatten(examples)
        given = structure.spread(per_argument(in_shardings, examples), "in_shardings")
        given = [s or Spec.of(x).sharding for s, x in zip(given, leaves)]
        ins = [_attribute(*pair, "in_shardings") for pair in zip(given, inputs)]
        program.input_shardings.update(zip(scope.block.arguments, ins))
        bind_sizes(inputs, check=True)
        traced = finish_function(function, function(*arguments), "main")
        given = traced.structure.spread(out_shardings, "out_shardings")
        outs = [_attribute(*pair, "out_shardings") for pair in zip(given, traced.outputs)]
        _publish(traced, ins, outs)
    module = program.module
    module.location = traced.function.location
    hoisted = [to_array(elements) for elements in scope.hoisted]
    PythonInterface(traced.structure, hoisted, arguments=structure).attach_to(module)
    if len(program.symbols.names(Func)) > 1:
        run_passes(module, "symbol-dce")
    verify(module)
    return module


def require_function(function: object, user: str) -> None:
    if not callable(function):
        raise fault(f"{user} takes a function first, not a value of type {type(function).__name__}")


def require_examples(
    function: Function, examples: Sequence[object], options: Mapping[str, object]
) -> None:
    if problem := mismatch(function, examples, options):
        given = counted(len(examples) + len(options), "example")
        raise fault(f"{name_of(function)} cannot take {given}: {problem}")


def holds_arrays(tree: object) -> bool:
    """Whether a keyword argument is data, and not a setting such as a number or a string."""
    return any(
        isinstance(getattr(leaf, "shape", None), tuple)
        and not isinstance(leaf, np.generic | np.dtype)
        for leaf in leaves_of(tree)
    )


def _without_keywords(
    function: Function, examples: tuple[object, ...], options: Mapping[str, object]
) -> tuple[Function, tuple[object, ...]]:
    """The function that takes the arrays among `options` by position, and its examples."""
    traced, count = [name for name, x in options.items() if holds_arrays(x)], len(examples)

    def by_position(*given: object) -> object:
        return function(*given[:count], **{**options, **dict(zip(traced, given[count:]))})

    names = [*parameter_names(function, count), *traced]
    return named_like(by_position, function, names), (*examples, *map(options.get, traced))


def _attribute(entry: object, x: Tracer, what: str) -> TensorSharding | None:
    sharding = checked_sharding(entry, what)
    subject = f"'{x.value.name}'" if x.value.name else "a result"
    return sharding.attribute(x.shape, subject) if sharding else None


def _publish(
    traced: Traced, ins: list[TensorSharding | None], outs: list[TensorSharding | None]
) -> None:
    main = traced.function
    main.update(sym_visibility=None)
    main.set_argument_shardings(ins + [None] * (len(main.arguments) - len(ins)))
    main.set_output_shardings(outs + [None] * len(traced.effects))
    attributes = list(main.argument_attributes())
    for index, effect in enumerate(traced.effects, len(attributes) - len(traced.effects)):
        attributes[index] = attributes[index].with_entry(EFFECT, StringAttr(effect.name))
    main.set_argument_attributes(attributes)


def named_like(function: Function, model: Function, names: Sequence[str] | None = None) -> Function:
    """`function`, under the name and the place of `model`, with these parameters or its own."""
    if names is None:
        signature = inspect.signature(function)
    else:
        kind = inspect.Parameter.POSITIONAL_ONLY
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    wrapper: Any = functools.update_wrapper(function, model, updated=())
    wrapper.__signature__ = signature
    return function


def partially_applied(
    function: Function,
    arguments: Sequence[object],
    options: Mapping[str, object],
    positions: Sequence[int],
) -> Function:
    """The function of the arguments at `positions`. The others stay as they are, untraced."""

    def of_chosen(*chosen: object) -> object:
        given = dict(zip(positions, chosen))
        return function(*(given.get(at, x) for at, x in enumerate(arguments)), **options)

    names = parameter_names(function, len(arguments))
    return named_like(of_chosen, function, [names[at] for at in positions])


def staged(function: Function, like: Function) -> Function:
    """`function`, which emits ops, made to work on arrays too: by tracing it, and running that."""

    @functools.wraps(like, updated=())
    def call(*arguments: object, **options: object) -> object:
        if is_tracing():
            return function(*arguments, **options)
        return trace(named_like(lambda: function(*arguments, **options), like))()

    return call
