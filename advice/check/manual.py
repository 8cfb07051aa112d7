"""The errors in code for single devices: results that vary, and collectives that go wrong."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.advice.check.blame import Blame, groups_label
from meshir.advice.check.findings import Finding, first_of_each
from meshir.dialects.sdy import AllReduce, ManualComputation, MeshOp
from meshir.dialects.stablehlo.collectives import PartitionId
from meshir.ir.devices import declared_grid
from meshir.ir.limits import MAX_CHECKED_DEVICES
from meshir.ir.sharding import Axes, AxisRef, Mesh
from meshir.ir.symbols import SymbolTable
from meshir.passes.call_graph import CallGraph
from meshir.passes.inspect.agreement import Agreements
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.names import ValueNames
from meshir.passes.inspect.variance import Deadlock, Variance
from meshir.passes.inspect.wording import axes_label
from meshir.passes.sharding.editing import shardings_in


def manual_findings(names: ValueNames) -> Iterator[Finding]:
    module = names.module
    symbols, replicas = SymbolTable(module), declared_grid(module).replicas
    analyses: dict[Mesh, Variance] = {}
    # Callers come first, so that a computation nested through a call is seen in its context.
    for function in reversed(CallGraph(module, symbols).bottom_up):
        for op in function.walk():
            if not isinstance(op, ManualComputation) or not op.manual_axes:
                continue
            if (mesh := op.mesh(symbols)) is None or any(
                op in a.visited for a in analyses.values()
            ):
                continue
            if (count := mesh.device_count * replicas) > MAX_CHECKED_DEVICES:
                limit = f"it runs on {count:,} devices, and the limit is {MAX_CHECKED_DEVICES:,}"
                yield Finding("unchecked", op, f"this manual computation is not checked: {limit}")
                continue
            if mesh not in analyses:
                analyses[mesh] = Variance(Agreements(mesh, replicas, symbols), symbols)
            analyses[mesh].analyse(op)
    for variance in analyses.values():
        for collective, error in variance.bad_groups.items():
            yield Finding.of("replica-groups", error.diagnostics[0], collective)
        for breach in variance.breaches.values():
            yield Blame(breach, variance.agreements, names).finding()
        yield from first_of_each(
            (found.op, _deadlock(found, variance.agreements, names))
            for found in variance.deadlocks.values()
        )
        for reduction, axes in variance.idle.items():
            yield _idle(reduction, axes, variance.agreements.mesh)


def _deadlock(found: Deadlock, agreements: Agreements, names: ValueNames) -> Finding:
    collective, op, control, device, absent, is_certain = found
    is_branch = op.runs()[0].is_branch
    if is_certain:
        problem = f"{device} reaches this {collective.name} and waits for {absent}, which does not"
    else:
        differ = "take different branches" if is_branch else "loop unequally often"
        problem = f"{device} and {absent} meet in this {collective.name}, but may {differ}"
    axes = map(AxisRef, agreements.mesh.sizes)
    varying = tuple(axis for axis in axes if agreements.varies(control.agreement, (axis,)))
    along = f"along {axes_label(varying)}" if varying else "between replicas"
    mend = f"move it out of the {op.name}, or reduce the condition over the group first"
    return Finding("deadlock", collective, f"{problem}; {mend}").note(
        op.location, f"the condition, {names.label(control.value)}, varies {along}"
    )


def _idle(op: AllReduce, axes: Axes, mesh: Mesh) -> Finding:
    problem = f"{op.name} does nothing along {axes_label(axes)}, which is manual here"
    instead = f"stablehlo.all_reduce {groups_label(mesh, axes)}"
    ids = "with use_global_device_ids and a channel_handle"
    return Finding("idle-collective", op, f"{problem}; write a {instead}, {ids}")


def stray_device_ids(explainer: Explainer) -> Iterator[Finding]:
    """A program without shardings is that of one device already, and may ask which."""
    replay = explainer.replay
    ops = replay.copy.walk()
    strays = [op for op in ops if type(op) is PartitionId and not op.enclosing(ManualComputation)]
    is_split = any(isinstance(op, MeshOp) and op.mesh.device_count > 1 for op in ops)
    message = (
        "stablehlo.partition_id is outside a manual computation, where all devices compute one "
        "value, so XLA refuses it; move it into an sdy.manual_computation (jax.shard_map)"
    )
    return first_of_each(
        (None, Finding("stray-device-id", replay.original_op(op), message, op.location))
        for op in (strays if strays and is_split and shardings_in(ops) else ())
    )
