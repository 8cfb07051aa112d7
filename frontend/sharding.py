"""Meshes and shardings as Python writes them, and the annotations that carry them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType, MappingProxyType
from typing import Any

from meshir import ir
from meshir.dialects import sdy
from meshir.frontend import emit
from meshir.frontend.places import fault, here
from meshir.frontend.scope import ModuleDraft, current_scope, is_tracing
from meshir.frontend.symbolic import Shape, same
from meshir.frontend.trees import TreeT, flatten, leaves_of, rebuilt
from meshir.ir.diagnostics import did_you_mean
from meshir.ir.sharding import CLOSED_DIM
from meshir.ir.spelling import bracketed, comma_separated

AxisNames = str | Sequence[str]
DimEntry = str | EllipsisType | Sequence[str | EllipsisType] | None


class Mesh:
    """Devices along named axes, major first: `Mesh(data=2, model=4)`.

    The axes can also be given as a dict, or as sizes and then names, as to `jax.make_mesh`.
    Without `device_ids`, devices count in row-major order.
    """

    def __init__(
        self,
        axes: Mapping[str, int] | Iterable[int] | Iterable[tuple[str, int]] = (),
        names: Iterable[str] | None = None,
        /,
        *,
        device_ids: Iterable[int] = (),
        **named_axes: int,
    ) -> None:
        try:
            pairs: Any = axes if names is None else zip(names, axes, strict=True)
            given = [*(pairs.items() if isinstance(pairs, Mapping) else pairs), *named_axes.items()]
            sizes = dict(given)
        except (TypeError, ValueError):
            raise fault("a mesh takes a size for each axis, as in Mesh(data=2, model=4)") from None
        if len(sizes) < len(given):
            raise fault(f"the axes of a mesh need different names, but are {given}")
        for name, size in sizes.items():
            if not isinstance(name, str) or not hasattr(size, "__index__") or size < 1:
                raise fault(f"an axis needs a name and a size of at least 1, not {name!r}={size!r}")
        attribute = ir.Mesh(tuple((name, int(size)) for name, size in sizes.items()))
        ids, in_order = [int(id) for id in device_ids], list(range(attribute.device_count))
        if ids and sorted(ids) != in_order:
            raise fault(f"device_ids must hold each of 0 to {in_order[-1]} once, but are {ids}")
        self.attribute = attribute.replace(device_ids=() if ids == in_order else tuple(ids))
        self.shape = MappingProxyType(self.attribute.sizes)
        self.axis_names, self.size = tuple(sizes), len(in_order)

    def sharding(self, *dims: DimEntry) -> Sharding:
        """For each dimension an axis, a tuple of axes, or None. Missing dimensions are not split.

        A `...`, alone or at the end of a tuple, lets propagation add axes to that dimension.
        """
        sharding = Sharding(self, tuple(map(self._dim_sharding, dims)))
        if len(set(sharding.axes)) < len(sharding.axes):
            raise fault(f"an axis can split only one dimension, once, but the sharding is {dims}")
        return sharding

    def _dim_sharding(self, entry: DimEntry) -> ir.DimSharding:
        names = [] if entry is None else list(entry) if isinstance(entry, tuple | list) else [entry]
        is_open = names[-1:] == [...]
        axes = self.checked_axes(names[: len(names) - is_open])
        return ir.DimSharding(tuple(map(ir.AxisRef, axes)), not is_open)

    def checked_axes(self, names: Iterable[object]) -> tuple[str, ...]:
        """One name of an axis, or several."""
        found = (names,) if isinstance(names, str) else tuple(names)
        for name in found:
            if not isinstance(name, str) or name not in self.shape:
                raise fault(f"{self} has no axis {name!r}{did_you_mean(str(name), self.shape)}")
        return tuple(map(str, found))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self.attribute is other.attribute

    def __hash__(self) -> int:
        return hash(self.attribute)

    def __repr__(self) -> str:
        return f"Mesh({comma_separated(f'{name}={size}' for name, size in self.shape.items())})"


class Sharding:
    """How an array is split over a mesh. `Mesh.sharding` makes one."""

    def __init__(self, mesh: Mesh, dims: tuple[ir.DimSharding, ...]) -> None:
        self.mesh = mesh
        self.dims = dims
        self.axes = tuple(axis.name for dim in dims for axis in dim.axes)

    def attribute(self, shape: Shape, what: str) -> ir.TensorSharding:
        """The sharding of `what`, which has this shape, in the module that is being traced."""
        self.check_rank(shape, what)
        name = declare_mesh(current_scope().program, self.mesh.attribute)
        rest = (CLOSED_DIM,) * (len(shape) - len(self.dims))
        return ir.TensorSharding(ir.SymbolRef(name), self.dims + rest)

    def check_rank(self, shape: Shape, what: str) -> None:
        if len(self.dims) > len(shape):
            raise fault(f"{what} has the shape {shape}, with too few dimensions for {self}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sharding) and (self.mesh, self.dims) == (other.mesh, other.dims)

    def __hash__(self) -> int:
        return hash((self.mesh, self.dims))

    def __repr__(self) -> str:
        return f"Sharding({self.mesh}, {bracketed(self.dims)})"


def declare_mesh(program: ModuleDraft, mesh: ir.Mesh) -> str:
    """The name of the `sdy.mesh` op for a mesh. The op is added if there is none."""
    op = program.module.body.block.first
    while isinstance(op, sdy.MeshOp):
        if op.mesh is mesh:
            return op.sym_name
        op = op.next
    declaration = sdy.MeshOp("mesh", mesh)
    declaration.location = here()
    return program.symbols.insert(declaration, op)


def from_named(entry: Any) -> Sharding | None:
    """What a `jax.sharding.NamedSharding` says, or None for anything else."""
    if not hasattr(entry, "mesh") or not hasattr(entry, "spec") or not entry.mesh.shape:
        return None
    is_open = type(entry.spec).UNCONSTRAINED
    return Mesh(entry.mesh.shape).sharding(*(... if dim is is_open else dim for dim in entry.spec))


def checked_sharding(entry: object, what: str) -> Sharding | None:
    if entry is None or isinstance(entry, Sharding):
        return entry
    if converted := from_named(entry):
        return converted
    raise fault(
        f"{what} must be made with mesh.sharding(...), as in "
        f"meshir.Mesh(data=2).sharding('data', None), but holds {entry!r}"
    )


def constrain(x: TreeT, sharding: object) -> TreeT:
    """`x`, for whose users propagation must choose this sharding. Both may be trees."""
    leaves, structure = flatten(x)
    shardings = [
        checked_sharding(s, "a constraint") for s in structure.spread(sharding, "sharding")
    ]

    def constrained(leaf: object, wanted: Sharding | None) -> object:
        if wanted is None:
            return leaf
        leaf = emit.lift(leaf)
        attribute = wanted.attribute(leaf.shape, "the constrained value")
        return emit.emit(leaf.shape, sdy.ShardingConstraint, leaf, attribute)

    return rebuilt(x, map(constrained, leaves, shardings)) if is_tracing() else x


def shard_alike(*arrays: TreeT) -> tuple[TreeT, ...]:
    """Put arrays of one shape in a group, to which propagation gives one sharding."""
    if not is_tracing():
        return arrays
    members = [emit.lift(x) for x in leaves_of(arrays)]
    group = next(current_scope().program.group_ids)
    for member in members:
        if not same(member.shape, members[0].shape):
            shapes = f"{members[0].shape} and {member.shape}"
            raise fault(f"arrays that are sharded alike need one shape, but these have {shapes}")
        emit.build(sdy.ShardingGroup, member, group)
    return rebuilt(arrays, members)
