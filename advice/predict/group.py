"""The state of an op while a rule decides, axis by axis, how it runs.

A rule moves tensors until they agree on some atoms, and then settles those. What is left is the
same question for a smaller group of devices.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from meshir.advice.predict.resharding import moves, with_scatters
from meshir.advice.predict.tiles import Tiles, counts, local_shape, others, used, whole
from meshir.dialects.sdy import AllReduce, AllSlice, CollectivePermute
from meshir.ir.layout import Layout
from meshir.ir.operation import Operation
from meshir.ir.types import TensorType, Type, tensor_shape
from meshir.passes.planning.atoms import Atom, Atomizer, Atoms, ways
from meshir.passes.planning.routes import Step
from meshir.passes.planning.work import Transfer, element_bytes
from meshir.passes.sharding.exporting.op_reshards import reduction_of


class Execution(NamedTuple):
    """How XLA runs an op.

    `before` brings each operand into the layout in which it is `taken`. Each result is `made` in a
    layout, which says how the work is shared, and `after` brings it into the one that is wanted.
    `exchanges` is what the op sends while it runs, such as halos. Two ops share the move of an
    operand only if they make it in equal `groups` of devices.
    """

    before: Sequence[Sequence[Step]]
    taken: Sequence[Layout]
    made: Sequence[Layout]
    after: Sequence[Sequence[Step]]
    exchanges: Sequence[Transfer]
    groups: Sequence[Hashable]


class Tensor:
    """An operand or result. Each dimension is split by its `settled` atoms and then by `tiles`."""

    __slots__ = ("type", "shape", "is_result", "settled", "tiles", "steps", "group")

    def __init__(self, type: Type, tiles: Tiles, is_result: bool) -> None:
        self.type, self.tiles, self.is_result = type, tiles, is_result
        self.shape = tensor_shape(type)
        self.settled = whole(tiles)
        self.steps: tuple[Step, ...] = ()
        self.group: frozenset[Atom] = frozenset()  # what was settled when it first moved

    def count(self, dims: Iterable[int] | None = None) -> int:
        """Into how many tiles the group cuts these dimensions, or all."""
        return ways(self.atoms(dims))

    def atoms(self, dims: Iterable[int] | None = None) -> Atoms:
        return used(self.tiles if dims is None else (self.tiles[dim] for dim in dims))

    def with_settled(self, tiles: Tiles) -> Tiles:
        return tuple(a + b for a, b in zip(self.settled, tiles))

    @property
    def local_shape(self) -> list[int]:
        return local_shape(self.shape, self.with_settled(self.tiles))

    @property
    def local_bytes(self) -> int:
        return self.bytes_of(self.local_shape)

    @property
    def group_bytes(self) -> int:
        return self.bytes_of(local_shape(self.shape, self.settled))

    @property
    def group_elements(self) -> int:
        return math.prod(local_shape(self.shape, self.settled))

    def bytes_of(self, shape: Iterable[int]) -> int:
        type = self.type
        return math.prod(shape) * element_bytes(type) if isinstance(type, TensorType) else 0


class Group:
    """The devices that differ only in the atoms that are still `free`."""

    def __init__(self, op: Operation, layouts: Sequence[Layout], atomizer: Atomizer) -> None:
        self.op, self.scope, self._atomizer = op, layouts[0].scope, atomizer
        self.free = atomizer.cut(self.scope.free_axes)
        types, count = op.operand_types + op.result_types, len(op.operands)
        self.tensors = [
            Tensor(type, self.tiles_of(layout), index >= count)
            for index, (type, layout) in enumerate(zip(types, layouts))
        ]
        self.exchanges: tuple[Transfer, ...] = ()
        self._settled: frozenset[Atom] = frozenset()
        self._sums: tuple[Sequence[Atoms], ...] = ()

    @property
    def operands(self) -> list[Tensor]:
        return self.tensors[: len(self.op.operands)]

    @property
    def results(self) -> list[Tensor]:
        return self.tensors[len(self.op.operands) :]

    def fork(self) -> Group:
        """A copy on which to try something."""
        other = copy.copy(self)
        other.tensors = list(map(copy.copy, self.tensors))
        return other

    def adopt(self, fork: Group) -> None:
        vars(self).update(vars(fork))

    def tiles_of(self, layout: Layout) -> Tiles:
        return tuple(map(self._atomizer.cut, layout.dims))

    def layout(self, tiles: Tiles, partial: Atoms = (), reduction: str = "sum") -> Layout:
        axes = self._atomizer.axes
        return self.scope.layout(map(axes, tiles), axes(partial), reduction)

    def copies(self, tensor: Tensor) -> Atoms:
        """The atoms along which devices hold the same."""
        return others(self.free, tensor.atoms())

    def move(self, tensor: Tensor, tiles: Tiles | Mapping[int, Atoms]) -> None:
        """Have an operand taken, or a result made, in these tiles."""
        if not isinstance(tiles, tuple):
            tiles = tuple(tiles.get(dim, ()) for dim in range(len(tensor.tiles)))
        if tiles == tensor.tiles:
            return
        if not tensor.steps:
            tensor.group = self._settled
        ends = (tiles, tensor.tiles) if tensor.is_result else (tensor.tiles, tiles)
        found = moves(*ends, self.free)
        steps = tuple(Step(kind, self.layout(tensor.with_settled(at))) for kind, at in found)
        tensor.steps = steps + tensor.steps if tensor.is_result else tensor.steps + steps
        tensor.tiles = tiles

    def move_unnamed(self, tensor: Tensor, tiles: Tiles) -> None:
        """To tiles that XLA knows only as a list of devices.

        It then overlooks the all-to-all from a named sharding that has copies.
        """
        before, after = counts(tensor.tiles), counts(tiles)
        is_swap = before != after and sorted(before) == sorted(after)
        if is_swap and self.copies(tensor) and not (tensor.is_result or tensor.steps):
            self.move(tensor, {})
        self.move(tensor, tiles)

    def replicate(self) -> None:
        """Every device of the group does the same work."""
        for tensor in self.tensors:
            self.move(tensor, {})

    def settle(self, atoms: Atoms, sums: Iterable[Atoms] = ()) -> None:
        """If devices along `atoms` compute terms of the results, `sums` are the all-reduces."""
        self.free, self._settled = others(self.free, atoms), self._settled.union(atoms)
        for tensor in self.tensors:
            rest = tuple(others(dim, atoms) for dim in tensor.tiles)
            tensor.settled = tensor.with_settled(tuple(map(others, tensor.tiles, rest)))
            tensor.tiles = rest
        self._sums += (list(filter(None, sums)),)

    def exchange(self, kind: str, atoms: Atoms, payload: int) -> None:
        """The op takes part in a collective while it runs."""
        if atoms and payload:
            mesh = self.scope.mesh
            size = 2 if kind == "collective_permute" else ways(atoms)
            axes = mesh.merged(self._atomizer.axes(atoms))
            self.exchanges += (Transfer(kind, axes, size, payload, mesh),)

    def execution(self) -> Execution:
        made, after = zip(*map(self._finished, self.results)) if self.results else ((), ())
        taken = [self.layout(x.with_settled(x.tiles)) for x in self.operands]
        before, groups = [x.steps for x in self.operands], [x.group for x in self.operands]
        return Execution(before, taken, made, after, self.exchanges, groups)

    def _finished(self, result: Tensor) -> tuple[Layout, tuple[Step, ...]]:
        """Partial results are combined at once. Where the result is split, they are scattered."""
        wanted, pending = result.with_settled(result.tiles), used(map(used, self._sums))
        if not pending:
            return self.layout(wanted), result.steps
        reduction = reduction_of(self.op) or "sum"
        tiles = tuple(others(atoms, pending) for atoms in wanted)
        made, steps = self.layout(tiles, pending, reduction), []
        for sums in self._sums:
            for atoms in sums:
                pending = others(pending, atoms)
                steps.append(Step(AllReduce, self.layout(tiles, pending, reduction)))
            scattered = [tuple(atom for atom in dim if atom in used(sums)) for dim in wanted]
            if any(scattered):
                tiles = tuple(a + b for a, b in zip(tiles, scattered))
                steps.append(Step(AllSlice, self.layout(tiles, pending, reduction)))
        if tiles != wanted:
            steps.append(Step(CollectivePermute, self.layout(wanted)))
        return made, with_scatters(made, (*steps, *result.steps))
