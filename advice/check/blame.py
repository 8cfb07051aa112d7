"""Saying of a result that varies which op made it so, and which collective would mend it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from meshir.advice.check.findings import Finding
from meshir.dialects.func import Func
from meshir.dialects.sdy import ManualComputation
from meshir.dialects.stablehlo.collectives import (
    AllToAll,
    Collective,
    CollectivePermute,
    ReduceScatter,
)
from meshir.dialects.stablehlo.process_groups import groups_along
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, AxisRef, Mesh, sharded_rank
from meshir.ir.spelling import bracketed
from meshir.ir.values import Value
from meshir.passes.inspect.agreement import Agreements
from meshir.passes.inspect.names import ValueNames, location_of
from meshir.passes.inspect.variance import Breach, Fact
from meshir.passes.inspect.wording import axes_label, op_label
from meshir.passes.sharding.data_flow import definer
from meshir.passes.sharding.rules import sharding_rule_of

_MOST_IDS_SHOWN = 32


class _Calls(NamedTuple):
    """The operands of the calls that a search has gone into, innermost first."""

    passed: Sequence[Fact]
    outer: _Calls | None


class _Fate(NamedTuple):
    """What became of the blocks: they are still those of `dim`, or `reducer` summed over them."""

    dim: int | None = None
    reducer: Operation | None = None


class Blame:
    def __init__(self, breach: Breach, agreements: Agreements, names: ValueNames) -> None:
        self._breach = breach
        self._agreements = agreements
        self._label = names.label
        self._axis = breach.axes[0]
        self._trail = self._find_trail()
        self._fate = self._follow_blocks()

    def finding(self) -> Finding:
        op, result, axes, _ = self._breach
        end, along = op.body.block.terminator, axes_label(axes)
        returned = self._label(end.operands[result.index])
        finding = Finding(
            "not-replicated",
            end,
            f"{returned} varies along {along}, but out_shardings declares result {result.index} "
            f"replicated there; {self._mend()}",
        )
        self._note_origin(finding)
        if reducer := self._fate.reducer:
            partial = f"so each device has a partial result, {self._label(reducer.results[0])}"
            split = f"a dimension that is split along {self._axis}"
            finding.note(reducer.location, f"{op_label(reducer)} reduces over {split}, {partial}")
        self._note_control(finding)
        self._note_collective(finding)
        return finding

    def _find_trail(self) -> list[Fact]:
        """Facts that vary, each from the one before. It starts at a split operand if it can."""
        start = self._breach.fact
        came_from: dict[Fact, Fact | None] = {start: None}
        pending: list[tuple[Fact, _Calls | None]] = [(start, None)]
        origin = None
        while pending:
            fact, calls = pending.pop()
            sources = fact.sources
            if fact.passed is not None:
                calls = _Calls(fact.passed, calls)
            elif calls and fact.value.op is None and isinstance(definer(fact.value), Func):
                sources, calls = [calls.passed[fact.value.index]], calls.outer
            varying = [s for s in sources if self._agreements.varies(s.agreement, (self._axis,))]
            if not varying and _is_manual_argument(fact.value):
                origin = fact
                break
            if not varying:
                origin = origin or fact
            for source in reversed(varying):
                if source not in came_from:
                    came_from[source] = fact
                    pending.append((source, calls))
        trail = [origin or fact]
        while following := came_from[trail[-1]]:
            trail.append(following)
        return trail

    def _follow_blocks(self) -> _Fate:
        fate = _Fate(self._first_dim(self._trail[0].value))
        for source, target in pairwise(fact.value for fact in self._trail):
            if fate.dim is not None:
                fate = _carried(fate.dim, source, target)
        return fate

    def _first_dim(self, value: Value) -> int | None:
        op = definer(value)
        if isinstance(op, ManualComputation) and value.op is None:
            dims = enumerate(op.in_shardings[value.index].dim_axes)
            return next((dim for dim, axes in dims if any(map(self._axis.overlaps, axes))), None)
        if isinstance(op, ReduceScatter):
            return op.scatter_dimension
        return op.split_dimension if isinstance(op, AllToAll) else None

    def _mend(self) -> str:
        axes, dim = self._breach.axes, self._fate.dim
        over = groups_label(self._agreements.mesh, axes)
        if self._fate.reducer:
            return f"a stablehlo.all_reduce {over} would mend it"
        if dim is None:
            return f"a stablehlo.all_reduce or all_gather {over} would mend it"
        named = f"naming {self._axis} in that dimension of out_shardings"
        return f"a stablehlo.all_gather of dimension {dim} {over} would mend it, or {named}"

    def _note_origin(self, finding: Finding) -> None:
        value, axis = self._trail[0].value, self._axis
        op, label = definer(value), self._label(value)
        if not _is_manual_argument(value):
            text = f"{op_label(op)} makes {label} differ along {axis}"
        elif (dim := self._first_dim(value)) is None:
            text = f"{label} varies, as in_shardings has it unreduced along {axis}"
        else:
            text = f"{label} varies, as in_shardings splits its dimension {dim} along {axis}"
        finding.note(location_of(value), text)

    def _note_control(self, finding: Finding) -> None:
        for source, target in pairwise(fact.value for fact in self._trail):
            op = target.op
            if op and (run := next((r for r in op.runs() if r.control is source), None)):
                what = "take different branches" if run.is_branch else "loop unequally often"
                finding.note(op.location, f"devices along {self._axis} {what}")

    def _note_collective(self, finding: Finding) -> None:
        """The last collective on the way was probably meant to do the job."""
        ops = [fact.value.op for fact in self._trail[1:]]
        op = next((op for op in reversed(ops) if isinstance(op, Collective)), None)
        if op is None:
            return
        if isinstance(op, CollectivePermute):
            text = "only moves tensors between devices"
        elif not (spanned := self._spanned_axes(op)):
            text = "has groups of one device, so it exchanges nothing"
        elif self._axis.name not in {axis.name for axis in spanned}:
            text = f"has groups that run along {axes_label(spanned)}, not along {self._axis}"
        elif isinstance(op, ReduceScatter | AllToAll):
            text = "gives each device of a group a different part"
        else:
            text = f"has groups that do not hold all the devices along {self._axis}"
        finding.note(op.location, f"{op.name} {text}")

    def _spanned_axes(self, op: Collective) -> Axes:
        mesh, groups = self._agreements.mesh, self._agreements.groups_of(op)
        return tuple(
            axis
            for axis in map(AxisRef, mesh.sizes)
            if any(len({mesh.index_along((axis,), d.partition) for d in g}) > 1 for g in groups)
        )


def groups_label(mesh: Mesh, axes: Axes) -> str:
    over = f"over {axes_label(axes)}"
    if mesh.device_count > _MOST_IDS_SHOWN:
        return over
    return f"{over} (replica_groups {bracketed(map(bracketed, groups_along(mesh, axes)))})"


def _is_manual_argument(value: Value) -> bool:
    return value.op is None and isinstance(definer(value), ManualComputation)


def _carried(dim: int, source: Value, target: Value) -> _Fate:
    """What `target` makes of blocks along a dimension of `source`."""
    op = target.op
    rule = sharding_rule_of(op) if op and source in op.operands else None
    if op is None or rule is None or isinstance(op, Collective):
        is_kept = sharded_rank(source.type) == sharded_rank(target.type)
        return _Fate(dim if is_kept else None)
    for factor in rule.operands[op.operands.index(source)][dim][:1]:
        if factor in rule.reduction:
            return _Fate(reducer=op)
        for kept, factors in enumerate(rule.results[target.index]):
            if factor in factors:
                return _Fate(kept)
    return _Fate()
