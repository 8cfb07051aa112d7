"""What `shard` has found, and how it explains itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from meshir.advice.printing import preformatted
from meshir.advice.quantities import spell_change, spell_seconds
from meshir.advice.report.data import Report
from meshir.advice.report.rendering import plain_text
from meshir.advice.report.tables import Row, Table, subject_title
from meshir.advice.report.verdict import Statement, heading, verdict
from meshir.advice.search.plans.in_jax import InJax
from meshir.advice.search.plans.meshes import spell_mesh
from meshir.advice.search.plans.python import PlacedConstraint, as_python
from meshir.advice.search.plans.roles import Role
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.stablehlo.process_groups import groups_along
from meshir.ir.diagnostics import Error
from meshir.ir.sharding import AxisRef, Mesh
from meshir.ir.spelling import counted, spell_bytes
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.passes.inspect.names import jax_name
from meshir.passes.planning.topology import Nodes
from meshir.passes.sharding.listener import FunctionResult

_MOST_TOLD = 5


class Alternative(NamedTuple):
    """A plan that the predictor has judged, with one device's figures."""

    mesh: Mesh
    roles: Sequence[Role]
    seconds: float
    peak: int
    traffic: int


@dataclass(repr=False)
class Plan:
    """`module` is the program with its annotations, and `report` what is predicted for it.

    `ranking` starts with this plan. `constraints` are those that it adds.
    """

    module: Module
    report: Report
    limit: float | None
    ranking: Sequence[Alternative]
    constraints: Sequence[PlacedConstraint]
    is_interrupted: bool = False
    in_jax: InJax | None = None

    @property
    def _jax(self) -> InJax:
        if self.in_jax is None:
            raise Error.at(
                None, "only the plan of a JAX function has this; a module's is `.module`"
            )
        return self.in_jax

    @property
    def mesh(self) -> Any:
        """As JAX has it."""
        return self._jax.mesh

    @property
    def in_shardings(self) -> tuple[Any, ...]:
        return self._jax.in_shardings

    @property
    def out_shardings(self) -> Any:
        return self._jax.out_shardings

    @property
    def function(self) -> Callable[..., Any]:
        """The function with the constraints applied, for `jax.jit` on the examples' shapes."""
        return self._jax.call

    def to_python(self) -> str:
        entry = SymbolTable(self.module).get(self.report.entry, Func)
        results = (FunctionResult(entry, at) for at in range(len(entry.function_type.results)))
        names = [jax_name(x) or x.authored_name or f"arg{x.index}" for x in entry.arguments]
        names += [jax_name(x) or f"result[{x.index}]" for x in results]
        shardings = zip(names, (*entry.input_shardings(), *entry.output_shardings()))
        return as_python(self.report.mesh, {n: s for n, s in shardings if s}, self.constraints)

    def __repr__(self) -> str:
        meshes = {found.mesh: found for found in reversed(self.ranking)}
        tables = [_meshes([x for x in self.ranking if x in meshes.values()])] * (len(meshes) > 1)
        return plain_text(heading(self.report), self._statements(), tables)

    def _repr_html_(self) -> str:
        return preformatted(repr(self))

    def _statements(self) -> Iterator[Statement]:
        report, (best, *others) = self.report, self.ranking
        if self.is_interrupted:
            yield Statement("Interrupted", "this is the best plan so far")
        hardware = report.hardware._replace(memory=self.limit)
        yield from verdict(report._replace(hardware=hardware))
        yield from map(self._axis, best.roles)
        backward = sum(constraint.is_backward for constraint in self.constraints)
        added = f"{len(self.constraints)} added" if self.constraints else "none are needed"
        yield Statement(
            "Constraints", added + f", {backward} in the backward pass" * (backward > 0)
        )
        for other in others[:1]:
            cost = f"{spell_seconds(other.seconds)} ({spell_change(best.seconds, other.seconds)})"
            uses = "; ".join(f"{role.axis} for {role.use}" for role in other.roles)
            mesh = f"{spell_mesh(other.mesh)}, with " * (other.mesh is not best.mesh)
            yield Statement("Runner-up", f"{cost} in {spell_bytes(other.peak)}: {mesh}{uses}")

    def _axis(self, role: Role) -> Statement:
        mesh, topology = self.report.mesh, self.report.hardware.topology
        size, groups = mesh.sizes[role.axis], self.report.collectives
        sent = sum(g.traffic for g in groups if any(axis.name == role.axis for axis in g.axes))
        where = ""
        if isinstance(topology, Nodes) and mesh.device_count > topology.size:
            groups_of_devices = groups_along(mesh, (AxisRef(role.axis),))
            crosses = any(len({id // topology.size for id in ids}) > 1 for ids in groups_of_devices)
            where = ", across nodes" if crosses else ", within a node"
        whole = split = 0
        for parameter in self.report.parameters:
            type, sharding = parameter.type, parameter.sharding
            axes = sharding.splitting_axes if sharding else ()
            whole += (held := type.byte_size if isinstance(type, TensorType) else 0)
            split += held * any(axis.name == role.axis for axis in axes)
        stored = f"splits {split / (whole or 1):.0%} of the arguments' bytes"
        grounds = f"{role.use}; {stored}; its collectives send {spell_bytes(sent)}"
        return Statement(f"{role.axis}={size}{where}", grounds)


def _meshes(ranking: Sequence[Alternative]) -> Table:
    def row(found: Alternative) -> Row:
        sizes = spell_bytes(found.peak), spell_bytes(found.traffic)
        return Row([spell_mesh(found.mesh), spell_seconds(found.seconds), *sizes])

    columns = "mesh", "step", "memory", "traffic"
    return Table("The best meshes", columns, "<>>>", list(map(row, ranking)))


def does_not_fit(report: Report, limit: float, is_interrupted: bool) -> Error:
    """`report` is of the smallest plan."""
    found = f"the smallest {'so far' if is_interrupted else 'that was found'}"
    needs = f"on {spell_mesh(report.mesh)}, needs {spell_bytes(report.memory.peak)} on each device"
    error = Error.at(None, f"no plan fits in {spell_bytes(limit)}: {found}, {needs}")
    for group in report.memory.live[:_MOST_TOLD]:
        subject, count = group.subjects[0], len(group.subjects)
        what = f"{group.role} {subject_title(subject)}" + f" and {count - 1} alike" * (count > 1)
        error.note(
            subject.python, f"{spell_bytes(group.total)} for {what}, in shards of {group.type}"
        )
    if rest := report.memory.live[_MOST_TOLD:]:
        buffers = counted(sum(len(group.subjects) for group in rest), "other buffer")
        error.note(None, f"{spell_bytes(sum(group.total for group in rest))} for {buffers}")
    return error
