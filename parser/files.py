"""A whole file to a module and its faults."""

from __future__ import annotations

from collections.abc import Callable

from meshir.dialects.builtin import Module
from meshir.ir.blocks import Block, Region
from meshir.ir.diagnostics import Diagnostic, Error
from meshir.ir.limits import MAX_ERRORS
from meshir.ir.locations import FileLocation
from meshir.ir.verifier import find_faults
from meshir.parser import recovery
from meshir.parser.reader import Reader
from meshir.parser.surroundings import Surroundings
from meshir.parser.terms import FatalError

_SHORT = "is in a short form, which other tools cannot read; `meshir opt` writes it out"


def read_module(
    new_reader: Callable[[Surroundings | None], Reader], strict: bool = False
) -> tuple[Module, list[Diagnostic]]:
    """Raises only if reading cannot go on. With `strict`, short forms are faults."""
    reader = new_reader(None)
    try:
        top_level = reader.read_file()
        if reader.around.looked_ahead:
            reader = new_reader(reader.around)
            top_level = reader.read_file()
    except FatalError as error:
        raise Error((reader.faults + error.diagnostics)[:MAX_ERRORS]) from None
    module = _as_module(top_level, reader)
    recovery.define_stand_ins(reader.values.stand_ins)
    verified = find_faults(module, reader.around.lost_symbols)
    for draft in reader.short_forms if strict else ():
        reader.faults += draft.error(_SHORT).diagnostics
    faults = sorted(reader.faults, key=lambda fault: fault.line)
    faults += recovery.independent_faults(verified, reader.skipped) + reader.unimplemented
    return module, faults[:MAX_ERRORS]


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
