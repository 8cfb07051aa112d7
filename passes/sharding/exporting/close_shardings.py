"""What is open or explicitly replicated only steers propagation."""

from functools import lru_cache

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
    dims = tuple(map(_closed_dim, sharding.dims))
    return TensorSharding(sharding.mesh, dims, (), sharding.unreduced, sharding.reduction)


@lru_cache(maxsize=1024)
def _closed_dim(dim: DimSharding) -> DimSharding:
    return dim.replace(is_closed=True).with_axes(dim.axes)
