"""Memory planning and scheduling."""

import csv
import random
import time
from collections.abc import Iterator
from pathlib import Path

from inputs import Inputs
from measure import Bench, Row
from transforms import compiled_by_xla

import meshir
from meshir.ir.spelling import spell_bytes
from meshir.passes.planning.hardware import DEFAULT_HARDWARE, load_hardware
from meshir.passes.planning.memory.plan import plan_memory
from meshir.passes.planning.memory.profile import memory_profile
from meshir.passes.planning.packing import Buffer
from meshir.passes.planning.packing.check import find_overlap
from meshir.passes.planning.scheduling.timeline import timeline
from meshir.runtime.interpreter import find_entry

CAPACITY = 1 << 20  # every packing problem is known to fit in this
PROPAGATED = "sdy-propagation-pipeline"
PARTITIONED, FUSED = "optimize,partition", "optimize,partition,fuse"


def rows(bench: Bench, inputs: Inputs) -> Iterator[Row]:
    models = [*inputs.small_models(), *inputs.large_models()]
    for path in models:
        yield from _arena(path)
    for name, buffers in _problems(inputs):
        yield _packing(name, buffers)
    for path in models:
        if "train" in path.stem:
            yield from _savings(path, "unfused", PARTITIONED)
            yield from _savings(path, "fused", FUSED)
    largest = max(models, key=lambda path: path.stat().st_size)
    yield _pass_time("plan-memory", largest, PROPAGATED)
    yield _pass_time("schedule", largest, PROPAGATED)
    yield _pass_time("schedule{objective=overlap}", largest, PARTITIONED)


def _prepared(path: Path, passes: str) -> meshir.Module:
    module = meshir.parse(path.read_text())
    meshir.run_passes(module, passes)
    return module


def _arena(path: Path) -> Iterator[Row]:
    """The arena also holds the results, which XLA counts apart from its temporaries."""
    for label, passes in (
        ("propagated", PROPAGATED),
        ("fused", f"{FUSED},schedule"),
    ):
        plan = plan_memory(find_entry(_prepared(path, passes)))
        size, bound = plan.arena.size, plan.lower_bound
        what = f"Arena of {path.stem}, {label}"
        yield Row(
            what,
            spell_bytes(size),
            f"lower bound: {spell_bytes(bound)}",
            size / bound if bound else 1,
        )
    ours, theirs = size - plan.profile.result_bytes, _xla_temporaries(path)
    ratio = ours / theirs if theirs else None
    yield Row(
        "That arena without the results", spell_bytes(ours), f"XLA: {spell_bytes(theirs)}", ratio
    )


def _xla_temporaries(path: Path) -> int:
    return int(
        compiled_by_xla(meshir.parse(path.read_text())).memory_statistics().temp_size_in_bytes
    )


def _problems(inputs: Inputs) -> Iterator[tuple[str, list[Buffer]]]:
    if inputs.data is None:
        yield from ((f"seed {seed}", _tiling(seed)) for seed in range(3))
        return
    for path in sorted(inputs.data.glob("memory/*.csv")):
        records = csv.DictReader(path.read_text().splitlines())
        yield path.stem[0], [(int(r["lower"]), int(r["upper"]), int(r["size"])) for r in records]


def _tiling(seed: int, count: int = 200) -> list[Buffer]:
    """Buffers that fill the capacity exactly, made by cutting it in time and space at random."""
    generator, pieces = random.Random(seed), [(0, CAPACITY, CAPACITY)]
    while len(pieces) < count:
        pieces.sort(key=lambda piece: (piece[1] - piece[0]) * piece[2])
        (start, end, size), share = pieces.pop(), generator.uniform(0.2, 0.8)
        if generator.random() < 0.5:
            middle = start + int((end - start) * share)
            pieces += [(start, middle, size), (middle, end, size)]
        else:
            pieces += [(start, end, int(size * share)), (start, end, size - int(size * share))]
    return pieces


def _packing(name: str, buffers: list[Buffer]) -> Row:
    start = time.process_time()
    offsets = meshir.pack_buffers(buffers)
    seconds = time.process_time() - start
    assert find_overlap(buffers, offsets) is None
    top = max(offset + size for offset, (_, _, size) in zip(offsets, buffers))
    what = f"Packing problem {name}, {len(buffers)} buffers"
    return Row(what, f"{top:,} in {seconds:.1f} s", f"known: {CAPACITY:,}", top / CAPACITY)


def _savings(path: Path, label: str, passes: str) -> Iterator[Row]:
    module, hardware = _prepared(path, passes), load_hardware()
    function = find_entry(module)
    before = memory_profile(function).peak
    meshir.run_passes(module, "schedule")
    after = memory_profile(function).peak
    what = f"Peak memory of {path.stem}, {label}, after `schedule`"
    yield Row(what, spell_bytes(after), f"before: {spell_bytes(before)}", after / before)
    exposed = timeline(function, hardware).duration.exposed
    meshir.run_passes(module, "schedule{objective=overlap}")
    left = timeline(function, hardware).duration.exposed
    growth = memory_profile(function).peak / after - 1
    what = f"Its exposed communication on {DEFAULT_HARDWARE} after `objective=overlap`"
    ours = f"{left * 1e3:,.3f} ms, peak {growth:+.1%}"
    yield Row(what, ours, f"before: {exposed * 1e3:,.3f} ms", left / exposed if exposed else None)


def _pass_time(name: str, path: Path, passes: str) -> Row:
    module = _prepared(path, passes)
    start = time.process_time()
    meshir.run_passes(module, name)
    return Row(f"`{name}` on {path.stem}", f"{time.process_time() - start:.2f} s")
