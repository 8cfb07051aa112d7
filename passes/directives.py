"""Attributes that tell XLA where or how to run the very op that has them."""

from __future__ import annotations

from collections.abc import Iterable

from meshir.dialects.stablehlo.calls import CustomCall
from meshir.ir.attributes import NO_ATTRIBUTES, Dictionary
from meshir.ir.operation import Operation

FRONTEND_ATTRIBUTES = "mhlo.frontend_attributes"
_DIRECTIVES = frozenset((FRONTEND_ATTRIBUTES, "mhlo.backend_config", "mhlo.sharding"))


def has_directives(op: Operation) -> bool:
    """No pass may simplify, inline or fuse such an op, or look through it, if it has the choice."""
    return not _DIRECTIVES.isdisjoint(op.attributes.entries)


def hand_down_directives(source: Operation, heirs: Iterable[Operation]) -> None:
    """Give the frontend attributes of `source` to the ops that now do its work."""
    inherited = _frontend_attributes(source).without(("inlineable",))  # that is about the call
    for op in heirs if inherited else ():
        if not op.is_terminator and not op.name.startswith("sdy."):
            merged = {**inherited.entries, **_frontend_attributes(op).entries}
            op.set_attribute(FRONTEND_ATTRIBUTES, Dictionary.of(merged))


def is_foreign_annotation(op: Operation) -> bool:
    """Whether `op` holds a sharding, or bounds a manual computation, as only XLA would know."""
    if isinstance(op, CustomCall) and op.call_target_name.startswith(("SPMD", "xla.sdy.")):
        return True
    return any(key.startswith("xla.sdy.") for key in _frontend_attributes(op).entries)


def _frontend_attributes(op: Operation) -> Dictionary:
    found = op.attributes.get(FRONTEND_ATTRIBUTES)
    return found if isinstance(found, Dictionary) else NO_ATTRIBUTES
