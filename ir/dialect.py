"""Dialects, and the registry through which they are found."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from meshir.ir.attributes import Attribute, EnumAttr, StructAttr, plain_value
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.kinds import Kind
from meshir.ir.syntax import Directive, Expansion, ShortForm, StructField
from meshir.ir.types import Type

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from meshir.ir.operation import Operation
    from meshir.ir.symbols import SymbolTable

ActionT = TypeVar("ActionT", bound=Callable[..., Any])
DirectiveT = TypeVar("DirectiveT", bound=type[Directive])
StructT = TypeVar("StructT", bound=type[StructAttr])

BUNDLED_DIALECTS = ("builtin", "func", "stablehlo", "chlo", "sdy", "arith")
_registry: dict[str, Dialect] = {}


class Reader(NamedTuple):
    """How the text after `#dialect.name` or `!dialect.name` becomes an attribute or a type."""

    rule: str
    build: Callable[[Any], Any]


class Dialect:
    """A namespace of ops, attributes and types. Creating one registers it.

    `grammar` is Lark text that extends `parser/common.lark`. A rule's value is what its action
    returns, or else the list of its children. Subclass it to check discardable attributes.
    A partial dialect has only some of its ops; the rest, and its attributes, count as unknown.
    """

    def __init__(self, name: str, grammar: str = "", is_partial: bool = False) -> None:
        self.name = name
        self.grammar = grammar
        self.ops: dict[str, type[Operation]] = {}
        self.revision = 0  # tells the parser that ops were added or defined anew
        self.actions: dict[str, Callable[..., Any]] = {}
        self.directives: dict[str, Directive] = {}
        self.short_forms: dict[str, ShortForm] = {}  # by the name of the op
        self.attributes: dict[str, Reader] = {}
        self.types: dict[str, Reader] = {}
        (_partial if is_partial else _registry)[name] = self

    def add_op(self, cls: type[Operation]) -> None:
        self.ops[cls.name] = cls
        self.revision += 1

    def action(self, function: ActionT) -> ActionT:
        """Decorate the action of the rule or alias with the same name. It gets the children."""
        self.actions[function.__name__] = function
        return function

    def directive(self, cls: DirectiveT) -> DirectiveT:
        """Decorate a directive, to make it available as `custom<Name>`."""
        self.directives[cls.__name__] = cls()
        return cls

    def short_form(self, cls: type[Operation], usage: str) -> Callable[[ActionT], ActionT]:
        """Decorate a function that reads the rule of its name, as a further way to write `cls`.

        It gets the draft and the rule's children. It gives the values that the statement defines,
        made by ops that are in no block yet, or else the op if there are none.
        """

        def register(build: ActionT) -> ActionT:
            self.short_forms[cls.name] = ShortForm(build.__name__, usage)
            self.actions[build.__name__] = lambda *children: Expansion(build, children)
            self.revision += 1
            return build

        return register

    def add_attribute(
        self, mnemonic: str, rule: str, build: Callable[[Any], Attribute] | None = None
    ) -> None:
        self.attributes[mnemonic] = Reader(rule, build or (lambda parsed: parsed))

    def add_type(self, mnemonic: str, rule: str, build: Callable[[Any], Type]) -> None:
        self.types[mnemonic] = Reader(rule, build)

    def enum(self, mnemonic: str, *cases: str) -> Kind[str]:
        """Declare `#dialect<mnemonic CASE>`. Ops see, and custom syntax shows, the bare case."""

        def wrap(case: str) -> Attribute:
            if case not in cases:
                problem = f"{mnemonic} must be one of {', '.join(cases)}, not '{case}'"
                raise Error.at(None, problem + did_you_mean(case, cases))
            return EnumAttr(self.name, mnemonic, case)

        self.add_attribute(mnemonic, "keyword", wrap)
        return Kind(
            f"a #{self.name}<{mnemonic} ...>",
            lambda found: (
                isinstance(found, EnumAttr) and found.field_values()[:2] == (self.name, mnemonic)
            ),
            wrap,
            lambda found: found.value,
            "keyword",
        )

    def struct(self, mnemonic: str) -> Callable[[StructT], StructT]:
        """Decorate a `StructAttr`, to read it from `#dialect.mnemonic<field = value, ...>`."""

        def register(cls: StructT) -> StructT:
            cls.qualified_name = f"{self.name}.{mnemonic}"
            self.add_attribute(mnemonic, "struct", lambda entries: read_struct(cls, entries))
            return cls

        return register

    def verify_op_attribute(self, op: Operation, name: str, symbols: SymbolTable) -> None:
        """Check an attribute named `dialect.*`; memoized on `op.signature()` and the block."""

    def verify_signature_attribute(
        self,
        function: Operation,
        what: str,
        type: Type,
        name: str,
        value: Attribute,
        symbols: SymbolTable,
    ) -> None:
        """Check a `dialect.*` attribute on `what`, such as "argument 0", of a function."""


def lark_files_beside(module_file: str) -> str:
    """The text of the `.lark` files in the folder of a module."""
    folder = os.path.dirname(module_file)
    names = sorted(name for name in os.listdir(folder) if name.endswith(".lark"))
    return "\n".join(read_lark(os.path.join(folder, name)) for name in names)


def read_lark(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()


def read_struct(cls: type[StructAttr], entries: Sequence[StructField]) -> Any:
    """A struct from the value of the rule `struct`, with its fields checked."""
    names, title = cls.field_names(), f"#{cls.qualified_name}"
    values: dict[str, Any] = {}
    for name, attribute, place in entries:
        if name not in names:
            raise Error.at(place, f"{title} has no field '{name}'" + did_you_mean(name, names))
        if name in values:
            raise Error.at(place, f"{title} gives '{name}' twice")
        values[name] = plain_value(attribute)
        if expected := _unmet_annotation(str(cls.__annotations__[name]), values[name]):
            raise Error.at(place, f"'{name}' of {title} must be {expected}, not {attribute}")
    if missing := [name for name in names if name not in values and not hasattr(cls, name)]:
        raise Error.at(None, f"{title} needs the field '{missing[0]}'")
    return cls(**values)


def _unmet_annotation(annotation: str, value: object) -> str:
    """What a field with this annotation must be, or "" if `value` will do."""
    if annotation == "tuple[int, ...]":
        fits = isinstance(value, tuple) and all(type(item) is int for item in value)
        return "" if fits else "a list of integers"
    for cls, description in (
        (int, "an integer"),
        (bool, "true or false"),
        (str, "a string"),
        (Type, "a type"),
    ):
        if annotation.removesuffix(" | None") in (cls.__name__, str(cls)) and not isinstance(
            value, cls
        ):
            return description
    return ""


def find_dialect(name: str) -> Dialect | None:
    """A dialect by name. It is imported on first use, from meshir or through an entry point."""
    if name not in _registry:
        if name in BUNDLED_DIALECTS:
            import_module(f"meshir.dialects.{name}")
        elif name not in _FOREIGN_PREFIXES and name in _entry_points():
            _entry_points()[name].load()
    return _registry.get(name)


def loaded_dialect(name: str) -> Dialect | None:
    """Like `find_dialect`, without the slow search of installed packages."""
    return find_dialect(name) if name in BUNDLED_DIALECTS else _registry.get(name)


def all_dialects() -> list[Dialect]:
    for name in (*BUNDLED_DIALECTS, *_entry_points()):
        find_dialect(name)
    return list(_registry.values())


def find_op(name: str) -> type[Operation] | None:
    prefix = name.partition(".")[0]
    if prefix in _PARTIAL_DIALECTS:
        import_module(f"meshir.dialects.{prefix}")
    dialect = find_dialect(prefix) or _partial.get(prefix)
    return dialect.ops.get(name) if dialect else None


# JAX writes these prefixes, and they should not cost a search of the installed packages.
_FOREIGN_PREFIXES = ("mhlo", "jax", "quant")
_PARTIAL_DIALECTS = ("mhlo",)
_partial: dict[str, Dialect] = {}


@cache
def _entry_points() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group="meshir.dialects")}
