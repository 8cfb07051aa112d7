"""MLIR text to IR."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import Error
from meshir.ir.limits import bulk_work
from meshir.ir.locations import Source
from meshir.ir.versions import using_shardy
from meshir.parser.files import read_module
from meshir.parser.reader import Reader
from meshir.parser.sources import source_of

__all__ = ["parse", "parse_source"]


def parse(
    text: str | bytes | bytearray,
    filename: str = "<input>",
    *,
    allow_unregistered_dialects: bool = False,
    shardy_version: str | None = None,
) -> Module:
    """The verified module in `text`. Raises `meshir.Error` with every independent fault."""
    if not isinstance(text, str | bytes | bytearray):  # `jax.export` gives a bytearray
        raise TypeError(f"parse() takes MLIR as str or bytes, not {type(text).__name__}")
    source = source_of(text if isinstance(text, str) else bytes(text), filename)
    with using_shardy(shardy_version):
        return parse_source(source, allow_unregistered_dialects)


def parse_source(
    source: Source, allow_unregistered: bool = False, use_caches: bool = True, strict: bool = False
) -> Module:
    """With `strict`, short forms are faults."""
    with bulk_work():
        module, faults = read_module(
            lambda earlier: Reader(source, allow_unregistered, use_caches, earlier), strict
        )
    if faults:
        raise Error(faults)
    return module
