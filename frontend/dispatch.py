"""NumPy's dispatch protocols: from a call of a NumPy function to the code that traces it."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

import numpy as np

from meshir.frontend.aliasing import SELF_ALIASING, VIEWING, may_view, overwrite, view
from meshir.frontend.places import fault, name_of
from meshir.frontend.trees import Function
from meshir.ir import Array

if TYPE_CHECKING:
    from meshir.frontend.tracer import Tracer

FunctionT = TypeVar("FunctionT", bound=Function)

# `meshir.frontend.functions` fills these. A ufunc method gets the ufunc as its first argument.
FUNCTIONS: dict[object, Function] = {}
UFUNC_METHODS: dict[str, Function] = {}
REFUSALS: dict[object, str] = {}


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


def require_traced(target: object) -> Tracer:
    if not is_traced(target):
        raise fault(
            "a NumPy array cannot be changed in place to hold traced values; make it with like=x, "
            "as in np.zeros(shape, like=x), or assign the result, as in a = a + x"
        )
    return target


def is_traced(x: object) -> TypeGuard[Tracer]:
    return hasattr(x, "detached")


def call_function(
    function: object, arguments: Sequence[object], options: Mapping[str, object]
) -> Any:
    if function not in FUNCTIONS:
        reason = REFUSALS.get(function, "write it with other functions, or as a meshir.primitive")
        raise fault(f"{_title(function)} cannot be traced: {reason}")
    return _call(function, FUNCTIONS[function], arguments, options)


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[object], options: Mapping[str, object]
) -> Any:
    if method == "__call__" and ufunc in FUNCTIONS:
        return _call(ufunc, FUNCTIONS[ufunc], inputs, options)
    if method not in UFUNC_METHODS:
        raise fault(f"{_title(ufunc)}.{method} cannot be traced")
    return _call(ufunc, UFUNC_METHODS[method], (ufunc, *inputs), options)


def _call(
    function: object, traced: Function, arguments: Sequence[object], options: Mapping[str, object]
) -> object:
    """An option that `traced` has no parameter for is refused, so none is ever ignored."""
    kept = dict(options)
    out = kept.pop("out", None)
    kept.pop("subok", None)  # a tracer has no subclasses
    if kept.get("device") in (None, "cpu"):
        kept.pop("device", None)
    try:
        result = traced(*arguments, **kept)
    except (TypeError, ValueError, IndexError, ArithmeticError) as problem:  # as NumPy raises too
        reason = mismatch(traced, arguments, kept) or problem
        raise fault(
            f"{_title(function)} cannot be traced with these arguments: {reason}"
        ) from problem
    if out is not None:
        is_elementwise = traced is UFUNC_METHODS["__call__"] or function is np.clip
        results, targets = (x if isinstance(x, tuple) else (x,) for x in (result, out))
        filled = tuple(map(partial(_output, is_elementwise), results, targets))
        return filled if isinstance(result, tuple) else filled[0]
    if function in SELF_ALIASING:
        return result
    if type(result) in (tuple, list):
        bases = arguments if function in VIEWING else ()
        return type(result)(
            _own(x, function, bases[at : at + 1], options) for at, x in enumerate(result)
        )
    return _own(result, function, arguments, options)


def _output(is_elementwise: bool, result: Tracer, out: object) -> Tracer:
    """Other functions may compute in the dtype of `out`, and do not broadcast to it."""
    if not is_elementwise and is_traced(out) and out.describe() != result.describe():
        raise fault(f"out= must be a {result.describe()}, but is a {out.describe()}")
    return result if out is None else stored(result, out)


def _own(
    result: object, function: object, arguments: Sequence[object], options: Mapping[str, object]
) -> object:
    """A result that shares memory with an argument only where NumPy's may."""
    if not is_traced(result) or not result.shape:
        return result
    if may_view(function, arguments, options, result):
        for base in filter(is_traced, (*arguments, *options.values())):
            return view(result, base)
    return result.detached()


def fitted(result: Tracer, target: Tracer | Array) -> Tracer:
    """`result` as NumPy would store it in `target`."""
    if not np.can_cast(result.dtype, target.dtype, "same_kind") and target.dtype.kind != "V":
        raise fault(
            f"a {result.dtype} result cannot be stored in an array of {target.dtype}; "
            "convert the array first, or assign the result, as in x = x + y"
        )
    stretched: Tracer = FUNCTIONS[np.broadcast_to](result.astype(target.dtype), target.shape)
    return stretched.detached()


def stored(result: Tracer, target: object) -> Tracer:
    target = require_traced(target)
    overwrite(target, fitted(result, target))
    return target


def mismatch(function: Function, arguments: Sequence[object], options: Mapping[str, object]) -> str:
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
