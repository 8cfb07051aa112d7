"""What one call of a sharded program costs each device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

from meshir.advice.predict.compiling import compiling
from meshir.advice.predict.pipeline import partitioning
from meshir.advice.report.collectives import collective_groups
from meshir.advice.report.data import Activity, LiveGroup, Memory, Report, Subject, Time
from meshir.advice.report.mesh_sizes import with_mesh_sizes
from meshir.advice.report.subjects import Subjects
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, entry_function, functions
from meshir.dialects.sdy import ManualComputation, resolve_mesh
from meshir.ir.devices import check_device_limit, declared_grid, device_count
from meshir.ir.layout import Tiling
from meshir.ir.limits import bulk_work
from meshir.ir.sharding import Mesh
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value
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
from meshir.passes.planning.memory.profile import MemoryProfile, memory_profile
from meshir.passes.planning.scheduling.timeline import Timer
from meshir.passes.sharding.editing import map_shardings
from meshir.passes.sharding.foreign.entry import with_sdy_shardings
from meshir.passes.sharding.preparation import PrepareAsXla
from meshir.runtime.interpreter import find_entry


def report(
    module: Module,
    *,
    mesh: Mapping[str, int] | None = None,
    hardware: str | Hardware = DEFAULT_HARDWARE,
    entry: str = "main",
    partitioner: Literal["xla", "meshir"] = "xla",
    passes: str = "",
    timeline: bool = False,
    shardy_version: str | None = None,
    observers: Sequence[Observer] = (),
) -> Report:
    """Partition a copy of the module, and measure the program that each device then runs.

    `mesh` gives axes other sizes, and `passes` run on that program before it is measured.
    """
    machine = load_hardware(hardware) if isinstance(hardware, str) else hardware
    pipeline = [PrepareAsXla(), *partitioning()] if partitioner == "xla" else [Partition()]
    pipeline += [*compiling(), *(parse_pipeline(passes) if passes else ())]
    with bulk_work(), using_shardy(shardy_version):
        verify(module)
        module = with_sdy_shardings(module)
        check_device_limit(module)
        subjects = Subjects(with_mesh_sizes(module, mesh) if mesh else module)
        name = make_entry(subjects.copy, entry)
        PassManager(observers).run(subjects.copy, pipeline)
        return _measure(subjects, name, machine, timeline)


def make_entry(module: Module, entry: str) -> str:
    """Make this function the one that passes start from, and give its name."""
    chosen = find_entry(module, entry)
    for function in functions(module):
        if function.is_public != (function is chosen):
            function.update(sym_visibility=None if function is chosen else "private")
    if chosen is not entry_function(module):  # another is called @main
        PassManager().run(module, [SymbolDce()])
    return chosen.sym_name


def _measure(subjects: Subjects, entry: str, hardware: Hardware, with_timeline: bool) -> Report:
    symbols = SymbolTable(subjects.copy)
    function = symbols.get(entry, Func)
    mesh = _all_devices(function, symbols)
    costs = CostModel(subjects.copy, symbols, CallGraph(subjects.copy, symbols))
    profile, cost = memory_profile(function), costs.of(function)
    unknown = {*cost.unknown, *(f"the size of {value.type}" for value in profile.unknown)}
    timer, body = Timer(costs, hardware), function.body.block
    events = timer.events(body) if with_timeline else ()
    return Report(
        entry,
        mesh,
        hardware,
        _memory(profile, subjects, symbols),
        cost.flops,
        collective_groups(function, costs, subjects, hardware),
        Time(*timer.of_block(body)),
        tuple(sorted(unknown)),
        [
            Activity(e.op.name, e.resource, e.start, e.end, e.times, subjects.of(e.op))
            for e in events
        ],
    )


def _all_devices(function: Func, symbols: SymbolTable) -> Mesh:
    """The mesh, behind an axis for the replicas. Without one, the partitions become a mesh."""
    replicas, partitions = declared_grid(symbols.root)
    manual = (op for op in function.body.block if isinstance(op, ManualComputation))
    meshes = (op.mesh(symbols) for op in manual)
    mesh = next(filter(None, meshes), None) or MeshedModule(symbols.root, symbols).scope.mesh
    if partitions > 1 and device_count(symbols.root) == 1:
        mesh = Mesh((("partition", partitions),))
        map_shardings(function, lambda sharding: sharding.replace(mesh=mesh))  # it sizes groups
    if replicas == 1:
        return mesh
    name = "mhlo.num_replicas" if "replica" in mesh.sizes else "replica"
    return Mesh(((name, replicas), *mesh.axes))


def _memory(profile: MemoryProfile, subjects: Subjects, symbols: SymbolTable) -> Memory:
    alike: defaultdict[tuple[str, Type, int, str | None, Hashable], list[Subject]]
    alike = defaultdict(list)
    for value, size, role in profile.live_at_peak():
        made_by = value.op.name if value.op else None
        key = role, _shard_type(value, symbols), size, made_by, subjects.likeness(value)
        alike[key].append(subjects.of(value))
    live = [LiveGroup(*key[:4], tuple(members)) for key, members in alike.items()]
    return Memory(
        profile.peak,
        profile.peak_step,
        profile.resident_bytes,
        tuple(sorted(live, key=lambda group: -group.total)),
        profile.curve,
        list(map(subjects.of, profile.steps)),
    )


def _shard_type(value: Value, symbols: SymbolTable) -> Type:
    """Arguments and results keep their global types."""
    type, sharding = value.type, value.sharding
    if not (sharding and sharding.splitting_axes and isinstance(type, TensorType)):
        return type
    return type.with_shape(
        Tiling(type.shape, sharding, resolve_mesh(sharding, symbols)).block_shape
    )
