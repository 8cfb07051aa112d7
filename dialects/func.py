"""The func dialect: functions, calls and returns."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from meshir.ir.attributes import NO_ATTRIBUTES, ArrayAttr, Dictionary, SymbolRef
from meshir.ir.blocks import Block, Region
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.dialect import Dialect, loaded_dialect, read_lark
from meshir.ir.effects import PURE
from meshir.ir.fields import attribute, operands, region, result_types
from meshir.ir.flow import Run
from meshir.ir.kinds import DICTIONARY, FLAG, STRING, SYMBOL, array_of, type_attribute
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, TensorSharding
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.syntax import Argument, Directive, Draft, OpPrinter, RegionHeader
from meshir.ir.types import FunctionType, Type
from meshir.ir.values import BlockArgument, Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

FUNC = Dialect("func", read_lark(__file__.removesuffix(".py") + ".lark"))
FUNCTION_TYPE = type_attribute(FunctionType, "a function type")
DICTIONARIES = array_of(DICTIONARY)


class Func(Operation, dialect=FUNC):
    """A function. Without a body it is a declaration."""

    __slots__ = ()
    sym_name: str = attribute(STRING)
    function_type: FunctionType = attribute(FUNCTION_TYPE)
    body: Region = region()
    sym_visibility: str | None = attribute(STRING, default=None)
    arg_attrs: tuple[Dictionary, ...] | None = attribute(DICTIONARIES, default=None)
    res_attrs: tuple[Dictionary, ...] | None = attribute(DICTIONARIES, default=None)
    no_inline: bool = attribute(FLAG, default=False)
    syntax = "custom<FunctionSignature> attr-dict-with-keyword custom<FunctionBody>"
    is_isolated = True
    single_block = False
    default_dialect = "func"

    @staticmethod
    def around(name: str, block: Block, visibility: str | None = "private") -> Func:
        """The function whose body is `block`, which already ends in a `Return`."""
        body = Region(block)
        return Func(name, FunctionType(*body.signature), body, visibility)

    @property
    def is_public(self) -> bool:
        return self.sym_visibility in (None, "public")

    @property
    def is_declaration(self) -> bool:
        return not self.body.blocks

    @property
    def arguments(self) -> list[BlockArgument]:
        return self.body.arguments

    def exits(self) -> list[Operation]:
        """The terminators that give the results: `return`, or another dialect's in its place."""
        ends, results = (block.last for block in self.body.blocks), self.function_type.results
        return [
            end
            for end in ends
            if end and end.is_registered and end.is_terminator and end.operand_types == results
        ]

    def sole_exit(self) -> Operation | None:
        """The terminator, if the body is one block that returns. Other bodies cannot be inlined."""
        return next(iter(self.exits()), None) if len(self.body.blocks) == 1 else None

    def check_returns(self) -> None:
        """MLIR lets any terminator end a function, but then nothing says what it computes."""
        exits = set(self.exits())
        for end in (block.terminator for block in self.body.blocks):
            if end not in exits and not end.successors:
                results = comma_separated(self.function_type.results)
                raise end.error(
                    f"ends @{self.sym_name} without returning ({results}); use `return`"
                )

    def update_type(self) -> None:
        """Make the function's type that of its body, after arguments or returns were edited."""
        self.update(function_type=FunctionType(*self.body.signature))

    def argument_attributes(self) -> Sequence[Dictionary]:
        return self.arg_attrs or [NO_ATTRIBUTES] * len(self.function_type.inputs)

    def result_attributes(self) -> Sequence[Dictionary]:
        return self.res_attrs or [NO_ATTRIBUTES] * len(self.function_type.results)

    def set_argument_attributes(self, dictionaries: Iterable[Dictionary]) -> None:
        self.update(arg_attrs=_unless_all_empty(dictionaries))

    def set_result_attributes(self, dictionaries: Iterable[Dictionary]) -> None:
        self.update(res_attrs=_unless_all_empty(dictionaries))

    def argument_sharding(self, argument: BlockArgument) -> TensorSharding | None:
        stored = self.attributes.entries.get("arg_attrs")
        if isinstance(stored, ArrayAttr) and argument.block is self.body.block:
            return _sharding_in(stored.items[argument.index])
        return None

    def set_argument_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        self.set_argument_attributes(_with_shardings(self.argument_attributes(), shardings))

    def input_shardings(self) -> list[TensorSharding | None]:
        """The shardings on the arguments of the signature, also of a declaration."""
        return [_sharding_in(dictionary) for dictionary in self.argument_attributes()]

    def output_shardings(self) -> list[TensorSharding | None]:
        """The shardings on the results of the signature."""
        return [_sharding_in(dictionary) for dictionary in self.result_attributes()]

    def set_output_shardings(self, shardings: Sequence[TensorSharding | None]) -> None:
        self.set_result_attributes(_with_shardings(self.result_attributes(), shardings))

    def verify(self) -> None:
        if self.sym_visibility not in (None, "public", "private", "nested"):
            raise self.error(f"is public, private or nested, not '{self.sym_visibility}'")
        inputs = self.function_type.inputs
        for side, dictionaries, types in self._sides():
            if len(dictionaries) != len(types):
                raise self.error(
                    f"has {counted(len(types), side)}, but attributes for {len(dictionaries)}"
                )
        if not self.is_declaration and self.body.block.argument_types != inputs:
            found = comma_separated(self.body.block.argument_types)
            raise self.error(f"takes ({comma_separated(inputs)}), but its body takes ({found})")

    def verify_before_regions(self, symbols: SymbolTable) -> None:
        if self.is_declaration and self.is_public:
            raise self.error(f"@{self.sym_name} has no body, so it must be declared `private`")
        if (parent := self.parent) and parent.is_registered and not parent.is_symbol_table:
            raise self.error(f"must be directly inside a module, not in '{parent.name}'")
        faults = []
        for side, dictionaries, types in self._sides():
            passed = set()
            for index, pair in enumerate(zip(dictionaries, types)):
                try:
                    if pair[0].items and pair not in passed:
                        self._verify_attributes(f"{side} {index}", *pair, symbols)
                        passed.add(pair)
                except Error as error:
                    faults += error.diagnostics
        if faults:
            raise Error(faults)

    def _verify_attributes(
        self, what: str, dictionary: Dictionary, type: Type, symbols: SymbolTable
    ) -> None:
        for name, value in dictionary.items:
            prefix, dot, _ = name.partition(".")
            if not dot:
                raise self.error(f"attribute '{name}' of {what} needs a dialect prefix")
            if dialect := loaded_dialect(prefix):
                dialect.verify_signature_attribute(self, what, type, name, value, symbols)

    def _sides(self) -> Iterable[tuple[str, Sequence[Dictionary], Sequence[Type]]]:
        yield "argument", self.argument_attributes(), self.function_type.inputs
        yield "result", self.result_attributes(), self.function_type.results


