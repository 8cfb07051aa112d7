"""Communication between the devices of a manual computation, by the names of mesh axes.

Each collective takes a tree of arrays, and one axis or a tuple of them.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from meshir import ir
from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.combiner import binary_combiner
from meshir.dialects.stablehlo.process_groups import (
    DEVICE_CHANNEL,
    Groups,
    groups_along,
    id_table,
    pairs_within,
)
from meshir.frontend import emit
from meshir.frontend.emit import axis_in, lift, replaced
from meshir.frontend.functions.shapes import expand_dims, moveaxis
from meshir.frontend.manual import ManualScope, divided
from meshir.frontend.places import fault, here
from meshir.frontend.scope import current_scope, is_tracing
from meshir.frontend.sharding import AxisNames
from meshir.frontend.signature import value_name
from meshir.frontend.symbolic import Dim
from meshir.frontend.tracer import Operand, Tracer, is_weak, tensor_type
from meshir.frontend.trees import TreeT, map_leaves
from meshir.ir.diagnostics import Error, did_you_mean


def _binder(axis: str) -> ManualScope:
    """The manual computation in which `axis` is manual."""
    scopes = current_scope().chain() if is_tracing() else ()
    bodies = [scope for scope in scopes if isinstance(scope, ManualScope)]
    for body in bodies:
        if axis in body.axes:
            return body
    manual_axes = [name for body in bodies for name in body.axes]
    hint = did_you_mean(str(axis), manual_axes) or "; use it in a function under @meshir.manual"
    raise fault(f"the axis {axis!r} is not manual here{hint}")


def _names(axes: AxisNames) -> tuple[str, ...]:
    names = (axes,) if isinstance(axes, str) or not np.iterable(axes) else tuple(axes)
    if not names or len(set(names)) < len(names):
        raise fault(f"a collective needs one or more different axes, but has {names}")
    return names


def _groups(axes: AxisNames) -> Groups:
    names = _names(axes)
    mesh, *_ = (_binder(name).mesh.attribute for name in names)
    return groups_along(mesh, tuple(map(ir.AxisRef, names)))


def axis_size(axes: AxisNames) -> int:
    """How many devices lie along these manual axes."""
    return len(_groups(axes)[0])


def axis_index(axes: AxisNames) -> Tracer:
    """The position of this device along these manual axes, major first, as an int32."""
    first, *rest = _names(axes)
    index = _position(first)
    for axis in rest:
        index = index * axis_size(axis) + _position(axis)
    return index


def _position(axis: str) -> Tracer:
    body = _binder(axis)
    if body.root is not current_scope().root:  # a custom rule, which can take nothing from outside
        mesh = body.mesh.attribute
        device = lift(emit.emit((), hlo.PartitionId), np.int32)
        if mesh.device_ids:
            device = lift(np.argsort(mesh.device_ids), np.int32)[device]
        return device // mesh.stride(ir.AxisRef(axis)) % mesh.sizes[axis]
    # XLA has no partition id where some axes are free, but a sharded iota works everywhere.
    if axis not in body.positions:
        position = body.block.add_argument(tensor_type((1,), emit.SIZE), here())
        position.name = value_name((axis, "index"))
        body.positions[axis] = Tracer(body, position)
    return emit.reshape(body.positions[axis], ())


def _all_reduce(cls: type[ir.Operation], x: TreeT, axes: AxisNames) -> TreeT:
    table = id_table(_groups(axes))

    def reduced(x: Tracer) -> Tracer:
        combiner = binary_combiner(cls, x.value.element_type)
        return emit.emit(x.shape, hlo.AllReduce, [x], combiner, table, DEVICE_CHANNEL, True)

    return map_leaves(lambda leaf: reduced(lift(leaf)).weakened(is_weak(leaf)), x)


def _countable(x: Operand) -> Tracer:
    x = lift(x)
    return lift(x, np.int32) if x.dtype.kind == "b" else x


def psum(x: TreeT, axes: AxisNames) -> TreeT:
    """The sum over the devices along `axes`, on each of them."""
    count = axis_size(axes)

    def total(leaf: Operand) -> Operand:
        if isinstance(leaf, int | float | complex | Dim) and is_weak(leaf):
            return leaf * count
        return _all_reduce(hlo.Add, _countable(leaf), axes)

    return map_leaves(total, x)


def pmax(x: TreeT, axes: AxisNames) -> TreeT:
    """The maximum over the devices along `axes`, on each of them."""
    return _all_reduce(hlo.Maximum, x, axes)


def all_gather(x: TreeT, axes: AxisNames, *, axis: int = 0, tiled: bool = False) -> TreeT:
    """The shards of all devices along `axes`: stacked at `axis`, or if `tiled` joined along it."""
    groups = _groups(axes)

    def gathered(leaf: Operand) -> Tracer:
        x = lift(leaf) if tiled else expand_dims(lift(leaf), axis)
        dim = axis_in(axis, x.ndim)
        shape = replaced(x.shape, dim, x.shape[dim] * len(groups[0]))
        types = [tensor_type(shape, x.dtype)]
        return emit.emit(
            shape, hlo.AllGather, [x], types, dim, id_table(groups), DEVICE_CHANNEL, True
        )

    return map_leaves(gathered, x)


def _check_split(x: Tracer, dim: int, count: int, tiled: bool) -> None:
    if not tiled and x.shape[dim] != count:
        problem = f"axis {dim} of a {x.describe()} must have one entry for each of {count} devices"
        raise fault(f"{problem}; pass tiled=True to split it into blocks")


def psum_scatter(
    x: TreeT, axes: AxisNames, *, scatter_dimension: int = 0, tiled: bool = False
) -> TreeT:
    """This device's entry of the sum along `axes`, or if `tiled` its block."""
    groups = _groups(axes)

    def scattered(leaf: Operand) -> Tracer:
        x, count = _countable(leaf), len(groups[0])
        dim = axis_in(scatter_dimension, x.ndim)
        _check_split(x, dim, count, tiled)
        shape = replaced(x.shape, dim, divided(x.shape[dim], count, x))
        type, combiner = tensor_type(shape, x.dtype), binary_combiner(hlo.Add, x.value.element_type)
        fields = type, combiner, dim, id_table(groups), DEVICE_CHANNEL, True
        block = emit.emit(shape, hlo.ReduceScatter, x, *fields)
        return block if tiled else emit.reshape(block, replaced(shape, dim))

    return map_leaves(scattered, x)


