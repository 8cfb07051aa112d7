"""Findings about cost: each is a change of annotations that a trial has shown to pay."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence

from meshir.advice.check.explicit_axes import changes_to_write, is_typed
from meshir.advice.check.findings import Finding
from meshir.advice.check.fixes import Fix, Saving, Step, listed
from meshir.advice.check.gathers import forced_gathers
from meshir.advice.search.donation import root_name
from meshir.advice.search.edits import After, Argument, Before, Constraint, Edit, Result, Slot
from meshir.advice.search.improving import Improvement, Search
from meshir.advice.search.sites import Change, Dims, Member, Site, Sites, size_of
from meshir.advice.search.specs import spell_spec
from meshir.advice.search.trials import Workbench
from meshir.dialects.func import Func, entry_functions
from meshir.ir.diagnostics import Error
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, AxisRef, TensorSharding
from meshir.ir.spelling import quoted
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.inspect.names import ValueNames, location_of
from meshir.passes.inspect.wording import axes_label, op_label
from meshir.passes.origins import Frame
from meshir.passes.partition.program import MeshedModule
from meshir.passes.planning.hardware import Hardware

ABOUT_COST = ("large-gather", "large-replicated", "needless-traffic", "not-donated")
_MOST_NAMES = 3
_WORTH_SAYING = 0.03


def cost_findings(names: ValueNames, hardware: Hardware, large: int) -> Iterator[Finding]:
    """Largest gain first. Each is proved with the fixes before it made."""
    scope = MeshedModule(names.module, SymbolTable(names.module)).scope
    hardware.check_axes(scope.mesh.sizes)
    if not (scope.free_axes and _has_large_tensor_or_loop(names, large)):
        return
    for entry in filter(Func.sole_exit, entry_functions(names.module)):
        try:
            bench = Workbench(names.module, entry.sym_name, hardware)
            sites = Sites(bench, names.stacks, scope)
            search = Search(bench, sites, large)
            for improvement in search.improvements():
                yield _Writer(names, entry, sites, improvement).finding()
            yield from forced_gathers(search.current, bench, names, large)
        except Error as error:
            fault = error.diagnostics[0]
            message = f"the checks of cost are skipped: {fault.message}"
            yield Finding("unchecked", entry, message, fault.location)


def _has_large_tensor_or_loop(names: ValueNames, large: int) -> bool:
    repeats = (run.times != 1 for op in names.module.walk() if op.regions for run in op.runs())
    return any(size_of(value) >= large for value in names.values) or any(repeats)


class _Writer:
    def __init__(
        self, names: ValueNames, entry: Func, sites: Sites, improvement: Improvement
    ) -> None:
        self._names = names
        self._entry = entry
        self._proposal, self._before, self._after, _, self._guards = improvement
        self._helper = sites.helper_of(self._proposal.changes)
        self._gain = improvement.gain
        self._saving = Saving(self._before.figures, self._after.figures)
        self._sent: Counter[tuple[str, Axes]] = Counter()
        for trial, sign in ((self._before, 1), (self._after, -1)):
            for transfer, count in trial.cost.transfers.items():
                axes = tuple(dict.fromkeys(AxisRef(axis.name) for axis in transfer.axes))
                self._sent[transfer.kind, axes] += sign * count * transfer.bytes_sent

    def finding(self) -> Finding:
        finding, steps = self._of_changes() if self._proposal.changes else self._of_donation()
        steps += dict.fromkeys(self._guard(at, new) for at, new in self._guards.items() if new)
        edit = self._proposal.edit | Edit(self._guards)
        finding.fix = Fix(tuple(steps), self._entry.sym_name, edit)
        finding.saving, finding.origin = self._saving, self._helper
        return finding

    def _of_donation(self) -> tuple[Finding, list[Step]]:
        arguments = [self._entry.arguments[index] for index in self._proposal.donations]
        arguments.sort(key=lambda value: -size_of(value))
        titles = tuple(map(self._names.title, arguments))
        message = (
            f"{_subject([titles], 'like')} is returned updated but not donated, "
            "so the old and the new take memory at once"
        )
        text = f"donate {titles[0]}"
        if not titles[0].startswith("%"):
            text = f"name {quoted(root_name(titles[0]))} in donate_argnames or donate_argnums"
        step = Step("donation", f"{text}, if the caller has no more use for it", titles)
        return Finding("not-donated", self._entry, message, location_of(arguments[0])), [step]

    def _of_changes(self) -> tuple[Finding, list[Step]]:
        changes = sorted(
            changes_to_write(self._proposal.changes, self._names.stacks),
            key=lambda change: -_total_size(change.site) if change.site.is_signature else 0,
        )
        steps = list(dict.fromkeys(self._step(change, changes) for change in changes))
        site, sharding = changes[0]
        member = site.members[0]
        if isinstance(member.slot, Constraint | After):
            op: Operation = member.slot.op
            location, subject = member.value.location, "this constraint"
            if site.is_new:
                subject = f"nothing constrains this result of {op_label(op)}, and propagation"
            elif is_typed(site, self._names.stacks):
                subject = "the sharding of this result"
        else:
            op, location = self._entry, location_of(self._written(member))
            titles = _subject([step.names for step in steps if step.names], "like that of")
            subject = (
                f"the spec of {titles}"
                if site.sharding
                else f"{titles} has no spec, and propagation"
            )
        fault = _difference(site.dims_of(self._old(site)), sharding.dim_axes if sharding else None)
        message = f"{subject} {fault}, so {self._outcome()}"
        return Finding(self._name(), op, message, location), steps

    def _old(self, site: Site) -> TensorSharding | None:
        return site.sharding or self._before.sharding_of(site.largest)

    def _step(self, change: Change, changes: Sequence[Change]) -> Step:
        site, new = change
        old, first = site.sharding, site.members[0]
        text = f"remove {spell_spec(old) if old else 'the annotation'}"
        if new:
            text = spell_spec(new) + (f" in place of {spell_spec(old)}" if old else "")
        if site.is_signature:
            titles = tuple(self._names.title(self._written(member)) for member in site.members)
            more = f" and {len(titles) - 1} more" if titles[1:] else ""
            return Step("signature", f"{text} for {titles[0]}{more}", titles, None, old, new)
        if self._helper:
            return Step("constraint", f"{text}, for all callers", (), self._helper, old, new)
        origin = self._names.stacks.of(first.value.location).origin
        if new and is_typed(site, self._names.stacks):
            text = f"out_sharding={text}"
        if site.is_new:
            text = f"with_sharding_constraint(..., {text}) on this {first.value.type}"
        elif any(c.site.line == site.line and c.sharding is not new for c in changes):
            text += f" for {first.value.type}"
        if any(other.site.line != site.line for other in changes):
            text += f" at {_place(origin, first.value.location)}"
        return Step("new constraint" if site.is_new else "constraint", text, (), origin, old, new)

    def _guard(self, slot: Slot, new: TensorSharding) -> Step:
        assert isinstance(slot, Before)
        origin = self._names.stacks.of(slot.op.location).origin
        text = (
            f"with_sharding_constraint(..., {spell_spec(new)}) on operand {slot.index} of "
            f"{op_label(slot.op)} at {_place(origin, slot.op.location)}, or XLA 0.12 may abort"
        )
        return Step("new constraint", text, (), origin, None, new)

    def _written(self, member: Member) -> Value:
        """The argument or result in the user's module."""
        slot = member.slot
        assert isinstance(slot, Argument | Result)
        is_argument = isinstance(slot, Argument)
        return (self._entry.arguments if is_argument else self._names.results[self._entry])[
            slot.index
        ]

    def _name(self) -> str:
        if not self._sends_less():
            return "large-replicated"
        (((kind, _), _),) = self._sent.most_common(1)
        if kind == "all_gather":
            return "large-gather"
        return "large-replicated" if self._works_less() else "needless-traffic"

    def _sends_less(self) -> bool:
        return self._saving.share("traffic") >= _WORTH_SAYING

    def _works_less(self) -> bool:
        return self._saving.share("flops") >= _WORTH_SAYING

    def _outcome(self) -> str:
        parts = []
        if self._sends_less():
            (((kind, axes), _),) = self._sent.most_common(1)
            verb = _VERBS.get(kind, "exchanges blocks")
            parts.append(f"{verb} along {axes_label(axes)}" if axes else verb)
        if self._works_less():
            parts.append("repeats the work of others")
        if self._gain.memory >= _WORTH_SAYING or not parts:
            parts.append("holds more than it needs")
        return f"each device {listed(parts)}"


