import itertools
import subprocess
import sys
from random import Random

import numpy as np
import pytest

from meshir.passes.planning.packing import pack_buffers, peak_load
from meshir.passes.planning.packing.check import find_overlap


def arena(buffers, **options):
    """Packs, checks the packing, and returns its size."""
    offsets = pack_buffers(buffers, **options)
    assert all(type(offset) is int and offset >= 0 for offset in offsets)
    assert find_overlap(buffers, offsets) is None
    return max(offset + size for offset, (_, _, size) in zip(offsets, buffers))


def scattered(seed, count, horizon, longest, largest):
    random = Random(seed)
    starts = [random.randrange(horizon) for _ in range(count)]
    return [(s, s + random.randint(1, longest), random.randint(1, largest)) for s in starts]


def jigsaw(seed, count, height=1024):
    """Returns buffers that tile an arena of `height` exactly, leaving no gap at any time."""
    random = Random(seed)
    buffers, live = [], [(0, height)]
    time = 0
    while len(buffers) + len(live) < count:
        time += 1
        first = random.randrange(len(live))
        freed = slice(first, first + random.randint(1, 3))
        room = sum(size for _, size in live[freed])
        buffers += [(start, time, size) for start, size in live[freed]]
        pieces = min(room, random.randint(1, 4 if len(live) < 20 else 2))
        cuts = [0, *sorted(random.sample(range(1, room), pieces - 1)), room]
        live[freed] = [(time, high - low) for low, high in itertools.pairwise(cuts)]
    buffers += [(start, time + 1, size) for start, size in live]
    random.shuffle(buffers)
    return buffers


def always_full(seed, height):
    """Returns a few buffers whose load stays at `height`, which may be too little to hold them."""
    random = Random(seed)
    buffers = []
    for time in range(10):
        while room := height - sum(size for _, end, size in buffers if end > time):
            buffers.append((time, time + random.randint(1, 4), random.randint(1, min(room, 3))))
    return buffers


def train_step(seed, activations, gradient_share=0.3):
    """Returns temporaries, activations freed in reverse order, and gradients kept to the end."""
    random = Random(seed)
    sizes = [factor << shift for factor in (2, 3, 5) for shift in range(10, 22)]
    middle = 5 * activations
    end = 2 * middle
    buffers = [(t, t + random.randint(1, 8), random.choice(sizes)) for t in range(end) if t % 10]
    for born in range(0, middle, 5):
        freed = end - born + random.randrange(12)
        buffers.append((born, freed, random.choice(sizes)))
        if random.random() < gradient_share:
            buffers.append((freed - 1, end + 12, random.choice(sizes)))
    return buffers


def collide(a, b, offset_a, offset_b):
    same_time = max(a[0], b[0]) < min(a[1], b[1])
    return same_time and max(offset_a, offset_b) < min(offset_a + a[2], offset_b + b[2])


def fits(buffers, height, offsets=()):
    """Tries every offset for every buffer."""
    if len(offsets) == len(buffers):
        return True
    buffer = buffers[len(offsets)]
    return any(
        fits(buffers, height, (*offsets, offset))
        for offset in range(height - buffer[2] + 1)
        if not any(collide(buffer, other, offset, at) for other, at in zip(buffers, offsets))
    )


def test_memory_is_reused_the_moment_it_is_freed():
    assert pack_buffers([(0, 4, 16), (0, 2, 8), (2, 4, 8)]) == [0, 16, 16]


def test_buffers_that_hold_nothing_take_no_room():
    assert pack_buffers([]) == []
    assert peak_load([]) == 0
    buffers = [(0, 5, 0), (2, 2, 100), (0, 5, 8)]
    assert pack_buffers(buffers) == [0, 0, 0]
    assert peak_load(buffers) == 8


def test_numpy_integers_do_not_overflow():
    buffers = np.array([(0, 2, 200), (1, 3, 200), (1, 2, 200)], np.uint8)
    assert sorted(pack_buffers(iter(buffers), alignment=np.uint8(8))) == [0, 200, 400]
    assert peak_load(buffers) == 600
    assert find_overlap(buffers[:2], np.array([100, 200], np.uint8)) == (0, 1)


