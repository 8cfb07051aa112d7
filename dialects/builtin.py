"""The builtin dialect: the module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self

from meshir.ir.arrays import Array
from meshir.ir.blocks import Block, Region, ValueMap
from meshir.ir.dialect import Dialect
from meshir.ir.effects import PURE
from meshir.ir.fields import attribute, operands, region, result_types
from meshir.ir.kinds import STRING, SYMBOL_NAME
from meshir.ir.operation import Operation
from meshir.ir.printing import printer
from meshir.ir.types import Type
from meshir.ir.values import Value

BUILTIN = Dialect("builtin")


class Follower(Protocol):
    def follow_copy(self, module: Module, copy: Module) -> None: ...


class Module(Operation, dialect=BUILTIN):
    """The top-level container of functions and meshes. Calling it runs `@main`."""

    # The front end sets these: how Python calls the module, and who hears of `run_passes` on it.
    __slots__ = ("_observer", "python_interface")
    body: Region = region()
    sym_name: str | None = attribute(SYMBOL_NAME, default=None)
    sym_visibility: str | None = attribute(STRING, default=None)
    syntax = "($sym_name^)? attr-dict-with-keyword $body"
    is_isolated = True
    is_symbol_table = True
    default_dialect = "builtin"
    caller: ClassVar[Callable[[Module, Sequence[object]], object]]  # set by the root package

    @staticmethod
    def empty(name: str | None = None) -> Module:
        return Module(Region(Block()), name)

    @property
    def hoisted(self) -> Sequence[Array]:
        """The constants that tracing made arguments of `@main`, after the function's own."""
        interface = getattr(self, "python_interface", None)
        return interface.hoisted if interface else ()

    @property
    def observer(self) -> Follower | None:
        return getattr(self, "_observer", None)

    @observer.setter
    def observer(self, observer: Follower | None) -> None:
        self._observer = observer

    def clone(self, mapping: ValueMap | None = None) -> Self:
        copy = super().clone(mapping)
        if self.observer:
            self.observer.follow_copy(self, copy)
        return copy

    def __call__(self, *arguments: object) -> Any:
        return Module.caller(self, arguments)

    def _repr_html_(self) -> str:
        return printer().to_html(self)

    def _repr_pretty_(self, output: Any, is_cycle: bool) -> None:
        output.text(printer().to_ansi(self))

    def verify(self) -> None:
        if self.body.arguments:
            raise self.error("body takes no arguments")
        for name in self.attributes.entries:
            if "." not in name and name not in self.layout.attributes:
                raise self.error(f"attribute '{name}' needs a dialect prefix, as in 'my.{name}'")


class UnrealizedConversionCast(Operation, dialect=BUILTIN):
    """Stands for a conversion between types that a later pass will supply."""

    __slots__ = ()
    inputs: Sequence[Value] = operands()
    types: Sequence[Type] = result_types()
    syntax = "($inputs^ `:` type($inputs))? `to` type(results) attr-dict"
    effects = PURE
