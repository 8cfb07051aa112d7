"""Specializing a program for known arguments, known sizes and wanted results."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.stablehlo import Constant, Convert
from meshir.dialects.stablehlo.base import bounded_tensor, bounds_of, is_quantized, types_agree
from meshir.ir.arrays import from_array, np
from meshir.ir.attributes import IntegerAttr, StringAttr
from meshir.ir.builder import Builder
from meshir.ir.dense import DenseElements
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.locations import NameLocation
from meshir.ir.rewriter import Rewriter
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable, referenced_symbols
from meshir.ir.types import DYNAMIC, I32, Shape, TensorType, Type
from meshir.ir.values import Value
from meshir.passes.base import Pass, Pipeline, option
from meshir.passes.kept_shardings import with_sharding
from meshir.passes.optimize.canonicalize import Canonicalize
from meshir.passes.optimize.dce import Dce
from meshir.passes.optimize.inline import Inline
from meshir.passes.optimize.pipeline import Optimize
from meshir.passes.optimize.refine_shapes import RefineShapes
from meshir.passes.optimize.signatures import ALIASED_RESULT, drop_aliases, shrink_function
from meshir.runtime.interpreter import find_entry
from meshir.runtime.shape_checks import has_static_shapes
from meshir.runtime.values import checked

Key = str | int  # an argument or a result, by name or by index


def _assignments(text: str) -> dict[Key, str]:
    """`a=1,b=[2,3]`: a comma starts a new entry only if a name and `=` follow it."""
    entries: dict[Key, str] = {}
    for entry in re.split(r",(?=[^=,]+=)", text) if text else ():
        name, equals, value = map(str.strip, entry.partition("="))
        if not equals or name in entries:
            raise ValueError("expected NAME=VALUE once for each argument, with commas in between")
        entries[name] = value
    return entries


def _parse_values(text: str) -> dict[Key, Any]:
    return {name: _parse_value(value) for name, value in _assignments(text).items()}


def _parse_value(text: str) -> Any:
    try:
        return np.load(text, allow_pickle=False) if text.endswith(".npy") else json.loads(text)
    except OSError as fault:
        raise ValueError(f"cannot read {text}: {fault.strerror}") from None
    except (ValueError, EOFError, RecursionError):
        raise ValueError(f"expected true, 0.5, [1,2] or an .npy file, not '{text}'") from None


def _parse_shapes(text: str) -> dict[Key, Shape]:
    shapes = {}
    for name, shape in _assignments(text).items():
        if not re.fullmatch(r"(\d{1,18}|\?)(x(\d{1,18}|\?))*", shape):
            raise ValueError(f"expected a shape such as 8x?x4, not '{shape}'")
        shapes[name] = tuple(DYNAMIC if size == "?" else int(size) for size in shape.split("x"))
    return shapes


class Specialize(Pipeline, name="specialize"):
    """Binds arguments to constants, fixes dynamic sizes, keeps chosen results, and optimizes."""

    bind: Mapping[Key, Any] | None = option(
        default=None, parse=_parse_values, help="values of arguments: training=false,2=w.npy"
    )
    shapes: Mapping[Key, Shape] | None = option(
        default=None, parse=_parse_shapes, help="shapes of arguments: x=8x3x4,1=8x?"
    )
    dynamic_size: int = option(default=-1, help="the size of every other dynamic dimension")
    keep: Sequence[Key] = option(default=(), help="the results to keep, in order; by default all")
    drop_unused_arguments: bool = option(default=False, help="remove the arguments left unused")
    entry: str = option(default="main", help="the function to specialize")

    def passes(self) -> Iterator[Pass[Any]]:
        yield EditSignature(settings=self)
        yield from (Inline(), Canonicalize(), RefineShapes(), Optimize())
        if self.bind or self.keep:  # a constraint on a gradient must not keep the gradient
            yield from (Dce(drop_annotations=True), Optimize())
        yield TidySignature(settings=self)


class EditSignature(Pass[Module]):
    """Binds and reshapes arguments and drops results, and leaves the consequences to others."""

    settings: Specialize = option(default=None, help="what to do")

    def run(self, root: Module, rewriter: Rewriter) -> None:
        settings = self.settings
        function = _uncalled_entry(root, settings.entry)
        arguments = _Names(function, "argument", _argument_names(function))
        bound = {arguments.index(key): value for key, value in (settings.bind or {}).items()}
        shapes = {arguments.index(key): shape for key, shape in (settings.shapes or {}).items()}
        results = _Names(function, "result", _result_names(function))
        kept = [results.index(key) for key in settings.keep]
        constants = {i: _elements(function.arguments[i], value) for i, value in bound.items()}
        types = [_fixed(a, shapes.get(a.index), settings.dynamic_size) for a in function.arguments]
        for argument, type in zip(function.arguments, types):
            if argument.index in constants:
                _bind(argument, constants[argument.index])
            elif type is not argument.type:
                _retype(argument, type)
        if kept:
            _keep_results(function, kept)
        shrink_function(function, constants, ())


class TidySignature(Pass[Module]):
    """Removes from the signature and the module what specializing has made obsolete."""

    settings: Specialize = option(default=None, help="what to do")

    def run(self, root: Module, rewriter: Rewriter) -> None:
        function = find_entry(root, self.settings.entry)
        if self.settings.drop_unused_arguments:
            shrink_function(function, {a.index for a in function.arguments if not a.uses}, ())
        drop_aliases(function)
        if has_static_shapes(root):
            root.set_attribute("jax.uses_shape_polymorphism", None)


def _uncalled_entry(module: Module, name: str) -> Func:
    function = find_entry(module, name)
    if len(function.body.blocks) != 1:
        raise function.error("must have one block to be specialized")
    for op in {op.attributes: op for op in module.walk()}.values():
        if function.sym_name in referenced_symbols(op.attributes):
            error = function.error(f"@{function.sym_name} is called, so its signature must stay")
            raise error.note(op.location, "it is called here")
    return function


class _Names:
    """Finds an argument or a result by its index or by any name that it has."""

    def __init__(self, function: Func, noun: str, names: Sequence[Sequence[str]]) -> None:
        self._function, self._noun, self._count = function, noun, len(names)
        self._indices: dict[str, dict[int, None]] = {}
        for index, own in enumerate(names):
            for name in own:
                # JAX writes paths such as result['logits'], which also answer to their last key.
                for spelling in (name, *re.findall(r"(?:\['|\.)(\w+)(?:'\])?$", name)):
                    self._indices.setdefault(spelling, {})[index] = None

    def index(self, key: Key) -> int:
        name, noun = str(key).removeprefix("%"), self._noun
        if re.fullmatch(r"[0-9]{1,18}", name) and int(name) < self._count:
            return int(name)
        found = list(self._indices.get(name, ()))
        if len(found) == 1:
            return found[0]
        problem = f"has {counted(self._count, noun)}, and none is '{name}'"
        problem += did_you_mean(name, self._indices)
        if found:
            problem = f"has several {noun}s named '{name}'; choose an index among {found}"
        raise Error.at(self._function.location, f"@{self._function.sym_name} {problem}")


def _argument_names(function: Func) -> list[list[str]]:
    """`jax.export` wraps the function whose arguments have the names, so look one call down."""
    symbols, names = SymbolTable.around(function), []
    for argument in function.arguments:
        aliases = [argument]
        for user, index in argument.uses:
            callee = symbols.get(user.callee, Func) if isinstance(user, Call) else None
            if callee and callee.sym_name.startswith("_wrapped_jax_export") and callee.body.blocks:
                aliases.append(callee.arguments[index])
        origins = [alias.location.exported() for alias in aliases]
        located = [origin.name for origin in origins if isinstance(origin, NameLocation)]
        names.append([f"arg{argument.index}", *filter(None, [argument.authored_name]), *located])
    return names


def _result_names(function: Func) -> list[list[str]]:
    names = []
    for value, attributes in zip(function.body.returned, function.result_attributes()):
        info = attributes.get("jax.result_info")
        found = [info.value if isinstance(info, StringAttr) else None, value.authored_name]
        names.append([name for name in found if name])
    return names


def _elements(argument: Value, given: Any) -> DenseElements:
    """One number fills a static tensor."""
    type, what = argument.type, f"the value for argument {argument.index}"
    if not isinstance(type, TensorType) or is_quantized(type.element_type):
        raise Error.at(argument.location, f"argument {argument.index} is a {type}, not a constant")
    is_number = isinstance(given, int | float | complex) and type.is_static
    try:
        elements = from_array(checked(given, type.with_shape(()) if is_number else type, what))
    except Error as error:
        raise error.locate(argument.location) from None
    return DenseElements.from_bytes(type, elements.data) if is_number else elements


def _fixed(argument: Value, shape: Shape | None, dynamic_size: int) -> Type:
    type = argument.type
    if not isinstance(type, TensorType) and shape is None:
        return type
    wanted = TensorType(tuple(argument.shape if shape is None else shape), argument.element_type)
    if isinstance(type, TensorType) and wanted.rank == type.rank:
        sizes = (old if new == DYNAMIC else new for old, new in zip(type.shape, wanted.shape))
        sizes = (max(dynamic_size, DYNAMIC) if size == DYNAMIC else size for size in sizes)
        wanted = bounded_tensor(sizes, type.element_type, bounds_of(type))
    if not isinstance(type, TensorType) or not types_agree(wanted, type):
        problem = f"argument {argument.index} is a {type}, which cannot become a {wanted}"
        raise Error.at(argument.location, problem)
    return type if type.is_static else wanted


def _bind(argument: Value, elements: DenseElements) -> None:
    sharding = argument.sharding
    is_split = sharding is not None and not sharding.is_fully_replicated
    value = with_sharding(Constant(elements).result, sharding if is_split else None)
    value.name = argument.authored_name
    argument.replace_uses(Builder.after_definition(argument)(Convert(value, argument.tensor_type)))


def _retype(argument: Value, type: Type) -> None:
    """Users still see the old type, through a cast that `refine-shapes` makes unnecessary."""
    cast = Convert(argument, argument.tensor_type)
    argument.set_type(type)
    argument.replace_uses(cast.result)
    Builder.after_definition(argument).insert(cast)


def _keep_results(function: Func, kept: Sequence[int]) -> None:
    end, attributes = function.body.block.terminator, function.result_attributes()
    end.set_operands([end.operands[index] for index in kept])
    function.update_type()
    function.set_result_attributes(attributes[index] for index in kept)
    renumbered: dict[object, IntegerAttr] = {
        IntegerAttr(old, I32): IntegerAttr(new, I32) for new, old in enumerate(kept)
    }
    function.set_argument_attributes(
        found.with_entry(ALIASED_RESULT, renumbered.get(found.get(ALIASED_RESULT)))
        for found in function.argument_attributes()
    )
