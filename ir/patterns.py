"""Rewrite patterns: functions from an op to its replacement."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from meshir.ir.operation import Operation
from meshir.ir.rewriter import Replacement

Rule = Callable[[Any], Replacement | None]
OpClasses = type[Operation] | tuple[type[Operation], ...]
RuleT = TypeVar("RuleT", bound=Rule)


class Pattern(NamedTuple):
    """`rule` gets an instance of one of `roots`, and returns None if it does not apply.

    Otherwise it returns what replaces the op: values, or a new op. The driver inserts new ops,
    those behind the operands too. A rule that changed the op in place returns the op itself.
    With `fed_by`, the rule is only tried if one of those ops makes an operand, which saves time.
    """

    roots: tuple[type[Operation], ...]
    rule: Rule
    benefit: int = 1
    fed_by: OpClasses = ()

    @property
    def name(self) -> str:
        return self.rule.__name__


class PatternSet:
    """Calling one makes a decorator that adds a rule: `@patterns(Transpose, benefit=2)`."""

    def __init__(self, *included: PatternSet) -> None:
        self._own: list[Pattern] = []
        self._included = included

    def __call__(
        self, *roots: type[Operation], benefit: int = 1, fed_by: OpClasses = ()
    ) -> Callable[[RuleT], RuleT]:
        def add(rule: RuleT) -> RuleT:
            self.add(Pattern(roots, rule, benefit, fed_by))
            return rule

        return add

    def add(self, pattern: Pattern) -> None:
        self._own.append(pattern)

    def patterns(self) -> Iterable[Pattern]:
        return [*self._own, *(found for other in self._included for found in other.patterns())]

    def rooted_at(self, cls: type[Operation]) -> list[Pattern]:
        """The patterns for one kind of op, highest benefit first."""
        found = (pattern for pattern in self.patterns() if issubclass(cls, pattern.roots))
        return sorted(found, key=lambda pattern: -pattern.benefit)


# What `canonicalize` applies. These rules hold for every input, bit for bit.
canonicalization = PatternSet()
"""The `PatternSet` that `canonicalize` applies."""