class Return(Operation, dialect=FUNC):
    """Ends a function with its results."""

    __slots__ = ()
    values: Sequence[Value] = operands()
    syntax = "attr-dict ($values^ `:` type($values))?"
    effects = PURE
    is_terminator = True

    def verify_in_context(self, symbols: SymbolTable) -> None:
        function = self.parent
        if not isinstance(function, Func):
            place = f"'{function.name}'" if function else "nothing"
            raise self.error(f"can only end a function, but is inside {place}")
        _match_types(self, "returns", "value", self.operand_types, function, is_result=True)


class Call(Operation, dialect=FUNC):
    """Calls a function of the same module."""

    __slots__ = ()
    callee: str = attribute(SYMBOL)
    arguments: Sequence[Value] = operands()
    types: Sequence[Type] = result_types()
    arg_attrs: tuple[Dictionary, ...] | None = attribute(DICTIONARIES, default=None)
    res_attrs: tuple[Dictionary, ...] | None = attribute(DICTIONARIES, default=None)
    no_inline: bool = attribute(FLAG, default=False)
    syntax = "$callee `(` $arguments `)` attr-dict `:` functional-type(operands, results)"
    effects = PURE

    def runs(self) -> Sequence[Run]:
        return (Run(self.callee, 1, self.operands, self.results),)

    def callees(self) -> Sequence[str]:
        return (self.callee,)

    def default_types(self, symbols: SymbolTable) -> Sequence[Type]:
        return called_function(self, self.callee, symbols).function_type.results

    def verify_in_context(self, symbols: SymbolTable) -> None:
        verify_call(self, self.callee, symbols)

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return machine.call(self.callee, operands)


def called_function(op: Operation, callee: str, symbols: SymbolTable) -> Func:
    function = symbols.lookup(callee, Func)
    if function is None:
        hint = did_you_mean(callee, symbols.names(Func), lambda name: f"@{name}")
        raise op.error(f"calls @{callee}, which is not a function of this module" + hint)
    return function


def verify_call(op: Operation, callee: str, symbols: SymbolTable) -> None:
    """Check that `callee` is a function from the operands of `op` to its results."""
    function = called_function(op, callee, symbols)
    _match_types(op, "passes", "argument", op.operand_types, function, is_result=False)
    _match_types(op, "expects", "result", op.result_types, function, is_result=True)


def functions(module: Operation) -> list[Func]:
    return [op for op in module.regions[0].block if isinstance(op, Func)]


def entry_function(module: Operation) -> Func | None:
    """`@main`, or else the only function, or else the only public one."""
    found = functions(module)
    for choice in (
        [f for f in found if f.sym_name == "main"],
        found,
        [f for f in found if f.is_public],
    ):
        if len(choice) == 1:
            return choice[0]
    return None


