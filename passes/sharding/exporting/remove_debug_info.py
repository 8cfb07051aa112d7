"""Shardy's records of where each axis came from."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.ir.attributes import Dictionary
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass

_RECORDS = frozenset(
    f"sdy.{side}{name}"
    for side in ("", "block_arg_", "result_")
    for name in ("sharding_origins", "propagation_edges")
)


class RemoveDebugInfo(
    Pass[Module], name="sdy-remove-propagation-debug-info", preserves=(SymbolTable,)
):
    """Removes the attributes that record sharding origins and propagation edges."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for op in root.walk():
            op.attributes = _stripped(op.attributes)
            if isinstance(op, Func):
                op.set_argument_attributes(map(_stripped, op.argument_attributes()))
                op.set_result_attributes(map(_stripped, op.result_attributes()))


def _stripped(attributes: Dictionary) -> Dictionary:
    for name in _RECORDS.intersection(attributes.entries):
        attributes = attributes.with_entry(name, None)
    return attributes
