"""What a rewrite must respect so that no sharding or directive that the user wrote is lost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from meshir.dialects.sdy.constraints import ShardingConstraint
from meshir.ir.effects import ANNOTATES
from meshir.ir.operation import Operation
from meshir.ir.reaching import reached
from meshir.ir.sharding import SHARDING, TensorSharding
from meshir.ir.values import Value
from meshir.passes.directives import has_directives

_PATTERN_DEPTH = 3  # how many ops above its root a rule is taken to look through


def is_opaque(op: Operation) -> bool:
    """Whether a sharding or a directive is attached to `op`, so that no rule looks through it."""
    return SHARDING in op.attributes.entries or has_directives(op)


def is_annotation(op: Operation) -> bool:
    """Whether `op` is there for what it says of its operand: a group, or an unused constraint."""
    return op.effects is ANNOTATES and op.is_unused


def is_annotated(value: Value) -> bool:
    return any(is_annotation(user) for user, _ in value.uses)


def has_annotations(ops: Sequence[Operation]) -> bool:
    samples = {(type(op), op.attributes): op for op in ops}.values()
    return any(
        is_opaque(op) or op.effects is ANNOTATES or any(result.sharding for result in op.results)
        for op in samples
    )


def with_sharding(value: Value, sharding: TensorSharding | None) -> Value:
    """`value` under `sharding`: set on its op if that is in no block yet, else by a constraint."""
    if sharding is None or value.sharding is sharding:
        return value
    op = value.op
    if op is not None and op.block is None and len(op.results) == 1 and value.sharding is None:
        op.set_result_shardings([sharding])
        return value
    return ShardingConstraint(value, sharding).result


def would_lose_annotation(op: Operation, replacements: Sequence[Value]) -> bool:
    """Whether these values in place of the results of `op` would drop or move an annotation.

    Branches, and ops whose regions were taken, are not judged: their rules cannot be undone.
    """
    if not all(region.blocks and region.arguments for region in op.regions):
        return False
    for old, new in zip(op.results, replacements):
        if new.block is not None and is_annotated(old):
            return True
    sources = _existing_sources(replacements)
    if _skips_directives(op.operands, sources, _PATTERN_DEPTH):
        return True
    beyond = sources.difference(op.operands)
    return bool(beyond) and _bypasses(op.operands, beyond, _PATTERN_DEPTH, False)


def _existing_sources(values: Iterable[Value]) -> set[Value]:
    """The values already in the program that these are, or are to be computed from."""
    found = reached(values, lambda v: v.op.operands if v.op and v.op.block is None else ())
    return {value for value in found if value.block is not None}


def _skips_directives(values: Sequence[Value], still_used: set[Value], depth: int) -> bool:
    ops = (value.op for value in values if depth and value not in still_used)
    return any(
        has_directives(op) or _skips_directives(op.operands, still_used, depth - 1)
        for op in ops
        if op
    )


def _bypasses(values: Sequence[Value], targets: set[Value], depth: int, is_hidden: bool) -> bool:
    """Whether one of `targets` lies above `values` with an opaque op in between."""
    for value in values:
        if value in targets:
            if is_hidden:
                return True
            continue
        op = value.op
        if op and depth and _bypasses(op.operands, targets, depth - 1, is_hidden or is_opaque(op)):
            return True
    return False
