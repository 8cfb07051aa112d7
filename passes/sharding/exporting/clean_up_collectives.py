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
from meshir.dialects.stablehlo.constant import Constant
from meshir.ir.attributes import Attribute
from meshir.ir.blocks import Block
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, requires
from meshir.passes.sharding.editing import is_dead

_OF_INTEREST = (Collective, Constant)


class CleanUpCollectives(Pass[Module], name="sdy-clean-up-collectives", preserves=(SymbolTable,)):
    """Removes unused ops and collectives that do nothing, and fuses neighbouring collectives."""

    symbols: SymbolTable = requires(SymbolTable)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        kept = _erase_unused(root, rewriter)
        _hoist([op for op in kept if isinstance(op, Constant)], rewriter)
        collectives = [op for op in kept if isinstance(op, Collective)]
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
        dims = [
            dim.with_axes(mesh.merged(dim.axes + more)) for dim, more in zip(source.dims, leading)
        ]
        emit = rewriter.before(op)
        scattered = target.replace(dims=tuple(dims))
        value = emit(ReduceScatter(op.tensor, leading, scattered, op.reduction_op))
        if any(rest := tuple(axes[len(start) :] for axes, start in zip(sliced, leading))):
            value = emit(AllSlice(value, rest, target))
        for old in slices:
            rewriter.replace(old, value)
        rewriter.erase(op)


def _erase_unused(root: Module, rewriter: Rewriter) -> list[Operation]:
    """Gives the collectives and StableHLO constants that stay, in program order."""
    kept: list[Operation] = []
    for op in reversed(root.walk()):
        if op.results and op.results[0].uses:
            if isinstance(op, _OF_INTEREST):
                kept.append(op)
        elif is_dead(op) or isinstance(op, AllToAll):
            rewriter.erase(op)
        elif isinstance(op, Collective):
            kept.append(op)
    return [op for op in reversed(kept) if op.block is not None]


def _hoist(constants: list[Operation], rewriter: Rewriter) -> None:
    """As MLIR's canonicalizer does, gather constants at the top of their function."""
    hoisted: dict[tuple[Block | None, Attribute], Operation] = {}
    for op in constants:
        scope = next(outer for outer in op.ancestors() if outer.is_isolated)
        block = scope.regions[0].block
        if (first := hoisted.setdefault((block, op.attributes), op)) is not op:
            rewriter.replace(op, first.results)
        elif op.prev is None or hoisted.get((op.block, op.prev.attributes)) is not op.prev:
            block.insert(op, block.first)
