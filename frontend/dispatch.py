"""NumPy's dispatch protocols: from a call of a NumPy function to the code that traces it."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from meshir.frontend.places import fault, name_of
from meshir.ir.diagnostics import Error

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

# `meshir.frontend.functions` fills these. A ufunc method gets the ufunc as its first argument.
FUNCTIONS: dict[object, Callable[..., Any]] = {}
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
REFUSALS: dict[object, str] = {}
_ABOUT_MEMORY = ("out", "device", "subok", "copy")  # options that mean nothing to a trace


def implements(*functions: object) -> Callable[[FunctionT], FunctionT]:
    def register(implementation: FunctionT) -> FunctionT:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def ufunc_method(name: str) -> Callable[[FunctionT], FunctionT]:
    def register(implementation: FunctionT) -> FunctionT:
        UFUNC_METHODS[name] = implementation
        return implementation

    return register


def in_place(what: str, instead: str) -> Error:
    return fault(f"{what} changes an array in place, which cannot be traced; {instead}")


def call_function(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if function not in FUNCTIONS:
        reason = REFUSALS.get(function, "write it with other functions, or as a meshir.primitive")
        raise fault(f"{_title(function)} cannot be traced: {reason}")
    return _call(function, FUNCTIONS[function], arguments, options)


def call_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if method == "__call__" and ufunc in FUNCTIONS:
        return _call(ufunc, FUNCTIONS[ufunc], inputs, options)
    if method == "at":
        raise in_place(f"{_title(ufunc)}.at", "use meshir.at(x)[index].add(y) or its like")
    if method not in UFUNC_METHODS:
        raise fault(f"{_title(ufunc)}.{method} cannot be traced")
    return _call(ufunc, UFUNC_METHODS[method], (ufunc, *inputs), options)


def _call(
    function: Any, traced: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    if options.get("out") is not None:
        what = f"{_title(function)} with out=, or as an operator such as +=,"
        raise in_place(what, "assign the result, as in x = x + y")
    if options:
        options = {name: value for name, value in options.items() if name not in _ABOUT_MEMORY}
    try:
        return traced(*arguments, **options)
    except (TypeError, ValueError) as problem:  # what NumPy raises too, as for a float axis
        reason = mismatch(traced, arguments, options) or problem
        raise fault(
            f"{_title(function)} cannot be traced with these arguments: {reason}"
        ) from problem


def mismatch(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> str:
    """Why the function's parameters do not take these arguments, or ""."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return ""
    try:
        signature.bind(*arguments, **options)
    except TypeError as problem:
        return str(problem)
    return ""


def _title(function: object) -> str:
    if function is operator.getitem:
        return "indexing"
    module = getattr(function, "__module__", None)
    return f"{module}.{name_of(function)}" if module else name_of(function)
