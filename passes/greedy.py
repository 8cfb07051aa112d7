"""The greedy driver: applies rewrite patterns until none matches."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from functools import cached_property

from meshir.dialects.stablehlo.constant import Constant
from meshir.ir.dense import DenseElements
from meshir.ir.diagnostics import Error
from meshir.ir.operation import Operation
from meshir.ir.patterns import Pattern, PatternSet
from meshir.ir.rewriter import Replacement, Rewriter, replacement_values
from meshir.ir.spelling import comma_separated
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.analysis import Analyses
from meshir.passes.directives import has_directives
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.kept_shardings import has_annotations, with_sharding, would_lose_annotation

DEAD_OPS = "dead ops removed"
_SPARE_REWRITES = 100  # so that the limit is generous for a tiny program too
_REMEMBERED_REWRITES = 64


def apply_patterns(
    root: Operation,
    patterns: PatternSet,
    statistics: Counter[str] | None = None,
    *,
    fold: bool = True,
    keep_shardings: bool = True,
    top_down: bool = True,
    max_iterations: int | None = 10,
    max_rewrites: int | None = None,
) -> bool:
    """Rewrite the ops inside `root` until nothing applies; False if `max_rewrites` ended it first.

    An op is erased if it is dead, else folded, else offered to its patterns by falling benefit.
    New ops get the location of the one they replace. With `keep_shardings`, a replaced result's
    sharding moves to the new op or into a constraint, an op with directives for XLA stays as it
    is, and no rewrite may bypass either kind of op.
    More than `max_iterations` rewrites per op are an error that names the patterns at fault.
    """
    ops = root.walk()[1:]
    counts = Counter[str]() if statistics is None else statistics
    driver = _Driver(root, patterns, counts, fold, keep_shardings and has_annotations(ops))
    budget = None if max_iterations is None else max_iterations * (len(ops) + _SPARE_REWRITES)
    return driver.run(ops[::-1] if top_down else ops, budget, max_rewrites)


def _fold(op: Operation) -> Replacement | None:
    folded = op.fold()
    return Constant(folded) if isinstance(folded, DenseElements) else folded


class _Driver(Rewriter):
    def __init__(
        self,
        root: Operation,
        patterns: PatternSet,
        statistics: Counter[str],
        folds: bool,
        minds_annotations: bool,
    ) -> None:
        super().__init__()
        self._root = root
        self._patterns = patterns
        self._statistics = statistics
        self._folds = folds
        self._minds_annotations = minds_annotations
        self._index: dict[tuple[type, ...], list[Pattern]] = {}  # by the op and those that feed it
        self._pending: dict[Operation, None] = {}  # a stack without repeats
        # Ops that a change came near. They wait, or a wide one would be seen once per operand.
        self._postponed: dict[Operation, None] = {}

    def run(self, ops: list[Operation], budget: int | None, max_rewrites: int | None) -> bool:
        pending = self._pending = dict.fromkeys(ops)
        recent: deque[str] = deque(maxlen=_REMEMBERED_REWRITES)
        count = 0
        while (pending or self._postponed) and count != max_rewrites:
            if not pending:
                pending.update(dict.fromkeys(reversed(self._postponed)))
                self._postponed.clear()
            op = pending.popitem()[0]
            if op.block is None:
                continue
            if not (op.results and op.results[0].uses) and self._is_dead(op):
                self._statistics[DEAD_OPS] += 1
                self.erase(op)
            elif name := self._rewrite(op):
                self._statistics[name] += 1
                recent.append(name)
                count += 1
                if budget is not None and count > budget:
                    raise _unsettled(op, count, recent)
        return not (pending or self._postponed)

    def _is_dead(self, op: Operation) -> bool:
        if op.is_terminator or op.own_effects() or not op.is_unused:
            return False
        members = op.walk()
        if any(member.callees() for member in members):
            return self._effects.is_pure(op)
        return not any(member.own_effects() for member in members)

    @cached_property
    def _effects(self) -> EffectAnalysis:
        return Analyses(SymbolTable.around(self._root).root).get(EffectAnalysis)

    def _rewrite(self, op: Operation) -> str | None:
        """Apply the first pattern that matches, and give its name."""
        if self._minds_annotations and has_directives(op):
            return None
        before = op.operands[:]
        classes: list[type] = [type(op)]
        for value in before:
            classes.append(type(value.op))
        patterns = self._index.get(key := tuple(classes))
        if patterns is None:
            patterns = self._index[key] = self._patterns_for(*key)
        for pattern in patterns:
            replacement = pattern.rule(op)
            if replacement is None:
                continue
            if replacement is op:
                self._changed_in_place(op, before)
            elif not self._replaced(op, replacement):
                continue
            return f"fold {op.name}" if pattern.rule is _fold else pattern.name
        return None

    def _patterns_for(self, cls: type[Operation], *feeders: type) -> list[Pattern]:
        folds = self._folds and cls.fold is not Operation.fold
        return [Pattern((cls,), _fold)] * folds + [
            pattern
            for pattern in self._patterns.rooted_at(cls)
            if not pattern.fed_by or any(issubclass(found, pattern.fed_by) for found in feeders)
        ]

    def _replaced(self, op: Operation, replacement: Replacement) -> bool:
        if self._minds_annotations and op.results:
            values = replacement_values(replacement)
            if would_lose_annotation(op, values):
                return False
            replacement = [with_sharding(new, old.sharding) for old, new in zip(op.results, values)]
        self.replace(op, replacement)
        return True

    def _changed_in_place(self, op: Operation, earlier_operands: Sequence[Value]) -> None:
        if op.block is None:  # the rule erased it
            self._released(earlier_operands)
            return
        for value in op.operands:
            self.before(op).place(value)
        for result in op.results:
            self._pending.update(dict.fromkeys(result.users))
        self.on_insert(op)
        self._released(earlier_operands)

    def _released(self, values: Sequence[Value]) -> None:
        """These values lost a user, so they may be dead, or left to one that can absorb them."""
        for value in values:
            if len(value.uses) <= 1 and value.op is not None:
                for user, _ in value.uses:
                    if user not in self._pending:
                        self._postponed[user] = None
                is_dead = not value.uses and len(value.op.results) == 1
                (self._pending if is_dead else self._postponed)[value.op] = None

    def on_insert(self, op: Operation) -> None:
        for member in reversed(op.walk()):
            self._pending[member] = None

    def on_change(self, op: Operation) -> None:
        self._pending[op] = None
        if op.is_terminator and (parent := op.parent) is not None and parent is not self._root:
            self._postponed[parent] = None

    def erase(self, op: Operation) -> None:
        used = [value for member in op.walk() for value in member.operands]
        op.erase()
        self._released(used)


def _unsettled(op: Operation, count: int, recent: Sequence[str]) -> Error:
    names = comma_separated(f"'{name}'" for name in sorted(set(recent)))
    return Error.at(
        op.location,
        f"rewriting has not settled after {count:,} rewrites; these patterns keep applying to "
        f"'{op.name}' and the ops around it: {names}",
    )
