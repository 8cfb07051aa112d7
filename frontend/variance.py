"""Along which mesh axes the values in a manual computation may differ between devices."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects import sdy
from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import Call, Func
from meshir.dialects.stablehlo.process_groups import rows_of
from meshir.ir import AxisRef, Block, Mesh, Operation, SymbolTable, Value

Axes = frozenset[str]
_NONE: Axes = frozenset()


def varying_axes(
    block: Block, arguments: Sequence[Axes], mesh: Mesh, symbols: SymbolTable
) -> list[Axes]:
    """The axes of what `block` returns, from those of its arguments."""
    return _Variance(mesh, symbols).through(block, arguments)


class _Variance:
    def __init__(self, mesh: Mesh, symbols: SymbolTable) -> None:
        self.mesh = mesh
        self.symbols = symbols
        self.axes: dict[Value, Axes] = {}
        self.positions = {id: position for position, id in enumerate(mesh.device_ids)}
        self.calling: set[Func] = set()

    def through(self, block: Block, arguments: Sequence[Axes] = ()) -> list[Axes]:
        self.axes.update(zip(block.arguments, arguments))
        for op in block:
            self.axes.update(zip(op.results, self._of_results(op)))
        return self._of_operands(block.terminator)

    def _of_operands(self, op: Operation) -> list[Axes]:
        return [self.axes.get(value, _NONE) for value in op.operands]

    def _of_results(self, op: Operation) -> list[Axes]:
        operands = self._of_operands(op)
        match op:
            case hlo.AllReduce() | hlo.AllGather():
                return [axes - self._spanned(op) for axes in operands]
            case hlo.Collective():
                return [axes | self._spanned(op) for axes in operands]
            case hlo.While():
                return self._of_loop(op, operands)
            case hlo.Case() | hlo.If():
                branches = zip(*(self.through(branch.block) for branch in op.regions))
                return [operands[0].union(*returned) for returned in branches]
            case sdy.Computation():
                return self.through(op.regions[0].block, operands)
            case Call() | hlo.Composite():
                callee = self.symbols.get(op.callees()[0], Func)
                if not callee.is_declaration and callee not in self.calling:
                    self.calling.add(callee)
                    returned = self.through(callee.body.block, operands)
                    self.calling.remove(callee)
                    return returned
        return [_NONE.union(*operands)] * len(op.results)

    def _of_loop(self, loop: hlo.While, carried: list[Axes]) -> list[Axes]:
        while True:
            (count,) = self.through(loop.cond.block, carried)
            updated = self.through(loop.body.block, carried)
            grown = [old | new | count for old, new in zip(carried, updated)]
            if grown == carried:
                return carried
            carried = grown

    def _spanned(self, op: hlo.Collective) -> Axes:
        """The axes along which the devices that talk to each other lie apart."""
        if isinstance(op, hlo.CollectivePermute):
            groups = rows_of(op.source_target_pairs)
        else:
            groups = op.groups(self.symbols)
        return frozenset(
            name
            for name in self.mesh.sizes
            if any(len({self._index(id, name) for id in group}) > 1 for group in groups)
        )

    def _index(self, device: int, axis: str) -> int:
        position = self.positions.get(device, device)
        return position // self.mesh.stride(AxisRef(axis)) % self.mesh.sizes[axis]
