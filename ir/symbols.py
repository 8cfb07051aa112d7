"""Symbols: the named ops of a module, such as functions and meshes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count
from typing import TypeVar

from meshir.ir.attributes import Attribute, StringAttr, SymbolRef
from meshir.ir.operation import Operation

OpT = TypeVar("OpT", bound=Operation)


def symbol_name(op: Operation) -> str | None:
    name = op.attributes.entries.get("sym_name")
    return name.value if isinstance(name, StringAttr) else None


def referenced_symbols(*attributes: Attribute) -> Iterator[str]:
    """The symbols named anywhere within the attributes."""
    pending, seen = list(attributes), set()
    while pending:
        if (current := pending.pop()) not in seen:
            seen.add(current)
            if isinstance(current, SymbolRef):
                yield current.name
            pending.extend(current.children())


def symbols_named_by(ops: Iterable[Operation]) -> set[str]:
    return set(referenced_symbols(*{op.attributes for op in ops}))


class SymbolTable:
    """The symbols directly inside `root`. It stays right if they are changed through it."""

    def __init__(self, root: Operation) -> None:
        self.root = root
        self.symbols: dict[str, Operation] = {}
        self._suffixes = count()
        for region in root.regions:
            for block in region.blocks:
                for op in block:
                    if (name := symbol_name(op)) is not None:
                        self.symbols.setdefault(name, op)

    @staticmethod
    def around(op: Operation) -> SymbolTable:
        """The table in which the references of `op` are looked up."""
        chain = [op, *op.ancestors()]
        return SymbolTable(next((found for found in chain if found.is_symbol_table), chain[-1]))

    def lookup(self, name: str, cls: type[OpT]) -> OpT | None:
        op = self.symbols.get(name)
        return op if isinstance(op, cls) else None

    def get(self, name: str, cls: type[OpT]) -> OpT:
        """Like `lookup`, for a reference that the verifier has checked."""
        op = self.lookup(name, cls)
        assert op is not None, f"@{name} is not a {cls.name}"
        return op

    def all(self, cls: type[OpT]) -> list[OpT]:
        return [op for op in self.symbols.values() if isinstance(op, cls)]

    def names(self, cls: type[Operation]) -> list[str]:
        return [name for name, op in self.symbols.items() if isinstance(op, cls)]

    def unique_name(self, stem: str) -> str:
        """`stem` if it is free, else `stem_0`, `stem_1` and so on; as in MLIR, on one counter."""
        name = stem
        while name in self.symbols:
            name = f"{stem}_{next(self._suffixes)}"
        return name

    def insert(self, op: Operation, before: Operation | None = None) -> str:
        """Add a symbol, renamed if its name is taken, and give its name."""
        name = self.unique_name(symbol_name(op) or "symbol")
        op.set_attribute("sym_name", StringAttr(name))
        self.symbols[name] = self.root.regions[0].block.insert(op, before)
        return name

    def erase(self, op: Operation) -> None:
        self.symbols.pop(symbol_name(op) or "", None)
        op.erase()
