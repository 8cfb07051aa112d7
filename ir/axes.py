"""Comparing and cutting mesh axes, and lists of them. A list runs from major to minor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import gcd

from meshir.ir.sharding import Axes, AxisRef, Mesh


def _start(axis: AxisRef) -> int:
    return axis.sub[0] if axis.sub else 1


def contains(outer: AxisRef, inner: AxisRef) -> bool:
    """Whether `inner` is `outer` or a piece of it."""
    if outer.name != inner.name:
        return False
    if not outer.sub or not inner.sub:
        return not outer.sub
    (start, size), (inner_start, inner_size) = outer.sub, inner.sub
    return start <= inner_start and inner_start * inner_size <= start * size


def is_axis_prefix(axis: AxisRef, whole: AxisRef) -> bool:
    """Whether `axis` is `whole` or a leading piece of it."""
    return axis is whole or (contains(whole, axis) and _start(axis) == _start(whole))


def can_coexist(a: AxisRef, b: AxisRef) -> bool:
    """False for two pieces that no one factorisation of their axis has, as (1)2 and (3)2 of 6."""
    if a.name != b.name or not a.sub or not b.sub:
        return True
    bounds = sorted((a.sub[0], a.sub[0] * a.sub[1], b.sub[0], b.sub[0] * b.sub[1]))
    return all(high % low == 0 for low, high in pairwise(bounds))


def split(axis: AxisRef, size: int, mesh: Mesh) -> tuple[AxisRef, AxisRef | None]:
    """The leading piece of `axis` that has this size, and what is left, if anything."""
    start, end = axis.span(mesh)
    if start * size == end:
        return axis, None
    return mesh.piece(axis.name, start, start * size), mesh.piece(axis.name, start * size, end)


def clip(axis: AxisRef, taken: Iterable[AxisRef]) -> AxisRef | None:
    """The part of `axis` before its first overlap with `taken`, if there is such a part."""
    for other in taken:
        if other.name != axis.name:
            continue
        if not can_coexist(axis, other):
            return None
        if axis.overlaps(other):
            start, end = _start(axis), _start(other)
            if start >= end:
                return None
            axis = AxisRef(axis.name, (start, end // start))
    return axis


def clip_all(axes: Axes, taken: Axes) -> Axes:
    """The start of `axes`, up to its first overlap with `taken`."""
    return trim(axes, (clip(axis, taken) for axis in axes)) if taken else axes


def trim(axes: Axes, allowed: Iterable[AxisRef | None]) -> Axes:
    """`axes` up to the first that is refused, or up to and with the first that is shortened.

    `allowed` has the part of each axis that may stay, and is read no further than needed.
    """
    for index, (axis, part) in enumerate(zip(axes, allowed)):
        if part is not axis:
            return axes[:index] if part is None else (*axes[:index], part)
    return axes


def is_prefix(axes: Axes, whole: Axes) -> bool:
    """Whether `whole` starts with `axes`, whose last may be a leading piece of its counterpart."""
    last = len(axes) - 1
    if last < 0 or axes == whole:
        return True
    return (
        last < len(whole)
        and is_axis_prefix(axes[last], whole[last])
        and axes[:last] == whole[:last]
    )


def is_strict_prefix(axes: Axes, whole: Axes) -> bool:
    return axes != whole and is_prefix(axes, whole)


def common_prefix(a: Axes, b: Axes) -> Axes:
    """The longest list that is a prefix of both."""
    for index, (left, right) in enumerate(zip(a, b)):
        if left is not right:
            if can_coexist(left, right):
                if is_axis_prefix(left, right):
                    return a[: index + 1]
                if is_axis_prefix(right, left):
                    return b[: index + 1]
            return a[:index]
    return a[: len(b)]


def after_prefix(axes: Axes, prefix: Axes, mesh: Mesh) -> Axes:
    """What `axes` has beyond `prefix`, which must be a prefix of it."""
    rest = axes[len(prefix) :]
    if prefix and (cut := axes[len(prefix) - 1]) is not prefix[-1]:
        return (mesh.piece(cut.name, prefix[-1].span(mesh)[1], cut.span(mesh)[1]), *rest)
    return rest


def whole_axes(axes: Axes) -> Axes:
    """`axes` up to its first sub-axis."""
    return trim(axes, (None if axis.sub else axis for axis in axes))


def without(axes: Axes, removed: Axes, mesh: Mesh) -> Axes:
    """The parts of `axes`, in their order, that are not in `removed`."""
    kept = []
    for axis in axes:
        start, end = axis.span(mesh)
        holes = sorted(other.span(mesh) for other in removed if other.overlaps(axis))
        if not holes:
            kept.append(axis)
            continue
        for hole_start, hole_end in (*holes, (end, end)):
            if start < hole_start and hole_start % start == 0:
                kept.append(mesh.piece(axis.name, start, hole_start))
            start = max(start, hole_end)
    return tuple(kept)


def take_dividing(axes: Axes, size: int, mesh: Mesh) -> tuple[Axes, Axes]:
    """The longest start of `axes` that divides `size`, and the rest. It may cut an axis in two."""
    taken: list[AxisRef] = []
    for index, axis in enumerate(axes):
        axis_size = axis.size_in(mesh)
        shared = gcd(size, axis_size)
        if shared == 1 < axis_size:
            return tuple(taken), axes[index:]
        piece, remainder = split(axis, shared, mesh)
        taken.append(piece)
        if remainder is not None:
            return tuple(taken), (remainder, *axes[index + 1 :])
        size //= shared
    return axes, ()


def same_devices(axes: Axes, mesh: Mesh, other: Mesh) -> Iterator[AxisRef]:
    """The axes of `other` that group devices as `axes` of `mesh` do, as far as there are any."""
    for axis in axes:
        low = mesh.stride(axis)
        high = low * axis.size_in(mesh)
        for name, size in other.axes:
            bottom = other.stride(AxisRef(name))
            top = bottom * size
            upper, lower = min(high, top), max(low, bottom)
            if upper > lower:
                if top % upper or upper % lower or lower % bottom:
                    return
                yield other.piece(name, top // upper, top // lower)
