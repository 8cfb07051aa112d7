"""Attributes that tell XLA where or how to run the very op that has them."""

from __future__ import annotations

from collections.abc import Iterable

from meshir.dialects.func import Func
from meshir.dialects.stablehlo.calls import CustomCall
from meshir.ir.attributes import NO_ATTRIBUTES, Dictionary
from meshir.ir.operation import Operation

FRONTEND_ATTRIBUTES = "mhlo.frontend_attributes"
_DIRECTIVES = frozenset((FRONTEND_ATTRIBUTES, "mhlo.backend_config", "mhlo.sharding"))
_ABOUT_THE_CALL = ("inlineable",)


def has_directives(op: Operation) -> bool:
    """No pass may simplify, inline or fuse such an op, or look through it, if it has the choice."""
    return not _DIRECTIVES.isdisjoint(op.attributes.entries)


def hand_down_directives(source: Operation, heirs: Iterable[Operation]) -> None:
    """Give the frontend attributes of `source` to the ops that now do its work."""
    inherited = frontend_attributes(source.attributes).without(_ABOUT_THE_CALL)
    for op in heirs if inherited else ():
        if not op.is_terminator and not op.name.startswith("sdy."):
            merged = {**inherited.entries, **frontend_attributes(op.attributes).entries}
            op.set_attribute(FRONTEND_ATTRIBUTES, Dictionary.of(merged))


def is_foreign_annotation(op: Operation, counts_tilings: bool) -> bool:
    """Whether `op` holds a sharding, or bounds a manual computation, as only XLA would know.

    An `mhlo.sharding` that splits a value is only a matter where the value's rank changes.
    """
    if isinstance(op, CustomCall) and op.call_target_name.startswith(("SPMD", "xla.sdy.")):
        return True
    signature = (*op.argument_attributes(), *op.result_attributes()) if isinstance(op, Func) else ()
    return any(
        (counts_tilings and "devices=" in str(attributes.get("mhlo.sharding")))
        or any(key.startswith("xla.sdy.") for key in frontend_attributes(attributes).entries)
        for attributes in (op.attributes, *signature)
    )


def frontend_attributes(attributes: Dictionary) -> Dictionary:
    found = attributes.get(FRONTEND_ATTRIBUTES)
    return found if isinstance(found, Dictionary) else NO_ATTRIBUTES
