"""The composites that hold an author's derivative rules, and the mark left where one is dropped."""

from __future__ import annotations

from meshir.dialects.func import Func
from meshir.dialects.stablehlo.calls import Composite
from meshir.ir.attributes import StringAttr
from meshir.ir.operation import Operation

STOP_GRADIENT = "meshir.stop_gradient"
CUSTOM_JVP = "meshir.custom_jvp"
CUSTOM_VJP = "meshir.custom_vjp"
RULE_KEYS = {STOP_GRADIENT: (), CUSTOM_JVP: ("jvp",), CUSTOM_VJP: ("forward", "backward")}
# Why rules are missing: on a function that had some, or among the attributes of such a composite.
LOST_RULES = "meshir.lost_rules"


def custom_kind(op: Operation) -> str | None:
    """Which of the three composites `op` is, if any."""
    name = op.composite_name if isinstance(op, Composite) else None
    return name if name in RULE_KEYS else None


def note_lost_rules(call: Operation, callee: Func) -> None:
    """Before `call` is inlined: mark its function if that then lacks a rule."""
    cause = callee.attributes.get(LOST_RULES)
    if kind := custom_kind(call):
        cause = StringAttr(f"a {kind} was inlined, as partitioning must; differentiate before that")
    if cause is not None and (caller := call.enclosing(Func)):
        caller.set_attribute(LOST_RULES, cause)
