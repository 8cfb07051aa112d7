"""The flags that say what to run a function on."""

from __future__ import annotations

import json
import os
import re
from argparse import ArgumentTypeError, Namespace
from typing import Any

from meshir.cli.arguments import CommandParser, UsageError, whole_number
from meshir.dialects.func import Func
from meshir.dialects.stablehlo.base import TOKEN_TYPE
from meshir.ir.arrays import Array, dtype_of
from meshir.ir.diagnostics import Diagnostic, Error, did_you_mean, report
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.runtime.array_files import load_arrays, typed_as
from meshir.runtime.inputs import DYNAMIC_SIZE, input_rows, random_input


def add_input_flags(parser: CommandParser) -> None:
    parser.add_argument(
        "-i",
        "--input",
        dest="files",
        action="append",
        default=[],
        metavar="[ARG=]FILE",
        help="an .npy file for ARG or the next argument, or an .npz file of arrays by ARG",
    )
    parser.add_argument(
        "--value",
        type=_literal,
        action="append",
        default=[],
        metavar="ARG=JSON",
        help="an input written out, as in steps=5 or x=[1,2]",
    )
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="ARG=4x8",
        help="the shape of a random input with dynamic dimensions",
    )
    parser.add_argument(
        "--dynamic-size",
        type=whole_number,
        default=DYNAMIC_SIZE,
        metavar="N",
        help=f"the size of every other dynamic dimension (default: {DYNAMIC_SIZE})",
    )
    parser.add_argument(
        "--seed", type=whole_number, metavar="N", help="for all that is random (default: 0)"
    )


def gather_inputs(function: Func, options: Namespace) -> tuple[list[Any], list[int]]:
    """One value per argument, given or else random, and the positions of the random ones."""
    given = _Given(function)
    for name, value in options.value:
        given.add(given.argument(name), value)
    given.add_files(options.files)
    shapes = {given.argument(name): shape for name, shape in options.shape}
    if both := [argument for argument in shapes if argument in given.values]:
        raise UsageError.at(None, f"{_label(both[0])} is given, so it takes no --shape")
    if given.values and options.seed is None and (missing := given.missing()):
        listed = comma_separated(map(_label, missing[:5])) + ", ..." * (len(missing) > 5)
        message = f"using random values for {listed}; pass --seed to say that this is meant"
        report(Diagnostic("warning", None, message))
    seed, size, rows = options.seed or 0, options.dynamic_size, input_rows(function)
    inputs = [
        given.values[argument]
        if argument in given.values
        else random_input(argument, seed, size, shapes.get(argument), rows)
        for argument in function.arguments
    ]
    return inputs, [argument.index for argument in given.missing()]


class _Given:
    def __init__(self, function: Func) -> None:
        self.function = function
        self.values: dict[Value, Any] = {}
        # `arr_0` is what `numpy.savez` calls an array without a name.
        self._by_name: dict[str, Value] = {
            f"{prefix}{argument.index}": argument
            for argument in function.arguments
            for prefix in ("", "arg", "arr_")
        }
        self._by_name |= {found.name: found for found in function.arguments if found.name}

    def argument(self, name: str) -> Value:
        if (found := self._by_name.get(name.removeprefix("%"))) is None:
            function = self.function
            hint = did_you_mean(name, filter(None, (found.name for found in function.arguments)))
            count = counted(len(function.arguments), "argument")
            problem = f"@{function.sym_name} has {count}, and none is '{name}'{hint}"
            raise UsageError.at(function.location, problem)
        return found

    def missing(self) -> list[Value]:
        arguments = self.function.arguments
        return [a for a in arguments if a not in self.values and a.type is not TOKEN_TYPE]

    def add(self, argument: Value, value: Any) -> None:
        if argument in self.values:
            raise UsageError.at(None, f"{_label(argument)} is given twice")
        self.values[argument] = value

    def add_files(self, specs: list[str]) -> None:
        """Arrays without a name go, in order, to the arguments that the named ones leave."""
        unnamed = []
        for spec in specs:
            name, _, path = spec.partition("=")
            if not path or os.path.exists(spec):
                name, path = "", spec
            arrays = load_arrays(path)
            if name and len(arrays) != 1:
                raise UsageError.at(None, f"{path} holds {len(arrays)} arrays, but {name} is one")
            for key, array in arrays.items():
                if name or key:
                    self._add_array(self.argument(name or key), array)
                else:
                    unnamed.append(array)
        missing = self.missing()
        if len(unnamed) > len(missing):
            count = counted(len(self.values) + len(missing), "input")
            problem = f"takes {count}, but was given {len(self.values) + len(unnamed)}"
            raise UsageError.at(self.function.location, f"@{self.function.sym_name} {problem}")
        for argument, array in zip(missing, unnamed):
            self._add_array(argument, array)

    def _add_array(self, argument: Value, array: Array) -> None:
        if isinstance(argument.type, TensorType):
            try:
                array = typed_as(array, dtype_of(argument.element_type))
            except Error as error:
                raise error.locate(argument.location) from None
        self.add(argument, array)


def _label(argument: Value) -> str:
    return f"%{argument.name}" if argument.name else f"argument {argument.index}"


def _literal(text: str) -> tuple[str, Any]:
    name, _, literal = text.partition("=")
    try:
        return name, json.loads(literal)
    except (ValueError, RecursionError):
        raise ArgumentTypeError(f"'{text}' must look like steps=5 or x=[1.5,2]") from None


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    if not (match := re.fullmatch(r"(.+)=((?:[0-9]{1,18}x)*[0-9]{1,18})?", text)):
        raise ArgumentTypeError(f"'{text}' must look like x=4x8")
    return match[1], tuple(map(int, match[2].split("x"))) if match[2] else ()
