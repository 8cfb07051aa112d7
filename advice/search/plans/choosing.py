"""`shard`: the best plan for a program, on its mesh or on the best of several."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

from meshir.advice.programs import as_module
from meshir.advice.search.plans import meshes
from meshir.advice.search.plans.in_jax import InJax
from meshir.advice.search.plans.plan import Alternative, Plan, does_not_fit
from meshir.advice.search.plans.planner import Draft, Planner
from meshir.advice.search.plans.roles import roles_of
from meshir.dialects.builtin import Module
from meshir.ir.devices import check_device_limit
from meshir.ir.diagnostics import Error, collect_diagnostics
from meshir.ir.limits import MAX_DEVICES, bulk_work
from meshir.ir.sharding import Mesh
from meshir.ir.types import TensorType
from meshir.ir.verifier import verify
from meshir.ir.versions import using_shardy
from meshir.passes.inspect.names import location_of
from meshir.passes.planning.hardware import DEFAULT_HARDWARE, Hardware, load_hardware
from meshir.passes.sharding.foreign.entry import with_sdy_shardings
from meshir.runtime.interpreter import find_entry

Stage = Callable[[str], AbstractContextManager[object]]
DEFAULT_EFFORT = 4
# What a unit of effort buys: steps of the solver, meshes, and ops in trials that drop constraints.
_STEPS, _MESHES, _PRUNING = 7, 3, 9_000
_FINALISTS = 3
_NO_LIMIT = 2.0**60


def shard(
    program: object,
    *examples: object,
    mesh: object = None,
    devices: int | None = None,
    hardware: str | Hardware = DEFAULT_HARDWARE,
    max_memory: int | None = None,
    revise: bool = False,
    effort: int = DEFAULT_EFFORT,
    entry: str = "main",
    shardy_version: str | None = None,
    stage: Stage = nullcontext,
) -> Plan:
    """The quickest plan that fits, for a module or a JAX function. Keywords are the flags.

    `mesh` is a dict of sizes, or a mesh of JAX's or meshir's. It raises `Error` if nothing fits.
    Long work is done inside `with stage(what):`.
    """
    machine = load_hardware(hardware)
    _check_options(mesh, devices, max_memory, effort)
    written = as_module(program, examples)
    with bulk_work(), using_shardy(shardy_version):
        module, entry = _starting_point(written, entry, revise)
        limit = max_memory or machine.memory
        search = _Search(entry, machine, limit or _NO_LIMIT, effort, stage)
        if devices is None:
            given = (
                module if mesh is None else meshes.on_mesh(module, meshes.given_mesh(mesh), True)
            )
            plan = search.run(lambda: search.try_only(given), limit)
        else:
            plan = search.run(lambda: search.try_meshes(module, devices), limit)
    if interface := getattr(written, "python_interface", None):
        interface.attach_to(plan.module)
        if program is not written:
            plan.in_jax = InJax(plan.module, plan.report.mesh, interface, program, examples, mesh)
    return plan


def _check_options(mesh: object, devices: object, max_memory: object, effort: object) -> None:
    if mesh is not None and devices is not None:
        raise Error.at(None, "give a mesh or a number of devices, not both")
    for name, value in ("devices", devices), ("max_memory", max_memory), ("effort", effort):
        is_omitted = value is None and name != "effort"
        if not is_omitted and (type(value) is not int or value < 1):
            raise Error.at(None, f"{name} must be a whole number, 1 or more, not {value!r}")
    if isinstance(devices, int) and devices > MAX_DEVICES:
        raise Error.at(None, f"{devices:,} devices are asked for, and the limit is {MAX_DEVICES:,}")


def _starting_point(written: Module, entry: str, revise: bool) -> tuple[Module, str]:
    verify(written)
    module = with_sdy_shardings(written)
    check_device_limit(module)
    function = find_entry(module, entry)
    for value in function.arguments:
        if isinstance(value.type, TensorType) and not value.type.is_static:
            problem = f"a plan needs static shapes, but this argument is a {value.type}"
            raise Error.at(location_of(value), problem)
    return meshes.unannotated(module, function.sym_name) if revise else module, function.sym_name


class _Search:
    def __init__(self, entry: str, hardware: Hardware, limit: float, effort: int, stage: Stage):
        self._entry, self._hardware, self._limit = entry, hardware, limit
        self._effort, self._stage = effort, stage
        self._planners: list[Planner] = []  # the best few, in the order in which they came
        self._meshes_tried = 0

    def _budget(self, share: float = 1) -> Callable[[], bool]:
        steps = iter(range(max(round(_STEPS * self._effort * share), 1)))
        return lambda: next(steps, None) is not None

    def _explored(self, module: Module, openings: int | None = None) -> Planner:
        mesh = meshes.mesh_of(module)
        self._hardware.check_axes(mesh.sizes)
        with self._stage(f"searching on {meshes.spell_mesh(mesh)}"):
            self._planners.append(
                planner := Planner(module, self._entry, self._hardware, self._limit)
            )
            planner.explore(self._budget(1 if openings is None else 1 / 5), openings)
        return planner

    def try_only(self, module: Module) -> None:
        if not meshes.mesh_of(module).axes:
            error = Error.at(module.location, "the program has no mesh to be sharded on")
            raise error.note(None, "give one with --mesh, or have one chosen with --devices")
        self._explored(module)

    def try_meshes(self, module: Module, devices: int) -> None:
        """A glance at each, and then a full search on the best few."""
        if meshes.is_annotated(module):  # the annotations name the axes, so only sizes are free
            names = list(meshes.mesh_of(module).sizes) or ["x"]
            shapes = meshes.shapes(devices, len(names))
            self._glance(module, (meshes.named(sizes, names) for sizes in shapes), True)
        else:
            flat = map(meshes.named, [(devices,), *meshes.refinements((devices,))])
            self._glance(module, sorted(flat, key=meshes.likeliest_first)[: 2 * self._effort])
            best = tuple(self._ranked()[0].scope.mesh.sizes.values())
            self._glance(module, map(meshes.named, meshes.refinements(best) if best[1:] else ()))
        self._planners = [p for p in self._planners if p in self._ranked()[: _FINALISTS + 1]]
        for planner in self._ranked():
            with self._stage(f"searching further on {meshes.spell_mesh(planner.scope.mesh)}"):
                planner.explore(self._budget(1 / 4))

    def _glance(self, module: Module, tried: Iterable[Mesh], resizes: bool = False) -> None:
        refusal = None
        for mesh in sorted(tried, key=meshes.likeliest_first):
            if self._meshes_tried >= _MESHES * self._effort:
                return
            try:
                with collect_diagnostics() as warnings:
                    placed = meshes.on_mesh(module, mesh, resizes)
                if warnings:
                    raise Error.at(warnings[0].location, warnings[0].message.partition(";")[0])
            except Error as error:
                refusal = refusal or error
            else:
                self._explored(placed, openings=1)
                self._meshes_tried += 1
                rivals = [p for p in self._ranked() if len(p.scope.mesh.axes) == len(mesh.axes)]
                for planner in rivals[_FINALISTS if resizes else _FINALISTS - 1 :]:
                    self._planners.remove(planner)
                gc.collect()
        if refusal and not self._planners:
            raise refusal.note(None, "no other sizes of the program's axes will do either")

    def _ranked(self) -> list[Planner]:
        """Of two that are as good, the earlier and so the simpler."""
        order = {planner: 1 + at / 2000 for at, planner in enumerate(self._planners)}
        return sorted(order, key=lambda p: p.rank(p.ranked()[0]) * order[p])

    def _drafts(self) -> list[tuple[Planner, Draft]]:
        found = [(planner, draft) for planner in self._ranked() for draft in planner.drafts]
        return sorted(found, key=lambda pair: pair[1].rank)

    def _refine(self) -> None:
        with self._stage("placing constraints"):
            for planner in self._ranked():
                for solution in planner.ranked()[: _FINALISTS if len(self._planners) == 1 else 1]:
                    planner.draft(solution)
                planner.correct(self._budget(1 / 3 / len(self._planners)))
                if meshes.is_annotated(planner.bench.module):
                    planner.draft_as_written()
        with self._stage("dropping constraints"):
            self._drafts()[0][0].prune(_PRUNING * self._effort)

    def run(self, explore: Callable[[], None], limit: float | None) -> Plan:
        is_interrupted = False
        try:
            explore()
            self._refine()
        except KeyboardInterrupt:
            if not self._planners:
                raise
            is_interrupted = True
        if not (drafts := self._drafts()):
            with self._stage("placing constraints"):
                first = self._ranked()[0]
                drafts = [(first, first.draft(first.ranked()[0]))]
        planner, draft = drafts[0]
        if limit and draft.report.memory.peak > limit:
            raise does_not_fit(draft.report, limit, is_interrupted)
        module, constraints = planner.module_of(draft.edit), planner.placed_constraints(draft)
        ranking = list(_ranking(drafts))
        return Plan(module, draft.report, limit, ranking, constraints, is_interrupted)


def _ranking(drafts: list[tuple[Planner, Draft]]) -> Iterator[Alternative]:
    """The best of each kind."""
    seen = set()
    for planner, (solution, _, found, _, is_as_written) in drafts:
        mesh, roles = planner.scope.mesh, roles_of(planner.space, planner.layouts(solution))
        if is_as_written:
            roles = tuple(role._replace(use="what the annotations say") for role in roles)
        if (kind := (mesh, *sorted((mesh.sizes[axis], use) for axis, use in roles))) not in seen:
            seen.add(kind)
            yield Alternative(mesh, roles, found.time.step, found.memory.peak, found.traffic)
