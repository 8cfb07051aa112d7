"""Collectives on global tensors: each changes the sharding in one way, and never the value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

from meshir.dialects.sdy.attributes import AxisMove
from meshir.dialects.sdy.base import (
    AXES_PER_DIM,
    AXIS_LIST,
    AXIS_MOVES,
    REDUCTION,
    SDY,
    TENSOR_SHARDING,
    ShardingHolder,
)
from meshir.dialects.sdy.sharding_checks import (
    axes_fault,
    check_kept_reduction,
    check_sharding,
    checked_mesh,
    sharding_fault,
)
from meshir.ir.constraints import ANY_TENSOR
from meshir.ir.effects import ANNOTATES
from meshir.ir.fields import attribute, operand
from meshir.ir.sharding import Axes, Mesh, TensorSharding, spell_axes
from meshir.ir.spelling import bracketed, counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.syntax import Directive, Draft, OpPrinter
from meshir.ir.values import Value
from meshir.ir.versions import shardy

_TAIL = "$tensor `out_sharding` `` `=` `` $out_sharding attr-dict `:` type($tensor)"


class Collective(ShardingHolder, abstract=True):
    """`out_sharding` must be what the op makes of its operand's sharding."""

    __slots__ = ()
    tensor: Value = operand(ANY_TENSOR)
    sharding_key = "out_sharding"
    effects = ANNOTATES  # as in Shardy, an unused one stays
    takes_unsharded_operand: ClassVar[bool] = False

    def verify_in_context(self, symbols: SymbolTable) -> None:
        source, target = self.tensor.sharding, self.result_sharding(0)
        assert target is not None
        mesh = check_sharding(self, "out_sharding", target, self.tensor.type, symbols)
        if source is None:
            if not self.takes_unsharded_operand:
                error = self.error("needs an operand that has a sharding to start from")
                raise error.note(self.tensor.location, "the operand is defined here, without one")
            source = TensorSharding.whole(target.mesh, len(target.dims))
        source_mesh = checked_mesh(self, "sharding of the operand", source, symbols)
        if sharding_fault(source, source_mesh, self.tensor.type):
            return  # It is reported where it is written.
        self._check_meshes(source, source_mesh, target, mesh)
        self._check_change(source, target, mesh)

    def _check_meshes(
        self, source: TensorSharding, source_mesh: Mesh, target: TensorSharding, mesh: Mesh
    ) -> None:
        if source_mesh is not mesh:
            raise self.error(
                f"cannot change the mesh, but the operand is {source.spell_body()} and "
                f"out_sharding is {target.spell_body()}"
            ).note(self.tensor.location, "the operand is defined here")

    def _check_change(self, source: TensorSharding, target: TensorSharding, mesh: Mesh) -> None:
        raise NotImplementedError

    def _check_axes(
        self,
        lists: Mapping[str, Axes],
        sets: Mapping[str, Axes],
        target: TensorSharding,
        mesh: Mesh,
    ) -> None:
        if fault := axes_fault(lists, sets, mesh, target.mesh):
            raise fault.error(self, "axes")

    def _check_axes_per_dim(
        self, lists: Sequence[Axes], target: TensorSharding, mesh: Mesh
    ) -> None:
        if len(lists) != len(target.dims):
            raise self.error(
                f"lists axes for {counted(len(lists), 'dimension')}, but {self.tensor.type} has "
                f"{len(target.dims)}; write one {{...}} for each"
            )
        named = {f"dimension {dim}": axes for dim, axes in enumerate(lists)}
        self._check_axes(named, {}, target, mesh)

    def _taken_from(self, axes: Axes, suffix: Axes, dim: int, mesh: Mesh) -> Axes:
        rest = mesh.without_suffix(axes, suffix)
        if rest is None:
            raise self.error(
                f"can only take axes off the end of a dimension, but dimension {dim} of the "
                f"operand is {spell_axes(axes)}, which does not end in {spell_axes(suffix)}"
            )
        return rest

    def _expect_dims(
        self, expected: Sequence[Axes], source: TensorSharding, target: TensorSharding
    ) -> None:
        for dim, (wanted, written) in enumerate(zip(expected, target.dim_axes)):
            if wanted != written:
                before, after = (bracketed(map(spell_axes, x)) for x in (source.dim_axes, expected))
                change = f"keeps {before}" if before == after else f"turns {before} into {after}"
                raise self.error(
                    f"{change}, but out_sharding has {spell_axes(written)} in dimension {dim}"
                )

    def _expect_unreduced(
        self, added: Sequence[Axes], source: TensorSharding, target: TensorSharding, mesh: Mesh
    ) -> None:
        gained = [axis for axes in added for axis in axes]
        expected = mesh.merged(mesh.sorted((*source.unreduced, *gained)))
        if expected != target.unreduced:
            raise self.error(
                f"adds {spell_axes(gained)} to the unreduced axes {spell_axes(source.unreduced)}, "
                f"so out_sharding needs unreduced={spell_axes(expected)}, not "
                f"{spell_axes(target.unreduced)}"
            )
        check_kept_reduction(self, source, target)

    def _check_reduction(
        self, reduction: str, source: TensorSharding, target: TensorSharding, mesh: Mesh
    ) -> None:
        if (
            not _covers(source.unreduced, target.unreduced, mesh)
            and not shardy().reductions_add_unreduced_axes
        ):
            raise self.error(
                f"cannot make axes unreduced, but the operand has {spell_axes(source.unreduced)} "
                f"and out_sharding has {spell_axes(target.unreduced)}"
            )
        check_kept_reduction(self, source, target)
        if reduction != source.reduction and not _covers(target.unreduced, source.unreduced, mesh):
            raise self.error(
                f"takes the {reduction}, but the operand is an unreduced {source.reduction}"
            )

    def _check_removal(
        self, lists: Sequence[Axes], source: TensorSharding, target: TensorSharding, mesh: Mesh
    ) -> None:
        self._check_axes_per_dim(lists, target, mesh)
        pairs = enumerate(zip(source.dim_axes, lists))
        expected = [self._taken_from(axes, suffix, dim, mesh) for dim, (axes, suffix) in pairs]
        self._expect_dims(expected, source, target)

    def _check_addition(
        self, lists: Sequence[Axes], source: TensorSharding, target: TensorSharding, mesh: Mesh
    ) -> None:
        self._check_axes_per_dim(lists, target, mesh)
        expected = [mesh.merged(axes + more) for axes, more in zip(source.dim_axes, lists)]
        self._expect_dims(expected, source, target)

    def _check_disjoint(self, axes: Axes, others: Axes, role: str) -> None:
        for axis in axes:
            if clash := next((other for other in others if axis.overlaps(other)), None):
                raise self.error(f"cannot work along {axis}, because {clash} {role}")


