"""NumPy's dispatch protocols: from a call of a NumPy function to the code that traces it."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from meshir.frontend.aliasing import SLICING, VIEWING, may_view, overwrite, view
from meshir.frontend.places import fault, name_of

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


def require_traced(target: Any) -> None:
    if not is_traced(target):
        raise fault(
            "a NumPy array cannot be changed in place to hold traced values; make it with like=x, "
            "as in np.zeros(shape, like=x), or assign the result, as in a = a + x"
        )


def is_traced(x: Any) -> bool:
    return hasattr(x, "detached")


def call_function(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if function not in FUNCTIONS:
        reason = REFUSALS.get(function, "write it with other functions, or as a meshir.primitive")
        raise fault(f"{_title(function)} cannot be traced: {reason}")
    return _call(function, FUNCTIONS[function], arguments, options)


def call_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if method == "__call__" and ufunc in FUNCTIONS:
        return _call(ufunc, FUNCTIONS[ufunc], inputs, options)
    if method not in UFUNC_METHODS:
        raise fault(f"{_title(ufunc)}.{method} cannot be traced")
    return _call(ufunc, UFUNC_METHODS[method], (ufunc, *inputs), options)


def _call(
    function: Any, traced: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    kept = options and {name: x for name, x in options.items() if name not in _ABOUT_MEMORY}
    try:
        result = traced(*arguments, **kept)
    except (TypeError, ValueError) as problem:  # what NumPy raises too, as for a float axis
        reason = mismatch(traced, arguments, kept) or problem
        raise fault(
            f"{_title(function)} cannot be traced with these arguments: {reason}"
        ) from problem
    if (out := options.get("out")) is not None:
        if isinstance(result, tuple):
            return tuple(x if to is None else stored(x, to) for x, to in zip(result, out))
        return stored(result, out[0] if isinstance(out, tuple) else out)
    if function in SLICING:
        return result
    if type(result) in (tuple, list):
        bases = arguments if function in VIEWING else ()
        return type(result)(
            _own(x, function, bases[at : at + 1], options) for at, x in enumerate(result)
        )
    return _own(result, function, arguments, options)


def _own(result: Any, function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """A result that shares memory with an argument only where NumPy's may."""
    if not is_traced(result) or not result.shape:
        return result
    if may_view(function, arguments, options, result):
        for base in filter(is_traced, (*arguments, *options.values())):
            return view(result, base)
    return result.detached()


def fitted(result: Any, target: Any) -> Any:
    """`result` as NumPy would store it in `target`."""
    if not np.can_cast(result.dtype, target.dtype, "same_kind") and target.dtype.kind != "V":
        raise fault(
            f"a {result.dtype} result cannot be stored in an array of {target.dtype}; "
            "convert the array first, or assign the result, as in x = x + y"
        )
    stretched: Any = np.broadcast_to(result.astype(target.dtype), target.shape)
    return stretched.detached()


def stored(result: Any, target: Any) -> Any:
    require_traced(target)
    overwrite(target, fitted(result, target))
    return target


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
    if function in (operator.getitem, operator.setitem):
        return "indexing"
    module = getattr(function, "__module__", None)
    return f"{module}.{name_of(function)}" if module else name_of(function)
