"""The last step of export: unused ops and needless collectives go."""

from __future__ import annotations

from itertools import takewhile

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import (
    AllReduce,
    AllSlice,
    AllToAll,
    Collective,
    ReduceScatter,
    resolve_mesh,
)
from meshir.dialects.sdy.rewrites import collective_rewrites
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires


class CleanUpCollectives(Pass[Module], name="sdy-clean-up-collectives", preserves=(SymbolTable,)):
    """Removes unused ops and collectives that do nothing, and fuses neighbouring collectives."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        collectives = _erase_unused(root, rewriter)
        for op in collectives:
            self._simplify(op, rewriter)
        if collectives:
            _erase_unused(root, rewriter)

    def _simplify(self, op: Operation, rewriter: Rewriter) -> None:
        if op.block is None:
            return
        for pattern in collective_rewrites.rooted_at(type(op)):
            if (replacement := pattern.rule(op)) is not None:
                rewriter.replace(op, replacement)
                if isinstance(replacement, Operation):
                    self._simplify(replacement, rewriter)
                return
        if isinstance(op, AllReduce):
            self._fuse_with_slices(op, rewriter)

    def _fuse_with_slices(self, op: AllReduce, rewriter: Rewriter) -> None:
        """A reduction whose users all slice along its axes first is a reduce-scatter."""
        slices = [user for user in op.result.users if isinstance(user, AllSlice)]
        if len(slices) < len(op.result.uses) or len({s.slicing_axes for s in slices}) != 1:
            return
        sliced, target = slices[0].slicing_axes, slices[0].out_sharding
        leading = tuple(tuple(takewhile(op.reduction_axes.__contains__, axes)) for axes in sliced)
        if sum(map(len, leading)) != len(op.reduction_axes):
            return
        mesh, source = resolve_mesh(target, self.symbols), op.out_sharding
        dims = [dim.with_axes(mesh.merged(dim.axes + more)) for dim, more in zip(source.dims, leading)]
        emit = rewriter.before(op)
        value = emit(ReduceScatter(op.tensor, leading, target.replace(dims=tuple(dims))))
        if any(rest := tuple(axes[len(start) :] for axes, start in zip(sliced, leading))):
            value = emit(AllSlice(value, rest, target))
        for old in slices:
            rewriter.replace(old, value)
        rewriter.erase(op)


def _erase_unused(root: Module, rewriter: Rewriter) -> list[Operation]:
    """Gives the collectives that stay, in program order."""
    collectives: list[Operation] = []
    for op in reversed(root.walk()):
        results = op.results
        if results and not results[0].uses and op.is_unused and _is_removable(op):
            rewriter.erase(op)
        elif isinstance(op, Collective):
            collectives.append(op)
    return collectives[::-1]


def _is_removable(op: Operation) -> bool:
    if isinstance(op, AllToAll):
        return True
    return not any(inner.own_effects() or inner.callees() for inner in op.walk())
