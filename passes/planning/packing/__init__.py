"""Gives buffers offsets in one arena, so that those live at the same time never overlap."""

import math
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate
from operator import index
from typing import TypeAlias

Buffer: TypeAlias = tuple[int, int, int]
"""`(start, end, size)`: `size` bytes that are live on `[start, end)`."""

# In a large problem the last fraction of a percent would take most of the time.
_MANY_BUFFERS = 1500
_TOLERANCE_FOR_MANY = 0.005

# The solver counts in 64 bits and needs headroom, so sizes must add up to fewer bits than this.
_TOTAL_SIZE_BITS = 59


def pack_buffers(
    buffers: Iterable[Buffer],
    *,
    alignment: int = 1,
    tolerance: float | None = None,
    effort: float = 1.0,
) -> list[int]:
    """Returns an offset for each `(start, end, size)`, keeping the arena as small as it can.

    A buffer is live on `[start, end)`. One with no size or no lifetime gets offset 0. The result
    depends only on the arguments, never on the clock.

    Args:
        buffers: The buffers, in any order.
        alignment: Every offset is a multiple of this.
        tolerance: Stop once the arena is within this fraction of `peak_load`; 0.02 is 2%.
            The default is 0 for up to 1,500 buffers and 0.5% for more.
        effort: Scales the work spent searching when greedy packing misses that goal. 0 turns the
            search off, and 1 allows a few seconds on a hard problem.

    Raises:
        ValueError: A buffer or an option is malformed.

    >>> pack_buffers([(0, 4, 16), (0, 2, 8), (2, 4, 8)])
    [0, 16, 16]
    """
    checked = _checked(buffers, alignment)
    if tolerance is None:
        tolerance = _TOLERANCE_FOR_MANY if len(checked) > _MANY_BUFFERS else 0.0
    for name, value in (("tolerance", tolerance), ("effort", effort)):
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, got {value!r}")

    offsets = [0] * len(checked)
    solid = {i: buffer for i, buffer in enumerate(checked) if buffer[0] < buffer[1] and buffer[2]}
    if not solid:
        return offsets

    # Imported late so that importing this module does not load NumPy.
    from meshir.passes.planning.packing.solver import solve

    unit, scaled = _scale_down(list(solid.values()))
    goal = math.floor(_peak(scaled) * (1 + Fraction(float(tolerance))))
    for i, offset in zip(solid, solve(scaled, goal, effort)):
        offsets[i] = offset * unit
    return offsets


def peak_load(buffers: Iterable[Buffer], *, alignment: int = 1) -> int:
    """Returns the largest total size that is live at once, which no packing can beat.

    With an `alignment`, each size counts as rounded up to it, and so does the arena it bounds.
    """
    return _peak(_checked(buffers, alignment))


def _peak(buffers: list[Buffer]) -> int:
    change: defaultdict[int, int] = defaultdict(int)
    for start, end, size in buffers:
        change[start] += size
        change[end] -= size
    return max(accumulate(change[time] for time in sorted(change)), default=0)


def _checked(buffers: Iterable[Buffer], alignment: int) -> list[Buffer]:
    """Returns the buffers as plain integers, with sizes rounded up to `alignment`."""
    if not hasattr(alignment, "__index__") or (alignment := index(alignment)) < 1:
        raise ValueError(f"alignment must be a positive integer, got {alignment!r}")
    checked = []
    for i, buffer in enumerate(buffers):
        try:
            start, end, size = map(index, buffer)
        except (TypeError, ValueError):
            raise ValueError(
                f"buffer {i} must be three integers (start, end, size), got {buffer!r}"
            ) from None
        if end < start:
            raise ValueError(f"buffer {i} ends at {end}, before it starts at {start}")
        if size < 0:
            raise ValueError(f"buffer {i} has negative size {size}")
        checked.append((start, end, _divide_up(size, alignment) * alignment))
    return checked


def _scale_down(buffers: list[Buffer]) -> tuple[int, list[Buffer]]:
    """Returns a unit of size, and the buffers with sizes in that unit and times as ranks."""
    starts, ends, sizes = zip(*buffers)
    unit = math.gcd(*sizes)
    unit <<= max((sum(sizes) // unit).bit_length() - _TOTAL_SIZE_BITS, 0)
    rank = {time: i for i, time in enumerate(sorted({*starts, *ends}))}
    return unit, [(rank[start], rank[end], _divide_up(size, unit)) for start, end, size in buffers]


def _divide_up(size: int, unit: int) -> int:
    return -(-size // unit)
