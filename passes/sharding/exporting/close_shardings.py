"""What is open or explicitly replicated only steers propagation."""

from meshir.dialects.builtin import Module
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import DimSharding, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass
from meshir.passes.sharding.editing import map_shardings


class CloseShardings(Pass[Module], name="sdy-close-shardings", preserves=(SymbolTable,)):
    """Closes every dimension of every sharding, and drops the replicated axes."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        map_shardings(root, closed)


def closed(sharding: TensorSharding) -> TensorSharding:
    dims = [DimSharding(d.axes, True, d.priority if d.axes else None) for d in sharding.dims]
    return TensorSharding(sharding.mesh, tuple(dims), (), sharding.unreduced, sharding.reduction)
