"""The way in. Most modules have no foreign sharding, so this file imports little."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.ir.attributes import ArrayAttr, Attribute, Dictionary, StringAttr
from meshir.ir.limits import bulk_work
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass
from meshir.passes.call_graph import CallGraph

HLO_SHARDING = "mhlo.sharding"
FRONTEND = "mhlo.frontend_attributes"
DUMPED = "xla.sdy."  # starts the frontend attributes and custom calls that stand for sdy's own
SPMD_ARGUMENTS, SPMD_RESULTS = "mhlo.spmd_parameters_shardings", "mhlo.spmd_output_sharding"
HLO_ATTRIBUTES = (HLO_SHARDING, SPMD_ARGUMENTS, SPMD_RESULTS)


class ImportShardings(Pass[Module], name="import-shardings", preserves=(SymbolTable, CallGraph)):
    """Turns the shardings of GSPMD and of XLA's dumps into sdy, on a mesh that fits them all."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        if has_foreign_shardings(root):
            _convert(root)
            self.analyses.invalidate()


def with_sdy_shardings(module: Module) -> Module:
    """`module` itself if it has nothing to import, or else an imported copy."""
    if not has_foreign_shardings(module):
        return module
    with bulk_work():
        copy = module.clone()
        _convert(copy)
    return copy


def has_foreign_shardings(module: Operation) -> bool:
    ops = module.walk()
    dictionaries, classes = {op.attributes for op in ops}, set(map(type, ops))
    return any(map(_is_foreign, dictionaries)) or any(map(_is_mhlo, classes))


def _is_mhlo(cls: type[Operation]) -> bool:
    return cls.is_registered and cls.name.startswith("mhlo.")


def _is_foreign(attributes: Attribute) -> bool:
    if not isinstance(attributes, Dictionary):
        return False
    for name, value in attributes.items:
        if name in HLO_ATTRIBUTES:
            return True
        if name == FRONTEND and isinstance(value, Dictionary):
            if any(key.startswith(DUMPED) for key in value.entries):
                return True
        elif name == "call_target_name" and isinstance(value, StringAttr):
            if value.value.startswith((DUMPED, "SPMDFullToShard", "SPMDShardToFull")):
                return True
        elif name in ("arg_attrs", "res_attrs") and isinstance(value, ArrayAttr):  # noqa: SIM102
            if any(map(_is_foreign, set(value.items))):
                return True
    return False


def _convert(module: Module) -> None:
    from meshir.passes.sharding.foreign.conversion import convert

    for inner in reversed(module.walk()):  # each module has its own meshes
        if isinstance(inner, Module) and has_foreign_shardings(inner):
            convert(inner)
