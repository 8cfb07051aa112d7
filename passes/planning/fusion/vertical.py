"""Fusing producers into their consumers, in one sweep from the end of a block to its start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from meshir.ir.blocks import Block
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.planning.fusion.groups import Group, Limits
from meshir.passes.planning.fusion.matching import Match
from meshir.passes.planning.fusion.traits import Role, Traits, TraitTable, is_splat


class Sweep:
    """When an op comes up, its users have their groups, and it goes to one of three places.

    It is copied into each of those groups; or it joins the first of them, which also writes it
    out for the later ones; or it starts a group.
    """

    def __init__(
        self, block: Block, table: TraitTable, limits: Limits, by_cost: bool, duplicates: bool
    ) -> None:
        self.block, self.table, self.limits = block, table, limits
        self.by_cost, self.duplicates = by_cost, duplicates
        self.groups: list[Group] = []
        self._holders: dict[Operation, list[Group]] = {}  # the groups that compute each op
        self._stretch = 0

    def run(self, matches: Mapping[Operation, Match]) -> list[Group]:
        """The groups, in order. `matches` is keyed by the last op of each."""
        for position, op in reversed(list(enumerate(self.block))):
            traits = self.table.of(op)
            if traits is None:
                self._stretch += self.table.is_fence(op)
                self._holders[op] = [self._start(op, position, is_kernel=False)]
                if not (op.results and is_splat(op.results[0])):
                    self._export(op, self.groups[-1], self._readers(op.results))
                continue
            if match := matches.get(op):
                self._place_match(match, position)
            self._place(op, traits, position)
        return self.groups[::-1]

    def _start(self, op: Operation, position: int, is_kernel: bool = True) -> Group:
        self.groups.append(Group(op, position, self._stretch, is_kernel))
        return self.groups[-1]

    def _readers(self, values: Sequence[Value]) -> list[Group]:
        """The groups that use any of the values, earliest first."""
        found: dict[Group, None] = {}
        for value in values:
            for user, _ in value.uses:
                outer = user if user.block is self.block else user.ancestor_in(self.block)
                if outer in self._holders:
                    found.update(dict.fromkeys(self._holders[outer]))
        return sorted(found, key=lambda group: group.position) if len(found) > 1 else list(found)

    def _add(self, op: Operation, traits: Traits, group: Group) -> None:
        group.add(op, traits, self.limits)
        self._holders.setdefault(op, []).append(group)

    def _export(self, op: Operation, home: Group, readers: Sequence[Group]) -> None:
        home.outputs.update(op.results)
        for reader in readers:
            home.consumers.add(reader)
            reader.producers.add(home)

    def _place(self, op: Operation, traits: Traits, position: int) -> None:
        home = self._holders[op][0] if op in self._holders else None  # its pattern's
        readers = [group for group in self._readers(op.results) if group is not home]
        if readers and (home or len(readers) > 1):
            for group in self._worth_a_copy(op, traits, readers, home):
                self._add(op, traits, group)
            readers = [group for group in readers if op not in group.ops]
        if not readers and not op.is_unused:
            return
        if home is None:
            joins = bool(readers) and self._may_join(op, traits, readers[0], len(readers) > 1)
            home = readers.pop(0) if joins else self._start(op, position)
            self._add(op, traits, home)
        if readers or op.is_unused:
            self._export(op, home, readers)

    def _may_join(self, op: Operation, traits: Traits, group: Group, is_exported: bool) -> bool:
        if not self.by_cost or group.stretch != self._stretch:
            return False
        if not group.accepts(op, traits, self.limits):
            return False
        access = group.access_to(op)
        if access.feeds_contraction and op.is_elementwise and self._private_bytes(op, traits):
            # A cast that narrows is better done by the producer, which then writes less.
            return traits.sizes[0] <= traits.sizes[-1] and not is_exported
        return not is_exported or (access.is_whole and not access.feeds_contraction)

    def _worth_a_copy(
        self, op: Operation, traits: Traits, readers: Sequence[Group], home: Group | None
    ) -> Sequence[Group]:
        """The readers that are better off computing `op` than reading it."""
        if traits.role is not Role.LOOP or not self.duplicates:
            return ()
        willing = [group for group in readers if self._may_join(op, traits, group, False)]
        memory, size = self.limits.memory_seconds, traits.sizes[-1]
        private = self._private_bytes(op, traits)
        copies = {group: self._seconds_of_copy(op, traits, group) for group in willing}
        if len(willing) == len(readers):
            is_hosted = home is None and self._may_join(op, traits, readers[0], True)
            once = memory(size * (1 + len(readers) - is_hosted))
            if is_hosted:
                once += copies[readers[0]] - memory(private)
            elif home is None:
                once += self._seconds_of_copy(op, traits, None) - memory(private)
                once += 0 if private else self.limits.launch
            if sum(copies.values()) + memory(private) < once:
                return willing
        return [group for group in willing if copies[group] + memory(private) < memory(size)]

    def _seconds_of_copy(self, op: Operation, traits: Traits, group: Group | None) -> float:
        operands = dict(zip(op.operands, traits.sizes))
        read = sum(
            size
            for value, size in operands.items()
            if not is_splat(value) and not (group and group.reads(value))
        )
        if not traits.covers:
            read = min(read, traits.work.bytes_read)
        return self.limits.memory_seconds(read) + self.limits.arithmetic_seconds(traits.work)

    def _private_bytes(self, op: Operation, traits: Traits) -> int:
        """The size of the operands that need never be in memory if `op` is computed only once."""
        return sum(
            size
            for value, size in dict(zip(op.operands, traits.sizes)).items()
            if value.op is not None
            and value.op.block is self.block
            and all(user is op for user, _ in value.uses)
            and self.table.of(value.op)
        )

    def _place_match(self, match: Match, position: int) -> None:
        root = match.ops[-1]
        readers = self._readers([value for op in match.ops for value in op.results])
        group = readers[0] if readers and self._may_continue(match, readers[0]) else None
        group = group or self._start(root, position)
        group.pattern = match.name
        for op, traits in zip(reversed(match.ops), reversed(match.traits)):
            self._add(op, traits, group)

    def _may_continue(self, match: Match, group: Group) -> bool:
        """Whether the group that comes after a pattern can be its epilogue."""
        root = match.ops[-1]
        if group.pattern or not any(map(group.reads, root.results)):
            return False
        if not self._may_join(root, match.traits[-1], group, is_exported=True):
            return False
        return match.fits(group.trial(), self.limits)
