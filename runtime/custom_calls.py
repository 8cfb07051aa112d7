"""Python functions that stand in for the targets of `stablehlo.custom_call`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, overload

from meshir.dialects.stablehlo import CustomCall
from meshir.dialects.stablehlo.base import TOKEN_TYPE, held_in
from meshir.dialects.stablehlo.targets import TARGETS
from meshir.ir.arrays import np, to_array
from meshir.ir.attributes import Attribute, DenseArray, Dictionary, plain_value
from meshir.ir.dense import DenseElements
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.machine import Machine, token
from meshir.ir.types import FloatType, TupleType, Type

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class _Target(NamedTuple):
    function: Callable[..., Any]
    keywords: frozenset[str]
    takes_any_keyword: bool


_registered: dict[str, _Target] = {}


@overload
def register_custom_call(target: str) -> Callable[[FunctionT], FunctionT]: ...
@overload
def register_custom_call(target: str, function: FunctionT) -> FunctionT: ...
def register_custom_call(target: str, function: Callable[..., Any] | None = None) -> Any:
    """Let the interpreter run `function` for `stablehlo.custom_call @target`. Also a decorator.

    It gets one read-only array per operand, and returns an array, or a tuple with one per result;
    tokens are left out on both sides, and a buffer is an array. Keyword-only parameters get the
    entries of the op's `backend_config` dictionary by name, or `op` (itself) and `machine`.
    """
    if not isinstance(target, str):
        raise TypeError('name the target first, as in @register_custom_call("my_kernel")')
    if function is None:
        return lambda decorated: register_custom_call(target, decorated)
    _registered[target.removeprefix("@")] = _describe(function)
    return function


def run_custom_call(op: CustomCall, operands: Sequence[Any], machine: Machine) -> list[Any]:
    # Imported here so that registering a function does not load NumPy.
    from meshir.runtime.values import checked_values

    name = op.call_target_name
    function, keywords, takes_any_keyword = _registered.get(name) or _built_in(op)
    config = _configuration(op)
    offered = {**config, "op": op, "machine": machine}
    named = {key: offered[key] for key in keywords if key in offered}
    data = [value for value, type in zip(operands, op.operand_types) if type is not TOKEN_TYPE]
    try:
        returned = function(
            *map(_read_only, data), **(config | named if takes_any_keyword else named)
        )
    except Error:
        raise
    except Exception as fault:
        raise op.error(f"@{name} raised {type(fault).__name__}: {fault}") from fault
    types = [held_in(type) for type in op.result_types if type is not TOKEN_TYPE]
    results = iter(
        checked_values(_as_list(returned, types), types, f"the result of custom call @{name}")
    )
    # Copied, because the function may go on to reuse its buffers.
    return [token() if type is TOKEN_TYPE else _copied(next(results)) for type in op.result_types]


def _as_list(returned: Any, types: Sequence[Type]) -> Sequence[Any]:
    """A single result needs no tuple around it, even if it is a tuple or a list of numbers."""
    if not isinstance(returned, tuple | list):
        return [] if returned is None else [returned]
    is_single = len(types) == 1 and (
        isinstance(types[0], TupleType) or not any(isinstance(r, np.ndarray) for r in returned)
    )
    return [returned] if is_single else returned


def _built_in(op: CustomCall) -> _Target:
    from meshir.dialects.stablehlo.targets.sized import SHAPE_OPERANDS, run_sized

    name = op.call_target_name
    if function := op.target.function():
        return _describe(run_sized if SHAPE_OPERANDS in op.attributes else function)
    runnable = (known for known, target in TARGETS.items() if target.run or target.stands_for)
    hint = did_you_mean(name, [*_registered, *runnable], lambda found: f"@{found}")
    raise op.error(f"has no Python function for @{name}{hint}").note(
        None,
        f"register one with `meshir.register_custom_call({name!r}, function)`; for `meshir run`, "
        "put that in a Python file and pass it to `--load`",
    )


def _describe(function: Callable[..., Any]) -> _Target:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # some functions written in C have no signature
        parameters = []
    keywords = frozenset(found.name for found in parameters if found.kind is found.KEYWORD_ONLY)
    return _Target(function, keywords, any(found.kind is found.VAR_KEYWORD for found in parameters))


def _configuration(op: CustomCall) -> dict[str, Any]:
    """JAX keeps the dictionary under a second name, beside an empty `backend_config`."""
    for config in (op.backend_config, op.attributes.get("mhlo.backend_config")):
        if isinstance(config, Dictionary):
            return {name: _python_value(value) for name, value in config.items}
    return {}


def _python_value(attribute: Attribute) -> Any:
    match attribute:
        case DenseElements():
            return to_array(attribute)
        case DenseArray(values, FloatType() as element):
            return tuple(map(element.format.decode, values))
        case DenseArray(values):
            return values
        case Dictionary(items):
            return {name: _python_value(value) for name, value in items}
    return plain_value(attribute)


def _read_only(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_read_only, value))
    view = value.view()
    view.flags.writeable = False
    return view


def _copied(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_copied, value))
    return value.copy() if value.flags.writeable else value
