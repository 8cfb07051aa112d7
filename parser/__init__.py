"""MLIR text to IR."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.ir.blocks import Block, Region
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_ERRORS, bulk_work
from meshir.ir.locations import FileLocation, Source
from meshir.ir.verifier import find_faults
from meshir.ir.versions import using_shardy
from meshir.parser import recovery
from meshir.parser.reader import Reader
from meshir.parser.sources import source_of
from meshir.parser.terms import FatalError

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
    reader = Reader(source, allow_unregistered, use_caches)
    with bulk_work():
        try:
            top_level = reader.read_file()
            if reader.around.looked_ahead:
                reader = Reader(source, allow_unregistered, use_caches, reader.around)
                top_level = reader.read_file()
            module = _as_module(top_level, reader)
        except FatalError as error:
            raise Error((reader.faults + error.diagnostics)[:MAX_ERRORS]) from None
        recovery.define_stand_ins(reader.values.stand_ins)
        later = recovery.independent_faults(
            find_faults(module, reader.around.lost_symbols), reader.skipped
        )
    for draft in reader.short_forms if strict else ():
        problem = "is in a short form, which other tools cannot read; `meshir opt` writes it out"
        reader.faults += draft.error(problem).diagnostics
    if faults := sorted(reader.faults, key=lambda fault: fault.line) + later + reader.unimplemented:
        raise Error(faults[:MAX_ERRORS])
    return module


def _as_module(top_level: Block, reader: Reader) -> Module:
    """The file's one module, with any bare meshes beside it moved in; or else one around it all."""
    meshes = [op for op in reader.around.bare_meshes if op.block is top_level]
    match [op for op in top_level if op not in meshes]:
        case [Module() as module] if module.regions and module.body.blocks:
            first = module.body.block.first
            for mesh in meshes:
                module.body.block.insert(mesh, first)
            module.detach()
            return module
    location = FileLocation(reader.source.filename, 0, 0)
    return Module.create(regions=[Region(top_level)], location=location)
