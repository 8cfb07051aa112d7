"""The counter-based generators of Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3".

Counters map to elements as they do in XLA, so the bits are the same. Each generator takes its state
as `[key, counter...]` and gives the next state, and 64-bit words if `wide` or else 32-bit ones.
"""

from __future__ import annotations

import math

from meshir.ir.arrays import Array, np
from meshir.ir.types import Shape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_LOW_32, _LOW_64 = (1 << 32) - 1, (1 << 64) - 1


def three_fry(state: list[int], shape: Shape, wide: bool) -> tuple[list[int], Array]:
    key, counter = state[:2]
    # A counter gives two narrow words. They lie side by side in the first even dimension, or else
    # in the largest.
    sizes = shape or (1,)
    dim = next((d for d, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    before, pairs, after = (
        math.prod(sizes[:dim]),
        (sizes[dim] + 1) // 2,
        math.prod(sizes[dim + 1 :]),
    )
    count = math.prod(shape) if wide else before * pairs * after
    low, high = _three_fry_2x32(key, np.arange(count, dtype=np.uint64) + counter)
    if wide:
        words = high.astype(np.uint64) << 32 | low
    else:
        words = np.stack([half.reshape(before, pairs, after) for half in (low, high)], axis=2)
        words = words.reshape(before, 2 * pairs, after)[:, : sizes[dim]]
    return [key, (counter + count) & _LOW_64, *state[2:]], words.reshape(shape)


def philox(state: list[int], shape: Shape, wide: bool) -> tuple[list[int], Array]:
    """Its counter has 128 bits. In a state of two words, the key is also the high half."""
    key, low, high = (*state, state[0])[:3]
    size = math.prod(shape)
    count = -(-size // (2 if wide else 4))
    lows = np.arange(count, dtype=np.uint64) + low
    words = _philox_4x32(key, lows, (lows < low).astype(np.uint64) + high).ravel()
    carry, low = divmod(low + count, 1 << 64)
    following = [key, low, (high + carry) & _LOW_64][: len(state)]
    return following, (words.view(np.uint64) if wide else words)[:size].reshape(shape)


def _three_fry_2x32(key: int, counters: Array) -> tuple[Array, Array]:
    keys = [key & _LOW_32, key >> 32]
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    x: Array = counters.astype(np.uint32) + keys[0]
    y: Array = (counters >> 32).astype(np.uint32) + keys[1]
    for step in range(1, 6):
        for rotation in _ROTATIONS[(step - 1) % 2]:
            x += y
            y = (y << rotation | y >> (32 - rotation)) ^ x
        x += keys[step % 3]
        y += (keys[(step + 1) % 3] + step) & _LOW_32
    return x, y


def _philox_4x32(key: int, lows: Array, highs: Array) -> Array:
    a, b, c, d = lows & _LOW_32, lows >> 32, highs & _LOW_32, highs >> 32
    for step in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a = second >> 32 ^ b ^ (key + step * 0x9E3779B9) & _LOW_32
        c = first >> 32 ^ d ^ ((key >> 32) + step * 0xBB67AE85) & _LOW_32
        b, d = second & _LOW_32, first & _LOW_32
    return np.stack([a, b, c, d], axis=1).astype(np.uint32)
