"""Modules within a module, as in a file of several. Each is a program of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from meshir.dialects.builtin import Module
from meshir.ir.operation import Operation


def split_modules(file: Module) -> list[Module]:
    """Take out the inner modules. One that held nothing else is no program."""
    modules = list(_inner_modules(file))
    holders = {module.parent for module in modules}
    for module in modules:
        module.detach()
    return [m for m in (*modules, file) if m not in holders or m.body.block.first is not None]


@contextmanager
def taken_apart(file: Operation) -> Iterator[Sequence[Operation]]:
    """The modules of `split_modules`, which go back in their places after the `with` block."""
    if not isinstance(file, Module):
        yield [file]
        return
    places = [(module, module.block, module.next) for module in _inner_modules(file)]
    try:
        yield split_modules(file)
    finally:
        for module, block, following in reversed(places):
            assert block is not None
            block.insert(module, following if following and following.block is block else None)


def _inner_modules(module: Module) -> Iterator[Module]:
    for op in module.body.block:
        if isinstance(op, Module):
            yield op
            yield from _inner_modules(op)