def _covers(axes: Axes, parts: Axes, mesh: Mesh) -> bool:
    """Whether each of `parts` lies within one of `axes`."""
    return all(
        any(
            axis.name == part.name
            and axis.span(mesh)[0] <= part.span(mesh)[0]
            and part.span(mesh)[1] <= axis.span(mesh)[1]
            for axis in axes
        )
        for part in parts
    )


class AllGather(Collective):
    """Takes axes off the end of each dimension."""

    __slots__ = ()
    gathering_axes: tuple[Axes, ...] = attribute(AXES_PER_DIM)
    out_sharding: TensorSharding = attribute(TENSOR_SHARDING)
    syntax = f"$gathering_axes {_TAIL}"

    def _check_change(self, source: TensorSharding, target: TensorSharding, mesh: Mesh) -> None:
        self._check_removal(self.gathering_axes, source, target, mesh)


class AllSlice(Collective):
    """Appends axes to each dimension. It needs no communication."""

    __slots__ = ()
    slicing_axes: tuple[Axes, ...] = attribute(AXES_PER_DIM)
    out_sharding: TensorSharding = attribute(TENSOR_SHARDING)
    syntax = f"$slicing_axes {_TAIL}"
    takes_unsharded_operand = True

    def _check_change(self, source: TensorSharding, target: TensorSharding, mesh: Mesh) -> None:
        self._check_addition(self.slicing_axes, source, target, mesh)


class AllToAll(Collective):
    """Moves axes from the end of some dimensions to the end of others."""

    __slots__ = ()
    params: tuple[AxisMove, ...] = attribute(AXIS_MOVES)
    out_sharding: TensorSharding = attribute(TENSOR_SHARDING)
    syntax = f"$params {_TAIL}"

    def _check_change(self, source: TensorSharding, target: TensorSharding, mesh: Mesh) -> None:
        self._check_dims(len(target.dims))
        named = {f"the move {move.source}->{move.target}": move.axes for move in self.params}
        self._check_axes(named, {}, target, mesh)
        dims = list(source.dim_axes)
        for move in self.params:
            dims[move.source] = self._taken_from(dims[move.source], move.axes, move.source, mesh)
            dims[move.target] = mesh.merged(dims[move.target] + move.axes)
        self._expect_dims(dims, source, target)

    def _check_dims(self, rank: int) -> None:
        if not self.params:
            raise self.error('needs at least one move, such as [{"x"}: 0->1]')
        seen = set()
        for move in self.params:
            for dim in (move.source, move.target):
                if not 0 <= dim < rank:
                    raise self.error(f"move {move} names dimension {dim}, but the rank is {rank}")
                if dim in seen:
                    raise self.error(f"names dimension {dim} twice in {bracketed(self.params)}")
                seen.add(dim)
        if (right := tuple(sorted(self.params, key=lambda move: move.source))) != self.params:
            raise self.error(f"moves must be sorted by source dimension; write {bracketed(right)}")


