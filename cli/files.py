"""Reading input and writing output, the same way in every command."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from meshir.cli.arguments import UsageError
from meshir.cli.saving import saving
from meshir.cli.terminal import standard_output
from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import Error
from meshir.ir.locations import FileLocation, Source
from meshir.ir.spelling import comma_separated
from meshir.ir.symbols import SymbolTable
from meshir.parser import parse_source
from meshir.parser.decoding import check_size, read_bounded
from meshir.parser.sources import source_of
from meshir.passes.modules import split_modules


def read_source(path: str) -> Source:
    """The text of a file, or of standard input for `-`."""
    name = "<stdin>" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            check_size(os.fstat(file.fileno()).st_size)
            return source_of(read_bounded(file), name)
    except OSError as error:
        raise Error.at(None, f"cannot read {name}: {error.strerror}") from None
    except Error as error:
        raise error.locate(FileLocation(name, 1, 1)) from None


def read_module(path: str, allow_unregistered: bool = False) -> Module:
    return parse_source(read_source(path), allow_unregistered)


def chosen_modules(file: Module, options: Namespace) -> list[Module]:
    """The module that `--module` names, or else each one in the file. This takes `file` apart."""
    modules = split_modules(file)
    if options.module is None:
        return modules
    for number, module in enumerate(modules, 1):
        if options.module.removeprefix("@") in (str(number), module.sym_name):
            return [module]
    raise UsageError.at(None, f"the file has no module '{options.module}'; {_choices(modules)}")


def chosen_module(file: Module, options: Namespace) -> Module:
    """For a command that works on one program: the module that is named, or that has the entry."""
    modules = chosen_modules(file, options)
    entry = getattr(options, "entry", "main").removeprefix("@")
    match [module for module in modules if entry in SymbolTable(module).symbols] or modules:
        case [module]:
            return module
    raise UsageError.at(None, f"the file has {len(modules)} modules; {_choices(modules)}")


def _choices(modules: list[Module]) -> str:
    names = [module.sym_name or str(number) for number, module in enumerate(modules[:8], 1)]
    return f"--module takes {comma_separated(names)}{', ...' * (len(modules) > 8)}"


def write_text(path: str, text: str) -> None:
    """To a file, or to standard output for `-`."""
    with output_file(path) as file:
        data = memoryview(text.encode("utf-8", "surrogateescape"))
        while data:  # an unbuffered stream may take only a part
            data = data[file.write(data) :]


@contextmanager
def output_file(path: str) -> Iterator[BinaryIO]:
    """A file that appears, whole, only if the `with` block succeeds."""
    try:
        with suppress(BrokenPipeError), standard_output() if path == "-" else saving(path) as file:
            yield file
    except OSError as error:
        raise Error.at(None, f"cannot write {path}: {error.strerror}") from None
