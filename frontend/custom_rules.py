"""Functions whose derivative the author gives."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from meshir.dialects.func import Func
from meshir.dialects.stablehlo import Composite
from meshir.frontend import emit
from meshir.frontend.emit import lift
from meshir.frontend.places import fault, name_of
from meshir.frontend.scope import current_scope, is_tracing
from meshir.frontend.specs import Spec
from meshir.frontend.tracer import Tracer
from meshir.frontend.tracing import Traced, named_like, partially_applied, trace_function
from meshir.frontend.transforms import conformed, has_derivative
from meshir.frontend.trees import Function, Structure, flatten
from meshir.ir import Region
from meshir.passes.derive import custom

FunctionT = TypeVar("FunctionT", bound=Function)


class _Call:
    """One traced call of a function with custom rules."""

    def __init__(self, owner: _CustomFunction, arguments: Sequence[object]) -> None:
        static = sorted(position % len(arguments) for position in owner.nondiff_argnums)
        self.arguments = arguments
        self.static = [arguments[position] for position in static]
        self.positions = [at for at in range(len(arguments)) if at not in static]
        leaves, self.structure = flatten(tuple(arguments[at] for at in self.positions))
        self.inputs = [lift(leaf) for leaf in leaves]
        self.name = name_of(owner.function)
        self.key = (
            owner,
            str(self.structure),
            tuple(x.value.type for x in self.inputs),
            repr(self.static),
        )

    def trace(self, function: Function, role: str) -> Traced:
        """Trace a function that takes what the custom function does."""
        of_inputs = partially_applied(function, self.arguments, {}, self.positions)
        return self.trace_on(of_inputs, self.structure.build(self.inputs), role)

    def trace_on(self, function: Function, examples: Sequence[object], role: str) -> Traced:
        what = f"{role} of {self.name}"
        traced = trace_function(function, examples, what=what, is_sealed=True)
        for effect in traced.effects:
            raise fault(f"{what} cannot have the ordered effect '{effect.name}'")
        return traced

    def results_of(
        self, rule: Function, returned: object, primal: Traced
    ) -> tuple[list[Tracer], object]:
        """A rule returns the results, which are checked here, and something more."""
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise fault(f"{name_of(rule)} must return a pair, not {Structure(returned)}")
        leaves, structure = flatten(returned[0])
        what = f"the first part of what {name_of(rule)} returns"
        if structure != primal.structure:
            raise fault(f"{what} must be nested as {primal.structure}, not as {structure}")
        return [conformed(*pair, what) for pair in zip(leaves, primal.outputs)], returned[1]


def _derivatives(
    tree: object, structure: Structure, primals: Sequence[Tracer], what: str
) -> object:
    """What a rule gave for those of `primals` that have derivatives."""
    pairs = zip(structure.spread(tree, what), primals)
    return [conformed(found, x, f"each of {what}") for found, x in pairs if has_derivative(x)]


def _nested(
    derivatives: Sequence[Tracer], structure: Structure, primals: Sequence[Tracer]
) -> object:
    """What a rule gets: a tree like the primals, with zeros for the integers."""
    given = iter(derivatives)
    return structure.build(
        next(given) if has_derivative(x) else conformed(None, x, "") for x in primals
    )


def _with_derivative(primals: Sequence[Tracer]) -> list[Spec]:
    return [Spec(x.shape, x.dtype) for x in primals if has_derivative(x)]


class _CustomFunction:
    definer: str
    composite: Callable[..., Composite]
    rule_names: tuple[str, ...]

    def __init__(self, function: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.nondiff_argnums = tuple(nondiff_argnums)
        self.rules: tuple[Function, ...] = ()

    def _trace_rules(self, call: _Call, primal: Traced) -> Sequence[Traced]:
        raise NotImplementedError

    def __call__(self, *arguments: object, **options: object) -> Any:
        if not is_tracing():
            return self.function(*arguments, **options)
        if not self.rules:
            raise fault(
                f"{name_of(self.function)} has no rule yet; give it one with {self.definer}"
            )
        bound = inspect.signature(self.function).bind(*arguments, **options)
        bound.apply_defaults()
        if bound.kwargs:
            raise fault(
                f"{name_of(self.function)} has a custom rule, so it takes no keyword-only arguments"
            )
        call = _Call(self, bound.args)
        primal, rules = current_scope().program.open_rules.get(call.key) or self._define(call)
        op = emit.build(self.composite, primal.function, *rules, call.inputs)
        custom.let_shardings_through(op, current_scope().program.symbols)
        return primal.structure.build(emit.results(op.results, primal.outputs))

    def _define(self, call: _Call) -> tuple[Traced, list[Func]]:
        """A rule that calls the function refers to itself, so the names are fixed beforehand."""
        program, primal = current_scope().program, call.trace(self.function, "the body")
        name, type = primal.function.sym_name, primal.function.function_type
        rules = [Func(f"{name}_{role}", type, Region(), "private") for role in self.rule_names]
        for rule in rules:
            program.symbols.insert(rule)
        program.open_rules[call.key] = primal, rules
        try:
            traced = self._trace_rules(call, primal)
        finally:
            del program.open_rules[call.key]
        for rule, found in zip(rules, traced):
            rule.body.append(found.function.body.take().block)
            rule.location = found.function.location
            rule.update_type()
            program.symbols.erase(found.function)
        return primal, rules


class custom_jvp(_CustomFunction):
    """Decorate a function, then give its derivative, for both modes, with `defjvp`."""

    definer, rule_names = "defjvp", ("jvp",)
    composite = staticmethod(custom.custom_jvp)

    def defjvp(self, rule: FunctionT) -> FunctionT:
        """`rule(*nondiff, primals, tangents)` returns the result and its tangent."""
        self.rules = (rule,)
        return rule

    def _trace_rules(self, call: _Call, primal: Traced) -> Sequence[Traced]:
        (rule,) = self.rules

        def flat_rule(primals: object, tangents: Sequence[Tracer]) -> object:
            returned = rule(*call.static, primals, _nested(tangents, call.structure, call.inputs))
            results, changes = call.results_of(rule, returned, primal)
            what = f"the tangents that {name_of(rule)} returns"
            return results, _derivatives(changes, primal.structure, primal.outputs, what)

        examples = call.structure.build(call.inputs), _with_derivative(call.inputs)
        return [call.trace_on(named_like(flat_rule, rule), examples, "the jvp rule")]


class custom_vjp(_CustomFunction):
    """Decorate a function, then give its reverse-mode derivative with `defvjp`."""

    definer, rule_names = "defvjp", ("forward", "backward")
    composite = staticmethod(custom.custom_vjp)

    def defvjp(self, forward: Function, backward: Function) -> None:
        """`forward(*arguments)` returns the result and residuals.

        `backward(*nondiff, residuals, cotangent)` returns a tuple with one entry per argument.
        """
        self.rules = forward, backward

    def _trace_rules(self, call: _Call, primal: Traced) -> Sequence[Traced]:
        forward, backward = self.rules

        @functools.wraps(forward)
        def flat_forward(*arguments: object) -> object:
            return call.results_of(forward, forward(*arguments), primal)

        def flat_backward(residuals: object, cotangents: Sequence[Tracer]) -> object:
            cotangent = _nested(cotangents, primal.structure, primal.outputs)
            returned = backward(*call.static, residuals, cotangent)
            what = f"the cotangents that {name_of(backward)} returns"
            if not isinstance(returned, tuple | list):
                raise fault(f"{what} must be a tuple, with one entry per argument")
            return _derivatives(returned, call.structure, call.inputs, what)

        first = call.trace(flat_forward, "the forward rule")
        examples = first.structure.build(first.outputs)[1], _with_derivative(primal.outputs)
        return first, call.trace_on(
            named_like(flat_backward, backward), examples, "the backward rule"
        )
