"""What takes longer than a keystroke: propagation, the checks and the prediction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from meshir.advice.check.checker import check
from meshir.advice.check.costs import ABOUT_COST
from meshir.advice.check.findings import Finding
from meshir.advice.report.measure import prediction
from meshir.dialects.builtin import Module
from meshir.dialects.func import entry_function
from meshir.editor.document import Document
from meshir.editor.facts import Collectives, Fact, Facts, Findings, Result, key_of
from meshir.editor.mending import changes_for
from meshir.editor.problems import Problem, QuickFix, problem_of
from meshir.ir.devices import check_device_limit
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_ERRORS, bulk_work
from meshir.ir.operation import Operation
from meshir.ir.sharding import spell_axes
from meshir.ir.spelling import comma_separated, counted, spell_bytes
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.ir.verifier import find_faults
from meshir.parser.recovery import UNREADABLE, unreadable
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.explanation import Explanation
from meshir.passes.inspect.wording import describe
from meshir.passes.planning.hardware import load_hardware
from meshir.passes.sharding.editing import shardings_in
from meshir.passes.sharding.foreign.entry import with_sdy_shardings

_MOST_INSTANCES = 3


def analyse(document: Document) -> Iterator[Result]:
    """Each result as soon as it is known. It may change the document's module."""
    module, is_valid = document.parsed.module, not document.parsed.faults
    facts = Facts({})
    with suppress(Error):  # `check` says why
        if is_valid or _cut_out_faults(module):
            facts = _facts(with_sdy_shardings(module))
    yield facts
    if not (is_valid and module.body.block.first):
        return
    quick = [_problem(document, found) for found in check(module, ignore=ABOUT_COST)]
    yield Findings(quick)
    if facts.of and (entry := entry_function(module)):
        with suppress(Error):
            yield _collectives(document, entry.sym_name)
    if costly := [_problem(document, found) for found in check(module) if found.name in ABOUT_COST]:
        yield Findings(quick + costly)


def _cut_out_faults(module: Module) -> bool:
    """Make the module valid, with unknown ops in the place of faulty ones."""
    for _ in range(MAX_ERRORS):
        if not (faulty := {fault.location for fault in find_faults(module)}):
            break
        for op in module.walk()[1:]:
            if op.location in faulty and op.block:
                stand_in = op.block.insert(unreadable(op.result_types, op.location), op)
                for old, new in zip(op.results, stand_in.results):
                    old.replace_uses(new)
                op.erase()
    else:
        return False
    for block in module.walk_blocks():
        _keep_alive(list(block.arguments), list(block))
    return True


def _keep_alive(values: list[Value], ops: list[Operation]) -> None:
    """An unreadable op may have used anything before it, so none of that is dead."""
    for op in ops:
        if op.name == UNREADABLE:
            op.set_operands(value for value in values if not value.uses)
            values = []
        values += op.results


def _facts(module: Module) -> Facts:
    if not shardings_in(module.walk()):
        return Facts({})
    explainer, found = Explainer(module), {}
    for value in explainer.names.values:
        if key := key_of(value):
            kinds = {one.sharding: one for one in reversed(explainer.explain(value))}
            shown = list(kinds.values())[::-1][:_MOST_INSTANCES]
            sharding = shown[0].sharding if len(kinds) == 1 else None
            is_news = sharding and sharding.all_axes and sharding is not value.sharding
            hint = sharding.spell_body().partition(", ")[2][:-1] if sharding and is_news else ""
            found[key] = Fact(hint, "\n\n".join(_told(one, len(kinds) > 1) for one in shown))
    return Facts(found)


def _told(found: Explanation, has_others: bool) -> str:
    lines = []
    if has_others and (where := found.calls[-1] if found.calls else found.user):
        position = where.location.position()
        lines.append(f"for the {where.name} on line {position.line if position else '?'}:")
    if found.sharding:
        lines.append(f"sharding {found.sharding.spell_body()}")
    elif found.dimensions:
        lines.append("no sharding, so it is replicated")
    if (layout := found.layout) and isinstance(type := found.value.type, TensorType):
        local = type.with_shape(layout.block_shape)
        size = f", {spell_bytes(local.byte_size)}" if local.is_static else ""
        lines.append(f"each device holds {local}{size}")
    return "\n".join(lines + ["  " * line.depth + line.text for line in describe(found)])


def _problem(document: Document, finding: Finding) -> Problem:
    problem = problem_of(document, finding)
    lines, fixes = [problem.message, finding.cost], problem.fixes
    if fix := finding.fix:
        lines += [f"fix: {fix}", str(finding.saving or "")]
        if changes := changes_for(document, fix):
            others = f", and {counted(len(fix.steps) - 1, 'more change')}" * (len(fix.steps) > 1)
            fixes = [*fixes, QuickFix(fix.steps[0].text + others, changes)]
    return problem._replace(message="\n".join(filter(None, lines)), fixes=fixes, name=finding.name)


def _collectives(document: Document, entry: str) -> Collectives:
    with bulk_work():
        module = with_sdy_shardings(document.parsed.module)
        check_device_limit(module)
        groups = prediction(module, load_hardware(), entry).collectives
    found: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    for group in groups:
        over = f" over {spell_axes(group.axes)}" if group.axes else ""
        what = f"{group.kind}{over} of {comma_separated(group.types)}"
        for subject, moved, times in group.causes:
            sent = f"sending {spell_bytes(group.bytes_sent)}" + f" {times} times" * (times != 1)
            if cause := subject.position:
                found[cause.line, cause.column].append(f"causes {what}, {sent}")
            if (source := moved.position) and source != cause:
                purpose = f" for line {cause.line}" if cause else ""
                found[source.line, source.column].append(f"goes through {what}{purpose}, {sent}")
    return Collectives(dict(found))
