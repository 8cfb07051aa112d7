"""JAX cannot express a sub-axis, so propagation must not leave one in the entry's signature."""

from __future__ import annotations

from functools import lru_cache

from meshir.dialects.builtin import Module
from meshir.dialects.func import entry_function
from meshir.ir import axes
from meshir.ir.rewriter import Rewriter
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass


class RemoveSubAxes(
    Pass[Module], name="sdy-remove-sub-axes-in-input-output-shardings", preserves=(SymbolTable,)
):
    """Cuts each open dimension in the entry function's signature before its first sub-axis."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        if (entry := entry_function(root)) is not None:
            entry.set_argument_shardings([s and whole_axes(s) for s in entry.input_shardings()])
            entry.set_output_shardings([s and whole_axes(s) for s in entry.output_shardings()])


@lru_cache(maxsize=1024)
def whole_axes(sharding: TensorSharding) -> TensorSharding:
    dims = [
        dim if dim.is_closed else dim.with_axes(axes.whole_axes(dim.axes)) for dim in sharding.dims
    ]
    return sharding.replace(dims=tuple(dims))