def all_to_all(
    x: TreeT, axes: AxisNames, split_axis: int, concat_axis: int, *, tiled: bool = False
) -> TreeT:
    """Send each device its part of `split_axis`, and put what arrives together at `concat_axis`.

    The parts are entries, which are stacked, or if `tiled` blocks, which are joined.
    """
    groups = _groups(axes)

    def exchanged(leaf: Operand) -> Tracer:
        x, count = lift(leaf), len(groups[0])
        source, target = axis_in(split_axis, x.ndim), axis_in(concat_axis, x.ndim)
        _check_split(x, source, count, tiled)
        joined = target if tiled else source
        shape = replaced(x.shape, source, divided(x.shape[source], count, x))
        shape = replaced(shape, joined, shape[joined] * count)
        result = emit.emit(
            shape, hlo.AllToAll, [x], source, joined, count, id_table(groups), DEVICE_CHANNEL
        )
        return result if tiled else moveaxis(result, source, target)

    return map_leaves(exchanged, x)


def ppermute(x: TreeT, axes: AxisNames, perm: Iterable[tuple[int, int]]) -> TreeT:
    """Send along `(source, target)` pairs of positions. A device that is no target gets zeros."""
    try:
        table = pairs_within(_groups(axes), [tuple(pair) for pair in perm], "perm")
    except Error as error:
        raise error.locate(here()) from None

    def permuted(x: Tracer) -> Tracer:
        return emit.emit(x.shape, hlo.CollectivePermute, x, table, DEVICE_CHANNEL)

    return map_leaves(lambda leaf: permuted(lift(leaf)), x)
