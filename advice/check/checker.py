"""Finding the mistakes in a module that is valid but wrong."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from meshir.advice.check.attributes import attribute_findings
from meshir.advice.check.costs import ABOUT_COST, cost_findings
from meshir.advice.check.donation import donation_findings
from meshir.advice.check.findings import KINDS, Finding, Findings
from meshir.advice.check.manual import manual_findings, stray_device_ids
from meshir.advice.check.shardings import dropped_annotations, group_conflicts, missing_rules
from meshir.advice.programs import as_module
from meshir.dialects.builtin import Module
from meshir.dialects.sdy import MeshOp
from meshir.ir.attributes import ArrayAttr, StringAttr
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.limits import bulk_work
from meshir.ir.types import TensorType, UnrankedTensorType
from meshir.ir.verifier import find_faults
from meshir.ir.versions import using_shardy
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.names import ValueNames, location_of
from meshir.passes.manager import Observer
from meshir.passes.origins import CallStacks
from meshir.passes.planning.hardware import Hardware, load_hardware
from meshir.passes.planning.topology import Link
from meshir.passes.sharding.editing import shardings_in
from meshir.passes.sharding.foreign.entry import with_sdy_shardings

IGNORE = "meshir.ignore"  # on an op, a function or the module: the findings to leave out there
LARGE = 1 << 20
# Accelerators do about a thousand flops in the time that they send a byte. These are an A100's
# rates, without what differs most between machines: latencies, launches and topology.
ANY_HARDWARE = Hardware("any", 312e12, 2039e9, 0.0, Link(300e9, 0.0))
_STOP_PREDICTION = ("invalid", "unchecked", "donation-mismatch")
_ON_SHARDINGS = (
    dropped_annotations,
    missing_rules,
    group_conflicts,
    donation_findings,
    stray_device_ids,
)


def check(
    module: object,
    *examples: object,
    ignore: str | Iterable[str] = (),
    large: int = LARGE,
    hardware: str | Hardware = ANY_HARDWARE,
    shardy_version: str | None = None,
    observers: Sequence[Observer] = (),
) -> Findings:
    """The errors and warnings about a module, which is left unchanged.

    Those about cost lead, largest gain first, unless there are errors. The rest go by their lines.
    `module` may also be a JAX function with `examples`, or a traced, lowered or exported one.
    `ignore` names the kinds to leave out, and `large` is the size in bytes of a large tensor.
    """
    ignored = ignorable([ignore] if isinstance(ignore, str) else ignore)
    program = as_module(module, examples)
    machine = load_hardware(hardware)
    with using_shardy(shardy_version):
        findings = _findings(program, ignored, large, machine, observers)
    stacks = CallStacks(program)
    for finding in findings:
        finding.stacks = finding.stacks or stacks
    return findings


def _findings(
    module: Module, ignored: set[str], large: int, hardware: Hardware, observers: Sequence[Observer]
) -> Findings:
    if faults := find_faults(module):
        return Findings(module, (Finding.of("invalid", fault) for fault in faults))
    try:
        module = with_sdy_shardings(module)
    except Error as error:
        return Findings(module, (Finding.of("invalid", fault) for fault in error.diagnostics))
    names = ValueNames(module)
    if not names.results and "unchecked" not in ignored:  # as when an export left an empty file
        return Findings(
            module, [Finding("unchecked", module, "the module has no function to check")]
        )
    with bulk_work():
        findings = [
            *attribute_findings(names),
            *manual_findings(names),
            *_after_propagation(names, observers),
        ]
        findings.sort(key=lambda finding: (finding.line, finding.column))
        can_run = not any(finding.name in _STOP_PREDICTION for finding in findings)
        if can_run and _is_sharded(module) and not ignored.issuperset(ABOUT_COST):
            at = len(findings) if any(finding.severity == "error" for finding in findings) else 0
            findings[at:at] = _about_cost(names, hardware, large)
    for finding in findings:
        finding.stacks = names.stacks
    kept = [f for f in findings if f.name not in ignored and not _is_ignored_in_place(f)]
    return Findings(module, kept)


def ignorable(names: Iterable[str]) -> set[str]:
    """`names`, or an `Error` if one is no kind of finding that can be left out."""
    for name in (names := list(names)):
        if name == "invalid":
            raise Error.at(
                None, "'invalid' cannot be ignored: the other checks need a valid module"
            )
        if name not in KINDS:
            raise Error.at(None, f"there is no finding called '{name}'{did_you_mean(name, KINDS)}")
    return set(names)


def _after_propagation(names: ValueNames, observers: Sequence[Observer]) -> Iterator[Finding]:
    if not _is_sharded(names.module):
        return
    try:
        explainer = Explainer(names.module, observers)
        for find in _ON_SHARDINGS:
            yield from find(explainer)
    except Error as error:
        if not any(_is_dynamic(value.type) for value in names.values):
            yield from (Finding.of("invalid", fault) for fault in error.diagnostics)
            return
        fault = error.diagnostics[0]
        message = f"the checks that need propagation are skipped: {fault.message}"
        yield Finding("unchecked", names.module, message, fault.location)


def _about_cost(names: ValueNames, hardware: Hardware, large: int) -> Iterable[Finding]:
    if value := next((value for value in names.values if _is_dynamic(value.type)), None):
        message = f"the checks of cost are skipped: the size of {value.type} is not known"
        return [Finding("unchecked", names.module, message, location_of(value))]
    return cost_findings(names, hardware, large)


def _is_sharded(module: Module) -> bool:
    has_mesh = any(isinstance(op, MeshOp) for op in module.body.block)
    return has_mesh or bool(shardings_in(module.walk()))


def _is_dynamic(type: object) -> bool:
    return isinstance(type, UnrankedTensorType) or (
        isinstance(type, TensorType) and not type.is_static
    )


def _is_ignored_in_place(finding: Finding) -> bool:
    for op in (finding.op, *finding.op.ancestors()) if finding.op else ():
        written = op.attributes.get(IGNORE)
        items = written.items if isinstance(written, ArrayAttr) else (written,)
        if StringAttr(finding.name) in items:
            return True
    return False
