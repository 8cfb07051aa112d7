"""The pass `plan-memory`."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.ir.diagnostics import Diagnostic, report
from meshir.ir.rewriter import Rewriter
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, option
from meshir.passes.planning.memory.plan import DEFAULT_ALIGNMENT, MemoryPlan, plan_memory
from meshir.runtime.interpreter import find_entry

_LISTED_VALUES = 8
_MAX_ALIGNMENT = 1 << 30


def _alignment(text: str) -> int:
    if text.isdecimal() and int(text) <= _MAX_ALIGNMENT and int(text).bit_count() == 1:
        return int(text)
    raise ValueError("a power of two up to 2**30, such as 64")


class PlanMemory(Pass[Module], name="plan-memory", preserves=(SymbolTable,)):
    """Gives every value an offset in one arena per device, as `meshir.*` attributes."""

    entry: str = option(default="main", help="the function to plan, with all that it calls")
    alignment: int = option(
        default=DEFAULT_ALIGNMENT, parse=_alignment, help="offsets are multiples of this"
    )
    in_place: bool = option(default=True, help="let an op write over an operand that dies there")
    report: bool = option(default=False, help="remark on the sizes and on what is live at the peak")

    def run(self, root: Module, rewriter: Rewriter) -> None:
        function = find_entry(root, self.entry)
        plan = plan_memory(function, alignment=self.alignment, in_place=self.in_place)
        if self.report:
            report(_summary(function, plan))
        plan.store()
        self.statistics["arena bytes"] = plan.arena.size
        self.statistics["lower bound"] = plan.lower_bound


def _summary(function: Func, plan: MemoryPlan) -> Diagnostic:
    profile = plan.profile
    live = profile.live_at_peak()
    lines = [f"the peak of {profile.peak:,} bytes is here, with {counted(len(live), 'value')} live"]
    for value, size, role in live[:_LISTED_VALUES]:
        name = f"%{value.name}" if value.name else value.op.name if value.op else "an argument"
        position = value.location.position()
        line = f", line {position.line}" if position else ""
        lines.append(f"{size:,} for {name}: {value.type} ({role}{line})")
    if rest := live[_LISTED_VALUES:]:
        lines.append(f"{sum(found.size for found in rest):,} for {counted(len(rest), 'other')}")
    remark = Diagnostic(
        "remark",
        function.location,
        f"@{function.sym_name} needs an arena of {plan.arena.size:,} bytes per device (lower bound "
        f"{plan.lower_bound:,}), and {profile.resident_bytes:,} for arguments and constants",
    )
    remark.note(profile.peak_op.location, lines[0])
    for line in lines[1:]:
        remark.note(None, line)
    return remark
