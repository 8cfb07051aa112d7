"""Primitives: ops that users define in Python. Each is an op class like the built-in ones."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

import numpy as np

from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo.base import TENSOR, TOKEN, TOKEN_TYPE
from meshir.frontend import emit
from meshir.frontend.dispatch import FunctionT
from meshir.frontend.emit import lift
from meshir.frontend.factor_rules import FactorRule
from meshir.frontend.functions.ufuncs import promoted
from meshir.frontend.parameters import PARAMETER
from meshir.frontend.places import definition_of, fault, here, name_of
from meshir.frontend.scope import ModuleDraft, Scope, current_scope, is_tracing
from meshir.frontend.specs import Spec
from meshir.frontend.symbolic import symbol_named
from meshir.frontend.tracer import Tracer, is_weak, tensor_type
from meshir.frontend.transforms import conformed, has_derivative
from meshir.frontend.trees import Function, Structure, flatten, leaves_of
from meshir.ir import (
    DYNAMIC,
    Array,
    Batch,
    Builder,
    Derivatives,
    Derived,
    Dialect,
    Effect,
    Operation,
    ShardingRule,
    Type,
    Value,
    attribute,
    operands,
)
from meshir.ir.arrays import dtype_of, type_of
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.dialect import BUNDLED_DIALECTS, loaded_dialect
from meshir.ir.machine import token
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.types import compatible

T = TypeVar("T")
_NAME = re.compile(r"(?:([a-z][a-z0-9_]*)\.)?([A-Za-z_][A-Za-z0-9_]*)")


def primitive(
    function: Function | None = None,
    *,
    name: str | None = None,
    infer: Function | None = None,
    sharding: str | None = None,
    summed: str = "",
    whole: str = "",
    effects: Iterable[Effect] = (),
) -> Any:
    """Decorate a NumPy function to make it an op. Its keyword-only parameters are static.

    `infer` takes a `Spec` for each array, and the parameters, and gives a `Spec` for each result.
    By default the shapes follow from `sharding`, or are that of the first array, and the dtype is
    that of the first array. docs/extending.md has the rest.
    """

    def define(function: Function) -> Primitive:
        try:
            rule = FactorRule(sharding, summed, whole) if sharding else None
        except Error as error:
            raise error.locate(here()) from None
        return Primitive(function, name or name_of(function), infer, rule, effects)

    return define(function) if function else define


class Primitive:
    """On arrays it runs its function; in a trace it emits its `op_class`."""

    def __init__(
        self,
        function: Function,
        name: str,
        infer: Function | None,
        rule: FactorRule | None,
        effects: Iterable[Effect],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.infer, self.factor_rule = function, infer, rule
        given = [effects] if isinstance(effects, Effect) else list(effects)
        if strays := [effect for effect in given if not isinstance(effect, Effect)]:
            raise fault(f"effects must be made with meshir.Effect, but one is {strays[0]!r}")
        self.effects = frozenset(given)
        self.ordered = sorted(effect for effect in self.effects if effect.ordered)
        self.rules: dict[str, Function] = {}
        self.signature = _signature(function)
        parameters = self.signature.parameters.values()
        self.static = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        self.op_class = _op_class(self, name)

    def define_jvp(self, rule: FunctionT) -> FunctionT:
        """`rule(inputs, result, tangents, **static)` gives the tangent of the result."""
        return self._define("jvp", rule)

    def define_vjp(self, rule: FunctionT) -> FunctionT:
        """`rule(inputs, result, cotangent, **static)` gives a cotangent, or None, per input."""
        return self._define("vjp", rule)

    def define_batch(self, rule: FunctionT) -> FunctionT:
        """`rule(*inputs, **static)` gives the result. All have the batch as axis 0."""
        return self._define("batch", rule)

    def define_decomposition(self, rule: FunctionT) -> FunctionT:
        """`rule(*inputs, **static)` gives the result by other ops, whose rules then apply."""
        return self._define("decomposition", rule)

    def _define(self, kind: str, rule: FunctionT) -> FunctionT:
        self.rules[kind] = rule
        return rule

    def result_specs(self, inputs: Sequence[Spec], static: Mapping[str, object]) -> object:
        """Nested as the function returns them."""
        self.bind(inputs, static)
        rule, shapes = self.factor_rule, [x.shape for x in inputs]
        if self.infer:
            leaves, structure = flatten(self.infer(*inputs, **static))
            if strays := [leaf for leaf in leaves if not hasattr(leaf, "dtype")]:
                raise Error.at(None, f"infer must return Specs, but returns {strays[0]!r}")
            if rule:
                rule.check(shapes, [leaf.shape for leaf in leaves])
            return structure.build(map(Spec.of, leaves))
        if not inputs:
            raise Error.at(None, "a primitive without arrays needs infer=")
        specs = [
            Spec(s, inputs[0].dtype) for s in (rule.result_shapes(shapes) if rule else shapes[:1])
        ]
        return specs[0] if len(specs) == 1 else tuple(specs)

    def bind(
        self, arguments: Sequence[object], options: Mapping[str, object]
    ) -> inspect.BoundArguments:
        try:
            bound = self.signature.bind(*arguments, **options)
        except TypeError as problem:
            unknown = options.keys() - self.signature.parameters.keys()
            hint = did_you_mean(min(unknown), self.signature.parameters) if unknown else ""
            raise Error.at(None, f"{name_of(self.function)}: {problem}{hint}") from None
        bound.apply_defaults()
        return bound

    def __call__(self, *arguments: object, **options: object) -> Any:
        if not is_tracing() and not emit.holds_tracer(arguments):
            return self.function(*arguments, **options)
        try:
            return self._emit(self.bind(arguments, options))
        except Error as error:
            raise error.locate(here()) from error.__cause__

    def _emit(self, bound: inspect.BoundArguments) -> object:
        scope = current_scope(*(x for x in bound.args if isinstance(x, Tracer)))
        # A Python number takes the dtype of the arrays beside it.
        inputs = [
            promoted(*bound.args)[at] if is_weak(x) else lift(x) for at, x in enumerate(bound.args)
        ]
        stored = {name: PARAMETER.wrap(value) for name, value in bound.kwargs.items()}
        static = {name: PARAMETER.unwrap(value) for name, value in stored.items()}
        specs, structure = flatten(self.result_specs([Spec.of(x) for x in inputs], static))
        values = [*emit.values(inputs), *map(scope.token, self.ordered)]
        fields = {f"static_{name}": value for name, value in stored.items()}
        results = emit.build(self.op_class, values, **fields).results
        scope.tokens.update(zip(self.ordered, results[len(specs) :]))
        return structure.build(Tracer(scope, r, spec.shape) for r, spec in zip(results, specs))

    def __repr__(self) -> str:
        return f"<primitive {self.op_class.name}>"


def _signature(function: Function) -> inspect.Signature:
    """A ufunc, or a compiled function that has no signature, takes only arrays."""
    if not isinstance(function, np.ufunc):
        with suppress(ValueError):
            return inspect.signature(function)
    return inspect.signature(lambda *arrays: None)


def _op_class(definition: Primitive, name: str) -> type[PrimitiveOp]:
    match = _NAME.fullmatch(name)
    if match is None or match[1] in BUNDLED_DIALECTS:
        raise fault(
            "the name of a primitive is a word, perhaps after a dialect of your own, as in "
            f"name='mine.softmax', but is {name!r}"
        )
    prefix = match[1] or "user"
    members = {
        "__slots__": (),
        "__doc__": definition.function.__doc__,
        "definition": definition,
        "effects": definition.effects,
        **{f"static_{key}": attribute(PARAMETER, key=key) for key in definition.static},
    }
    dialect = loaded_dialect(prefix) or Dialect(prefix)
    return type(match[2], (PrimitiveOp,), members, dialect=dialect, mnemonic=match[2])


def _spec_of(value: Value) -> Spec:
    """Nothing says how one `?` relates to another, so all of them are taken to be equal."""
    shape = [symbol_named("?") if size == DYNAMIC else size for size in value.shape]
    return Spec(shape, dtype_of(value.element_type))


class PrimitiveOp(Operation, abstract=True):
    """After the arrays come a token operand and a token result for each ordered effect."""

    __slots__ = ()
    definition: ClassVar[Primitive]
    inputs: Sequence[Value] = operands(TENSOR | TOKEN)
    syntax = "`` `(` $inputs `)` attr-dict `:` functional-type(operands, results)"

    @property
    def static(self) -> dict[str, object]:
        return {name: getattr(self, f"static_{name}") for name in self.definition.static}

    def _arrays(self, entries: Sequence[T]) -> Sequence[T]:
        """Of an entry per operand or per result, those that are not for tokens."""
        return entries[: max(len(entries) - len(self.definition.ordered), 0)]

    def _result_specs(self) -> object:
        try:
            inputs = [_spec_of(value) for value in self._arrays(self.operands)]
            return self.definition.result_specs(inputs, self.static)
        except Exception as problem:  # `infer` is the user's, and may refuse in any way
            reason = problem.diagnostics[0].message if isinstance(problem, Error) else repr(problem)
            raise self.error(f"does not take these operands: {reason}") from problem

    def verify(self) -> None:
        count, tokens = len(self.definition.ordered), [t is TOKEN_TYPE for t in self.operand_types]
        if tokens != [False] * (len(tokens) - count) + [True] * count:
            raise self.error(f"takes arrays and then a token for each of {count} ordered effects")

    def infer(self) -> Sequence[Type]:
        types = [tensor_type(x.shape, x.dtype) for x in leaves_of(self._result_specs())]
        return [*types, *[TOKEN_TYPE] * len(self.definition.ordered)]

    def evaluate(self, *operands: Array, **_: object) -> tuple[Array, ...]:
        function, wanted = self.definition.function, self._arrays(self.results)
        arrays = [np.broadcast_to(x, np.shape(x)) for x in self._arrays(operands)]  # read-only
        try:
            returned = leaves_of(function(*arrays, **self.static))
        except Exception as problem:
            error = self.error(f"failed with {problem!r}")
            raise error.note(definition_of(function), "it is defined here") from problem
        results = [
            np.asarray(x, dtype_of(result.element_type) if is_weak(x) else None)
            for x, result in zip(returned, wanted)
        ]
        fits = (compatible(type_of(x), result.type) for x, result in zip(results, wanted))
        if len(returned) != len(wanted) or not all(fits):
            found = comma_separated(type_of(np.asarray(x)) for x in returned)
            types = comma_separated(result.type for result in wanted)
            error = self.error(f"must give ({types}), but its function returns ({found})")
            raise error.note(definition_of(function), "it is defined here")
        return (*results, *(token() for _ in self.definition.ordered))

    def sharding_rule(self) -> ShardingRule | None:
        rule = self.definition.factor_rule
        return rule.for_op(self) if rule else None

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        def apply(rule: Function) -> object:
            inputs, result = self._primals()
            return rule(inputs, result, tuple(_or_zeros(tangents, inputs)), **self.static)

        if self.definition.rules.keys() & {"jvp", "vjp", "decomposition"} == {"vjp"}:
            raise self.error("has only a vjp rule, and forward mode needs one from define_jvp")
        return self._by_rule("jvp", emit, apply, self.results)

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        def apply(rule: Function) -> object:
            inputs, result = self._primals()
            cotangent = Structure(result).build(_or_zeros(cotangents, leaves_of(result)))
            return rule(inputs, result, cotangent, **self.static)

        return self._by_rule("vjp", emit, apply, self.operands)

    def batch(self, emit: Builder, batch: Batch) -> Derived:
        def apply(rule: Function) -> object:
            mapped = self._arrays(batch.all_mapped())
            return rule(*_tracers(map(emit.place, mapped)), **self.static)

        models = [Value(type, None, 0) for type in batch.result_types()]
        return self._by_rule("batch", emit, apply, models, batch.operands)

    def decompose(self, emit: Builder) -> Derived:
        def apply(rule: Function) -> object:
            return rule(*_tracers(self._arrays(self.operands)), **self.static)

        return self._by_rule("decomposition", emit, apply, self.results, self.operands)

    def _primals(self) -> tuple[tuple[Tracer, ...], object]:
        results = _tracers(self._arrays(self.results))
        return _tracers(self._arrays(self.operands)), Structure(self._result_specs()).build(results)

    def _by_rule(
        self,
        kind: str,
        builder: Builder,
        apply: Callable[[Function], object],
        models: Sequence[Value],
        stands_in_on: Sequence[Value] | None = None,
    ) -> Derived:
        """Trace a rule, to get a value like each of `models`.

        A rule that stands in for the op, on those operands, carries on their tokens. A derivative
        rule has no tokens, and may give None.
        """
        if (rule := self.definition.rules.get(kind)) is None:
            return None
        what, ordered = f"the {kind} rule of {self.name}", self.definition.ordered
        with Scope(what, ModuleDraft(self.enclosing(Module)), builder=builder) as scope:
            if stands_in_on is not None:
                scope.tokens.update(zip(ordered, stands_in_on[len(self._arrays(stands_in_on)) :]))
            returned, wanted = apply(rule), _tracers(self._arrays(models))
            entries = returned if isinstance(returned, tuple | list) else leaves_of(returned)
            if len(entries) != len(wanted):
                count = counted(len(wanted), "value")
                error = self.error(f"needs {count} from its {kind} rule, not {len(entries)}")
                raise error.note(definition_of(rule), "the rule is here")
            is_derivative = stands_in_on is None
            values = [
                None
                if is_derivative and (entry is None or not has_derivative(model))
                else scope.use(conformed(entry, model, f"value {index} of {what}"))
                for index, (entry, model) in enumerate(zip(entries, wanted))
            ]
        scope.refuse_effects("no token reaches it")
        return [*values, *(None if is_derivative else scope.tokens[e] for e in ordered)]


def _tracers(values: Iterable[Value]) -> tuple[Tracer, ...]:
    return tuple(Tracer(current_scope(), value, _spec_of(value).shape) for value in values)


def _or_zeros(derivatives: Derivatives, primals: Sequence[Tracer]) -> list[Tracer]:
    return [
        Tracer(x.scope, found) if found else conformed(None, x, "")
        for found, x in zip(derivatives, primals)
    ]
