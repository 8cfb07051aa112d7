"""Naming values and blocks the way MLIR does, except that authors' names are kept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from meshir.ir.blocks import Block, Region
from meshir.ir.operation import Operation
from meshir.ir.values import Value

_DIGITS = frozenset("0123456789")


class _Counters(NamedTuple):
    number: int = 0
    argument: int = 0
    suffix: int = 0


class Names:
    """A region is named before those nested in it, which count on from where it stopped.

    In the generic form, counting runs on through the whole module instead.
    """

    def __init__(self, root: Operation, generic: bool) -> None:
        self.values: dict[Value, str] = defaultdict(lambda: "%<unknown>")  # in invalid IR
        self.blocks: dict[Block, str] = defaultdict(lambda: "^<unknown>")  # outside `root`
        self._generic = generic
        self._number, self._argument, self._suffix = _Counters()
        self._taken: set[str] = set()
        self._taken_here: list[str] = []
        self._authored: dict[Operation, set[str]] = {}
        self._function = root
        self._name_results(root)
        self._name_regions(root)

    def _name_regions(self, op: Operation) -> None:
        counters = _Counters(self._number, self._argument, self._suffix)
        outer_function = self._function
        if op.parent is not None and op.parent.is_symbol_table:
            self._function = op
        for region in reversed(op.regions):
            if not self._generic:
                self._number, self._argument, self._suffix = counters
            self._name_region(region, op)
        if not self._generic:
            self._number, self._argument, self._suffix = counters
        self._function = outer_function

    def _name_region(self, region: Region, owner: Operation) -> None:
        taken_outside, self._taken_here = self._taken_here, []
        with_regions = []
        for index, block in enumerate(region.blocks):
            self.blocks[block] = f"^bb{index}"
            self._name_arguments(block, owner, is_entry=index == 0)
            for op in block:
                # Most ops have one result, which is numbered and has no name to suggest.
                if (
                    len(results := op.results) == 1
                    and (results[0].name or "0")[0] in _DIGITS
                    and not op.suggested_result_names()
                ):
                    self.values[results[0]] = f"%{self._number}"
                    self._number += 1
                else:
                    self._name_results(op)
                if op.regions:
                    with_regions.append(op)
        for op in reversed(with_regions):
            self._name_regions(op)
        self._taken.difference_update(self._taken_here)
        self._taken_here = taken_outside

    def _name_arguments(self, block: Block, owner: Operation, is_entry: bool) -> None:
        models = block.arguments
        if owner.shares_argument_names and owner.has_custom_form and not self._generic:
            models = owner.regions[-1].arguments
        for argument, model in zip(block.arguments, models):
            name = self._preferred_name(model)
            if name is None and is_entry:
                name = self._unique(f"arg{self._argument}", is_authored=False)
                self._argument += 1
            self.values[argument] = f"%{name or self._next_number()}"

    def _name_results(self, op: Operation) -> None:
        results = op.results
        if len(results) == 1:
            self.values[results[0]] = f"%{self._preferred_name(results[0]) or self._next_number()}"
        elif results:
            for _, members in groupby(results, self._group_of):
                self._name_group(list(members))

    def _group_of(self, result: Value) -> object:
        """Results in a row with the same key are printed as `%name:count`."""
        name = result.authored_name
        if name and "#" in name:
            return name.partition("#")[0]
        return result if name or (not self._generic and result.suggested_name()) else None

    def _name_group(self, results: Sequence[Value]) -> None:
        name = self._preferred_name(results[0]) or self._next_number()
        for index, result in enumerate(results):
            self.values[result] = f"%{name}#{index}" if len(results) > 1 else f"%{name}"

    def _next_number(self) -> int:
        self._number += 1
        return self._number - 1

    def _preferred_name(self, value: Value) -> str | None:
        if name := value.authored_name:
            return self._unique(name.partition("#")[0], is_authored=True)
        name = None if self._generic else value.suggested_name()
        return name and self._unique(name, is_authored=False)

    def _unique(self, stem: str, is_authored: bool) -> str:
        name = stem
        while name in self._taken or (
            (name != stem or not is_authored) and name in self._reserved()
        ):
            name = f"{stem}_{self._suffix}"
            self._suffix += 1
        self._taken.add(name)
        self._taken_here.append(name)
        return name

    def _reserved(self) -> set[str]:
        """The authors' names in this function, which made-up names must leave free."""
        if self._function not in self._authored:
            ops = self._function.walk()
            values = [value for op in ops for value in op.results]
            values += (v for op in ops for r in op.regions for b in r.blocks for v in b.arguments)
            names = [v.authored_name for v in values if v.name and v.name[0] not in _DIGITS]
            self._authored[self._function] = {name.partition("#")[0] for name in names if name}
        return self._authored[self._function]