class CollectivePermute(Collective):
    """Swaps or reorders axes, or reorders devices, and keeps the size of every shard."""

    __slots__ = ()
    out_sharding: TensorSharding = attribute(TENSOR_SHARDING)
    syntax = _TAIL

    def _check_meshes(
        self, source: TensorSharding, source_mesh: Mesh, target: TensorSharding, mesh: Mesh
    ) -> None:
        change = f"goes from {source.spell_body()} to {target.spell_body()}"
        if source_mesh.axes != mesh.axes:
            raise self.error(f"{change}, but the two meshes may differ only in device order")
        if source_mesh is mesh and source.mesh is not target.mesh:
            raise self.error(f"{change}, which is the same mesh under another name; keep the name")

    def _check_change(self, source: TensorSharding, target: TensorSharding, mesh: Mesh) -> None:
        for dim, (before, after) in enumerate(zip(source.dim_axes, target.dim_axes)):
            if mesh.size_of(before) != mesh.size_of(after):
                raise self.error(
                    f"must keep the size of each shard, but dimension {dim} goes from "
                    f"{mesh.size_of(before)} parts {spell_axes(before)} to "
                    f"{mesh.size_of(after)} parts {spell_axes(after)}"
                )


@SDY.directive
class ReductionOp(Directive):
    """`max` or `min`; a sum goes without saying."""

    attributes = ("reduction_op",)

    def read(self, draft: Draft, parsed: list[str | None]) -> None:
        draft.set(reduction_op=parsed[0])

    def write(self, op: AllReduce | ReduceScatter, printer: OpPrinter) -> str:
        return "" if op.reduction_op == "sum" else op.reduction_op


class AllReduce(Collective):
    """Combines the partial results along some axes, by their "sum", "max" or "min"."""

    __slots__ = ()
    reduction_axes: Axes = attribute(AXIS_LIST)
    out_sharding: TensorSharding = attribute(TENSOR_SHARDING)
    reduction_op: str = attribute(REDUCTION, default="sum")
    syntax = f"custom<ReductionOp> $reduction_axes {_TAIL}"
    takes_unsharded_operand = True

    def _check_change(self, source: TensorSharding, target: TensorSharding, mesh: Mesh) -> None:
        axes = self.reduction_axes
        self._expect_dims(source.dim_axes, source, target)
        self._check_axes({}, {"reduction": axes}, target, mesh)
        self._check_disjoint(axes, source.splitting_axes, "splits the operand")
        self._check_disjoint(axes, source.replicated, "is replicated in the operand")
        self._check_disjoint(axes, target.unreduced, "is still unreduced in out_sharding")
        self._check_reduction(self.reduction_op, source, target, mesh)


class ReduceScatter(Collective):
    """An `AllReduce` and then an `AllSlice` along the same axes."""

    __slots__ = ()
    reduce_scatter_axes: tuple[Axes, ...] = attribute(AXES_PER_DIM)
    out_sharding: TensorSharding = attribute(TENSOR_SHARDING)
    reduction_op: str = attribute(REDUCTION, default="sum")
    syntax = f"custom<ReductionOp> $reduce_scatter_axes {_TAIL}"
    takes_unsharded_operand = True

    def _check_change(self, source: TensorSharding, target: TensorSharding, mesh: Mesh) -> None:
        self._check_addition(self.reduce_scatter_axes, source, target, mesh)
        self._check_reduction(self.reduction_op, source, target, mesh)


class ShardedToUnreduced(Collective):
    """Makes axes at the end of each dimension unreduced: a shard is padded with the identity."""

    __slots__ = ()
    axes: tuple[Axes, ...] = attribute(AXES_PER_DIM)
    out_sharding: TensorSharding = attribute(TENSOR_SHARDING)
    syntax = f"$axes {_TAIL}"

    def _check_change(self, source: TensorSharding, target: TensorSharding, mesh: Mesh) -> None:
        self._check_removal(self.axes, source, target, mesh)
        self._expect_unreduced(self.axes, source, target, mesh)


class ReplicatedToUnreduced(Collective):
    """Makes replicated axes unreduced: one device keeps the value and the others the identity."""

    __slots__ = ()
    axes: Axes = attribute(AXIS_LIST)
    out_sharding: TensorSharding = attribute(TENSOR_SHARDING)
    syntax = f"$axes {_TAIL}"

    def _check_change(self, source: TensorSharding, target: TensorSharding, mesh: Mesh) -> None:
        if not self.axes:
            raise self.error("needs at least one axis to make unreduced")
        self._check_axes({}, {"new unreduced": self.axes}, target, mesh)
        if source.dims != target.dims:
            raise self.error(
                f"keeps the dimensions {bracketed(source.dims)}, but out_sharding has "
                f"{bracketed(target.dims)}"
            )
        self._check_disjoint(self.axes, source.splitting_axes, "splits the operand")
        self._check_disjoint(self.axes, source.unreduced, "is already unreduced in the operand")
        self._expect_unreduced([self.axes], source, target, mesh)
