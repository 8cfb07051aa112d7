"""What the tensors of an op offer each other for a factor, and how much of it each can take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd

from meshir.ir.axes import (
    clip,
    clip_all,
    common_prefix,
    contains,
    is_axis_prefix,
    is_prefix,
    split,
    trim,
)
from meshir.ir.sharding import Axes, AxisRef, Mesh, TensorSharding
from meshir.passes.sharding.projection import Factors, FactorSharding


def candidate(factor: int, givers: Sequence[Factors], others: Sequence[Factors] = ()) -> Axes:
    """The longest axes that one of `givers` has for the factor and no tensor contradicts."""
    best: Axes = ()
    for tensors, may_grow in ((givers, True), (others, False)):
        for tensor in tensors:
            part = tensor.get(factor)
            if part is None or not part.axes or is_prefix(part.axes, best):
                continue
            if not is_prefix(best, part.axes):
                best, may_grow = common_prefix(best, part.axes), False
            elif may_grow:
                best = part.axes
    return best


def fit_beside_others(axes: Axes, factor: int, tensor: Factors) -> Axes:
    """The start of `axes` that no other factor of the tensor occupies."""
    taken: Axes = ()
    for other, part in tensor.items():
        if other != factor:
            taken += part.axes + part.overflow
    return clip_all(axes, taken)


def fit_factor(
    axes: Axes, part: FactorSharding, size: int, sharding: TensorSharding | None, mesh: Mesh
) -> Axes:
    """The start of `axes` that a factor of this size, split as `part`, has or can take."""
    barred = sharding.replicated + sharding.unreduced if sharding else ()
    if part.is_last and not part.is_closed and not barred:
        return axes
    return trim(axes, _accepted_pieces(axes, part, size, barred, mesh))


def _accepted_pieces(
    axes: Axes, part: FactorSharding, size: int, barred: Axes, mesh: Mesh
) -> Iterator[AxisRef | None]:
    parts_so_far = 1
    for axis in axes:
        piece = clip(axis, barred)
        room = 0 if size % parts_so_far else size // parts_so_far
        yield piece and _accepted_piece(piece, part, room, mesh)
        parts_so_far *= axis.size_in(mesh)


def _accepted_piece(axis: AxisRef, part: FactorSharding, room: int, mesh: Mesh) -> AxisRef | None:
    if any(contains(own, axis) for own in part.axes):
        return axis
    if not part.is_closed and not part.overflow:
        size = axis.size_in(mesh)
        if part.is_last or size == 1:
            return axis
        if room and (shared := gcd(room, size)) > 1:
            return split(axis, shared, mesh)[0]
    return part.axes[-1] if part.axes and is_axis_prefix(part.axes[-1], axis) else None
