"""Leaving a program that says nothing of devices."""

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.sdy import IdentityOp, MeshOp
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import SHARDING
from meshir.ir.symbols import referenced_symbols, symbols_named_by
from meshir.passes.base import Pass, option


class DropShardings(Pass[Module], name="sdy-drop-sharding-and-mesh"):
    """Removes the sdy.sharding attributes, the meshes, and the ops that only refer to them.

    A manual or named computation keeps its shardings, and so its mesh.
    """

    keep_module_sharding_metadata: bool = option(
        default=False, help="leave sdy.parameters_shardings and sdy.output_shardings"
    )

    def run(self, root: Module, rewriter: Rewriter) -> None:
        if not self.keep_module_sharding_metadata:
            root.set_attribute("sdy.parameters_shardings", None)
            root.set_attribute("sdy.output_shardings", None)
        for op in root.walk():
            op.set_attribute(SHARDING, None)
            if isinstance(op, Func):
                op.set_argument_shardings([None] * len(op.function_type.inputs))
                op.set_output_shardings([None] * len(op.function_type.results))
            elif isinstance(op, IdentityOp) and any(referenced_symbols(op.attributes)):
                rewriter.replace(op, op.operands)
        ops = root.walk()
        needed = symbols_named_by(ops)
        for op in ops:
            if isinstance(op, MeshOp) and op.sym_name not in needed:
                rewriter.erase(op)
