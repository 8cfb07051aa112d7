"""What one call of a sharded program costs each device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from meshir.advice.predict.attention import FlashAttention
from meshir.advice.predict.compiling import compiling
from meshir.advice.predict.memory import predicted_memory
from meshir.advice.predict.pipeline import partitioning
from meshir.advice.programs import as_module
from meshir.advice.report.collectives import collective_groups
from meshir.advice.report.data import (
    Activity,
    Bound,
    Gap,
    LiveGroup,
    Memory,
    Pace,
    Parameter,
    Partitioner,
    Report,
    Subject,
    Time,
)
from meshir.advice.report.mesh_sizes import with_mesh_sizes
from meshir.advice.report.second_opinions import compiled_by_xla, traffic_of_partition
from meshir.advice.report.subjects import Subjects
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, entry_function, functions
from meshir.dialects.sdy import ManualComputation
from meshir.ir.devices import check_device_limit, declared_grid, partition_mesh
from meshir.ir.diagnostics import Error
from meshir.ir.limits import bulk_work
from meshir.ir.sharding import Mesh
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type
from meshir.ir.verifier import verify
from meshir.ir.versions import using_shardy
from meshir.passes.call_graph import CallGraph
from meshir.passes.manager import Observer, PassManager
from meshir.passes.optimize.symbol_dce import SymbolDce
from meshir.passes.partition.pipeline import Partition
from meshir.passes.partition.program import MeshedModule
from meshir.passes.pipeline_text import parse_pipeline
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.hardware import DEFAULT_HARDWARE, Hardware, load_hardware
from meshir.passes.planning.memory.profile import MemoryProfile
from meshir.passes.planning.memory.reuse import donated_arguments
from meshir.passes.planning.op_cost import shard_type
from meshir.passes.planning.scheduling.step import StepTimer
from meshir.passes.planning.scheduling.timeline import Timer
from meshir.passes.planning.unknowns import Given, Unknown
from meshir.passes.planning.work import Cost
from meshir.passes.sharding.foreign.entry import with_sdy_shardings
from meshir.passes.sharding.preparation import PrepareAsXla
from meshir.runtime.interpreter import find_entry

Attention = Literal["written", "fused"]


def report(
    module: object,
    *examples: object,
    mesh: Mapping[str, int] | None = None,
    hardware: str | Hardware = DEFAULT_HARDWARE,
    entry: str = "main",
    partitioner: Partitioner = "xla",
    attention: Attention = "written",
    trip_count: int | Mapping[int | None, int] | None = None,
    flops: Mapping[int | str, int] | None = None,
    passes: str = "",
    timeline: bool = False,
    compile: bool = False,
    shardy_version: str | None = None,
    observers: Sequence[Observer] = (),
) -> Report:
    """What a module, or a JAX function, costs each device. The keywords are the command's flags.

    `mesh` gives axes other sizes, and `passes` run on the device's program before it is measured.
    `trip_count` and `flops` stand in for those that the program does not state.
    """
    machine = load_hardware(hardware)
    given = _given(trip_count, flops or {})
    written = as_module(module, examples)
    with bulk_work(), using_shardy(shardy_version):
        verify(written)
        written = with_sdy_shardings(written)
        check_device_limit(written)
        written = with_mesh_sizes(written, mesh) if mesh else written
        subjects = Subjects(written)
        name = partition(subjects.copy, entry, partitioner, attention, observers)
        subjects.learn_names()
        function = finish(subjects.copy, name, passes, observers)
        timing = Timer if "schedule" in passes else StepTimer  # an order that was asked for holds
        found = _measure(subjects, function, machine, given, partitioner, timing, timeline)
        if partitioner == "xla" and not passes:
            sent = traffic_of_partition(lambda: _only(written, entry), found)
            found = found._replace(partition_traffic=sent)
        return found._replace(compiled=compiled_by_xla(written, entry)) if compile else found


def prediction(module: Module, hardware: Hardware, entry: str) -> Report:
    """For a valid module with `sdy` shardings: XLA's figures, with no second opinion."""
    subjects = Subjects(module)
    name = partition(subjects.copy, entry)
    subjects.learn_names()
    function = finish(subjects.copy, name)
    return _measure(subjects, function, hardware, _given(None, {}), "xla", StepTimer, False)


def partition(
    module: Module,
    entry: str = "main",
    partitioner: Partitioner = "xla",
    attention: Attention = "written",
    observers: Sequence[Observer] = (),
) -> str:
    """Partition a valid module with `sdy` shardings in place, and give the name of its entry."""
    _check_choice("partitioner", partitioner, "xla", "meshir")
    _check_choice("attention", attention, "written", "fused")
    first = [PrepareAsXla(), *partitioning()] if partitioner == "xla" else [Partition()]
    pipeline = [*first, FlashAttention()] if attention == "fused" else first
    name = make_entry(module, entry)
    PassManager(observers).run(module, pipeline, verify=False)
    return name


def finish(
    module: Module, entry: str, passes: str = "", observers: Sequence[Observer] = ()
) -> Func:
    """Turn a partitioned module into the kernels that a device runs, and give its entry."""
    PassManager(observers).run(module, compiling(), verify=False)
    PassManager(observers).run(module, parse_pipeline(passes) if passes else ())
    return SymbolTable(module).get(entry, Func)


def make_entry(module: Module, entry: str) -> str:
    """Make this function the one that passes start from, and give its name."""
    chosen = find_entry(module, entry)
    for function in functions(module):
        if function.is_public != (function is chosen):
            function.update(sym_visibility=None if function is chosen else "private")
    if chosen is not entry_function(module):  # another is called @main
        PassManager().run(module, [SymbolDce()])
    return chosen.sym_name