def entry_functions(module: Operation) -> list[Func]:
    """The entry function; if no one function is that, all the public ones."""
    entry = entry_function(module)
    return [entry] if entry else [found for found in functions(module) if found.is_public]


def _match_types(
    op: Operation, verb: str, noun: str, found: Sequence[Type], function: Func, is_result: bool
) -> None:
    stored = function.attributes.get("function_type")
    if stored is None or not FUNCTION_TYPE.accepts(stored):
        return  # The function reports that itself.
    wanted = function.function_type.results if is_result else function.function_type.inputs
    if found == wanted:
        return
    declared = f"@{function.sym_name} {'returns' if is_result else 'takes'}"
    if len(found) != len(wanted):
        problem = f"{verb} {counted(len(found), noun)}, but {declared} {len(wanted)}"
    else:
        index = next(i for i, type in enumerate(found) if type is not wanted[i])
        problem = f"{verb} {found[index]} as {noun} {index}, but {declared} {wanted[index]}"
    raise op.error(problem).note(function.location, "the function is declared here")


def _unless_all_empty(dictionaries: Iterable[Dictionary]) -> tuple[Dictionary, ...] | None:
    dictionaries = tuple(dictionaries)
    return None if dictionaries.count(NO_ATTRIBUTES) == len(dictionaries) else dictionaries


def _sharding_in(dictionary: object) -> TensorSharding | None:
    found = dictionary.entries.get(SHARDING) if isinstance(dictionary, Dictionary) else None
    return found if isinstance(found, TensorSharding) else None


def _with_shardings(
    dictionaries: Sequence[Dictionary], shardings: Sequence[TensorSharding | None]
) -> Iterable[Dictionary]:
    return [d.with_entry(SHARDING, s) for d, s in zip(dictionaries, shardings, strict=True)]


class _AnnotatedType(NamedTuple):
    type: Type
    attributes: Dictionary


class _Signature(RegionHeader):
    def __init__(
        self,
        visibility: list[str] | None,
        name: str,
        parameters: list[Argument] | list[_AnnotatedType] | None,
        results: list[_AnnotatedType] | None,
    ) -> None:
        self.visibility = visibility[0] if visibility else None
        self.name = name
        self.parameters = parameters or []
        self.results = results or []
        super().__init__([found for found in self.parameters if isinstance(found, Argument)])


def _types(listed: Iterable[Argument | _AnnotatedType]) -> tuple[Type, ...]:
    return tuple(found.type for found in listed if found.type)


FUNC.actions["function_signature"] = _Signature


@FUNC.action
def annotated_type(type: Type, attributes: Dictionary | None) -> _AnnotatedType:
    return _AnnotatedType(type, attributes or NO_ATTRIBUTES)


@FUNC.action
def bare_result(type: Type) -> _AnnotatedType:
    return _AnnotatedType(type, NO_ATTRIBUTES)


@FUNC.directive
class FunctionSignature(Directive):
    attributes = ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")

    def read(self, draft: Draft, parsed: _Signature) -> None:
        inputs, results = parsed.parameters, parsed.results
        draft.set(
            sym_name=parsed.name,
            sym_visibility=parsed.visibility,
            function_type=FunctionType(_types(inputs), _types(results)),
            arg_attrs=_unless_all_empty(parameter.attributes for parameter in inputs),
            res_attrs=_unless_all_empty(result.attributes for result in results),
        )

    def write(self, op: Func, printer: OpPrinter) -> str:
        inputs, results = op.function_type.inputs, op.function_type.results
        if op.is_declaration:
            parameters = map(_spell_annotated, inputs, op.argument_attributes())
        else:
            parameters = map(printer.argument, op.arguments, op.argument_attributes())
        visibility = f"{op.sym_visibility} " if op.sym_visibility else ""
        text = f"{visibility}{SymbolRef(op.sym_name)}({comma_separated(parameters)})"
        if not results:
            return text
        outputs = comma_separated(map(_spell_annotated, results, op.result_attributes()))
        if len(results) > 1 or isinstance(results[0], FunctionType) or op.result_attributes()[0]:
            outputs = f"({outputs})"
        return f"{text} -> {outputs}"


@FUNC.directive
class FunctionBody(Directive):
    def read(self, draft: Draft, parsed: list[Region | None]) -> None:
        (body,) = parsed
        if body is not None and not body.blocks:
            raise Error.at(None, "the body of a function cannot be empty; end it with `return`")
        draft.regions.append(body or Region())

    def write(self, op: Func, printer: OpPrinter) -> str:
        return "" if op.is_declaration else printer.region(op.body, arguments=False)


def _spell_annotated(type: Type, attributes: Dictionary) -> str:
    return f"{type} {attributes}" if attributes else str(type)
