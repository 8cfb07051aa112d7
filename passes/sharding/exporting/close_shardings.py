"""What is open or explicitly replicated only steers propagation."""

from meshir.dialects.builtin import Module
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass
from meshir.passes.sharding.editing import map_shardings


class CloseShardings(Pass[Module], name="sdy-close-shardings", preserves=(SymbolTable,)):
    """Closes every dimension of every sharding, and drops the replicated axes."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        map_shardings(root, closed)


def closed(sharding: TensorSharding) -> TensorSharding:
    dims = tuple(dim.replace(is_closed=True).with_axes(dim.axes) for dim in sharding.dims)
    return sharding.replace(dims=dims, replicated=())
