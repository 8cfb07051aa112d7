"""The ways in which an op can run on a mesh, and the ones that suit given layouts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

from meshir.ir.axes import clip_all, take_dividing, without
from meshir.ir.layout import Layout, Scope, block_size
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, sharded_rank
from meshir.passes.partition.forms import Form, Forms, Strategy
from meshir.passes.partition.prices import WASTEFUL, reshard_seconds, sending_seconds, work_seconds
from meshir.passes.sharding.projection import project

Factors = tuple[Axes, ...]
_MOST_LEADERS = 3  # tensors of one op whose layouts are tried in every order


class Strategies:
    """All strategies of one form in one scope. Each exists once, so they compare by identity."""

    def __init__(self, form: Form[Any], scope: Scope) -> None:
        self.form, self.scope = form, scope
        rule = form.rule
        self._uneven = {factor for factor in form.splittable if form.may_be_uneven(factor)}
        self._majors: list[set[int]] = [set() for _ in rule.sizes]
        for factors in {factors for mapping in form.mappings for factors in mapping}:
            for position, factor in enumerate(factors):
                self._majors[factor].update(factors[:position])
        self._known: dict[tuple[Factors, Axes, Layout | None], Strategy | None] = {}
        self._adopting: dict[tuple[Strategy, int, Layout], list[Strategy]] = {}
        replicated = self.get(((),) * len(rule.sizes))
        assert replicated is not None
        self.replicated = replicated
        self.has_whole_factors = len(form.splittable) < len(rule.sizes)
        # It makes any block of its one result out of scalars, as a splat or an iota does.
        self.is_free = (
            form.generates
            and not any(rule.operands)
            and len(form.splittable) == len(rule.results[0]) > 0
        )

    def get(
        self, factors: Factors, carried: Axes = (), landing: Layout | None = None
    ) -> Strategy | None:
        """`landing` is the layout into which partial results that are not sums are merged."""
        key = factors, carried, landing
        if key not in self._known:
            self._known[key] = self._make(*key)
        return self._known[key]

    def implied(self, operands: Sequence[Layout], results: Sequence[Layout]) -> Strategy | None:
        """The strategy that takes its operands in these layouts, if there is one."""
        factors: dict[int, Axes] = {}
        for index, layout in reversed(list(enumerate((*operands, *results)))):
            factors |= self._projected(index, layout)
        carried = operands[0].unreduced if operands and self.form.carries else ()
        found = self.get(self._fitted(carried, factors), carried)
        return found if found and list(found.operands) == list(operands) else None

    def suiting(self, layouts: Sequence[Layout | None]) -> list[Strategy]:
        """Candidates for an op whose operands and results have these layouts, where known."""
        found = {self.replicated: None}
        wishes = {
            tuple(self._projected(index, layout).items()): (index, layout)
            for index, layout in enumerate(layouts)
            if layout is not None and not layout.is_replicated
        }
        for order in permutations(list(wishes.values())[-_MOST_LEADERS:]):
            current = self.replicated
            for index, layout in order:
                options = self.adopting(current, index, layout)
                found.update(dict.fromkeys(options))
                current = options[0] if options else current
        return list(found)

    def adopting(self, current: Strategy, index: int, layout: Layout) -> list[Strategy]:
        """Strategies like `current` that come near `layout` on operand or result `index`."""
        key = current, index, layout
        found = self._adopting.get(key)
        if found is None:
            options = dict.fromkeys(self._variations(*key))
            found = self._adopting[key] = [option for option in options if option is not None]
        return found

    def shifted(self, current: Strategy) -> Iterator[Strategy]:
        """Strategies like `current`, but with the axes of one factor after those of another."""
        mesh, factors = self.scope.mesh, dict(enumerate(current.factors))
        for old, new in permutations(self.form.splittable, 2):
            longer = mesh.merged(factors[new] + factors[old]) if factors[old] else ()
            if not longer or self.form.rule.sizes[new] % mesh.size_of(longer):
                continue
            if found := self.get(self._fitted((), factors | {old: (), new: longer})):
                yield found

    def _variations(
        self, current: Strategy, index: int, layout: Layout
    ) -> Iterator[Strategy | None]:
        form, mesh = self.form, self.scope.mesh
        wanted = self._projected(index, layout)
        others = {f: axes for f, axes in enumerate(current.factors) if f not in wanted}
        if layout.unreduced and form.carries:
            yield self.get(self._fitted(layout.unreduced, wanted | others), layout.unreduced)
        factors = self._fitted((), wanted | others)
        yield self.get(factors)
        if any(others.values()):
            yield self.get(self._fitted((), others | wanted))
            yield self.get(self._fitted((), wanted))
        # Axes that found no place can still share the work, along another factor.
        used = tuple(axis for axes in factors for axis in axes)
        held = tuple(axis for axes in current.factors for axis in axes)
        for source in (layout.axes + layout.unreduced, held):
            idle = clip_all(without(source, used, mesh), used)
            for factor in form.splittable if idle else ():
                longer = mesh.merged(factors[factor] + idle)
                if form.rule.sizes[factor] % mesh.size_of(longer) == 0:
                    yield self.get(self._fitted((), dict(enumerate(factors)) | {factor: longer}))
        if current.reducing and form.combiners and not form.sums and index >= len(current.operands):
            yield self.get(current.factors, (), layout.reduced)

    def _projected(self, index: int, layout: Layout) -> dict[int, Axes]:
        mapping, sizes = self.form.mappings[index], self.form.rule.sizes
        parts = project(layout.sharding, mapping, sizes, self.scope.mesh)
        return {factor: part.axes for factor, part in parts.items()}

    def _fitted(self, taken: Axes, wishes: dict[int, Axes]) -> Factors:
        """As much of each wish as is possible, with the earlier ones served first."""
        mesh, sizes = self.scope.mesh, self.form.rule.sizes
        factors: list[Axes] = [()] * len(sizes)
        for factor, axes in wishes.items():
            if axes and factor in self.form.splittable:
                axes = clip_all(axes, taken)
                if factor not in self._uneven:
                    axes, _ = take_dividing(axes, sizes[factor], mesh)
                factors[factor] = axes
                taken += axes
        # A minor factor of a dimension can be split only once the major ones are used up.
        while loose := [
            factor
            for factor, majors in enumerate(self._majors)
            if factors[factor] and any(mesh.size_of(factors[f]) != sizes[f] for f in majors)
        ]:
            factors[loose[0]] = ()
        return tuple(factors)

    def _make(self, factors: Factors, carried: Axes, landing: Layout | None) -> Strategy | None:
        form, scope, rule = self.form, self.scope, self.form.rule
        reducing = tuple(axis for factor in rule.reduction for axis in factors[factor])

        def layouts(side: Sequence[Sequence[Sequence[int]]], unreduced: Axes) -> list[Layout]:
            return [
                scope.layout(([a for f in dim for a in factors[f]] for dim in mapping), unreduced)
                for mapping in side
            ]

        # The scalars that an op takes besides its tensors, such as initial values, are not terms.
        rank = max(map(sharded_rank, form.operand_types), default=0)
        operands = [x if x.dims or not rank else x.reduced for x in layouts(rule.operands, carried)]
        results = layouts(rule.results, carried + reducing if form.combiners else carried)
        strategy = Strategy(operands, results, factors, carried, reducing)
        sent = form.exchange_bytes(strategy) if any(factors) else 0
        if sent is None:
            return None
        strategy.exchange = WASTEFUL if form.is_wasteful(strategy) else sending_seconds(round(sent))
        if reducing and not form.sums:
            strategy.results = [landing or layout.reduced for layout in results]
            for type, partial, merged in zip(form.result_types, results, strategy.results):
                if landing and not (partial.divides(type) and landing.divides(type)):
                    return None
                strategy.exchange += reshard_seconds(type, partial, merged)
        strategy.work = work_seconds(form.flops) * math.prod(
            block_size(size, scope.mesh.size_of(axes)) / size
            for size, axes in zip(rule.sizes, factors)
            if axes
        )
        return strategy


class Catalog:
    """The strategies of each op."""

    def __init__(self) -> None:
        self.forms = Forms()
        self._strategies: dict[tuple[Form[Any], Scope], Strategies] = {}

    def of(self, op: Operation, scope: Scope) -> Strategies:
        return self.of_form(self.forms.of(op), scope)

    def of_form(self, form: Form[Any], scope: Scope) -> Strategies:
        found = self._strategies.get((form, scope))
        if found is None:
            found = self._strategies[form, scope] = Strategies(form, scope)
        return found

    def running(
        self, op: Operation, scope: Scope, operands: Sequence[Layout], results: Sequence[Layout]
    ) -> tuple[Form[Any], Strategy]:
        """How `op` runs once its operands have been resharded for it."""
        strategies = self.of(op, scope)
        strategy = strategies.implied(operands, results)
        if strategy is None:
            raise op.error(
                "cannot run on its operands as they are sharded; "
                "run sdy-insert-cheapest-reshards first"
            )
        return strategies.form, strategy
