"""Leaving a program that says nothing of devices."""

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.sdy import MeshOp
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING
from meshir.passes.base import Pass


class DropShardings(Pass[Module], name="sdy-drop-sharding-and-mesh"):
    """Removes the sdy.sharding attributes and the meshes."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        for op in root.walk():
            op.set_attribute(SHARDING, None)
            if isinstance(op, Func):
                op.set_argument_shardings([None] * len(op.function_type.inputs))
                op.set_output_shardings([None] * len(op.function_type.results))
            elif isinstance(op, MeshOp):
                rewriter.erase(op)
