"""Lowering a JAX program so that `stop_gradient` and custom rules become meshir's composites.

JAX lowers such a primitive to its body alone. Here, for one lowering, it becomes a call of its
body and an unused call of each rule, with names that say which belong together. The rules are what
`jax.jvp` and `jax.vjp` make of the primitive, so nothing depends on how JAX stores them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax.core import AbstractValue, Tracer
from jax.extend.core import ClosedJaxpr, Primitive, primitives
from jax.interpreters import mlir

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call
from meshir.dialects.stablehlo import Composite
from meshir.ir import Attribute, Dictionary, Operation, Rewriter, StringAttr, SymbolRef, SymbolTable
from meshir.passes.derivative_rules import CUSTOM_JVP, CUSTOM_VJP, LOST_RULES, STOP_GRADIENT
from meshir.passes.derive.custom import let_shardings_through
from meshir.passes.directives import FRONTEND_ATTRIBUTES

MAX_ORDER = 4  # how far to follow rules that keep bringing in new ones, as that of `sinc` does
_KINDS = {
    primitives.stop_gradient_p: STOP_GRADIENT,
    primitives.custom_jvp_call_p: CUSTOM_JVP,
    primitives.custom_vjp_call_p: CUSTOM_VJP,
    # These are lowered to ops whose own derivatives overflow, are stopped, or do not exist.
    primitives.linear_solve_p: CUSTOM_VJP,
    primitives.logistic_p: CUSTOM_JVP,
    primitives.cumlogsumexp_p: CUSTOM_JVP,
    primitives.eigh_p: CUSTOM_JVP,
    primitives.svd_p: CUSTOM_JVP,
}
_NAME = re.compile(r"meshir_(body|jvp|forward|backward)(\d+)_")
Arrays = Sequence[jax.Array]
Values = Sequence[mlir.Value]
Flat = Callable[..., Arrays]


class RuleImporter:
    """Lower with `overrides`, and then pass the parsed module to `restore`."""

    def __init__(self) -> None:
        self.overrides = tuple((found, partial(self._lower, found)) for found in _KINDS)
        self.uses: list[tuple[str, dict[str, Attribute]]] = []  # composites' names and attributes
        self._open: dict[Hashable, int] = {}  # the uses whose rules are being lowered

    def _lower(
        self, primitive: Primitive, site: mlir.LoweringRuleContext, *operands: Any, **params: Any
    ) -> Values:
        def function(*arrays: jax.Array) -> Arrays:
            results = primitive.bind(*arrays, **primitive.get_bind_params(params))
            return list(results) if primitive.multiple_results else [results]

        body, kind = jax.make_jaxpr(function)(*site.avals_in), _KINDS[primitive]
        number, rules = len(self.uses), {}
        self.uses.append((kind, {}))
        try:
            traced = _rules(kind, function, site, params.get("num_consts", 0))
            if any(isinstance(x, Tracer) for jaxpr in traced.values() for x in jaxpr.consts):
                raise ValueError("it closes over a traced value; pass that as an argument")
            rules = traced
        except Exception as error:  # a rule is the user's code, and may never be needed
            self._lose(number, f"JAX cannot trace its rule: {first_line(error)}")
        key = tuple((str(jaxpr), *map(id, jaxpr.consts)) for jaxpr in (body, *rules.values()))
        if key in self._open:  # a rule uses the function that it is for
            number = self._open[key]
        elif rules and len(self._open) == MAX_ORDER:
            self._lose(number, f"JAX's rules are imported only up to order {MAX_ORDER}")
        elif rules:
            self._open[key] = number
            _call_rules(site, number, rules, operands)
            del self._open[key]
        return _call(_without_overrides(site), f"meshir_body{number}_", body, operands, site)

    def _lose(self, number: int, cause: str) -> None:
        self.uses[number][1][LOST_RULES] = StringAttr(cause)

    def restore(self, module: Module) -> None:
        symbols, bodies = SymbolTable(module), []
        for op in reversed(module.walk()):
            if isinstance(op, Call) and (named := _NAME.match(op.callee)):
                kind, attributes = self.uses[int(named[2])]
                if named[1] == "body":
                    bodies.append((op, kind, attributes))
                else:
                    attributes[named[1]] = SymbolRef(op.callee)
                    _erase_with_users(op)
        for call, kind, attributes in bodies:
            rules = Dictionary.of(attributes)
            composite = Composite(kind, call.operands, call.result_types, call.callee, rules)
            composite.set_attribute(FRONTEND_ATTRIBUTES, call.attributes.get(FRONTEND_ATTRIBUTES))
            let_shardings_through(composite, symbols)
            Rewriter().replace(call, composite)


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def _floats(avals: Sequence[AbstractValue]) -> list[int]:
    dtypes = enumerate(getattr(aval, "dtype", bool) for aval in avals)
    return [at for at, dtype in dtypes if jax.dtypes.issubdtype(dtype, jax.numpy.inexact)]


def _rules(
    kind: str, function: Flat, site: mlir.LoweringRuleContext, constants: int
) -> dict[str, ClosedJaxpr]:
    """In the form that `derive.custom` describes. The first operands may be closed-over values."""
    if kind == STOP_GRADIENT:
        return {}
    avals, count = site.avals_in, len(site.avals_out)
    floats, outputs = _floats(avals), _floats(site.avals_out)
    inputs = [at for at in floats if at >= constants]
    closure: list[Any] = []  # how the residuals nest

    def of_floats(arrays: Arrays, *chosen: jax.Array) -> tuple[Arrays, Arrays]:
        given = dict(zip(inputs, chosen))
        results = function(*(given.get(at, x) for at, x in enumerate(arrays)))
        return [results[at] for at in outputs], results

    def jvp(*arrays: jax.Array) -> Arrays:
        tangents = dict(zip(floats, arrays[len(avals) :]))
        pairs = [arrays[at] for at in inputs], [tangents[at] for at in inputs]
        _, changes, results = jax.jvp(
            partial(of_floats, arrays[: len(avals)]), *pairs, has_aux=True
        )
        return [*results, *changes]

    def forward(*arrays: jax.Array) -> Arrays:
        primals = (arrays[at] for at in inputs)
        _, pull_back, results = jax.vjp(partial(of_floats, arrays), *primals, has_aux=True)
        residuals, closure[:] = jax.tree.leaves(pull_back), [jax.tree.structure(pull_back)]
        return [*results, *(arrays[at] for at in floats if at < constants), *residuals]

    def backward(*arrays: jax.Array) -> Arrays:
        start, end = len(floats) - len(inputs), len(arrays) - len(outputs)
        pull_back = closure[0].unflatten(arrays[start:end])
        return [*map(jax.numpy.zeros_like, arrays[:start]), *pull_back(list(arrays[end:]))]

    if kind == CUSTOM_JVP:
        return {"jvp": jax.make_jaxpr(jvp)(*avals, *(avals[at] for at in floats))}
    first = jax.make_jaxpr(forward)(*avals)
    given = *first.out_avals[count:], *(first.out_avals[at] for at in outputs)
    return {"forward": first, "backward": jax.make_jaxpr(backward)(*given)}


def _call_rules(
    site: mlir.LoweringRuleContext, number: int, rules: dict[str, ClosedJaxpr], operands: Values
) -> None:
    """Values stand in for their own tangents and cotangents, as nothing here is ever run."""

    def call(role: str, values: Values) -> Values:
        return _call(site, f"meshir_{role}{number}_", rules[role], values)

    if "jvp" in rules:
        call("jvp", [*operands, *(operands[at] for at in _floats(site.avals_in))])
    else:
        made = call("forward", operands)
        call(
            "backward",
            [*made[len(site.avals_out) :], *(made[at] for at in _floats(site.avals_out))],
        )


def _call(
    site: mlir.LoweringRuleContext,
    name: str,
    jaxpr: ClosedJaxpr,
    operands: Values,
    gets_tokens: mlir.LoweringRuleContext | None = None,
) -> Values:
    inner = site.replace(avals_in=jaxpr.in_avals, avals_out=jaxpr.out_avals, tokens_out=None)
    results: Values = mlir.core_call_lowering(inner, *operands, name=name, call_jaxpr=jaxpr)
    if gets_tokens:
        gets_tokens.set_tokens_out(inner.tokens_out)
    return results


def _without_overrides(site: mlir.LoweringRuleContext) -> mlir.LoweringRuleContext:
    """With caches of its own, so that no plain lowering is taken for one with rules."""
    plain = replace(site.module_context.lowering_parameters, override_lowering_rules=None)
    caches: dict[str, Any] = {"lowering_cache": {}, "cached_primitive_lowerings": {}}
    return site.replace(
        module_context=site.module_context.replace(lowering_parameters=plain, **caches)
    )


def _erase_with_users(op: Operation) -> None:
    for user in [user for result in op.results for user in result.users]:
        if user.block is not None:
            _erase_with_users(user)
    op.erase()
