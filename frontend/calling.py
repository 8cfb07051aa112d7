"""Calling a module as a Python function: on arrays it runs, and in a trace it becomes a call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.stablehlo.base import TOKEN_TYPE
from meshir.frontend import emit
from meshir.frontend.places import fault, here
from meshir.frontend.scope import ModuleDraft, current_scope, is_tracing
from meshir.frontend.sharding import declare_mesh
from meshir.frontend.tracer import Tracer, is_weak
from meshir.frontend.tracing import EFFECT, PythonInterface, private_name
from meshir.frontend.trees import Structure, leaves_of
from meshir.ir import (
    Array,
    Attribute,
    Effect,
    Operation,
    StringAttr,
    SymbolRef,
    SymbolTable,
    Value,
)
from meshir.ir.arrays import dtype_of
from meshir.ir.diagnostics import Error
from meshir.ir.spelling import counted
from meshir.ir.symbols import referenced_symbols
from meshir.ir.types import is_static_tensor
from meshir.passes.deferred_rules import with_rules
from meshir.passes.sharding.foreign.entry import with_sdy_shardings
from meshir.runtime.interpreter import Interpreter, find_entry


def call_module(module: Module, arguments: Sequence[object]) -> object:
    """Results nest as those of the traced function did; else several of them are a tuple."""
    entry, interface = find_entry(module), getattr(module, "python_interface", None)
    if interface:
        _check_nesting(interface, entry, arguments)
    inputs = [*(interface.prepare if interface else leaves_of)(tuple(arguments)), *module.hoisted]
    module = with_sdy_shardings(with_rules(module) if is_tracing() else module)
    if is_tracing():
        results = _call_in_trace(module, find_entry(module), inputs)
    else:
        is_checked = any(op.attributes.get(emit.REQUIRES) for op in module.walk())
        interpreter = Interpreter(module, observer=_enforce if is_checked else None)
        try:
            returned = zip(interpreter.run(*inputs), entry.function_type.results)
        except Error as error:
            raise error.locate(here()) from error.__cause__
        results = [result for result, type in returned if type is not TOKEN_TYPE]
    if interface and interface.results.count == len(results):
        return interface.results.build(results)
    return results[0] if len(results) == 1 else tuple(results)


def _check_nesting(interface: PythonInterface, entry: Func, arguments: Sequence[object]) -> None:
    """A pass that adds inputs leaves only their order to go by."""
    wanted, given = interface.arguments, Structure(tuple(arguments))
    count = sum(type is not TOKEN_TYPE for type in entry.function_type.inputs)
    if wanted and wanted.count + len(interface.hoisted) == count and not wanted.accepts(given):
        raise fault(f"the module was traced on arguments nested as {wanted}, but is given {given}")


def _enforce(op: Operation, device: object, operands: Sequence[Array], results: object) -> None:
    """Raise where NumPy would have, as `emit.checked` has noted."""
    problem = op.attributes.get(emit.REQUIRES)
    if isinstance(problem, StringAttr) and isinstance(op, hlo.Select):
        holds, _, otherwise = np.broadcast_arrays(*operands)
        if not holds.all():
            raise Error.at(op.location, problem.value.replace("{}", str(otherwise[~holds][0])))


def _call_in_trace(module: Module, entry: Func, inputs: Sequence[object]) -> list[Tracer]:
    scope, signature = current_scope(), entry.function_type
    for type in signature.inputs + signature.results:
        if type is not TOKEN_TYPE and not is_static_tensor(type):
            raise fault(f"a module that is called in a trace needs static tensors, not {type}")
    arrays = [argument for argument in entry.arguments if argument.type is not TOKEN_TYPE]
    if len(inputs) != len(arrays):
        raise fault(f"the module takes {counted(len(arrays), 'array')}, but got {len(inputs)}")
    given = map(_passed, inputs, arrays)
    effects = {
        index: Effect(name.value if isinstance(name, StringAttr) else "io", ordered=True)
        for index, attributes in enumerate(entry.argument_attributes())
        if signature.inputs[index] is TOKEN_TYPE
        for name in [attributes.get(EFFECT)]
    }
    operands = [
        scope.token(effects[index]) if index in effects else next(given)
        for index in range(len(signature.inputs))
    ]
    callee = _imported(scope.program, module)[entry.sym_name]
    results = scope.insert(Call(callee, operands, signature.results)).results
    scope.tokens.update(zip(effects.values(), (r for r in results if r.type is TOKEN_TYPE)))
    return [Tracer(scope, result) for result in results if result.type is not TOKEN_TYPE]


def _passed(x: object, parameter: Value) -> Value:
    x = emit.lift(x, dtype_of(parameter.element_type) if is_weak(x) else None)
    if x.value.type is not parameter.type:
        problem = f"input {parameter.index} of the module must be a {parameter.type}"
        raise fault(f"{problem}, but is a {x.describe()}")
    return current_scope().use(x)


def _imported(program: ModuleDraft, module: Module) -> dict[str, str]:
    """Copy the symbols of `module` into the program, and give their new names."""
    names, copies = {}, []
    for name, op in SymbolTable(module).symbols.items():
        if isinstance(op, sdy.MeshOp):
            names[name] = declare_mesh(program, op.mesh)
            continue
        copies.append(copy := op.clone())
        copy.set_attribute("sym_name", StringAttr(private_name(name)))
        copy.set_attribute("sym_visibility", StringAttr("private"))
        names[name] = program.symbols.insert(copy)
    groups: dict[int, int] = defaultdict(lambda: next(program.group_ids))
    renamed: dict[Attribute, Any] = {}
    may_be_skipped = any(scope.is_skipped for scope in current_scope().chain())
    for op in (member for copy in copies for member in copy.walk()):
        if may_be_skipped and op.attributes.get(emit.REQUIRES):
            op.set_attribute(emit.REQUIRES, None)
        if op.attributes not in renamed:
            renamed[op.attributes] = _renamed(op.attributes, names)
        op.set_attributes(renamed[op.attributes])
        if isinstance(op, sdy.ShardingGroup):
            op.update(group_id=groups[op.group_id])
    return names


def _renamed(part: Any, names: Mapping[str, str]) -> Any:
    if isinstance(part, SymbolRef):
        return part.replace(name=names.get(part.name, part.name))
    if isinstance(part, tuple):
        return tuple(_renamed(item, names) for item in part)
    if isinstance(part, Attribute) and any(referenced_symbols(part)):
        return type(part)(*_renamed(tuple(part.field_values()), names))
    return part