_VERBS = {
    "all_gather": "gathers tensors",
    "all_reduce": "sums partial results",
    "reduce_scatter": "sums partial results",
}


def _place(origin: Frame | None, location: Location) -> str:
    position = location.position()
    return str(origin or (f"line {position.line}" if position else "an unknown line"))


def _total_size(site: Site) -> int:
    return sum(size_of(member.value) for member in site.members)


def _subject(groups: Sequence[Sequence[str]], like: str) -> str:
    """Some of the names: the first of each group, and then those that end in other keys."""
    distinct: dict[tuple[str, ...], str] = {}
    for name in (*(group[0] for group in groups), *(name for group in groups for name in group)):
        distinct.setdefault(tuple(re.findall(r"[A-Za-z_]+", name)[-2:]), name)
    first, *others = list(distinct.values())[:_MOST_NAMES]
    if rest := sum(map(len, groups)) - 1 - len(others):
        others.append(f"{rest} more")
    return f"{first} ({like} {listed(others)})" if others else first


def _difference(old: Dims, new: Dims | None) -> str:
    if new is None:
        return "is at odds with what is around it"
    was, wanted = _places(old), _places(new)
    moved = [
        f"{axis} on dimension {was[axis]} instead of {dim}"
        for axis, dim in wanted.items()
        if was.get(axis, dim) != dim
    ]
    if len(moved) == 2 and sorted(was.values()) == sorted(wanted.values()):
        swapped = [str(axis) for axis, dim in was.items() if wanted.get(axis, dim) != dim]
        moved = [f"{listed(swapped)} swapped"]
    missing = [f"{axes} on dimension {dim}" for dim, axes in _apart_from(new, was)]
    extra = [f"dimension {dim} along {axes}" for dim, axes in _apart_from(old, wanted)]
    kinds = (("has", moved), ("leaves out", missing), ("splits", extra))
    said = [f"{verb} {listed(parts)}" for verb, parts in kinds if parts]
    return listed(said) or "has its axes in another order than what is around it"


def _apart_from(dims: Dims, others: Container[AxisRef]) -> Iterator[tuple[int, str]]:
    for dim, axes in enumerate(dims):
        if own := [str(axis) for axis in axes if axis not in others]:
            yield dim, listed(own)


def _places(dims: Dims) -> dict[AxisRef, int]:
    return {axis: dim for dim, axes in enumerate(dims) for axis in axes}
