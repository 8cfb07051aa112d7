"""Values that enter a program from Python, checked against the types that it declares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from meshir.dialects.func import Func
from meshir.dialects.stablehlo.base import TOKEN_TYPE, types_agree
from meshir.ir.arrays import Array, DType, dtype_of, type_of
from meshir.ir.diagnostics import Error
from meshir.ir.machine import token
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.types import TensorType, TupleType, Type, UnrankedTensorType


def checked_arguments(function: Func, given: Sequence[Any]) -> list[Any]:
    """The run-time values for the arguments of `function`. Tokens may be left out altogether."""
    name, given = f"@{function.sym_name}", _one_per_argument(function, given)
    values = []
    for argument, value in zip(function.arguments, given):
        label = f" (%{argument.name})" if argument.authored_name else ""
        try:
            values.append(checked(value, argument.type, f"input {argument.index}{label} of {name}"))
        except Error as error:
            raise error.locate(argument.location).locate(function.location) from None
    return values


def _one_per_argument(function: Func, given: Sequence[Any]) -> Sequence[Any]:
    types = function.function_type.inputs
    if len(given) == len(types) - types.count(TOKEN_TYPE):
        remaining = iter(given)
        return [None if type is TOKEN_TYPE else next(remaining) for type in types]
    if len(given) != len(types):
        listed = f" ({comma_separated(types)})" if 0 < len(types) <= 8 else ""
        problem = f"takes {counted(len(types), 'input')}{listed}, but was given {len(given)}"
        raise Error.at(function.location, f"@{function.sym_name} {problem}")
    return given


def for_each_device(function: Func, given: Sequence[Any], count: int) -> list[list[Any]]:
    """An input with one more dimension in front has a row for each device; others are shared."""
    columns = []
    for type, value in zip(function.function_type.inputs, _one_per_argument(function, given)):
        has_rows = isinstance(type, TensorType) and _rank(value) == type.rank + 1
        if has_rows and len(value) != count:
            problem = f"runs on {count} devices, but a {type} is given for {len(value)}"
            raise Error.at(function.location, f"@{function.sym_name} {problem}")
        columns.append(value if has_rows else [value] * count)
    return [checked_arguments(function, [x[device] for x in columns]) for device in range(count)]


def _rank(value: Any) -> int:
    return int((value if hasattr(value, "ndim") else np.array(value, object)).ndim)


def stacked(values: Sequence[Any]) -> Any:
    """What each device has of one value, along a new first dimension."""
    if isinstance(values[0], tuple):
        return tuple(map(stacked, zip(*values)))
    if len(shapes := {value.shape for value in values}) > 1:
        raise Error.at(None, f"the devices return results of unlike shapes: {sorted(shapes)}")
    return np.stack(values)


def checked_values(given: Sequence[Any], types: Sequence[Type], what: str) -> list[Any]:
    if len(given) != len(types):
        raise Error.at(None, f"{what} must be {counted(len(types), 'value')}, not {len(given)}")
    return [
        checked(value, type, f"value {index} of {what}" if len(types) > 1 else what)
        for index, (value, type) in enumerate(zip(given, types))
    ]


def checked(value: Any, type: Type, what: str) -> Any:
    """Arrays must have the right dtype already. Python numbers and lists are converted."""
    if type is TOKEN_TYPE:
        return token()
    if isinstance(type, TupleType):
        if not isinstance(value, tuple | list) or len(value) != len(type.members):
            raise Error.at(None, f"{what} is a {type}, so it must be given as a tuple that long")
        members = enumerate(zip(value, type.members))
        return tuple(checked(*pair, f"member {index} of {what}") for index, pair in members)
    if not isinstance(type, TensorType | UnrankedTensorType):
        raise Error.at(None, f"{what} is a {type}, for which the interpreter has no values")
    dtype = dtype_of(type.element_type)
    array = np.asarray(value) if hasattr(value, "dtype") else _from_python(value, dtype, what)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype != dtype:
        raise Error.at(
            None,
            f"{what} must be a {type}, but has dtype {array.dtype}; convert it to {dtype.name}",
        )
    if not types_agree(TensorType(array.shape, type.element_type), type):
        raise Error.at(None, f"{what} must be a {type}, but is a {type_of(array)}")
    return array


def _from_python(value: Any, dtype: DType, what: str) -> Array:
    """Floats are rounded to `dtype`, but nothing else may be lost."""
    try:
        plain = np.asarray(value)
    except ValueError:
        raise Error.at(None, f"{what} must be an array, but its rows differ in length") from None
    if plain.dtype.kind not in "biufc":
        raise Error.at(None, f"{what} must be an array of numbers, not {value!r:.60}")
    if plain.dtype.kind != "c" or dtype.kind == "c":
        with np.errstate(all="ignore"):
            array = plain.astype(dtype)
        if is_exact(dtype):
            is_kept = array.tolist() == plain.tolist()
        else:
            is_kept = np.array_equal(np.isfinite(array), np.isfinite(plain))
        if is_kept:
            return array
    raise Error.at(None, f"{what} holds values that {dtype.name} cannot represent")


def is_exact(dtype: DType) -> bool:
    """Whether `dtype` holds booleans or integers, those of ml_dtypes included."""
    return dtype.name.startswith(("bool", "int", "uint"))


def map_floats(function: Callable[[Array], Array], value: Any) -> Any:
    """`value`, or each member of a tuple, changed if it holds floats. The dtypes stay."""
    if isinstance(value, tuple):
        return tuple(map_floats(function, member) for member in value)
    if is_exact(value.dtype):
        return value
    with np.errstate(all="ignore"):
        return np.asarray(function(value)).astype(value.dtype)


def detached(value: Any, taken: set[int]) -> Any:
    """`value` as the caller may keep and change it: sharing memory with nothing in `taken`."""
    if isinstance(value, tuple):
        return tuple(detached(member, taken) for member in value)
    if value.flags.owndata and value.flags.writeable and id(value) not in taken:
        taken.add(id(value))
        return value
    return np.array(value, order="C")


def leaves(values: Sequence[Any]) -> list[Array]:
    """The arrays among `values` and within their tuples, in order."""
    return [leaf for v in values for leaf in (leaves(v) if isinstance(v, tuple) else (v,))]
