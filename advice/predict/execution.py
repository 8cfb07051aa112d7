"""How XLA runs an op whose operands and results have given layouts. No IR is changed."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from meshir.advice.predict.group import Execution, Group
from meshir.advice.predict.resharding import reshard_steps
from meshir.advice.predict.rules import (  # noqa: F401 (importing them adds their rules)
    indexed,
    partition,
    products,
    shapes,
    windows,
)
from meshir.advice.predict.rules.factors import is_constrained, widen_results
from meshir.advice.predict.rules.shifts import is_within_shift, shift_of
from meshir.ir.axes import without
from meshir.ir.layout import Layout
from meshir.ir.operation import Access, Operation
from meshir.passes.planning.atoms import Atomizer
from meshir.passes.sharding.exporting.op_reshards import reduction_of

_MOST_KNOWN = 1 << 17
_known: dict[Hashable, Execution] = {}


def execution_of(op: Operation, layouts: Sequence[Layout]) -> Execution:
    """`layouts` are those of the operands and then the results, all in one scope.

    It is not for ops that only pass values on, such as loops.
    """
    key = likeness(op), *layouts
    if (found := _known.get(key)) is None:
        if len(_known) > _MOST_KNOWN:
            _known.clear()
        has_partial = any(layout.unreduced for layout in layouts)
        found = _known[key] = (_with_unreduced if has_partial else _by_rule)(op, layouts)
    return found


def likeness(op: Operation) -> Hashable:
    """Ops that are equal in this run alike."""
    starts = op.operands[2:] if op.access is Access.UPDATE else ()
    combiner = reduction_of(op) if op.regions else None
    context = is_constrained(op), shift_of(op), is_within_shift(op)
    return op.signature(), context, combiner, *(start.constant for start in starts)


def _by_rule(op: Operation, layouts: Sequence[Layout]) -> Execution:
    scope, is_uniform = layouts[0].scope, op.is_elementwise and len(set(layouts)) == 1
    if is_uniform or is_within_shift(op) or all(layout.is_replicated for layout in layouts):
        return _in_layouts(op, layouts, layouts)
    atomizer = Atomizer(scope.mesh, (axis for layout in layouts for axis in layout.axes))
    if not atomizer.is_consistent:
        types = op.operand_types + op.result_types
        return _in_layouts(op, layouts, list(map(scope.replicated, types)))
    group = Group(op, layouts, atomizer)
    if not is_constrained(op):
        widen_results(op, group)
    partition(op, group)
    return group.execution()


def _in_layouts(op: Operation, stated: Sequence[Layout], running: Sequence[Layout]) -> Execution:
    count = len(op.operands)
    taken, made = running[:count], running[count:]
    before = tuple(map(reshard_steps, op.operand_types, stated, taken))
    after = tuple(map(reshard_steps, op.result_types, made, stated[count:]))
    return Execution(before, taken, made, after, (), [frozenset()] * count)


def _with_unreduced(op: Operation, layouts: Sequence[Layout]) -> Execution:
    """Partial values pass through an op as far as its result is said to be partial too."""
    plain = _by_rule(op, [layout.reduced for layout in layouts])
    scope, count = layouts[0].scope, len(op.operands)
    kept = layouts[count].unreduced if op.results else ()
    taken = []
    for stated, layout in zip(layouts, plain.taken):
        passing = without(stated.unreduced, without(stated.unreduced, kept, scope.mesh), scope.mesh)
        passing = without(passing, layout.axes, scope.mesh)
        taken.append(scope.layout(layout.dims, passing, stated.reduction))
    carried = tuple(axis for layout in taken for axis in layout.unreduced)
    made = []
    for stated, layout in zip(layouts[count:], plain.made):
        more = without(tuple(dict.fromkeys(carried)), layout.axes + layout.unreduced, scope.mesh)
        reduction = layout.reduction if layout.unreduced else stated.reduction
        made.append(scope.layout(layout.dims, layout.unreduced + more, reduction))
    return _in_layouts(op, layouts, taken + made)._replace(exchanges=plain.exchanges)