def _only(module: Module, entry: str) -> Module:
    copy = module.clone()
    make_entry(copy, entry)
    return copy


def _check_choice(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise Error.at(None, f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def _given(trips: int | Mapping[int | None, int] | None, flops: Mapping[int | str, int]) -> Given:
    counts: Mapping[int | None, int]
    counts = trips if isinstance(trips, Mapping) else {} if trips is None else {None: trips}
    for figure in (*counts.values(), *flops.values()):
        if not isinstance(figure, int) or figure < 0:
            problem = f"a trip count or a number of flops must be a whole number, not {figure!r}"
            raise Error.at(None, problem)
    return Given(counts, flops)


def _check_used(unused: Given) -> None:
    for line in filter(None, unused.trip_counts):
        raise Error.at(None, f"a trip count is given for line {line}, but no loop there lacks one")
    for op in unused.flops:
        where = f"line {op}" if isinstance(op, int) else f"@{op}"
        raise Error.at(None, f"flops are given for {where}, but no such op lacks them")


def _measure(
    subjects: Subjects,
    function: Func,
    hardware: Hardware,
    given: Given,
    partitioner: Partitioner,
    timing: type[Timer],
    with_timeline: bool,
) -> Report:
    symbols = SymbolTable(subjects.copy)
    mesh = _all_devices(function, symbols)
    hardware.check_axes(mesh.sizes)
    costs = CostModel(subjects.copy, symbols, CallGraph(subjects.copy, symbols), given)
    profile, cost = predicted_memory(function), costs.of(function)
    _check_used(costs.unused_given())
    timer, body = timing(costs, hardware), function.body.block
    time = Time(*timer.of_block(body))
    return Report(
        function.sym_name,
        mesh,
        hardware,
        _memory(profile, subjects, symbols),
        cost.flops,
        collective_groups(function, costs, subjects, hardware, symbols),
        time,
        tuple(_gaps(cost.unknown, profile, subjects)),
        list(_activities(timer, function, costs, subjects)) if with_timeline else [],
        _pace(cost, time, hardware),
        tuple(_parameters(function, costs, subjects, symbols)),
        partitioner,
    )


def _all_devices(function: Func, symbols: SymbolTable) -> Mesh:
    """The mesh, behind an axis for the replicas. Without one, the partitions become a mesh."""
    replicas = declared_grid(symbols.root).replicas
    manual = (op for op in function.body.block if isinstance(op, ManualComputation))
    meshes = (op.mesh(symbols) for op in manual)
    mesh = next(filter(None, meshes), None) or MeshedModule(symbols.root, symbols).scope.mesh
    mesh = partition_mesh(symbols.root) or mesh
    if replicas == 1:
        return mesh
    name = "mhlo.num_replicas" if "replica" in mesh.sizes else "replica"
    return Mesh(((name, replicas), *mesh.axes))


def _memory(profile: MemoryProfile, subjects: Subjects, symbols: SymbolTable) -> Memory:
    alike: defaultdict[tuple[str, Type, int, str | None, Hashable], list[Subject]]
    alike = defaultdict(list)
    for value, size, role in profile.live_at_peak():
        type, made_by = shard_type(value.type, value.sharding, symbols), subjects.op_name(value)
        alike[role, type, size, made_by, subjects.likeness(value)].append(subjects.of(value))
    live = [LiveGroup(*key[:4], tuple(members)) for key, members in alike.items()]
    return Memory(
        profile.peak,
        profile.peak_step,
        profile.resident_bytes,
        tuple(sorted(live, key=lambda group: -group.total)),
        profile.curve,
        list(map(subjects.of, profile.steps)),
        profile.host_peak,
    )


def _gaps(unknown: Iterable[Unknown], profile: MemoryProfile, subjects: Subjects) -> list[Gap]:
    """The largest first."""
    gaps = {
        str(found): Gap(
            str(found),
            subjects.of(found.op) if found.op else Subject(),
            found.bytes,
            found.figures,
            found.missing,
        )
        for found in unknown
    }
    if not any("memory" in gap.figures for gap in gaps.values()):
        for value in profile.unknown:
            what = f"the size of {value.type}"
            gaps.setdefault(what, Gap(what, subjects.of(value), 0, frozenset({"memory"})))
    return sorted(gaps.values(), key=lambda gap: (-gap.bytes, gap.what))


def _activities(
    timer: Timer, function: Func, costs: CostModel, subjects: Subjects
) -> Iterator[Activity]:
    for op, lane, start, end, times in timer.events(function.body.block):
        contents = costs.contents(op) if lane == "loop" else None
        trips = contents.regions[-1][1] if contents else 1
        yield Activity(subjects.op_name(op) or "", lane, start, end, times, subjects.of(op), trips)


def _pace(cost: Cost, time: Time, hardware: Hardware) -> Pace:
    arithmetic, memory, _ = hardware.compute_parts(cost)
    seconds: dict[Bound, float] = {
        "arithmetic": arithmetic,
        "memory bandwidth": memory,
        "launches": max(time.compute - arithmetic - memory, 0.0),  # and waiting for the host
        "communication": max(time.step - time.compute, 0.0),
    }
    return Pace(seconds, hardware.peak_seconds(cost) / (time.step or 1), hardware.tuning.error)


def _parameters(
    function: Func, costs: CostModel, subjects: Subjects, symbols: SymbolTable
) -> Iterator[Parameter]:
    donated = donated_arguments(function)
    for value in function.arguments:
        shard, size = shard_type(value.type, value.sharding, symbols), costs.bytes_of(value) or 0
        yield Parameter(
            subjects.of(value), value.type, value.sharding, shard, size, value.index in donated
        )
