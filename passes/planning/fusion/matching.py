"""Named patterns: declaring them, and finding them in a block."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from meshir.ir.blocks import Block
from meshir.ir.operation import Operation
from meshir.passes.planning.fusion.groups import Group, Limits
from meshir.passes.planning.fusion.traits import Traits, TraitTable

Finder = Callable[[Any], Sequence[Operation] | None]
FinderT = TypeVar("FinderT", bound=Finder)
_SEARCH_LIMIT = 1000  # ops looked at for one match, which keeps the time linear


class FusionPattern(NamedTuple):
    name: str
    keys: tuple[type[Operation], ...]
    find: Finder
    benefit: int


PATTERNS: dict[str, FusionPattern] = {}


def fusion_pattern(
    name: str, *keys: type[Operation], benefit: int = 100
) -> Callable[[FinderT], FinderT]:
    """Declare a kernel `meshir.<name>`. The function is tried on every op of the classes `keys`.

    It returns None, or further ops of the kernel: the first and the last are enough, as all that
    lies on a path between them is included. A higher `benefit` has first pick of the ops, and
    that of each built-in pattern is below the default.
    """
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise ValueError(f"a pattern's name is made of letters, digits and '_', unlike {name!r}")
    if not keys:
        raise ValueError(f"the pattern '{name}' needs an op class to be tried on")

    def declare(find: FinderT) -> FinderT:
        PATTERNS[name] = FusionPattern(name, keys, find, benefit)
        return find

    return declare


class Match(NamedTuple):
    """`ops` are in order, and all lead to the last."""

    name: str
    ops: Sequence[Operation]
    traits: Sequence[Traits]

    def fits(self, group: Group, limits: Limits) -> bool:
        """Add the ops to `group` for as long as they are allowed.

        A pattern may mix reductions and contractions, but only those of its own.
        """
        allows = group.accepts if group.anchors else group.has_room_for
        for op, traits in zip(reversed(self.ops), reversed(self.traits)):
            if group.ops and not allows(op, traits, limits):
                return False
            group.add(op, traits, limits)
        return True


class Matcher:
    """Finds disjoint matches, and moves the other users of each one's values behind it."""

    def __init__(self, block: Block, table: TraitTable, limits: Limits) -> None:
        self.block, self.table, self.limits = block, table, limits
        self._claimed: set[Operation] = set()
        self._stretches: dict[Operation, int] = {}
        self._by_class: dict[type[Operation], list[Operation]] = {}
        fences = 0
        for op in block:
            self._by_class.setdefault(type(op), []).append(op)
            self._stretches[op] = fences = fences + table.is_fence(op)
        # Moving ops leaves these in an order that every use agrees with; see `_move_behind`.
        self._order: dict[Operation, tuple[int, ...]] = {op: (at,) for at, op in enumerate(block)}

    def run(self, patterns: Iterable[FusionPattern]) -> dict[Operation, Match]:
        """The matches, by their last ops."""
        matches = {}
        for pattern in sorted(patterns, key=lambda pattern: -pattern.benefit):
            for cls, candidates in self._by_class.items():
                for op in candidates if issubclass(cls, pattern.keys) else ():
                    if op not in self._claimed and (match := self._match(pattern, op)):
                        matches[match.ops[-1]] = match
                        self._claimed.update(match.ops)
        return matches

    def _match(self, pattern: FusionPattern, key: Operation) -> Match | None:
        found = pattern.find(key) if self.table.of(key) else None
        if found is None or any(op.block is not self.block for op in found):
            return None
        ops = self._between({key, *found})
        traits = [known for op in ops if (known := self.table.of(op))]
        if not ops or len(traits) < len(ops) or not self._claimed.isdisjoint(ops):
            return None
        if self._stretches[ops[0]] != self._stretches[ops[-1]]:
            return None
        match = Match(pattern.name, ops, traits)
        fits = match.fits(Group(ops[-1], 0, 0, is_kernel=True), self.limits)
        return match if fits and self._move_behind(ops) else None

    def _between(self, ends: set[Operation]) -> list[Operation]:
        """The ops on the paths from `ends` to the last of them; none if one does not lead there."""
        order = self._order
        start, last = min(map(order.__getitem__, ends)), max(ends, key=order.__getitem__)
        above, pending = {last}, [last]
        while pending and len(above) <= _SEARCH_LIMIT:
            for value in pending.pop().operands:
                op = value.op
                if op is not None and op not in above and op in order and order[op] >= start:
                    above.add(op)
                    pending.append(op)
        if pending or not ends <= above:
            return []
        members: dict[Operation | None, None] = {}
        for op in sorted(above, key=order.__getitem__):
            if op in ends or any(value.op in members for value in op.operands):
                members[op] = None
        return [op for op in members if op]

    def _move_behind(self, ops: Sequence[Operation]) -> bool:
        """Make way for a kernel at the last op. A gradient, say, computes its residuals early."""
        order, last = self._order, ops[-1]
        seen, pending = set(ops), list(ops)
        while pending:
            for user in (user for value in pending.pop().results for user, _ in value.uses):
                outer = user.ancestor_in(self.block)
                if outer is None or outer in seen or order[outer] > order[last]:
                    continue
                if outer in self._claimed or not self.table.of(outer) or len(seen) > _SEARCH_LIMIT:
                    return False
                seen.add(outer)
                pending.append(outer)
        early = sorted(seen.difference(ops), key=order.__getitem__)
        for rank, op in reversed(list(enumerate(early))):
            op.move_after(last)
            order[op] = (*order[last], rank)
        return True
