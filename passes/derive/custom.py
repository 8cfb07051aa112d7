"""Derivatives that the author chooses. Each is a composite, which runs as its decomposition.

The builders give an op that is in no block yet. The functions must already be in the module.
"""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.func import Call, Func, Return
from meshir.dialects.stablehlo import Composite
from meshir.dialects.stablehlo.base import is_scalar
from meshir.dialects.stablehlo.building import or_zeros
from meshir.ir.attributes import Dictionary, StringAttr, SymbolRef
from meshir.ir.blocks import Block
from meshir.ir.derivatives import is_differentiable
from meshir.ir.diagnostics import did_you_mean
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING_RULE
from meshir.ir.sharding_rule import pointwise_rule
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import FunctionType, Type, is_static_tensor, tensor_shape
from meshir.ir.values import Value
from meshir.passes.derivative_rules import (
    CUSTOM_JVP,
    CUSTOM_VJP,
    LOST_RULES,
    RULE_KEYS,
    STOP_GRADIENT,
)
from meshir.passes.kept_shardings import with_sharding


def stop_gradient(symbols: SymbolTable, x: Value) -> Composite:
    """The identity, with the derivative zero. Its decomposition is added to `symbols`."""
    block = Block([x.type])
    block.append(Return(block.arguments))
    identity = Func.around("stop_gradient", block)
    symbols.insert(identity)
    op = _composite(STOP_GRADIENT, identity, [x])
    let_shardings_through(op, symbols)
    return op


def let_shardings_through(op: Composite, symbols: SymbolTable) -> None:
    """Propagation does not look into a composite, so an elementwise one must state its rule."""
    types = op.operand_types + op.result_types
    is_uniform = all(map(is_static_tensor, types)) and len(set(map(tensor_shape, types))) == 1
    if is_uniform and _is_elementwise(op, symbols):
        op.set_attribute(SHARDING_RULE, pointwise_rule(op).replace(is_custom=True))


def _is_elementwise(call: Operation, symbols: SymbolTable) -> bool:
    pending, seen = [call], set[str]()
    while pending:
        op = pending.pop()
        if isinstance(op, Call | Composite):
            if (name := op.callees()[0]) not in seen:
                seen.add(name)
                pending += symbols.get(name, Func).walk()[1:]
        elif not (op.is_elementwise or op.is_terminator) and not all(
            map(is_scalar, op.operand_types)
        ):
            return False
    return True


def custom_jvp(function: Func, jvp: Func, operands: Sequence[Value]) -> Composite:
    """A call of `function` whose derivative, in both modes, is given by `jvp`.

    That takes the arguments and then the tangents of the differentiable ones. It returns the
    results and then the tangents of the differentiable ones.
    """
    return _composite(CUSTOM_JVP, function, operands, jvp)


def custom_vjp(
    function: Func, forward: Func, backward: Func, operands: Sequence[Value]
) -> Composite:
    """A call of `function` that has only a reverse-mode derivative.

    `forward` takes the arguments, and returns the results and then any residuals. `backward` takes
    the residuals and then the cotangents of the differentiable results. It returns the cotangents
    of the differentiable arguments.
    """
    return _composite(CUSTOM_VJP, function, operands, forward, backward)


def _composite(name: str, function: Func, operands: Sequence[Value], *rules: Func) -> Composite:
    named = {key: SymbolRef(rule.sym_name) for key, rule in zip(RULE_KEYS[name], rules)}
    types = function.function_type.results
    return Composite(name, operands, types, function.sym_name, Dictionary.of(named))


def rules_of(op: Composite, symbols: SymbolTable) -> list[Func]:
    """The functions of `RULE_KEYS`, once their types are checked."""
    if isinstance(cause := op.composite_attributes.get(LOST_RULES), StringAttr):
        raise op.error(f"cannot be differentiated: {cause.value}")
    keys = RULE_KEYS[op.composite_name]
    rules = [_rule(op, key, symbols) for key in keys]
    inputs, outputs = op.operand_types, op.result_types
    if op.composite_name == CUSTOM_VJP:
        residuals = rules[0].function_type.results[len(outputs) :]
        expected = [
            FunctionType(inputs, outputs + residuals),
            FunctionType(residuals + _differentiable(outputs), _differentiable(inputs)),
        ]
    else:
        sides = (inputs + _differentiable(inputs), outputs + _differentiable(outputs))
        expected = [FunctionType(*sides)]
    for key, rule, type in zip(keys, rules, expected):
        if rule.function_type is not type:
            problem = f"needs a {key} rule of type {type}, but @{rule.sym_name} is "
            raise op.error(f"{problem}{rule.function_type}").note(rule.location, "the rule is here")
    return rules


def take_results_from_rule(op: Composite, symbols: SymbolTable) -> None:
    """Once a jvp rule was used its results count, as in JAX: a further derivative is of them."""
    (rule,) = rules_of(op, symbols)
    inner = rule.body.returned[0].op if rule.body.blocks else None
    if isinstance(inner, Composite) and inner.composite_attributes is op.composite_attributes:
        return
    zeros = [or_zeros(None, x) for x in op.operands if is_differentiable(x.type)]
    call = Call(rule.sym_name, [*op.operands, *zeros], rule.function_type.results)
    pairs = zip(op.results, call.results)
    Rewriter().replace(op, [with_sharding(new, old.sharding) for old, new in pairs])


def _rule(op: Composite, key: str, symbols: SymbolTable) -> Func:
    reference = op.composite_attributes.get(key)
    if not isinstance(reference, SymbolRef):
        raise op.error(f"{op.composite_name} needs `{key} = @function` in composite_attributes")
    if (rule := symbols.lookup(reference.name, Func)) is None:
        hint = did_you_mean(reference.name, symbols.names(Func), lambda name: f"@{name}")
        raise op.error(f"has the {key} rule {reference}, which is not a function here{hint}")
    return rule


def _differentiable(types: Sequence[Type]) -> tuple[Type, ...]:
    return tuple(filter(is_differentiable, types))
