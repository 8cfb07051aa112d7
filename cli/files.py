"""Reading input and writing output, the same way in every command."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import Error
from meshir.ir.locations import FileLocation, Source
from meshir.parser import parse_source, source_of
from meshir.parser.decoding import check_size, read_bounded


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
        if path == "-":
            sys.stdout.flush()
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
            with open(path, "wb") as file:
                yield file
        else:
            with _replacement(os.path.realpath(path)) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "the output" if path == "-" else path
        raise Error.at(None, f"cannot write {name}: {error.strerror}") from None


@contextmanager
def _replacement(path: str) -> Iterator[BinaryIO]:
    partial = os.path.join(os.path.dirname(path), f".meshir-{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
        if os.path.exists(path):
            os.chmod(partial, stat.S_IMODE(os.stat(path).st_mode))
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)
