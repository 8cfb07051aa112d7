"""Forgetting where ops came from."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.ir.locations import UNKNOWN_LOCATION
from meshir.ir.rewriter import Rewriter
from meshir.passes.base import Pass


class StripDebugInfo(Pass[Module], name="strip-debuginfo"):
    """Makes every location unknown."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for op in root.walk():
            op.location = UNKNOWN_LOCATION
            for block in op.inner_blocks():
                for argument in block.arguments:
                    argument.relocate(UNKNOWN_LOCATION)