def test_numbers_beyond_64_bits():
    buffers = [(s - 2**70, e - 2**70, size * 2**70 + 1) for s, e, size in jigsaw(0, 30)]
    assert arena(buffers, tolerance=0.01) <= 1.02 * peak_load(buffers)


@pytest.mark.parametrize("alignment", [3, 64])
def test_offsets_are_aligned(alignment):
    buffers = scattered(0, 40, horizon=30, longest=8, largest=200)
    assert all(offset % alignment == 0 for offset in pack_buffers(buffers, alignment=alignment))
    assert arena(buffers, alignment=alignment) <= peak_load(buffers, alignment=alignment)


@pytest.mark.parametrize("function", [pack_buffers, peak_load])
@pytest.mark.parametrize(
    ("buffer", "message"),
    [
        ((0, 1, -4), "has negative size -4"),
        ((3, 1, 4), "ends at 1, before it starts at 3"),
        ((0, 1, 4.0), "must be three integers"),
        ((0, 1), "must be three integers"),
        (None, "must be three integers"),
    ],
)
def test_a_bad_buffer_is_named(function, buffer, message):
    with pytest.raises(ValueError, match=f"buffer 1 {message}"):
        function([(0, 1, 1), buffer])


@pytest.mark.parametrize(
    ("option", "value"),
    [("alignment", 0), ("alignment", 2.0), ("effort", -1), ("tolerance", float("nan"))],
)
def test_a_bad_option_is_named(option, value):
    with pytest.raises(ValueError, match=option):
        pack_buffers([], **{option: value})


@pytest.mark.parametrize("seed", range(4))
def test_search_solves_a_jigsaw_that_greed_cannot(seed):
    buffers = jigsaw(seed, 100)
    assert arena(buffers, effort=0) > 1024
    assert arena(buffers) == 1024


def test_small_problems_are_packed_optimally():
    for seed in range(400):
        buffers = always_full(seed, height=5)
        size = arena(buffers)
        assert size == 5 or not fits(buffers, size - 1)


def test_search_proves_a_bound_unreachable_and_stops():
    starts = [0, 0, 2, 2, 3, 3, 4, 6, 7, 7]
    ends = [2, 3, 6, 4, 6, 4, 7, 7, 11, 8]
    sizes = [2, 3, 1, 1, 2, 1, 2, 3, 3, 2]
    buffers = list(zip(starts, ends, sizes))
    assert not fits(buffers, peak_load(buffers))
    assert arena(buffers, effort=1e9) == peak_load(buffers) + 1


def test_tolerance_stops_the_search():
    buffers = jigsaw(0, 100)
    assert 1024 < arena(buffers, tolerance=1) <= 2048
    assert arena(buffers, tolerance=0.05) <= 1.05 * 1024


def test_results_repeat():
    buffers = jigsaw(1, 200)
    assert pack_buffers(buffers, effort=0.05) == pack_buffers(buffers, effort=0.05)


def test_a_train_step_packs_near_its_bound():
    buffers = train_step(0, activations=1000)
    assert arena(buffers, tolerance=0.02) <= 1.02 * peak_load(buffers)


def test_a_problem_too_large_to_search_whole_is_still_improved():
    buffers = scattered(0, 3000, horizon=3000, longest=200, largest=100)
    assert arena(buffers) < arena(buffers, effort=0)


def test_find_overlap_agrees_with_checking_every_pair():
    random = Random(0)
    for _ in range(1000):
        starts = [random.randrange(6) for _ in range(random.randrange(10))]
        buffers = [(s, s + random.randrange(5), random.randrange(6)) for s in starts]
        offsets = [random.randrange(16) for _ in buffers]
        collisions = [
            (i, j)
            for i, j in itertools.combinations(range(len(buffers)), 2)
            if collide(buffers[i], buffers[j], offsets[i], offsets[j])
        ]
        assert find_overlap(buffers, offsets) in (collisions or [None])


def test_find_overlap_needs_an_offset_per_buffer():
    with pytest.raises(ValueError, match="2 buffers need as many offsets, got 1"):
        find_overlap([(0, 1, 1), (0, 1, 1)], [0])


def test_importing_the_packer_does_not_load_numpy():
    code = "import sys, meshir.passes.planning.packing; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
